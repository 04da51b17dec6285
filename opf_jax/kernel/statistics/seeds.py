"""Aggregate scores over tasks, with intervals for the choice of seeds within each task.

Scores come as [T, S], for T tasks and up to S seeds, with NaN after a task's last seed. Each task
weighs the same, however many seeds it has. A resample draws n - 1 of a task's n seeds, which makes
the variance of a mean unbiased (Rao and Wu 1988). A task with one seed leaves no interval.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.statistics.bootstrap import TAIL, Estimate

MAX_SEEDS = 250  # A seed's number must fit into a byte.
_BLOCK = 5000  # resamples at a time, whose running sums stay in a CPU's cache
_MOST_COMPARISONS = 1 << 27
# With these, the mean of 3 or 5 log-normal scores is covered 90% of the time.
_STRETCH, _MOST_STRETCH = 1.5, 2
_Z = NormalDist().inv_cdf(1 - TAIL)


class Spread(NamedTuple):
    """A value, and how it would vary if all runs were repeated with other seeds.

    `dof` is the number of degrees of freedom with which the `variance` is known.
    """

    value: np.ndarray
    variance: np.ndarray
    dof: np.ndarray
    skewness: np.ndarray


def count_seeds(scores: np.ndarray) -> np.ndarray:
    return np.isfinite(scores).sum(-1)


@np.errstate(all="ignore")
def _pooled_dof(variances: np.ndarray, dofs: np.ndarray) -> np.ndarray:
    """Return Satterthwaite's degrees of freedom for a sum of variances along the last axis."""
    shares = variances / variances.sum(-1, keepdims=True)
    return np.fmax(1 / (shares**2 / dofs).sum(-1), dofs.min(-1))


@np.errstate(all="ignore")
def mean_over_tasks(scores: np.ndarray) -> Spread:
    """Return the mean of scores [..., T, S]. The moments of its resamples have a closed form."""
    num_tasks, seeds = scores.shape[-2], count_seeds(scores)
    first = scores[..., :1]  # Measured from one of them, equal scores have exactly no variance.
    means = first[..., 0] + np.nansum(scores - first, -1) / seeds
    deviations = (scores - means[..., None]) / num_tasks
    variances = np.nansum(deviations**2, -1) / (seeds * (seeds - 1))
    cumulants = np.nansum(deviations**3, -1) / (seeds * (seeds - 1) * np.maximum(seeds - 2, 1))
    variance = variances.sum(-1)
    skewness = np.where(variance > 0, cumulants.sum(-1) / variance**1.5, 0)
    return Spread(means.mean(-1), variance, _pooled_dof(variances, seeds - 1), skewness)


@jax.jit
def _count_draws(uniform: jax.Array, seeds: jax.Array) -> jax.Array:
    """Count how often each run is drawn [T·S, R], from uniform numbers [S-1, T, 1, R]."""
    most_draws, available = len(uniform), seeds[None, :, None, None]
    is_used = jnp.arange(most_draws)[:, None, None, None] < available - 1
    drawn = jnp.where(is_used, (uniform * available).astype(jnp.uint8), MAX_SEEDS)
    places = jnp.arange(most_draws + 1, dtype=jnp.uint8)[None, None, :, None]
    return (drawn == places).sum(0, dtype=jnp.uint8).reshape(-1, uniform.shape[-1])


@jax.jit
def _trimmed_means(
    counts: jax.Array, order: jax.Array, weights: jax.Array, scores: jax.Array, trim: jax.Array
) -> jax.Array:
    """Return each resample's mean [R] between the quantiles `trim` and 1 - `trim`.

    The `scores` [N] are sorted. Each has its row of `counts` in `order`, and the weight of one
    draw in `weights`. A score contributes the part of its weight that lies between the quantiles.
    """

    def add(sums: tuple[jax.Array, jax.Array], run: tuple[jax.Array, ...]) -> tuple[tuple, None]:
        (below, total), (row, weight, score) = sums, run
        above = below + weight * counts[row]
        kept = jnp.clip(above, trim, 1 - trim) - jnp.clip(below, trim, 1 - trim)
        return (above, total + kept * score), None

    zeros = jnp.zeros(counts.shape[1], scores.dtype)
    (_, total), _ = jax.lax.scan(add, (zeros, zeros), (order, weights, scores))
    return total / (1 - 2 * trim)


