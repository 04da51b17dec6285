"""Read the columns that `opf stats` correlates, from a table or from finished sweeps."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opf_jax.data.returns.columns import NAMES, error_column
from opf_jax.data.returns.rows import Where, described
from opf_jax.data.returns.series import rows_where
from opf_jax.data.returns.step_column import step_columns
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.names import steps_in_names
from opf_jax.files.tables import Table, read_table
from opf_jax.results.across.correlation_test import RunOrder
from opf_jax.results.store.folder import RESULTS, read_sweep
from opf_jax.results.store.reopen import reopen

MAX_ROWS = 10_000  # The cost of leaving each one out is quadratic.
_SUMMARY_ROW = r"(grand )?(totals?|sum|mean|average|avg|median):?"


class ChosenColumns(NamedTuple):
    """The columns that the user named, and the rows to take."""

    against: str
    given: str | None
    group: str | None
    step: str | None
    where: Where

    @property
    def numeric(self) -> list[str]:
        return [self.against, self.given] if self.given else [self.against]


class SampleTable(NamedTuple):
    """Each column's samples [C, 1+R], and the standard errors [C] of the one to correlate with.

    The `sources` say what was taken from each file, in a line for each.
    """

    samples: dict[str, np.ndarray]
    standard_errors: np.ndarray
    series: RunOrder
    flags: tuple[Flag, ...] = ()
    sources: tuple[str, ...] = ()


def is_sweep(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".json"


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


def _series(
    table: Table, samples: dict[str, np.ndarray], chosen: ChosenColumns
) -> tuple[RunOrder, str]:
    """Take the training steps from a column, or else from the names, and say which."""
    label = next((key for key in NAMES if key in table.cells), table.cells.columns[0])
    names = table.cells[label].tolist()
    column = chosen.step or next((key for key in step_columns(table) if key in samples), None)
    if column is not None:
        steps = table.numbers(column).tolist()
    elif label in samples:
        steps = [None] * len(names)
    else:
        steps = list(map(steps_in_names(names).get, names))
    origin = f'steps from "{table.headers[column or label]}"'
    if all(step is None for step in steps):
        origin = "no steps"
    # A table of several runs lists them one after the other, if its names do not tell them apart.
    places = names if label not in samples and len(set(names)) == len(names) else table.cells.index
    groups = _group_numbers(table, chosen.group) if chosen.group else None
    return RunOrder.of(list(map(str, places)), steps, groups), origin


def from_table(path: Path, chosen: ChosenColumns) -> SampleTable:
    group = chosen.group
    table = read_table(path, [*chosen.numeric, *filter(None, (group, chosen.step, *chosen.where))])
    table = rows_where(table, chosen.where)
    _check_rows(table)
    columns = list(table.cells.columns)
    interval_ends = {f"{column}_{end}" for column in columns for end in ("low", "high")}
    skipped = {group, "name", "model", *interval_ends}
    is_of_a_sweep = {"rank", "shortlist"} <= set(columns)
    skipped |= {"method", "seed", "task", "step"} if is_of_a_sweep else set()
    samples = {
        column: table.numbers(column)[:, None]
        for column in columns
        if column in chosen.numeric or (column not in skipped and table.is_numeric(column))
    }
    labels = {columns[0], "shortlist", "scoring", "flags", "error"}  # A results.csv has these.
    ignored = [table.headers[key] for key in columns if key not in {*samples, *skipped, *labels}]
    message = f"These columns do not hold numbers, and were left out: {listed(ignored, 12)}."
    flags = (Flag("ignored_columns", message),) if ignored else ()
    errors = error_column(table, chosen.against)
    # A column such as reward_error is a metric, and not the standard error of the reward.
    is_known = errors is not None and (chosen.against == "return" or not errors.endswith("_error"))
    standard_errors = table.numbers(str(errors)) if is_known else np.full(len(table.cells), np.nan)
    series, steps = _series(table, samples, chosen)
    against = table.headers[chosen.against]
    rows = f"{table.path}{described(chosen.where)}"
    source = f'Read "{against}" in {rows}, with {steps}, 1 row for each checkpoint.'
    return SampleTable(samples, standard_errors, series, flags, (source,))


def _from_sweep(path: Path, chosen: ChosenColumns) -> SampleTable:
    sweep = read_sweep(path)
    checkpoints, _ = reopen(sweep)
    samples = dict(sweep.samples)
    returns, errors = np.array([checkpoint.return_and_error() for checkpoint in checkpoints]).T
    if not np.isnan(returns).all():
        samples["return"] = returns[:, None]
    missing = [name for name in chosen.numeric if name not in samples]
    if missing:
        raise InputError(f"{path}: it has no {missing[0]}, only {', '.join(samples)}.")
    series = RunOrder.of(
        [checkpoint.name for checkpoint in checkpoints],
        [checkpoint.step for checkpoint in checkpoints],
    )
    errors = errors if chosen.against == "return" else np.full(len(errors), np.nan)
    source = sweep.results["settings"].get("returns_source")
    return SampleTable(samples, errors, series, sources=(source["sentence"],) if source else ())


def _check_distinct(paths: Sequence[Path]) -> None:
    files = [(path / RESULTS if path.is_dir() else path).resolve() for path in paths]
    for index, file in enumerate(files):
        if file in files[:index]:
            raise InputError(f"{paths[index]}: this sweep is given twice; give each task's once.")


def from_sweeps(paths: Sequence[Path], chosen: ChosenColumns) -> SampleTable:
    """Pool the checkpoints of some sweeps, of which each is a group of its sweep."""
    _check_distinct(paths)
    sweeps = [_from_sweep(path, chosen) for path in paths]
    names = dict.fromkeys(name for sweep in sweeps for name in sweep.samples)
    samples = {}
    for name in names:
        width = min(sweep.samples[name].shape[1] for sweep in sweeps if name in sweep.samples)
        tables = [
            sweep.samples.get(name, np.full((len(sweep.standard_errors), width), np.nan))
            for sweep in sweeps
        ]
        samples[name] = np.concatenate([table[:, :width] for table in tables])
    series = RunOrder(
        step=np.concatenate([sweep.series.step for sweep in sweeps]),
        place=np.concatenate([sweep.series.place for sweep in sweeps]),
        group=np.repeat(np.arange(len(sweeps)), [len(sweep.standard_errors) for sweep in sweeps]),
    )
    errors = np.concatenate([sweep.standard_errors for sweep in sweeps])
    sources = tuple(source for sweep in sweeps for source in sweep.sources)
    return SampleTable(samples, errors, series, sources=sources)
