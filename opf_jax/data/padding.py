"""Find padding that nothing marks, by what the rows at the end of each episode hold."""

from bisect import bisect_left
from typing import Any

import numpy as np

from opf_jax.data.recording import Recording
from opf_jax.errors import Flag

_ABRUPT = 0.05  # A system that comes to rest last moves by less than this share of its usual step.
_FROZEN_STEPS = 2  # An observation must repeat so often to count as padding.


def _repeats(obs: np.ndarray) -> np.ndarray:
    """Say for each step [E, T] whether it leaves the observation exactly as it is."""
    before, after = obs[:, :-1], obs[:, 1:]
    return ((before == after) | (np.isnan(before) & np.isnan(after))).all(2)


def _is_filler(obs: np.ndarray) -> np.ndarray:
    """Say for each frame [E, T+1] whether it is all NaN, or one number in all of its entries."""
    is_uniform = (obs == obs[..., :1]).all(2) & ((obs.shape[2] > 1) | (obs[..., 0] == 0))
    return is_uniform | np.isnan(obs).all(2)


def _stops_abruptly(moving: np.ndarray) -> bool:
    """Say whether the last of these frames is reached by a step of an ordinary size."""
    sizes = np.linalg.norm(np.diff(moving, axis=0), axis=1)
    return not len(sizes) or bool(sizes[-1] > _ABRUPT * np.median(sizes))


def _steps_by_vectors(obs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Count the steps before each episode's tail of equal observations, if that is padding.

    A tail is real if the system slows down into it, or if such rows also occur within episodes.
    """
    frames = np.arange(obs.shape[1])
    changes = ~_repeats(obs) & (frames[:-1] < lengths[:, None])
    tail_start = (changes * frames[1:]).max(1, initial=0)
    is_inside = frames < tail_start[:, None]
    is_filler = _is_filler(obs)
    filler_is_real = (is_filler & is_inside).any()
    rests_are_real = (~changes & is_inside[:, 1:]).any()
    steps = lengths.copy()
    for episode, start in enumerate(tail_start):
        is_frozen = start > 0 and lengths[episode] - start >= _FROZEN_STEPS and not rests_are_real
        if np.isnan(obs[episode, start]).all():
            steps[episode] = max(start - 1, 0)
        elif not (is_frozen or is_filler[episode, start]) or not _stops_abruptly(
            obs[episode, : start + 1]
        ):
            continue
        elif not is_filler[episode, start]:
            steps[episode] = start
        elif not filler_is_real:
            steps[episode] = max(start - 1, 0)
    return steps


def _steps_before_black(pixels: Any, episode: int, steps: int) -> int:
    def is_black(time: int) -> bool:
        return not np.any(pixels[episode, time])

    if not is_black(steps):
        return steps
    return max(bisect_left(range(steps), True, key=is_black) - 1, 0)


def real_steps(recording: Recording) -> np.ndarray:
    """Count the steps [E] that are not padding."""
    episodes = recording.flat
    lengths = episodes.lengths()
    if episodes.obs is not None:
        steps = _steps_by_vectors(episodes.obs, lengths)
        return steps if steps.any() else lengths  # Constant observations can be placeholders.
    if not hasattr(episodes.pixels, "shape"):
        return lengths
    return np.array([_steps_before_black(episodes.pixels, *own) for own in enumerate(lengths)])


def padding_flag(lengths: np.ndarray, steps: np.ndarray) -> Flag:
    episodes, rows = (steps < lengths).sum(), (lengths - steps).sum()
    message = (
        f"{episodes} episodes end in rows that never change, {rows} in all, which are left out as "
        "padding. To say which rows are real, add `length`."
    )
    return Flag("unmarked_padding", message)
