"""Hold scores against real returns. A score is higher for a better checkpoint, or NaN.

Every checkpoint is a training run of its own, so the intervals resample checkpoints.
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy.stats import rankdata

from opf_jax.results.across.correlation_test import rho_ceiling

RESAMPLES = 10_000


def _missing_last(scores: np.ndarray) -> np.ndarray:
    """Rank a checkpoint without a score last, as a sweep does."""
    return np.where(np.isnan(scores), -np.inf, scores)


def spearman(scores: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Correlate the ranks along the last axis. The result is 0 where either side is constant."""
    middle = (scores.shape[-1] + 1) / 2
    x, y = (rankdata(side, axis=-1) - middle for side in (_missing_last(scores), returns))
    return (x * y).sum(-1) / np.sqrt((x * x).sum(-1) * (y * y).sum(-1)).clip(1e-9)


def resampled_spearman(
    scores: Mapping[str, np.ndarray], returns: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """Return each score's ρ followed by its resamples [1 + R], which all the scores share."""
    count = len(returns)
    resamples = np.random.default_rng(seed).integers(count, size=(RESAMPLES, count))
    chosen = np.vstack([np.arange(count), resamples])
    return {name: spearman(values[chosen], returns[chosen]) for name, values in scores.items()}


def with_interval(samples: np.ndarray) -> dict[str, object]:
    """Summarise a value that is followed by its resamples."""
    return {"value": samples[0], "ci": np.quantile(samples[1:], [0.025, 0.975])}


def top_tenth(scores: np.ndarray, returns: np.ndarray) -> float:
    """Return the mean return of the best tenth by score. Ties share the places that remain."""
    places, worse_first = math.ceil(len(scores) / 10), -_missing_last(scores)
    ahead = rankdata(worse_first, "min") - 1
    tied = rankdata(worse_first, "max") - ahead
    return float(np.clip((places - ahead) / tied, 0, 1) @ returns / places)


def ceiling(returns: np.ndarray) -> float:
    """Return the ρ that the true mean returns would have with the means of these [C, E].

    All checkpoints play the same starts, so the luck of a start is no noise in their order.
    """
    without_luck = returns - returns.mean(0)
    errors = without_luck.std(1, ddof=1) / math.sqrt(returns.shape[1])
    return rho_ceiling(returns.mean(1), errors)


def split_half(returns: np.ndarray) -> float:
    """Correlate the mean returns on the even starts with those on the odd ones."""
    return float(spearman(returns[:, ::2].mean(1), returns[:, 1::2].mean(1)))


def one_episode(returns: np.ndarray) -> float:
    """Return the mean ρ between the return of one episode and the mean return of the others."""
    return float(spearman(returns.T, returns.sum(1) - returns.T).mean())
