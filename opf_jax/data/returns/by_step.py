"""Match the rows of a training log to checkpoints, by their steps."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

import numpy as np
import pandas as pd

from opf_jax.data.returns import runs, training_episodes
from opf_jax.data.returns.columns import Returns
from opf_jax.data.returns.resumed import in_written_order, without_abandoned
from opf_jax.data.returns.rows import Choices, Matches, ReturnsQuery, joined
from opf_jax.data.returns.series import (
    Series,
    by_folder,
    by_seed,
    seed_refusal,
    seeds_of_rows,
    split,
)
from opf_jax.data.returns.step_column import (
    counts_calls,
    is_wandb_step,
    rival_flags,
    step_column,
    step_columns,
)
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.names import seed_in
from opf_jax.files.tables import Table

_ACTION_REPEATS = (2, 4, 1 / 2, 1 / 4)
_DREAMER_RETURNS = "episode/score"
_OTHER_UNITS = (
    "These are the wrong rows if the log counts simulator steps and the names count actions."
)
_WANDB_STEP = (
    "W&B's own step counts the calls to its logger, unless the run set it. Export the run's own "
    "steps too, and name them with --returns-step-column."
)


class NoStepMatches(InputError):
    """A log has no row near the step of any checkpoint."""


def _factor(logged: pd.Series, saved_at: np.ndarray) -> float:
    """Notice a log that counts simulator steps where checkpoints count actions, or the reverse."""
    for factor in _ACTION_REPEATS:
        if len(saved_at) > 2 and set(logged) - {0} == set(factor * saved_at) - {0}:
            return factor
    return 1


def _refuse_several_runs(table: Table, checkpoints: Sequence[ReturnsQuery]) -> None:
    first_at: dict[int | None, ReturnsQuery] = {}
    of_seed: dict[str, ReturnsQuery] = {}
    for checkpoint in checkpoints:
        first = first_at.setdefault(checkpoint.step, checkpoint)
        if PurePath(first.name).parent != PurePath(checkpoint.name).parent:
            raise InputError(
                f"{table.path}: it goes by step, but {first.name} and {checkpoint.name} have the "
                "same step. Give it a column `name`, or a column `run` with their folders, or "
                "sweep one run at a time."
            )
        if seed := seed_in(checkpoint.name):
            of_seed.setdefault(seed, checkpoint)
    if len(of_seed) > 1:
        names = " and ".join(checkpoint.name for checkpoint in list(of_seed.values())[:2])
        raise InputError(
            f"{table.path}: it is of one run, but {names} are of two seeds. Give it a column "
            "`seed` or `name`, or sweep one run at a time."
        )


def _reach(step: int, saved_at: np.ndarray) -> float:
    """Return how far a logged step may lie: less than halfway to the nearest other checkpoint."""
    gaps = np.abs(saved_at[saved_at != step] - step)
    return float(gaps.min()) / 2 if len(gaps) else step / 10


def _nearest_rows(step_of: dict[str, int], saved_at: np.ndarray, logged: pd.Series) -> Matches:
    factor = _factor(logged, saved_at)
    lines, inexact = {}, []
    for name, step in step_of.items():
        nearest = logged[(logged / factor - step).abs().idxmin()]
        gap = abs(nearest / factor - step)
        log_comes_near = logged.max() / factor >= step / 2
        if gap == 0 or (gap < _reach(step, saved_at) and log_comes_near):
            lines[name] = list(logged.index[logged == nearest])
            if nearest != step:
                inexact.append(f"{nearest:.0f} for {name}")
    if not inexact:
        return Matches(lines, [])
    how, warning = "the nearest logged step, less than halfway to the next checkpoint", _OTHER_UNITS
    if factor != 1:
        how, warning = f"{factor:g} times its step, which is how the whole log runs", ""
    message = (
        f"The log has other steps, so each checkpoint took {how}: {listed(inexact)}. {warning}"
    )
    return Matches(lines, [Flag("inexact_steps", message.strip())])


def _nearby_episodes(
    step_of: dict[str, int], saved_at: np.ndarray, logged: pd.Series, repeat: int | None
) -> Matches:
    """Match training episodes. With a `repeat`, the log counts the simulator's steps."""
    lines = {}
    for name, step in step_of.items():
        # DreamerV3's episodes end in rounds, which may all lie on one side of a save.
        at_most = np.inf if repeat else _reach(step, saved_at)
        if found := training_episodes.near(step, saved_at, logged / (repeat or 1), at_most):
            lines[name] = found
    if repeat or logged.max() < 1.5 * saved_at.max():
        return Matches(lines, [])
    message = f"The log runs to step {logged.max():.0f}, and the checkpoints to {saved_at.max()}."
    return Matches(lines, [Flag("inexact_steps", f"{message} {_OTHER_UNITS}")])


