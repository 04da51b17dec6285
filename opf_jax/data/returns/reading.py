"""Read each checkpoint's return from a table or a training log."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from opf_jax.data.returns import columns, training_episodes
from opf_jax.data.returns.by_name import match_names
from opf_jax.data.returns.by_step import match_steps
from opf_jax.data.returns.rows import Logged, Matches, ReturnsQuery, lines_of_seed
from opf_jax.errors import Flag, InputError
from opf_jax.files.paths import StrPath
from opf_jax.files.tables import Table, read_table_under


def _by_name(
    table: Table, column: str, checkpoints: Sequence[ReturnsQuery], seed: str | None
) -> Matches:
    """Match by name. A checkpoint may have several rows only if they are numbered as episodes."""
    matches = match_names(table, column, checkpoints)
    numbering = next((name for name in columns.EPISODES if name in table.cells), None)
    lines = {}
    for checkpoint in checkpoints:
        if checkpoint.name not in matches.lines:
            continue
        lines[checkpoint.name] = lines_of_seed(
            table, matches.lines[checkpoint.name], checkpoint, seed
        )
        first_of: dict[str, int] = {}
        for line in lines[checkpoint.name]:
            first = first_of.setdefault(table.cells[numbering][line] if numbering else "", line)
            if first != line:
                raise table.refusal(
                    line,
                    f"{checkpoint.name} already has a return on line {first}; keep one, or "
                    "number them in a column `episode`.",
                )
    return Matches(lines, matches.flags)


def _by_step(
    table: Table, column: str, checkpoints: Sequence[ReturnsQuery], seed: str | None
) -> Matches:
    matches = None
    if column == training_episodes.COLUMN and seed is None:
        matches = training_episodes.match_training_episodes(table, checkpoints)
    return matches or match_steps(table, checkpoints, seed)


def _of_table(
    path: StrPath, checkpoints: Sequence[ReturnsQuery], column: str | None, seed: str | None
) -> tuple[dict[str, Logged], list[Flag]]:
    table = read_table_under(path, columns.is_header, "name or step, and return")
    column = columns.return_column(table, column)
    values = pd.Series(table.numbers(column), table.cells.index)
    if np.isinf(values).any():
        raise table.refusal(np.isinf(values).idxmax(), "the return is infinite; leave it empty.")
    if "name" in table.cells or not set(table.cells) & set(columns.STEPS):
        names = next(name for name in columns.NAMES if name in table.cells)
        matches = _by_name(table, names, checkpoints, seed)
    else:
        with_returns = table._replace(cells=table.cells[values.notna()])
        matches = _by_step(with_returns, column, checkpoints, seed)
    with_errors = columns.error_column(table, column)
    errors = pd.Series(table.numbers(with_errors) if with_errors else np.nan, table.cells.index)
    returns = {}
    for name, lines in matches.lines.items():
        logged = values[lines].dropna()
        if len(logged):
            error = float(errors[logged.index[0]]) if with_errors else None
            returns[name] = Logged(logged.tolist(), error)
    return returns, matches.flags


def read_returns(
    path: StrPath,
    checkpoints: Sequence[ReturnsQuery],
    column: str | None = None,
    seed: str | None = None,
) -> tuple[dict[str, Logged], list[Flag]]:
    """Read the returns by the checkpoints' names, and flag whatever is doubtful.

    A folder stands for the logs of the DreamerV3 runs in it.
    """
    given = Path(path).expanduser()
    tables = training_episodes.score_logs_under(given, checkpoints) if given.is_dir() else [given]
    returns: dict[str, Logged] = {}
    flags: list[Flag] = []
    for table in tables:
        found, table_flags = _of_table(table, checkpoints, column, seed)
        returns |= found
        flags += [flag for flag in table_flags if flag not in flags]
    if not returns:
        cause = "the checkpoints' rows have empty cells for the return"
        if any(flag.code == "training_returns" for flag in flags):
            cause = "no training episode in it ended near a checkpoint's step"
        raise InputError(f"{given}: it gives no return for any checkpoint, because {cause}.")
    return returns, flags
