"""`opf stats`: the statistics across models, from any table or a finished sweep."""

from pathlib import Path

import numpy as np

from opf_jax.commands.analysis import correlations, exact_order, partials
from opf_jax.errors import InputError
from opf_jax.formats.arrays import Npz
from opf_jax.formats.files import StrPath
from opf_jax.formats.results import FORMAT, Json, read_results, value_of
from opf_jax.formats.tables import column_key, read_table

MIN_ROWS = 3
_SUMMARY_ROW = r"(grand )?(totals?|sum|mean|average|avg|median):?"
MAX_ROWS = 10_000  # leave-one-out is quadratic


def _from_table(
    path: Path, numeric: list[str], group: str | None
) -> tuple[dict, np.ndarray | None]:
    table = read_table(path, [*numeric, *filter(None, [group])])
    columns = list(table.cells.columns)
    if len(table.cells) > MAX_ROWS:
        raise InputError(
            f"{path}: it has {len(table.cells):,} rows, above the limit of {MAX_ROWS:,}."
        )
    labels = table.cells.iloc[:, 0]
    for line in labels.index[labels.str.fullmatch(_SUMMARY_ROW, case=False)][:1]:
        raise table.refusal(line, f"{labels[line]!r} looks like a summary, not a model; remove it.")
    skipped = {group, "name", "model", *(f"{c}_{end}" for c in columns for end in ("low", "high"))}
    names = [c for c in columns if c in numeric or (c not in skipped and table.is_numeric(c))]
    samples = {name: exact_order(table.numbers(name))[:, None] for name in names}
    if group is None:
        return samples, None
    for line in table.cells.index[table.cells[group] == ""][:1]:
        raise table.refusal(line, f"its {group} is empty; fill it in on every row.")
    return samples, np.unique(table.cells[group].to_numpy(str), return_inverse=True)[1]


def _from_sweep(path: Path, numeric: list[str]) -> dict:
    rows, saved = read_results(path)["checkpoints"], Npz(path.with_name("resamples.npz"))
    samples = {name: saved[name] for name in saved if name != "format"}
    for name, table in samples.items():
        values = np.array([value_of(row, name) for row in rows], np.float32)
        if not np.array_equal(table[:, 0], values, equal_nan=True):
            raise InputError(
                f"{saved.path}: it is not from the run that wrote {path.name}; sweep again."
            )
    if any("return" in row for row in rows):
        samples["return"] = exact_order(np.array([value_of(row, "return") for row in rows]))[
            :, None
        ]
    if missing := [name for name in numeric if name not in samples]:
        raise InputError(f"{path}: it has no {missing[0]}, only {', '.join(samples)}.")
    return samples


def stats(
    table: StrPath, against: str, *, given: str | None = None, group: str | None = None
) -> Json:
    """Spearman's ρ of every numeric column with `against`, and its leave-one-out values.

    `given` and `group` add the partial correlation that controls for them. A sweep's folder or
    `results.json` has resamples, and so also gives intervals and P(ρ < 0).
    """
    path = Path(table).expanduser()
    against, given, group = (
        column_key(against),
        given and column_key(given),
        group and column_key(group),
    )
    numeric, labels = [against, *filter(None, [given])], None
    if not path.is_dir() and path.suffix != ".json":
        samples, labels = _from_table(path, numeric, group)
    elif group:
        raise InputError(
            f"{path}: one sweep has no groups; join several results.csv with a {group} column."
        )
    else:
        samples = _from_sweep(path / "results.json" if path.is_dir() else path, numeric)
    control = samples[given][:, 0] if given else None
    target = samples.pop(against)[:, 0]
    if not samples or (~np.isnan(target)).sum() < MIN_ROWS:
        raise InputError(
            f"{path}: correlating needs {MIN_ROWS} rows of {against} and another numeric column."
        )
    others = {name: values for name, values in samples.items() if name != given}
    return {
        "format": FORMAT,
        "against": against,
        "given": given,
        "group": group,
        "spearman": correlations(samples, target),
        "partial": partials(others, target, control, labels) if others and (given or group) else {},
    }
