"""Match DreamerV3's saves to the returns of the training episodes that ended near them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from opf_jax.data.logs.dreamerv3 import SCORES, is_of_parallel_script, run_settings, training_env_of
from opf_jax.data.returns.rows import Matches, ReturnsQuery
from opf_jax.errors import Flag, InputError
from opf_jax.files.settings_file import SettingsFile
from opf_jax.files.tables import Table

COLUMN = "episode/score"
_NEAREST = 16  # Upstream runs this many environments, whose episodes end at about the same step.


def _settings_of(checkpoint: ReturnsQuery) -> SettingsFile | None:
    return run_settings(Path(checkpoint.location)) if checkpoint.location else None


def _runs_of(checkpoints: Sequence[ReturnsQuery]) -> dict[str, Path]:
    """Find the log folder of each checkpoint that still lies in one."""
    found = {checkpoint.name: _settings_of(checkpoint) for checkpoint in checkpoints}
    return {name: settings.path.parent.resolve() for name, settings in found.items() if settings}


def score_logs_under(folder: Path, checkpoints: Sequence[ReturnsQuery]) -> list[Path]:
    """List the logs of those runs in a folder that the checkpoints are from."""
    runs = sorted(set(_runs_of(checkpoints).values()))
    logs = [run / SCORES for run in runs if run.is_relative_to(folder.resolve())]
    logs = [log for log in logs if log.is_file() and log.stat().st_size]
    if not logs:
        raise InputError(
            f"{folder}: it holds no {SCORES} with returns of these checkpoints' runs; give a table."
        )
    return logs


def _of_the_logs_run(log: Path, checkpoints: Sequence[ReturnsQuery]) -> list[ReturnsQuery]:
    """Leave out the saves of other runs. A log that was moved can serve only a single run."""
    runs = _runs_of(checkpoints)
    if run_settings(log) is None:
        if len(set(runs.values())) > 1:
            raise InputError(
                f"{log}: it is of one run, and the checkpoints are of several. Give --returns the "
                "folder that holds their log folders."
            )
        return list(checkpoints)
    if not runs:  # The checkpoints were converted or moved.
        return list(checkpoints)
    saves = [save for save in checkpoints if runs.get(save.name) == log.parent.resolve()]
    if not saves:
        raise InputError(f"{log}: it is the log of another run than the checkpoints are from.")
    return saves


def _near(step: int, steps: np.ndarray, ended_at: pd.Series) -> list[int]:
    """Find the lines of the nearest episodes that are no nearer to another save."""
    distance = (ended_at - step).abs()
    to_any = np.abs(ended_at.to_numpy()[:, None] - steps[None]).min(1)
    reach = max(step / 10, 2 * ended_at.min())  # The first episode ends after one round of them.
    return list(distance[(distance <= to_any) & (distance <= reach)].nsmallest(_NEAREST).index)


def _action_repeat(log: Path, checkpoints: Sequence[ReturnsQuery]) -> int | None:
    """Take it from the run's settings beside the log or the saves, or from converted saves."""
    candidates = (run_settings(log), *map(_settings_of, checkpoints))
    if settings := next(filter(None, candidates), None):
        return training_env_of(settings).action_repeat or 1
    repeats = {save.action_repeat for save in checkpoints if save.action_repeat}
    if len(repeats) > 1:
        raise InputError(
            f"{log}: it is of one run, and the checkpoints have several action repeats. Give a "
            "table with a column `name`."
        )
    return repeats.pop() if repeats else None


def _refuse_parallel_script(log: Path, saves: Sequence[ReturnsQuery]) -> None:
    for save in saves:
        if save.step is None and save.location and is_of_parallel_script(Path(save.location)):
            raise InputError(
                f"{log}: it goes by step, but the saves of DreamerV3's `--script parallel` hold no "
                "step, so its episodes cannot be matched to them. Give --returns a table with the "
                f"columns `name` and `return`, and names such as {save.name}."
            )


def match_training_episodes(table: Table, checkpoints: Sequence[ReturnsQuery]) -> Matches | None:
    """Match a log of DreamerV3's. Without its run's action repeat, its steps cannot be read."""
    repeat = _action_repeat(table.path, checkpoints)
    if repeat is None or "step" not in table.cells:
        return None
    # The log counts the simulator's steps, and a save counts the agent's steps.
    ended_at = pd.Series(table.numbers("step"), table.cells.index).dropna() / repeat
    saves = _of_the_logs_run(table.path, checkpoints)
    step_of = {save.name: save.step for save in saves if save.step is not None}
    steps = np.unique(list(step_of.values()))
    lines = {name: _near(step, steps, ended_at) for name, step in step_of.items()}
    if not any(lines.values()):
        _refuse_parallel_script(table.path, saves)
    if not lines:
        return None
    message = (
        f"Each return is the mean of up to {_NEAREST} training episodes that ended near the "
        "save's step. The agent was changing as it played them; --race measures real returns."
    )
    return Matches(lines, [Flag("training_returns", message)])
