"""Hold scores against real returns. A score is higher for a better checkpoint, or NaN.

Every checkpoint is a training run of its own, so the intervals resample checkpoints.
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy.stats import rankdata

RESAMPLES = 10_000
SPLITS = 200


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
    """Estimate the ρ that the true mean returns would have with the means of these [C, E].

    That is the root of their reliability, by Spearman and Brown's formula from random halves of
    the starts. Standard errors would count the luck of a start, which all checkpoints share.
    """
    rng, count = np.random.default_rng(0), returns.shape[1]
    shuffled = np.array([returns[:, rng.permutation(count)] for _ in range(SPLITS)])
    first, second = (half.mean(2) for half in np.array_split(shuffled, 2, axis=2))
    between_halves = max(spearman(first, second).mean(), 0)
    return math.sqrt(2 * between_halves / (1 + between_halves))


def one_episode(returns: np.ndarray) -> float:
    """Return the mean ρ between the return of one episode and the mean return of the others."""
    return float(spearman(returns.T, returns.sum(1) - returns.T).mean())
