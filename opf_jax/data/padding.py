"""Find padding that nothing marks, by what the rows at the end of each episode hold."""

from bisect import bisect_left
from functools import partial
from typing import Any

import numpy as np

from opf_jax.data.recording import Recording
from opf_jax.errors import Flag

_ABRUPT = 0.05  # A system that comes to rest last moves by less than this share of its usual step.
_FROZEN_STEPS = 2  # repeats of an observation that make it padding


def _repeats(obs: np.ndarray) -> np.ndarray:
    """Return whether each step [E, T] leaves the observation exactly as it is."""
    before, after = obs[:, :-1], obs[:, 1:]
    return ((before == after) | (np.isnan(before) & np.isnan(after))).all(2)


def _is_filler(obs: np.ndarray) -> np.ndarray:
    """Return whether each observation [E, T+1] is all NaN, or has one number in all entries."""
    is_uniform = (obs == obs[..., :1]).all(2) & ((obs.shape[2] > 1) | (obs[..., 0] == 0))
    return is_uniform | np.isnan(obs).all(2)


def _stops_abruptly(moving: np.ndarray) -> bool:
    """Return whether the last of these observations is reached by a step of an ordinary size."""
    sizes = np.linalg.norm(np.diff(moving, axis=0), axis=1)
    return not len(sizes) or bool(sizes[-1] > _ABRUPT * np.median(sizes))


def _steps_by_vectors(obs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Count the steps before each episode's tail of equal observations, if that is padding.

    A tail is real if the system slows down into it, or if such rows also occur within episodes.
    """
    times = np.arange(obs.shape[1])
    changes = ~_repeats(obs) & (times[:-1] < lengths[:, None])
    tail_start = (changes * times[1:]).max(1, initial=0)
    is_inside = times < tail_start[:, None]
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
    steps_of = partial(_steps_before_black, episodes.pixels)
    return np.array([steps_of(episode, steps) for episode, steps in enumerate(lengths)])


def padding_flag(lengths: np.ndarray, steps: np.ndarray, remedy: str) -> Flag:
    episodes, rows = (steps < lengths).sum(), (lengths - steps).sum()
    message = (
        f"{episodes} episodes end in rows that never change, {rows} in all, which are left out as "
        f"padding. To say which rows are real, {remedy}."
    )
    return Flag("unmarked_padding", message)
