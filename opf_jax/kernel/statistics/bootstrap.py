"""The bootstrap as a matrix product: the resamples' counts [R, U] times sums for each unit."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.choices import Protocol
from opf_jax.kernel.numerics.chunks import PyTree, as_table, map_chunks, matmul

TAIL = 0.025
MAX_COUNTS = 4_000_000_000
MAX_RESAMPLES = 1_000_000
MAX_TRACED_UNITS = 64
POOLED_RESAMPLES = 1000  # The resamples of all episodes give only an SD, which needs no more.
REFITS = 16
_BLOCK = 1 << 20  # So many counts are drawn, or widened to float32, at a time.


class Estimate(NamedTuple):
    """A value with the ends of its 95% interval. What does not exist is NaN."""

    value: Any
    low: Any
    high: Any


def draw_counts(rng: np.random.Generator, units: int, resamples: int) -> np.ndarray:
    """Count how often each unit is drawn in each resample, as uint8 [R, U] on the host."""
    if not 0 <= resamples <= MAX_RESAMPLES:
        raise InputError(f"resamples must lie between 0 and {MAX_RESAMPLES:,}, not {resamples}.")
    if resamples * units > MAX_COUNTS:
        raise InputError(
            f"{resamples:,} resamples of {units:,} units pass the limit of {MAX_COUNTS:,} counts. "
            "Use fewer resamples, a larger stride or the episode protocol."
        )
    counts = np.empty((resamples, units), np.uint8)
    resamples_per_block = max(1, _BLOCK // units)
    for start in range(0, resamples, resamples_per_block):
        block = counts[start : start + resamples_per_block]
        # Each resample gets its own range of numbers, so that one bincount serves the block.
        offsets = units * np.arange(len(block))[:, None]
        draws = rng.integers(units, size=block.shape) + offsets
        block[:] = np.bincount(draws.ravel(), minlength=block.size).reshape(block.shape)
    return counts


def resample(statistic: Callable[[PyTree], PyTree], sums: PyTree, counts: jax.Array) -> PyTree:
    """Apply `statistic` to the total of `sums` [U, ...] on the data and each resample: [1+R]."""
    table, split = as_table(sums)

    def block(numbers: jax.Array) -> PyTree:
        weights = jnp.ones((len(numbers), len(table)), jnp.float32)
        if len(counts):
            is_resample = numbers[:, None] > 0
            weights = jnp.where(is_resample, counts[numbers - 1], weights)
        return jax.vmap(statistic)(split(matmul(weights, table)))

    limit = max(32, _BLOCK // max(table.shape))
    return map_chunks(block, jnp.arange(1 + len(counts)), limit)


def _lower_quantile(draws: jax.Array, tail: float) -> jax.Array:
    """Compute NumPy's `nanquantile` along the last axis, without sorting more than the tail."""
    known = ~jnp.isnan(draws)
    tail_size = min(draws.shape[-1], int(tail * draws.shape[-1]) + 2)
    negated, _ = jax.lax.top_k(jnp.where(known, -draws, -jnp.inf), tail_size)
    last = jnp.maximum(known.sum(-1, keepdims=True) - 1, 0)
    position = tail * last.astype(jnp.float32)
    below = -jnp.take_along_axis(negated, jnp.floor(position).astype(int), -1)
    above = -jnp.take_along_axis(negated, jnp.ceil(position).astype(int), -1)
    return (below + (above - below) * (position % 1))[..., 0]


def _without_interval(value: jax.Array) -> Estimate:
    missing = jnp.full_like(value, jnp.nan)
    return Estimate(value, missing, missing)


def percentile_interval(samples: jax.Array, tail: float = TAIL) -> Estimate:
    """Put the interval of `samples` [..., 1+R] between two quantiles of the resamples."""
    value, draws = samples[..., 0], samples[..., 1:]
    if not draws.shape[-1]:
        return _without_interval(value)
    # The upper quantile is minus the lower one of the negated draws, so one call finds both.
    both_signs = jnp.stack([draws, -draws]).reshape(-1, draws.shape[-1])
    quantiles = _lower_quantile(both_signs, tail).reshape(2, *value.shape)
    low, negated_high = jnp.where(jnp.isnan(value)[None], jnp.nan, quantiles)
    return Estimate(value, low, -negated_high)


def small_sample_factor(units: int, tail: float = TAIL) -> float:
    """Say how many bootstrap SDs away a tail lies for m units: t(1 - tail, m-1) · sqrt(m/(m-1))."""
    from scipy.special import stdtrit  # It is slow to import, and a kept program has no need of it.

    return float(stdtrit(units - 1, 1 - tail)) * math.sqrt(units / (units - 1))


def pooled_units(units: Any) -> Any:
    """Count the units of both halves, of which the fit half may have one fewer than these."""
    return 2 * units - 1


def envelope(estimate: Estimate, other: Estimate) -> Estimate:
    """Widen an estimate's interval, if it has one, so that it holds the other's too."""
    low = jnp.where(other.low < estimate.low, other.low, estimate.low)
    high = jnp.where(other.high > estimate.high, other.high, estimate.high)
    return Estimate(estimate.value, low, high)


def _factor_of(units: int | jax.Array) -> float | jax.Array:
    if isinstance(units, int):
        return small_sample_factor(units)
    factors = [math.nan, math.nan, *map(small_sample_factor, range(2, 2 * MAX_TRACED_UNITS))]
    return jnp.array(factors, jnp.float32)[jnp.maximum(units, 0)]


def log_t_interval(samples: jax.Array, units: int | jax.Array) -> Estimate:
    """Give `value · exp(± factor · s)` for `samples` [..., 1+R], with s the SD of their logarithms.

    Resamples that are zero or undefined have no logarithm and are left out.
    """
    value, draws = samples[..., 0], samples[..., 1:]
    if draws.shape[-1] < 2:
        return _without_interval(value)
    logarithms = jnp.log(jnp.where(draws > 0, draws, jnp.nan))
    spread = jnp.where(value == 0, 0, jnp.nanstd(logarithms, axis=-1, ddof=1))
    reach = jnp.exp(_factor_of(units) * spread)
    return Estimate(value, value / reach, value * reach)


def interval(
    samples: jax.Array,
    protocol: Protocol,
    units: int | jax.Array,
    all_episodes: jax.Array | None = None,
) -> Estimate:
    """Give the protocol's estimate of a positive quantity from its `samples` [..., 1+R].

    The interval also holds that of the samples on `all_episodes` [..., 1+R′], which may have hard
    episodes that the evaluation half lacks. Its ends have no gradient.
    """
    fixed, pooled = jax.lax.stop_gradient((samples, all_episodes))
    ends = percentile_interval(fixed) if protocol == "paper" else log_t_interval(fixed, units)
    if pooled is not None:
        ends = envelope(ends, log_t_interval(pooled, pooled_units(units)))
    return ends._replace(value=samples[..., 0])
