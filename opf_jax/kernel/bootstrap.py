"""The bootstrap as a matrix product: resample counts [R, U] times sums for each unit [U, M]."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import stdtrit

from opf_jax.errors import InputError
from opf_jax.kernel.chunks import as_table, map_chunks, matmul
from opf_jax.kernel.model import PyTree

TAIL = 0.025
MAX_COUNTS = 4_000_000_000
MAX_RESAMPLES = 1_000_000
_BLOCK = 1 << 20  # counts that are drawn, or widened to float32, at a time


class Estimate(NamedTuple):
    """A value with its 95% interval. What does not exist is NaN."""

    value: Any
    low: Any
    high: Any


def draw_counts(rng: np.random.Generator, units: int, resamples: int) -> np.ndarray:
    """How often each unit is drawn in each resample: uint8 [resamples, units], on the host."""
    if not 0 <= resamples <= MAX_RESAMPLES:
        raise InputError(f"resamples must lie between 0 and {MAX_RESAMPLES:,}, not {resamples}.")
    if resamples * units > MAX_COUNTS:
        raise InputError(
            f"{resamples:,} resamples of {units:,} units pass the limit of {MAX_COUNTS:,} counts; "
            "lower --resamples, raise --stride or use --protocol episode."
        )
    counts = np.empty((resamples, units), np.uint8)
    rows = max(1, _BLOCK // units)
    for start in range(0, resamples, rows):
        block = counts[start : start + rows]
        draws = rng.integers(units, size=block.shape) + units * np.arange(len(block))[:, None]
        block[:] = np.bincount(draws.ravel(), minlength=block.size).reshape(block.shape)
    return counts


def resample(statistic: Callable[[PyTree], PyTree], sums: PyTree, counts: jax.Array) -> PyTree:
    """`statistic` of the total of `sums` [U, ...], for the data and then each resample: [1+R]."""
    table, split = as_table(sums)

    def block(rows: jax.Array) -> PyTree:
        weights = jnp.where(rows[:, None] > 0, counts[rows - 1], 1) if len(counts) else 1
        weights = jnp.broadcast_to(weights, (len(rows), len(table))).astype(jnp.float32)
        return jax.vmap(statistic)(split(matmul(weights, table)))

    return map_chunks(block, jnp.arange(1 + len(counts)), max(32, _BLOCK // max(table.shape)))


def _lower_quantile(draws: jax.Array, tail: float) -> jax.Array:
    """NumPy's `nanquantile` along the last axis, from the tail alone and not a whole sort."""
    known = ~jnp.isnan(draws)
    kept = min(draws.shape[-1], int(tail * draws.shape[-1]) + 2)
    lowest = -jax.lax.top_k(jnp.where(known, -draws, -jnp.inf), kept)[0]
    position = tail * jnp.maximum(known.sum(-1, keepdims=True) - 1, 0).astype(jnp.float32)
    below, above = (
        jnp.take_along_axis(lowest, rounded(position).astype(int), -1)
        for rounded in (jnp.floor, jnp.ceil)
    )
    return (below + (above - below) * (position % 1))[..., 0]


def percentile_interval(values: jax.Array, tail: float = TAIL) -> Estimate:
    """The estimate from `resample`'s values [..., 1+R], between two of their quantiles."""
    value, draws = values[..., 0], values[..., 1:]
    if not draws.shape[-1]:
        return Estimate(value, value * jnp.nan, value * jnp.nan)
    tails = _lower_quantile(jnp.stack([draws, -draws]).reshape(-1, draws.shape[-1]), tail)
    low, high = jnp.where(jnp.isnan(value)[None], jnp.nan, tails.reshape(2, *value.shape))
    return Estimate(value, low, -high)


def small_sample_factor(units: int, tail: float = TAIL) -> float:
    """t(1 - tail, m-1) · sqrt(m/(m-1)): the bootstrap SDs that a tail lies away, for m units."""
    return float(stdtrit(units - 1, 1 - tail)) * math.sqrt(units / (units - 1))


def log_t_interval(values: jax.Array, units: int) -> Estimate:
    """`value · exp(± factor · s)` from values [..., 1+R], with s the SD of their logarithms.

    Resamples that are zero or undefined have no logarithm and are left out.
    """
    value, draws = values[..., 0], values[..., 1:]
    if draws.shape[-1] < 2:
        return Estimate(value, value * jnp.nan, value * jnp.nan)
    spread = jnp.nanstd(jnp.log(jnp.where(draws > 0, draws, jnp.nan)), axis=-1, ddof=1)
    reach = jnp.exp(small_sample_factor(units) * jnp.where(value == 0, 0, spread))
    return Estimate(value, value / reach, value * reach)


def interval(values: jax.Array, protocol: str, units: int) -> Estimate:
    """The protocol's estimate of a positive quantity from its values [..., 1+R]."""
    return percentile_interval(values) if protocol == "paper" else log_t_interval(values, units)
