"""Read each checkpoint's return from a table or a training log, and say what was taken."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opf_jax.data.returns import columns
from opf_jax.data.returns.by_name import match_names, name_column
from opf_jax.data.returns.by_step import NoStepMatches, match_steps
from opf_jax.data.returns.rows import Choices, Logged, Matches, ReturnsQuery, joined
from opf_jax.data.returns.runs import other_run_flags
from opf_jax.data.returns.series import keyed, of_named_runs, rows_where
from opf_jax.data.returns.sources import logs_at, read_log
from opf_jax.data.returns.step_column import step_columns
from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath
from opf_jax.files.tables import Table


class Reading(NamedTuple):
    """The returns by the checkpoints' names, and the files, column and rows that they are from."""

    returns: dict[str, Logged]
    files: list[Path]
    column: str
    passed_over: Sequence[str]
    matches: Matches


def _match(
    returns: columns.Returns,
    names: str | None,
    checkpoints: Sequence[ReturnsQuery],
    choices: Choices,
) -> Matches:
    """Match by name. Checkpoints that no row names take the unnamed rows of their steps."""
    table = returns.table
    has_return = table.series(returns.column).notna()
    if names is None:
        return match_steps(returns._replace(table=table.rows(has_return)), checkpoints, choices)
    is_unnamed = (table.cells[names] == "") & bool(step_columns(table))
    named_rows = returns._replace(table=table.rows(~is_unnamed))
    matches = match_names(named_rows, names, checkpoints, choices.where)
    rest = [x for x in checkpoints if x.name not in matches.lines and x.step is not None]
    if rest and (is_unnamed & has_return).any():
        unnamed_rows = returns._replace(table=table.rows(is_unnamed & has_return))
        with suppress(NoStepMatches):
            return joined([matches, match_steps(unnamed_rows, rest, choices)])
    return matches


def _find_returns(
    table: Table, names: str | None, checkpoints: Sequence[ReturnsQuery], choices: Choices
) -> columns.Returns:
    """Find the returns' column or tag, passing over one that only other runs have logged."""
    found = columns.find_returns(table, choices, names)
    lines = found.table.series(found.column).dropna().index
    own = table if "run" in choices.where else of_named_runs(table, checkpoints)
    return found if lines.isin(own.cells.index).any() else columns.find_returns(own, choices, names)


def _of_log(path: Path, checkpoints: Sequence[ReturnsQuery], choices: Choices) -> Reading:
    table, flags = read_log(path, choices)
    choices = choices._replace(where=keyed(table, choices.where))
    # The seed is chosen later, when it is held against each checkpoint's own.
    table = rows_where(table, {key: x for key, x in choices.where.items() if key != "seed"})
    names = None if choices.step_column else name_column(table, checkpoints)
    found = _find_returns(table, names, checkpoints, choices)
    values = found.table.series(found.column)
    if np.isinf(values).any():
        raise table.refusal(np.isinf(values).idxmax(), "the return is infinite; leave it empty.")
    if values.isna().all():
        raise InputError(f"{path}: it gives no return for any checkpoint: {found.title} is empty.")
    matches = _match(found, names, checkpoints, choices)
    if names is None:
        flags += other_run_flags(path, [x for x in checkpoints if x.name in matches.lines])
    with_errors = columns.error_column(found.table, found.column)
    errors = found.table.series(with_errors) if with_errors else None
    returns = {}
    for name, lines in matches.lines.items():
        logged = values[lines].dropna()
        if len(logged):
            error = None if errors is None else float(errors[logged.index[0]])
            returns[name] = Logged(logged.tolist(), error)
    where = {table.headers.get(key, key): chosen for key, chosen in matches.where.items()}
    matches = matches._replace(flags=[*flags, *matches.flags], where=where)
    return Reading(returns, [path], found.title, found.others, matches)


def read_returns(path: StrPath, checkpoints: Sequence[ReturnsQuery], choices: Choices) -> Reading:
    """Read the returns in a file or a folder of logs, and flag whatever is doubtful."""
    given = Path(path).expanduser()
    logs = logs_at(given, checkpoints)
    readings, refusals = [], []
    for log in logs:
        try:
            readings.append(_of_log(log, checkpoints, choices))
        except NoStepMatches as refusal:  # One run of several may have only just begun.
            refusals.append(refusal)
    if not readings:
        raise refusals[0]
    returns = {name: logged for reading in readings for name, logged in reading.returns.items()}
    if not returns:
        raise InputError(
            f"{given}: it gives no return for any checkpoint, because the checkpoints' rows have "
            "empty cells for the return."
        )
    files = [file for reading in readings for file in reading.files]
    matches = joined([reading.matches for reading in readings])
    return readings[0]._replace(returns=returns, files=files, matches=matches)


def read_lengths(path: StrPath) -> np.ndarray:
    """Read the episodes' lengths from a log of returns. There are none if it does not say."""
    try:
        table, _ = read_log(Path(path).expanduser(), Choices())
    except InputError:
        return np.empty(0)
    lengths = columns.episode_lengths(table).to_numpy(float)
    return lengths[np.isfinite(lengths)]