def _match_series(series: Series, returns: Returns, steps: pd.Series) -> Matches:
    title = returns.title
    table, checkpoints, where = series
    logged = in_written_order(table, steps[table.cells.index])
    are_episodes = training_episodes.are_training_episodes(title, series, logged)
    if are_episodes:
        checkpoints = runs.of_the_logs_run(table.path, checkpoints)
    _refuse_several_runs(table, checkpoints)
    step_of = {checkpoint.name: checkpoint.step or 0 for checkpoint in checkpoints}
    saved_at = np.unique(list(step_of.values()))
    logged, flags = without_abandoned(series, returns.column, logged, saved_at, are_episodes)
    repeat = runs.action_repeat(table.path, checkpoints) if title == _DREAMER_RETURNS else None
    if are_episodes and (repeat or _factor(logged, saved_at) == 1):
        matches = _nearby_episodes(step_of, saved_at, logged, repeat)
    else:
        matches = _nearest_rows(step_of, saved_at, logged)
    if are_episodes or training_episodes.says_training(title, series):
        flags.append(training_episodes.training_flag(are_episodes))
    return Matches(matches.lines, [*flags, *matches.flags], where=where)


def _no_match(
    table: Table, column: str, steps: pd.Series, saved_at: list[int], is_training: bool
) -> InputError:
    others = [table.headers[key] for key in step_columns(table) if key != column]
    advice = "Check that both count the same thing."
    if others:
        advice = f"Name another column with --returns-step-column: {listed(others)}."
    elif is_wandb_step(table, column):
        advice = _WANDB_STEP
    cause = "no training episode in it ended near a save, as " if is_training else ""
    return NoStepMatches(
        f"{table.path}: {cause}its steps, {steps.min():.0f} to {steps.max():.0f}, match none of "
        f"the checkpoints', {min(saved_at)} to {max(saved_at)}. {advice}"
    )


def _series_of(whole: Series, returns: Returns, column: str, steps: pd.Series) -> Iterator[Series]:
    """Find each checkpoint's rows: those of its run's folder, its seed, and its task or actor."""
    for run in by_folder(whole):
        seeds = seeds_of_rows(run.table, returns.title)
        of_seeds = by_seed(run, seeds)
        if not of_seeds:
            assert seeds is not None
            if not any(seed_in(checkpoint.name) for checkpoint in run.checkpoints):
                _refuse_several_runs(run.table, run.checkpoints)  # One --returns-seed would not do.
            raise seed_refusal(run.table, seeds, run.checkpoints[0])
        for of_seed in of_seeds:
            yield from split(of_seed, steps, [column, returns.column])


def match_steps(returns: Returns, checkpoints: Sequence[ReturnsQuery], choices: Choices) -> Matches:
    """Match the rows of a log, all of which have a return. No match at all is a refusal."""
    table = returns.table
    stepped = [checkpoint for checkpoint in checkpoints if checkpoint.step is not None]
    if not stepped:
        runs.refuse_parallel_script(table.path, checkpoints)
        raise InputError(
            f"{table.path}: it goes by step, but no checkpoint has one in its file or its name. "
            "Name them as in step_1000.pt, or give the table a column `name`."
        )
    column = step_column(table, returns.column, choices.step_column, stepped)
    steps = table.ungrouped(column).series(column)
    steps = steps[np.isfinite(steps)]
    if steps.empty:
        raise InputError(f"{table.path}: no row has both a step and a return.")
    table = table.rows(steps.index)
    every = _series_of(Series(table, stepped, choices.where), returns, column, steps)
    matches = joined([_match_series(series, returns, steps) for series in every])
    if not matches.lines:
        runs.refuse_parallel_script(table.path, checkpoints)
        saved_at = [checkpoint.step or 0 for checkpoint in stepped]
        is_training = any(flag.code == "training_returns" for flag in matches.flags)
        raise _no_match(table, column, steps, saved_at, is_training)
    if choices.step_column is None:
        matches.flags.extend(rival_flags(table, column, stepped))
        hits_by_chance = steps.nunique() > 2 * len(stepped)
        if hits_by_chance and counts_calls(table, column):
            matches.flags.append(Flag("inexact_steps", _WANDB_STEP))
    return matches._replace(by=[table.headers[column]])
