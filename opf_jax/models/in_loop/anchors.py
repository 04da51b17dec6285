"""Choose anchors, split them by episode and draw resamples, all with fixed shapes.

The random numbers are drawn on the host from the seed, and so are constants of the program.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.scores import ValidCounts
from opf_jax.kernel.statistics.bootstrap import ALL_EPISODES_RESAMPLES, MAX_TRACED_UNITS, REFITS
from opf_jax.models.in_loop.timeline import Timeline

_COINS = 1021  # The split's coin tosses repeat after so many pairs of episodes.


class Chosen(NamedTuple):
    """The anchors of both halves. Those beyond `num_valid` repeat a real one."""

    fit: FrameIndex  # [N]
    evaluated: FrameIndex  # [N]
    unit: jax.Array  # [N]
    fit_unit: jax.Array  # [N], counted from U
    episodes: jax.Array  # [U], the number of each unit's first episode, or -1 for an empty unit
    counts: jax.Array  # [R, U]
    all_counts: jax.Array  # [R′, 2U]
    refit_counts: jax.Array  # [refits, U]
    num_valid: ValidCounts


def _below(uniform: np.ndarray, limit: jax.Array) -> jax.Array:
    """Turn numbers in [0, 1) into whole numbers below `limit`, or into 0 if there are none."""
    return jnp.minimum((np.float32(uniform) * limit).astype(jnp.int32), jnp.maximum(limit - 1, 0))


def spread_sample(
    is_candidate: jax.Array, size: int, rng: np.random.Generator
) -> tuple[jax.Array, jax.Array]:
    """Take one candidate from each of `size` equal stretches of them, and count those taken."""
    running = jnp.cumsum(is_candidate, dtype=jnp.int32)
    total = running[-1]
    strata = jnp.arange(size + 1, dtype=jnp.int32)
    edges = strata * (total // size) + strata * (total % size) // size  # This cannot overflow.
    spread = edges[:-1] + _below(rng.random(size), jnp.diff(edges))
    ranks = jnp.where(total > size, spread, jnp.minimum(strata[:-1], total - 1))
    return jnp.searchsorted(running, ranks + 1).astype(jnp.int32), jnp.minimum(total, size)


def subsample(num_valid: jax.Array, size: int, rng: np.random.Generator, count: int) -> jax.Array:
    """Spread `size` positions over the first `num_valid` of `count`. The real ones come first."""
    return spread_sample(jnp.arange(count) < num_valid, size, rng)[0]


def _draw_counts(rng: np.random.Generator, is_used: jax.Array, resamples: int) -> jax.Array:
    """Count how often each of the units [U] that are used is drawn in each resample."""
    most, units = len(is_used), is_used.sum(dtype=jnp.int32)
    ranks = _below(rng.random((resamples, most)), units)
    draws = jnp.flatnonzero(is_used, size=most)[ranks]
    is_drawn = (jnp.arange(most) < units).astype(jnp.uint8)[None]
    counts = jnp.zeros((resamples, most), jnp.uint8)
    return counts.at[jnp.arange(resamples)[:, None], draws].add(is_drawn)


def _deal(episode: jax.Array, most_units: int, has_anchors: jax.Array) -> tuple[Any, jax.Array]:
    """Return the unit [N] of each anchor's `episode` [N], and say which units [U] are used."""
    dealt = episode // 2 % most_units
    is_used = jnp.zeros(most_units, bool).at[dealt].set(has_anchors)
    unit = (jnp.cumsum(is_used, dtype=jnp.int32) - 1)[dealt].clip(0)
    return unit, jnp.arange(most_units) < is_used.sum()


def choose_anchors(
    timeline: Timeline, *, horizon: int, anchors: int, resamples: int, seed: int
) -> Chosen:
    """Deal one episode of each successive pair to either half, and sample each half's anchors.

    Each half's episodes are dealt out to a fixed number of units, so beyond that number a unit
    is several whole episodes.
    """
    rng = np.random.default_rng(seed)
    time = timeline.grid.time
    is_anchor = (time + horizon <= timeline.last).ravel()
    begins_episode = is_anchor & (time == timeline.first).ravel()
    episode = jnp.cumsum(begins_episode, dtype=jnp.int32) - 1
    coins = jnp.asarray(rng.integers(2, size=_COINS), jnp.int32)
    is_evaluated = episode % 2 == coins[episode // 2 % _COINS]

    size = min(anchors // 2, time.size)
    fit, num_fit = spread_sample(is_anchor & ~is_evaluated, size, rng)
    evaluated, num_evaluated = spread_sample(is_anchor & is_evaluated, size, rng)
    most_units = min(MAX_TRACED_UNITS, size)
    evaluated_episode = episode[evaluated]
    unit, is_used = _deal(evaluated_episode, most_units, num_evaluated > 0)
    fit_unit, fit_is_used = _deal(episode[fit], most_units, num_fit > 0)
    num_units = is_used.sum(dtype=jnp.int32)
    first_episode = jax.ops.segment_min(evaluated_episode, unit, most_units)
    return Chosen(
        fit=FrameIndex(*divmod(fit, time.shape[1])),
        evaluated=FrameIndex(*divmod(evaluated, time.shape[1])),
        unit=unit,
        fit_unit=most_units + fit_unit,
        episodes=jnp.where(is_used, first_episode, -1),
        counts=_draw_counts(rng, is_used, resamples),
        all_counts=_draw_counts(
            rng, jnp.concatenate([is_used, fit_is_used]), min(resamples, ALL_EPISODES_RESAMPLES)
        ),
        refit_counts=_draw_counts(rng, fit_is_used, REFITS),
        num_valid=ValidCounts(num_fit, num_evaluated, num_units, episodes=episode[-1] + 1),
    )
