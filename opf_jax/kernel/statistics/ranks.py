"""Rank statistics across models. A model with NaN in any of the inputs is left out."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.errors import InputError
from opf_jax.kernel.numerics.chunks import map_chunks
from opf_jax.kernel.statistics.bootstrap import percentile_interval

_ALL_PAIRS_UP_TO = 100  # Comparing all pairs compiles far faster than a sort and two searches.
_BLOCK = 1 << 16


class RankInterval(NamedTuple):
    """Spearman's ρ, its 95% interval, and the share of resamples in which it is negative."""

    value: jax.Array
    low: jax.Array
    high: jax.Array
    p_negative: jax.Array


def centred_ranks(xp: Any, *columns: Any) -> list[Any]:
    """Return each column's average ranks less their mean, and 0 where any column is NaN.

    `xp` is `jax.numpy`, or NumPy for a caller that needs float64.
    """
    if any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
        shapes = [column.shape for column in columns]
        raise InputError(f"Ranks need vectors of one length, but the shapes are {shapes}.")
    known = ~xp.isnan(xp.stack(columns)).any(0)

    def by_all_pairs(column: Any) -> Any:
        above = xp.where(column[:, None] > column[None], 0.5, 0)
        below = xp.where(column[:, None] < column[None], 0.5, 0)
        return xp.where(known[:, None] & known[None], above - below, 0).sum(1)

    def by_sorting(column: Any) -> Any:
        ordered = xp.sort(xp.where(known, column, xp.inf))
        smaller = xp.searchsorted(ordered, column, side="left")
        not_larger = xp.minimum(xp.searchsorted(ordered, column, side="right"), known.sum())
        return xp.where(known, (smaller + not_larger - known.sum()) / 2, 0)

    rank = by_all_pairs if len(known) <= _ALL_PAIRS_UP_TO else by_sorting
    return [rank(column) for column in columns]


def cosine(xp: Any, x: Any, y: Any) -> Any:
    """Correlate two centred vectors. The result is NaN if either is zero."""
    return xp.clip((x * y).sum() / xp.sqrt((x * x).sum() * (y * y).sum()), -1, 1)


@jax.jit
def spearman(x: jax.Array, y: jax.Array) -> jax.Array:
    """Compute Spearman's ρ of two vectors [C], with average ranks for ties."""
    return cosine(jnp, *centred_ranks(jnp, x, y))


@jax.jit
def leave_one_out(x: jax.Array, y: jax.Array) -> jax.Array:
    """Compute Spearman's ρ [C] of two vectors [C] without each model in turn."""
    models = jnp.arange(len(x))

    def without(model: jax.Array) -> jax.Array:
        return spearman(jnp.where(models == model, jnp.nan, x), y)

    return map_chunks(jax.vmap(without), models, max(1, _BLOCK // len(x)))


@jax.jit
def spearman_interval(x: jax.Array, resampled: jax.Array, y: jax.Array) -> RankInterval:
    """Correlate a metric `x` [C] with `y` [C], which stays fixed while `x` is `resampled` [C, R].

    The interval covers the choice of episodes. It does not cover having few models.
    """
    draws = jnp.where(jnp.isnan(x)[None], jnp.nan, resampled.T)
    correlate = jax.vmap(lambda sample: spearman(sample, y))
    samples = map_chunks(correlate, jnp.concatenate([x[None], draws]), max(1, _BLOCK // len(x)))
    p_negative = (samples[1:] < 0).sum() / (~jnp.isnan(samples[1:])).sum()
    return RankInterval(*percentile_interval(samples), p_negative)


@jax.jit
def partial_spearman(
    x: jax.Array, y: jax.Array, given: jax.Array | None = None, group: jax.Array | None = None
) -> jax.Array:
    """Correlate the ranks of `x` and `y` [C] after removing what the ranks of `given` explain.

    `group` holds integers in 0 … C-1, such as each cell's task. With it, the ranks are taken over
    all the cells, and each group's mean is removed as well.
    """
    columns = [x, y] if given is None else [x, y, given]
    ranks = jnp.stack(centred_ranks(jnp, *columns), axis=1)
    scale = (ranks**2).sum(0)
    if group is not None:
        known = ~jnp.isnan(jnp.stack(columns)).any(0)[:, None]
        totals = jax.ops.segment_sum(ranks, group, len(x))
        sizes = jax.ops.segment_sum(known.astype(jnp.float32), group, len(x))
        ranks = jnp.where(known, ranks - totals[group] / sizes[group], 0)
    if given is not None:
        given_ranks = ranks[:, 2:]
        slopes = (ranks * given_ranks).sum(0) / jnp.maximum((given_ranks**2).sum(), 1e-6)
        ranks = ranks - given_ranks * slopes[None]
    # Where the ranks are explained completely, only rounding is left, which has no correlation.
    x_remains, y_remains, *_ = (ranks**2).sum(0) > 1e-9 * scale
    x_ranks, y_ranks, *_ = ranks.T
    return jnp.where(x_remains & y_remains, cosine(jnp, x_ranks, y_ranks), jnp.nan)
