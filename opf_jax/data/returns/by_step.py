"""Match the rows of a training log to checkpoints, by their steps."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
import pandas as pd

from opf_jax.data.returns.columns import STEPS
from opf_jax.data.returns.rows import Matches, ReturnsQuery, lines_of_seed
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.names import seed_in
from opf_jax.files.tables import Table

_ACTION_REPEATS = (2, 4, 1 / 2, 1 / 4)


def _logged_steps(table: Table, steps: np.ndarray) -> pd.Series:
    """Read the column of steps that has most of the checkpoints' steps."""
    columns = [name for name in STEPS if name in table.cells]
    logged = [pd.Series(table.numbers(name), table.cells.index).dropna() for name in columns]
    return max(logged, key=lambda column: (np.isin(steps, column).sum(), not column.empty))


def _factor(logged: pd.Series, steps: np.ndarray) -> float:
    """Notice a log that counts simulator steps where checkpoints count actions, or the reverse."""
    for factor in _ACTION_REPEATS:
        if len(steps) > 2 and set(logged) - {0} == set(factor * steps) - {0}:
            return factor
    return 1


def _refuse_several_runs(table: Table, checkpoints: Sequence[ReturnsQuery]) -> None:
    first_at: dict[tuple[int | None, str | None], ReturnsQuery] = {}
    for checkpoint in checkpoints:
        seed = seed_in(checkpoint.location or checkpoint.name) if "seed" in table.cells else None
        first = first_at.setdefault((checkpoint.step, seed), checkpoint)
        if PurePath(first.name).parent != PurePath(checkpoint.name).parent:
            raise InputError(
                f"{table.path}: it goes by step, but {first.name} and {checkpoint.name} have the "
                "same step. Give it a column `seed` or `name`, or sweep one run at a time."
            )


def _reach(step: int, steps: np.ndarray) -> float:
    """Return how far a logged step may lie: less than halfway to the nearest other checkpoint."""
    gaps = np.abs(steps[steps != step] - step)
    return float(gaps.min()) / 2 if len(gaps) else step / 10


def match_steps(table: Table, checkpoints: Sequence[ReturnsQuery], seed: str | None) -> Matches:
    stepped = [checkpoint for checkpoint in checkpoints if checkpoint.step is not None]
    if not stepped:
        raise InputError(
            f"{table.path}: it goes by step, but no checkpoint has one in its file or its name. "
            "Name them as in step_1000.pt, or give the table a column `name`."
        )
    _refuse_several_runs(table, stepped)
    steps = np.unique([checkpoint.step for checkpoint in stepped if checkpoint.step is not None])
    logged = _logged_steps(table, steps)
    if logged.empty:
        raise InputError(f"{table.path}: no row has both a step and a return.")
    factor = _factor(logged, steps)
    lines, inexact = {}, []
    for checkpoint in stepped:
        assert checkpoint.step is not None
        of_run = logged[lines_of_seed(table, list(logged.index), checkpoint, seed)]
        nearest = of_run[(of_run / factor - checkpoint.step).abs().idxmin()]
        gap = abs(nearest / factor - checkpoint.step)
        if gap == 0 or gap < _reach(checkpoint.step, steps):
            lines[checkpoint.name] = list(of_run.index[of_run == nearest])
            if nearest != checkpoint.step:
                inexact.append(f"{nearest:.0f} for {checkpoint.name}")
    if not lines:
        raise InputError(
            f"{table.path}: its steps, {logged.min():.0f} to {logged.max():.0f}, match none of the "
            f"checkpoints', {steps.min()} to {steps.max()}. Check that both count the same thing."
        )
    if not inexact:
        return Matches(lines, [])
    how = "the nearest logged step, less than halfway to the next checkpoint"
    if factor != 1:
        how = f"{factor:g} times its step, which is how the whole log runs"
    message = f"The log has other steps, so each checkpoint took {how}: {listed(inexact)}."
    if factor == 1:
        message += (
            " These are the wrong rows if the log counts simulator steps and the names count "
            "actions."
        )
    return Matches(lines, [Flag("inexact_steps", message)])