def _resampled_variances(
    seeds: np.ndarray, order: np.ndarray, scores: np.ndarray, trim: float, resamples: int, seed: int
) -> np.ndarray:
    """Return the variance [B] of the trimmed means of sorted, centred scores [B, N]."""
    most_seeds = int(seeds.max())
    weights = np.float32(1 / (len(seeds) * (seeds - 1))).repeat(most_seeds)[order]
    units = np.abs(scores).max(-1, keepdims=True).clip(min=np.finfo(float).tiny)
    rows = list(zip(order.astype(np.int32), weights, (scores / units).astype("f4"), strict=True))
    rows, available, cut = jax.device_put((rows, np.int32(seeds), np.float32(trim)))
    block = min(resamples, _BLOCK, max(1, _MOST_COMPARISONS // (len(seeds) * most_seeds**2)))
    rng = np.random.default_rng(seed)
    totals, squares = np.zeros((2, len(rows)))
    for start in range(0, resamples, block):
        # NumPy draws these in less time than JAX's generator takes to compile.
        uniform = rng.random((most_seeds - 1, len(seeds), 1, block), np.float32)
        counts = _count_draws(jax.device_put(uniform), available)
        found = [_trimmed_means(counts, *row, cut) for row in rows]
        means = np.array(jax.device_get(found), float)[:, : resamples - start]
        totals += means.sum(-1)
        squares += (means**2).sum(-1)
    return (squares - totals**2 / resamples).clip(min=0) / (resamples - 1) * units[:, 0] ** 2


def interquartile_mean(scores: np.ndarray, resamples: int, seed: int) -> Spread:
    """Return the interquartile mean of each of the scores [B, T, S], which have the same seeds.

    As in `scipy.stats.trim_mean`, ⌊N / 4⌋ of the N runs are cut from each end.
    """
    seeds = count_seeds(scores[0])
    num_runs, most_seeds = seeds.sum(), seeds.max()
    if num_runs < 4:
        return mean_over_tasks(scores)
    trim = num_runs // 4 / num_runs
    scores = scores[..., :most_seeds]
    flat = scores.reshape(len(scores), -1)
    order = np.argsort(flat)[:, :num_runs]
    ordered = np.take_along_axis(flat, order, -1)
    weights = (1 / (len(seeds) * seeds)).repeat(most_seeds)[order]
    kept = np.diff(weights.cumsum(-1).clip(trim, 1 - trim), prepend=trim)
    is_kept = kept > 1e-12  # Rounding must not let in a trace of an outlier.
    lowest = ordered.min(-1, where=is_kept, initial=np.inf)[:, None]
    highest = ordered.max(-1, where=is_kept, initial=-np.inf)[:, None]
    value = lowest[:, 0] + (kept * (ordered - lowest)).sum(-1, where=is_kept) / (1 - 2 * trim)

    variance = np.full(len(scores), np.nan)
    if seeds.min() > 1 and resamples > 1:
        centred = ordered - value[:, None]
        variance = _resampled_variances(seeds, order, centred, trim, resamples, seed)
        variance[mean_over_tasks(scores).variance == 0] = 0  # Equal seeds leave only rounding.
    # To first order, a trimmed mean varies as the mean of the scores clipped at its ends does.
    dof = mean_over_tasks(scores.clip(lowest[..., None], highest[..., None])).dof
    return Spread(value, variance, dof, np.zeros(len(scores)))


def difference(first: Spread, second: Spread) -> Spread:
    """Return the difference of two values from independent runs, as in Welch's test."""
    variances = np.stack([first.variance, second.variance], -1)
    dof = _pooled_dof(variances, np.stack([first.dof, second.dof], -1))
    return Spread(first.value - second.value, variances.sum(-1), dof, np.zeros_like(dof))


def t_interval(spread: Spread, tail: float = TAIL) -> Estimate:
    """Return value ± t · SD, with the end on the side of a long tail up to three times as far.

    A few skewed scores usually miss their tail, and so understate both their mean and their SD.
    """
    from scipy.special import stdtrit  # It is slow to import.

    t = stdtrit(spread.dof, 1 - tail)
    reach = t * np.sqrt(spread.variance)
    stretch = np.clip(_STRETCH * t * spread.skewness, -_MOST_STRETCH, _MOST_STRETCH)
    below, above = 1 + np.maximum(-stretch, 0), 1 + np.maximum(stretch, 0)
    return Estimate(spread.value, spread.value - below * reach, spread.value + above * reach)


@np.errstate(all="ignore")
def p_value(spread: Spread) -> np.ndarray:
    """Return the two-sided probability of a difference as large as this one, if there were none."""
    from scipy.special import stdtr

    t = np.where(spread.value == 0, 0 * spread.variance, spread.value / np.sqrt(spread.variance))
    return 2 * stdtr(spread.dof, -np.abs(t))


def p_value_without_spread(first: np.ndarray, second: np.ndarray) -> float:
    """Return the exact p-value for scores [T, S] whose seeds all agree, where t would be infinite.

    It is the probability that shuffling each task's runs would keep the two methods apart.
    """
    differ = first[:, 0] != second[:, 0]
    seeds = zip(count_seeds(first)[differ], count_seeds(second)[differ], strict=True)
    return math.prod(2 / math.comb(n + m, n) for n, m in seeds)


def probability_of_improvement(first: np.ndarray, second: np.ndarray) -> Estimate:
    """Return how often a run of `first` [T, S] scores above one of `second`. A tie counts half.

    Resamples of runs that do not overlap would all agree. So the interval is Wilson's, for the
    largest variance that such a share can have: p (1 - p) / n, with n the fewer seeds on a task.
    """
    seeds, other_seeds = count_seeds(first), count_seeds(second)
    signs = np.sign(first[:, :, None] - second[:, None, :])
    share = np.mean(np.nansum(signs + 1, (1, 2)) / (2 * seeds * other_seeds))
    fewer = np.minimum(seeds, other_seeds)
    prior = _Z**2 * (1 / fewer).sum() / len(fewer) ** 2 if fewer.min() > 1 else np.nan
    centre = (share + prior / 2) / (1 + prior)
    reach = np.sqrt(prior * share * (1 - share) + prior**2 / 4) / (1 + prior)
    return Estimate(share, (centre - reach).clip(0, share), (centre + reach).clip(share, 1))


def profile(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the share of the runs [T, S] that score above each of the thresholds [K]."""
    return ((scores > thresholds[:, None, None]).sum(-1) / count_seeds(scores)).mean(-1)
