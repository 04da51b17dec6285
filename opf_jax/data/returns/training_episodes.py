"""Notice a log of training episodes, and find those that ended near a checkpoint's step."""

import re

import numpy as np
import pandas as pd

from opf_jax.data.returns.columns import (
    EVALUATION,
    episode_lengths,
    episode_numbers,
    is_value,
    words,
)
from opf_jax.data.returns.series import Series
from opf_jax.errors import Flag

_NEAREST = 16  # DreamerV3 runs this many environments, whose episodes end at about the same step.
_TRAINING = re.compile(r"\btrain(ing)?\b|\bcharts episodic\b|\bep rew mean$|\brew avg$")
_AVERAGED = re.compile(r"\b(mean|avg|average|smoothed)\b")
_ROWS_PER_CHECKPOINT = 3
_ROUND_STEPS = 100


def says_training(title: str, series: Series) -> bool | None:
    """Return whether the names say training or evaluation, or None if they say neither."""
    cells = series.table.cells
    modes = [cells[key].unique() for key in ("mode", "phase") if key in cells]
    labels = [value for key in series.where if key != "run" for value in series.where[key]]
    labels += [values[0] for values in modes if len(values) == 1]
    for name in (title, *labels):
        if EVALUATION.search(words(name)):
            return False
        if _TRAINING.search(words(name)) or re.search(r"(^|[ /])episode/", name):
            return True
    is_of_rllib = "training_iteration" in cells and _AVERAGED.search(words(title))
    is_named = series.table.path.stem == "train" and "run" not in series.where
    return True if is_named or is_of_rllib else None


def _end_like_episodes(series: Series, steps: pd.Series) -> bool:
    """Return whether rows follow each other as episodes end, and not on a schedule."""
    numbers, lengths = episode_numbers(series.table), episode_lengths(series.table)
    if numbers is not None:
        counts_on = pd.to_numeric(numbers[steps.index], errors="coerce").diff() == 1
        if (counts_on & (steps.diff() > 0)).mean() > 0.5:
            return True
    if ((steps.diff() - lengths.reindex(steps.index)).abs() <= 1).mean() > 0.5:
        return True
    ends = np.unique(steps).astype(int)
    gaps = np.diff(ends)
    is_round = np.gcd.reduce(gaps) >= _ROUND_STEPS or ends[-1] < 10 * _ROUND_STEPS
    return not is_round and np.abs(gaps - np.median(gaps)).mean() > gaps.mean() / 4


def are_training_episodes(title: str, series: Series, steps: pd.Series) -> bool:
    """Return whether each row is one episode of training, by the names or else by the steps."""
    if _AVERAGED.search(words(title)):
        return False
    if (said := says_training(title, series)) is not None:
        return said
    # TensorBoard's download has the tag only in the file's name.
    file = words(series.table.path.stem.rpartition("tag-")[2])
    is_dense = steps.nunique() >= _ROWS_PER_CHECKPOINT * max(len(series.checkpoints), 3)
    if EVALUATION.search(file) or not is_dense:
        return False
    is_named = is_value(title) and _TRAINING.search(file) and not _AVERAGED.search(file)
    return bool(is_named) or _end_like_episodes(series, steps)


def near(step: int, saved_at: np.ndarray, ended_at: pd.Series, at_most: float) -> list[int]:
    """Find the lines of the nearest episodes that are no nearer to another checkpoint."""
    reach = max(step / 10, 2 * ended_at.min())  # The first episode ends after one round of them.
    distance = (ended_at - step).abs()
    distance = distance[distance <= min(reach, at_most)]
    to_any = np.abs(ended_at[distance.index].to_numpy()[:, None] - saved_at[None]).min(1)
    return list(distance[distance <= to_any].nsmallest(_NEAREST).index)


def training_flag(are_episodes: bool) -> Flag:
    what = "a logged mean of training episodes"
    if are_episodes:
        what = f"the mean of up to {_NEAREST} training episodes that ended near the save's step"
    message = (
        f"Each return is {what}. The agent was changing as it played them; `opf sweep --race` "
        "measures real returns."
    )
    return Flag("training_returns", message)
