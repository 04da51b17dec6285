"""Rank statistics across models. A model with NaN in any of the inputs is left out."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.errors import InputError
from opf_jax.kernel.bootstrap import percentile_interval
from opf_jax.kernel.chunks import map_chunks

_ALL_PAIRS_UP_TO = 100
_BLOCK = 1 << 16


class RankInterval(NamedTuple):
    """Spearman's ρ, its 95% interval, and the share of resamples in which it is negative."""

    value: jax.Array
    low: jax.Array
    high: jax.Array
    p_negative: jax.Array


def centred_ranks(xp: Any, *columns: Any) -> list[Any]:
    """Average ranks less their mean, and 0 in rows where any column is NaN.

    `xp` is `jax.numpy`, or NumPy for a caller that needs float64.
    """
    if any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
        raise InputError(f"Need vectors of one length, got {[x.shape for x in columns]}.")
    known = ~xp.isnan(xp.stack(columns)).any(0)

    def ranks(column: Any) -> Any:
        if len(column) <= _ALL_PAIRS_UP_TO:  # far quicker to compile than a sort and two searches
            order = 0.5 * (column[:, None] > column[None]) - 0.5 * (column[:, None] < column[None])
            return xp.where(known[:, None] & known[None], order, 0).sum(1)
        ordered = xp.sort(xp.where(known, column, xp.inf))
        below, through = (xp.searchsorted(ordered, column, side=side) for side in ("left", "right"))
        return xp.where(known, (below + xp.minimum(through, known.sum()) - known.sum()) / 2, 0)

    return [ranks(column) for column in columns]


def cosine(xp: Any, x: Any, y: Any) -> Any:
    """The correlation of two centred vectors; NaN if either is zero."""
    return xp.clip((x * y).sum() / xp.sqrt((x * x).sum() * (y * y).sum()), -1, 1)


@jax.jit
def spearman(x: jax.Array, y: jax.Array) -> jax.Array:
    """Spearman's ρ of two vectors [C], with average ranks for ties."""
    return cosine(jnp, *centred_ranks(jnp, x, y))


@jax.jit
def leave_one_out(x: jax.Array, y: jax.Array) -> jax.Array:
    """Spearman's ρ [C] without each model in turn."""
    each = jnp.arange(len(x))
    without = jax.vmap(lambda i: spearman(jnp.where(each == i, jnp.nan, x), y))
    return map_chunks(without, each, max(1, _BLOCK // len(x)))


@jax.jit
def spearman_interval(x: jax.Array, resampled: jax.Array, y: jax.Array) -> RankInterval:
    """ρ of a metric [C] with `y` [C], which stays fixed while the metric is `resampled` [C, R].

    This is the uncertainty from the episodes alone, not from having few models.
    """
    samples = jnp.concatenate([x[None], jnp.where(jnp.isnan(x)[None], jnp.nan, resampled.T)])
    values = map_chunks(jax.vmap(lambda s: spearman(s, y)), samples, max(1, _BLOCK // len(x)))
    negative = (values[1:] < 0).sum() / (~jnp.isnan(values[1:])).sum()
    return RankInterval(*percentile_interval(values), negative)


@jax.jit
def partial_spearman(
    x: jax.Array, y: jax.Array, given: jax.Array | None = None, group: jax.Array | None = None
) -> jax.Array:
    """The partial correlation of the ranks of `x` and `y` [C], controlling for those of `given`.

    With `group`, integers in 0 … C-1 such as each cell's task, the ranks are taken over all the
    cells and the group is controlled for as well, as by one indicator for each.
    """
    columns = [x, y] if given is None else [x, y, given]
    ranks = jnp.stack(centred_ranks(jnp, *columns), axis=1)
    scale = (ranks**2).sum(0)
    if group is not None:
        known = ~jnp.isnan(jnp.stack(columns)).any(0)[:, None]
        totals, sizes = (jax.ops.segment_sum(v, group, len(x))[group] for v in (ranks, 1.0 * known))
        ranks = jnp.where(known, ranks - totals / sizes, 0)
    if given is not None:
        control = ranks[:, 2:]
        slopes = (ranks * control).sum(0) / jnp.maximum((control**2).sum(), 1e-6)
        ranks = ranks - control * slopes[None]
    # What the controls explain completely leaves only rounding, which has no correlation.
    remains = ((ranks**2).sum(0) > 1e-9 * scale)[:2].all()
    return jnp.where(remains, cosine(jnp, ranks[:, 0], ranks[:, 1]), jnp.nan)
