"""`opf stats`: compute the statistics across models, from any table or a finished sweep."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.paths import StrPath
from opf_jax.files.table_text import column_key
from opf_jax.files.tables import Table, read_table
from opf_jax.results.conclusions import StatsResult
from opf_jax.results.correlations import correlations, exact_order, partial_correlations
from opf_jax.results.folder import read_sweep
from opf_jax.results.from_json import value_of
from opf_jax.results.to_json import Json, stats_json

MIN_ROWS = 3
MAX_ROWS = 10_000  # The cost of leaving each one out is quadratic.
_SUMMARY_ROW = r"(grand )?(totals?|sum|mean|average|avg|median):?"


class _Columns(NamedTuple):
    samples: dict[str, np.ndarray]  # [C, 1+R]
    groups: np.ndarray | None = None  # [C]
    flags: tuple[Flag, ...] = ()


def _check_rows(table: Table) -> None:
    if len(table.cells) > MAX_ROWS:
        raise InputError(
            f"{table.path}: it has {len(table.cells):,} rows, above the limit of {MAX_ROWS:,}."
        )
    labels = table.cells.iloc[:, 0]
    is_summary = labels.str.fullmatch(_SUMMARY_ROW, case=False)
    if is_summary.any():
        line = is_summary.idxmax()
        raise table.refusal(line, f"{labels[line]!r} looks like a summary, not a model; remove it.")


def _group_numbers(table: Table, column: str) -> np.ndarray:
    is_empty = table.cells[column] == ""
    if is_empty.any():
        raise table.refusal(is_empty.idxmax(), f"its {column} is empty; fill it in on every row.")
    _, numbers = np.unique(table.cells[column].to_numpy(str), return_inverse=True)
    return numbers


def _from_table(path: Path, required: list[str], group: str | None) -> _Columns:
    table = read_table(path, [*required, group] if group else required)
    _check_rows(table)
    columns = list(table.cells.columns)
    interval_ends = {f"{column}_{end}" for column in columns for end in ("low", "high")}
    skipped = {group, "name", "model", *interval_ends}
    samples = {
        column: exact_order(table.numbers(column))[:, None]
        for column in columns
        if column in required or (column not in skipped and table.is_numeric(column))
    }
    labels = {columns[0], "shortlist", "flags", "error"}  # A sweep's results.csv has the others.
    ignored = [table.headers[key] for key in columns if key not in {*samples, *skipped, *labels}]
    message = f"These columns do not hold numbers, and were left out: {listed(ignored, 12)}."
    flags = (Flag("ignored_columns", message),) if ignored else ()
    return _Columns(samples, _group_numbers(table, group) if group else None, flags)


def _from_sweep(path: Path, required: list[str], group: str | None) -> _Columns:
    if group:
        raise InputError(
            f"{path}: one sweep has no groups; join several results.csv with a {group} column."
        )
    sweep = read_sweep(path)
    samples = dict(sweep.samples)
    returns = np.array([value_of(own, "return") for own in sweep.results["checkpoints"]])
    if not np.isnan(returns).all():
        samples["return"] = exact_order(returns)[:, None]
    missing = [name for name in required if name not in samples]
    if missing:
        raise InputError(f"{path}: it has no {missing[0]}, only {', '.join(samples)}.")
    return _Columns(samples)


def stats(
    table: StrPath, against: str, *, given: str | None = None, group: str | None = None
) -> Json:
    """Correlate the ranks of every numeric column with those of one column.

    Args:
        table: Any table with a row for each model. A sweep's folder or `results.json` has
            resamples, and so also gives intervals and P(ρ < 0).
        against: The column that the others are correlated with.
        given: Add the partial correlation that removes what this column explains.
        group: Add the partial correlation within the groups of this column, such as tasks.
    """
    path = Path(table).expanduser()
    against = column_key(against)
    given = column_key(given) if given else None
    group = column_key(group) if group else None
    read = _from_sweep if path.is_dir() or path.suffix == ".json" else _from_table
    samples, groups, flags = read(path, [against, given] if given else [against], group)
    given_values = samples[given][:, 0] if given else None
    target = samples.pop(against)[:, 0]
    if not samples or (~np.isnan(target)).sum() < MIN_ROWS:
        raise InputError(
            f"{path}: correlating needs {MIN_ROWS} rows of {against} and another numeric column."
        )
    partial = {}
    if given or group:
        others = {name: values for name, values in samples.items() if name != given}
        partial = partial_correlations(others, target, given_values, groups)
    result = StatsResult(
        against=against,
        given=given,
        group=group,
        correlations=correlations(samples, target),
        partial=partial,
        flags=flags,
    )
    return stats_json(result)
