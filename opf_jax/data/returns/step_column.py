"""Tell which column of a table counts what the checkpoints' steps count."""

import re
import shlex
from collections.abc import Sequence

import numpy as np
import pandas as pd

from opf_jax.data.returns.columns import EPISODES, STEPS, named, words
from opf_jax.data.returns.rows import ReturnsQuery
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.names import unit_in_name
from opf_jax.files.tables import Table

_COUNT = re.compile(r"(?!.*\b(ep|episode|per|eval)\b)(.* )?((time)?steps?|frames?|epoch|iteration)")
_FEW_CALLS = 100  # Real evaluations lie more steps apart than this.
_UNLIKELY_BY_CHANCE = 100  # A column may hold the numbers 1, 2 and 3 for any reason.


def step_columns(table: Table) -> list[str]:
    """List the columns whose headers speak of steps, the likeliest first."""
    usual = [key for key in STEPS if key in table.cells]
    own = [key for key, header in table.headers.items() if _COUNT.fullmatch(words(header))]
    return [
        *usual,
        *(key for key in own if key not in usual and table.ungrouped(key).is_numeric(key)),
    ]


def is_wandb_step(table: Table, column: str) -> bool:
    """Return whether a column is W&B's own, which by default counts the calls to its logger."""
    return column == "_step" or (column == "step" and any("_-_" in key for key in table.cells))


def counts_calls(table: Table, column: str) -> bool:
    """Return whether W&B's step rises as slowly as a count of calls does."""
    if not is_wandb_step(table, column):
        return False
    return table.parsed(column).diff().median() < _FEW_CALLS


def _counts(table: Table, column: str) -> pd.Series:
    return table.ungrouped(column).parsed(column)


def _units(checkpoints: Sequence[ReturnsQuery]) -> set[str]:
    return {unit_in_name(checkpoint.name, checkpoint.step) or "" for checkpoint in checkpoints}


def _of_the_names_unit(table: Table, checkpoints: Sequence[ReturnsQuery]) -> list[str]:
    """Find the columns that the names speak of, such as `epoch` for epoch_3.pt."""
    units = _units(checkpoints)
    kinds = tuple(unit[:4] for unit in units if unit.startswith(("ep", "it", "upd", "frame")))
    last_words = {key: words(header).rpartition(" ")[2] for key, header in table.headers.items()}
    return [
        key for key, word in last_words.items() if word.startswith(kinds) and table.is_numeric(key)
    ]


def rival_flags(table: Table, column: str, checkpoints: Sequence[ReturnsQuery]) -> list[Flag]:
    """Flag another column that has the same steps in other rows, unless the names settle it."""
    if _of_the_names_unit(table, checkpoints) or column in _units(checkpoints):
        return []
    steps, taken = [checkpoint.step for checkpoint in checkpoints], _counts(table, column)
    found = taken[taken.isin(steps)]
    for key in step_columns(table):
        rival = _counts(table, key)
        has_them = set(found) <= set(rival) and (rival[found.index] != found).any()
        if has_them and not counts_calls(table, key):
            header = table.headers[key]
            message = (
                f'"{header}" has the checkpoints\' steps too, in other rows than '
                f'"{table.headers[column]}". If it is what their names count, add '
                f"--returns-step-column {shlex.quote(header)}"
            )
            return [Flag("inexact_steps", message)]
    return []


def step_column(
    table: Table, returns: str, chosen: str | None, checkpoints: Sequence[ReturnsQuery]
) -> str:
    """Find the column of steps, unless one is `chosen`. The table's rows all have `returns`."""
    steps = np.unique([checkpoint.step or 0 for checkpoint in checkpoints])
    others = [key for key in table.cells if key != returns and (table.cells[key] != "").any()]

    def hits(key: str) -> int:
        return np.isin(steps, _counts(table, key)).sum()

    if chosen is not None:
        found = named(chosen, table.headers)
    else:
        found = _of_the_names_unit(table, checkpoints) or step_columns(table)
        found = [key for key in found if key in others]
        found.sort(key=lambda key: is_wandb_step(table, key))  # It loses a tie.
        real = [key for key in found if not counts_calls(table, key)]
        if len(steps) > 1 and steps.max() >= _UNLIKELY_BY_CHANCE and not any(map(hits, real)):
            unnamed = [key for key in others if key not in (*found, *EPISODES, "seed")]
            real += [key for key in unnamed if hits(key) == len(steps)]
        found = real or found
    if found:
        return max(found, key=hits)
    numeric = [table.headers[key] for key in others if table.ungrouped(key).is_numeric(key)]
    cause = f"it has no column {chosen}" if chosen else "no column has the names or the steps"
    advice = f"name the steps with --returns-step-column: {listed(numeric, 12)}"
    raise InputError(f"{table.path}: {cause}; {advice if numeric else 'add a column `step`'}.")
