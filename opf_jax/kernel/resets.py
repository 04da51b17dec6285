"""Check that the observations jump where the ends of episodes are marked, and not a row beside.

Files, episodes in memory and `evaluate_rollouts` differ only in how they sample the steps.
"""

import math

import numpy as np

from opf_jax.kernel.numerics.arrays import Array, namespace
from opf_jax.kernel.scores import Jumps

SAMPLE = 64  # the most marked resets, and ordinary steps, that are looked at
FEWEST_RESETS = 5
_JUMP = 3  # A reset moves the observation by so many times the squared change of a step.


def spread(candidates: np.ndarray, most: int = SAMPLE) -> np.ndarray:
    """Take a seeded sample on the host. Even spacing could fall in step with a time limit."""
    size = min(most, len(candidates))
    return candidates[
        np.sort(np.random.default_rng(0).choice(len(candidates), size, replace=False))
    ]


def measure_jumps(usual: Array, around: Array, num_usual: Array, num_resets: Array) -> Jumps:
    """Size the steps between pairs of observations [N, 2, D], and around resets [M, 4, D].

    A marked reset lies between the middle two of its four observations. Each entry is divided by
    its mean squared change in all these steps, so that no contact or switch outvotes the others.
    """
    xp = namespace(usual)

    def squared_changes(rows: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            squares = (rows[:, 1:] - rows[:, :-1]) ** 2
        return xp.where(xp.isfinite(squares), squares, 0)

    usual, around = squared_changes(usual)[:, 0], squared_changes(around)
    total = usual.mean(0) + around.sum(1).mean(0)
    weight = 1 / xp.maximum(total, 1e-30)
    around_resets = (around * weight[None, None]).mean(2).T
    return Jumps((usual * weight[None]).mean(1), around_resets, num_usual, num_resets)


def jump_offset(jumps: Jumps) -> int:
    """Return -1 if the observations jump a row before the marked resets, 1 if after, or else 0.

    That step must be far larger than both the marked one and an ordinary one, in the
    median, and the largest of the three at more of the resets than chance explains.
    """
    count = int(jumps.num_resets)
    if min(count, jumps.num_usual) < FEWEST_RESETS:
        return 0
    usual = np.median(jumps.usual[: jumps.num_usual])
    before, marked, after = jumps.around_resets[:, :count]
    offset = 1 if np.median(after) > np.median(before) else -1
    beside, opposite = (after, before) if offset > 0 else (before, after)
    is_large = np.median(beside) > _JUMP * max(usual, np.median(marked))
    agreeing = (beside > np.maximum(marked, opposite)).sum()
    is_steady = agreeing >= (count + math.sqrt(2 * count)) / 2
    return offset if is_large and is_steady else 0
