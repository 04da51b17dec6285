"""Find a condition under which the error is large on one half, and test it on the other."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

LEAST_RATIO = 1.5
LARGEST_ERROR = 100  # A larger or diverged one counts as this.
_LEVEL = 0.01  # of one test; an explanation makes at most two
_LEAST_ERROR = 0.02  # in SDs; smaller ones may be rounding, which grows with a value
_FEWEST_ANCHORS = 3
_LARGEST_SHARE = 0.75
_TWO_SIDED_WORTH = 0.8  # A second threshold has to explain that much more.
_PERMUTATIONS = 999
_TAIL = np.geomspace(0.001, 0.02, 7)
_QUANTILES = np.r_[_TAIL, np.linspace(0.03, 0.97, 48), 1 - _TAIL]
_BINS = 16


class Condition(NamedTuple):
    """A variable lies strictly between two ends, of which one may be infinite, or else beyond."""

    variable: str
    low: float
    high: float
    is_between: bool

    def holds(self, values: np.ndarray) -> np.ndarray:
        if self.is_between:
            return (values > self.low) & (values < self.high)
        return (values < self.low) | (values > self.high)


class Finding(NamedTuple):
    """A condition, with what it comes to on the half that had no part in choosing it.

    Attributes:
        ratio: The mean error while it holds, over the mean error otherwise.
        share: The share of the anchors at which it holds.
        is_capped: Whether some errors were counted as `LARGEST_ERROR`.
        edges: The edges [B+1] of some ranges of its variable.
        errors: The mean error [B] in each of them, or NaN.
    """

    condition: Condition
    ratio: float
    share: float
    p_value: float
    is_capped: bool
    edges: np.ndarray
    errors: np.ndarray


def _thresholds(values: np.ndarray) -> np.ndarray:
    """Return round numbers all over the values' range, with infinity at both ends."""
    decimals = 1 - math.floor(math.log10(values.std()))
    if (values == values.round()).all():
        decimals = min(decimals, 0)
    return np.r_[-np.inf, np.unique(np.quantile(values, _QUANTILES).round(decimals)) + 0.0, np.inf]


def _best_split(name: str, values: np.ndarray, errors: np.ndarray) -> tuple[float, Condition]:
    """Return the condition on one variable that explains most of the errors' variance."""
    order, edges = np.argsort(values), _thresholds(values)
    # The number of anchors, and their summed errors less the mean, up to each place in the order.
    totals = np.pad(
        np.cumsum([np.ones(len(order)), errors[order] - errors.mean()], 1), [(0, 0), (1, 0)]
    )
    below, up_to = (totals[:, values[order].searchsorted(edges, x)] for x in ("left", "right"))
    between = below[:, None, :] - up_to[:, :, None]
    beyond = below[:, :, None] + (totals[:, -1:] - up_to)[:, None, :]
    count, excess = np.stack([between, beyond], axis=1)  # [2, low, high]
    is_finite = np.isfinite(edges)
    is_two_sided = is_finite[:, None] & is_finite[None]
    is_allowed = np.stack([np.ones_like(is_two_sided), is_two_sided]) & (edges[:, None] < edges)
    is_allowed &= (count >= _FEWEST_ANCHORS) & (count <= _LARGEST_SHARE * len(order)) & (excess > 0)
    explained = excess**2 / np.maximum(count * (len(order) - count), 1)
    worth = np.where(is_allowed, explained * np.where(is_two_sided, _TWO_SIDED_WORTH, 1), 0)
    kind, low, high = np.unravel_index(worth.argmax(), worth.shape)
    return worth.max(), Condition(name, edges[low], edges[high], is_between=bool(kind == 0))


def _p_value(
    rng: np.random.Generator, holds: np.ndarray, errors: np.ndarray, episode: np.ndarray
) -> float:
    """Return how often the errors would be as large under a condition that they do not follow.

    Neighbouring anchors share their errors, and so may all of an episode's. Each permutation keeps
    that: an episode takes the whole sequence of another's errors, turned by a random number.
    """
    _, first, unit, count = np.unique(
        episode, return_index=True, return_inverse=True, return_counts=True
    )
    unit, place = unit[holds], (np.arange(len(episode)) - first[unit])[holds]
    observed, as_large = errors[holds].sum(), 0
    for _ in range(_PERMUTATIONS):
        other = rng.permutation(len(count))[unit]
        turned = (place + rng.integers(count)[other]) % count[other]
        as_large += errors[first[other] + turned].sum() >= observed * (1 - 1e-9)
    return (1 + as_large) / (1 + _PERMUTATIONS)


def _ratio(holds: np.ndarray, errors: np.ndarray) -> float:
    """Return the ratio of the mean errors, or 0 if there is too little to compare."""
    if not _FEWEST_ANCHORS <= holds.sum() < len(holds) or errors[holds].mean() < _LEAST_ERROR:
        return 0
    return errors[holds].mean() / max(errors[~holds].mean(), np.finfo(np.float32).eps)


def _profile(
    condition: Condition, values: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Average the errors in ranges of the values, none of which reaches across a threshold."""
    ends = np.clip([condition.low, condition.high], values.min(), values.max())
    edges = np.union1d(np.linspace(values.min(), values.max(), _BINS + 1), ends)
    sums, counts = (np.histogram(values, edges, weights=x)[0] for x in (errors, None))
    return edges, np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


def find_condition(
    variables: Mapping[str, np.ndarray],
    errors: np.ndarray,
    episode: np.ndarray,
    half: np.ndarray,
    seed: int,
) -> Finding | None:
    """Choose a condition on half 0 of some anchors, and return it if it holds on half 1.

    All arrays are [N], with each episode's anchors together and in the order of time.
    """
    errors, is_tested = np.minimum(errors, LARGEST_ERROR, dtype=np.float64), half == 1
    splits = [
        _best_split(name, values[~is_tested].astype(np.float64), errors[~is_tested])
        for name, values in variables.items()
        if np.ptp(values[~is_tested]) > 0
    ]
    worth, condition = max(splits, key=lambda split: split[0], default=(0, None))
    if not worth or condition is None:
        return None
    values = variables[condition.variable].astype(np.float64)
    holds = condition.holds(values)
    found, tested = (_ratio(holds[rows], errors[rows]) for rows in (~is_tested, is_tested))
    if min(found, tested) < LEAST_RATIO:
        return None
    values, holds, errors, episode = (x[is_tested] for x in (values, holds, errors, episode))
    p_value = _p_value(np.random.default_rng(seed), holds, errors, episode)
    if p_value > _LEVEL:
        return None
    is_capped, profile = errors.max() == LARGEST_ERROR, _profile(condition, values, errors)
    return Finding(condition, tested, holds.mean(), p_value, is_capped, *profile)
