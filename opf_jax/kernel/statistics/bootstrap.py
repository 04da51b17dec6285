"""The bootstrap as a matrix product: the resamples' counts [R, U] times sums for each unit."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.choices import Protocol
from opf_jax.kernel.numerics.arrays import (
    Array,
    PyTree,
    compiled,
    constant,
    fetch,
    matmul,
    namespace,
    ratio,
)
from opf_jax.kernel.numerics.chunks import map_chunks
from opf_jax.kernel.numerics.sums import as_table, padded_units

TAIL = 0.025
MAX_COUNTS = 4_000_000_000
MAX_RESAMPLES = 1_000_000
MAX_TRACED_UNITS = 64
ALL_EPISODES_RESAMPLES = 1000  # They give only an SD, which needs no more.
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


@compiled
def _weighted_totals(counts: jax.Array, table: jax.Array) -> jax.Array:
    return matmul(counts.astype(jnp.float32), table)


def resample(statistic: Callable[[PyTree], PyTree], sums: PyTree, counts: Array) -> PyTree:
    """Return a `statistic` [1+R, ...] of the total of `sums` [U, ...], on the data and resamples.

    The statistic takes the totals of a block of resamples, along a leading axis.
    """
    xp, (table, split) = namespace(sums, counts), as_table(sums)
    num_units = len(table)
    padding = (0, padded_units(num_units, table, counts) - num_units)
    table = xp.pad(table, [padding, (0, 0)])

    def of_block(numbers: Array) -> PyTree:
        drawn = xp.ones((len(numbers), num_units), np.uint8)
        if len(counts):
            drawn = xp.where(numbers[:, None] > 0, counts[numbers - 1], drawn)
        return statistic(split(fetch(_weighted_totals(xp.pad(drawn, [(0, 0), padding]), table))))

    return map_chunks(of_block, xp.arange(1 + len(counts)), max(32, _BLOCK // max(table.shape)))


def _lowest(values: Array, count: int) -> Array:
    """Return the `count` lowest values along the last axis, in order."""
    if namespace(values) is np:
        return np.sort(values)[..., :count]
    return -jax.lax.top_k(-values, count)[0]  # XLA's full sort is slow.


def _lower_quantile(draws: Array, tail: float) -> Array:
    """Return NumPy's `nanquantile` along the last axis."""
    xp = namespace(draws)
    known = ~xp.isnan(draws)
    tail_size = min(draws.shape[-1], int(tail * draws.shape[-1]) + 2)
    lowest = _lowest(xp.where(known, draws, xp.inf), tail_size)
    last = xp.maximum(known.sum(-1, keepdims=True) - 1, 0)
    position = tail * last.astype(np.float32)
    below = xp.take_along_axis(lowest, xp.floor(position).astype(int), -1)
    above = xp.take_along_axis(lowest, xp.ceil(position).astype(int), -1)
    return (below + (above - below) * (position % 1))[..., 0]


def _without_interval(value: Array) -> Estimate:
    missing = namespace(value).full_like(value, np.nan)
    return Estimate(value, missing, missing)


@np.errstate(all="ignore")
def percentile_interval(samples: Array, tail: float = TAIL) -> Estimate:
    """Put the interval of `samples` [..., 1+R] between two quantiles of the resamples."""
    xp, value, draws = namespace(samples), samples[..., 0], samples[..., 1:]
    if not draws.shape[-1]:
        return _without_interval(value)
    # The upper quantile is minus the lower one of the negated draws, so one call finds both.
    both_signs = xp.stack([draws, -draws]).reshape(-1, draws.shape[-1])
    quantiles = _lower_quantile(both_signs, tail).reshape(2, *value.shape)
    low, negated_high = xp.where(xp.isnan(value)[None], xp.nan, quantiles)
    return Estimate(value, low, -negated_high)


def small_sample_factor(units: int, tail: float = TAIL) -> float:
    """Return c(m) = t(1 - tail, m-1) · √(m/(m-1)), the bootstrap SDs from the value to a tail."""
    from scipy.special import stdtrit  # It is slow to import.

    return float(stdtrit(units - 1, 1 - tail)) * math.sqrt(units / (units - 1))


def units_of_both_halves(units: Any) -> Any:
    """Count the units of both halves, of which the fit half may have one fewer than these."""
    return 2 * units - 1


def envelope(estimate: Estimate, other: Estimate) -> Estimate:
    """Widen an estimate's interval, if it has one, so that it holds the other's too."""
    xp = namespace(estimate, other)
    low = xp.where(other.low < estimate.low, other.low, estimate.low)
    high = xp.where(other.high > estimate.high, other.high, estimate.high)
    return Estimate(estimate.value, low, high)


def _factor_of(units: int | jax.Array) -> float | jax.Array:
    if isinstance(units, int):
        return small_sample_factor(units)
    factors = [math.nan, math.nan, *map(small_sample_factor, range(2, 2 * MAX_TRACED_UNITS))]
    return jnp.array(factors, jnp.float32)[jnp.maximum(units, 0)]


def sd_of_known(draws: Array) -> Array:
    """Return the SD along the last axis, with the divisor n-1 and without NaN."""
    xp = namespace(draws)
    known = ~xp.isnan(draws)
    count = known.sum(-1, dtype=draws.dtype)
    mean = xp.where(known, draws, 0).sum(-1) / count
    squares = xp.where(known, draws - mean[..., None], 0) ** 2
    return xp.sqrt(ratio(squares.sum(-1), count - 1))


@np.errstate(all="ignore")
def log_t_interval(samples: Array, units: int | jax.Array) -> Estimate:
    """Return value · exp(± c(m) · s) for `samples` [..., 1+R], with s the SD of their logarithms.

    Resamples that are zero or undefined have no logarithm and are left out.
    """
    xp, value, draws = namespace(samples), samples[..., 0], samples[..., 1:]
    if draws.shape[-1] < 2:
        return _without_interval(value)
    logarithms = xp.log(xp.where(draws > 0, draws, xp.nan))
    reach = xp.exp(_factor_of(units) * xp.where(value == 0, 0, sd_of_known(logarithms)))
    return Estimate(value, value / reach, value * reach)


def interval(
    samples: Array, protocol: Protocol, units: int | jax.Array, all_episodes: Array | None = None
) -> Estimate:
    """Return the protocol's estimate of a positive quantity from its `samples` [..., 1+R].

    The interval also holds that of the samples on `all_episodes` [..., 1+R′], which may have hard
    episodes that the evaluation half lacks. Its ends have no gradient.
    """
    evaluated, of_all = constant((samples, all_episodes))
    ends = (
        percentile_interval(evaluated) if protocol == "paper" else log_t_interval(evaluated, units)
    )
    if of_all is not None:
        ends = envelope(ends, log_t_interval(of_all, units_of_both_halves(units)))
    return ends._replace(value=samples[..., 0])
