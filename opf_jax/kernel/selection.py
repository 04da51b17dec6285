"""Which models the data can tell from the best, on paired resamples of a positive error.

`units` is the number of episodes that were resampled. Leave it None under the `paper` protocol.
"""

from functools import partial

import jax
import jax.numpy as jnp
from scipy.special import ndtri

from opf_jax.kernel.bootstrap import TAIL, Estimate, percentile_interval, small_sample_factor

LEVEL = 0.05


@partial(jax.jit, static_argnames="units")
def paired_difference(
    values: jax.Array, resampled: jax.Array, units: int | None = None
) -> Estimate:
    """Each model's error [C] less that of the best, from their shared resamples [C, R]."""
    both = jnp.concatenate([values[:, None], resampled], axis=1)
    gaps = both - both[jnp.argmin(jnp.where(jnp.isnan(values), jnp.inf, values))][None]
    if units is None or resampled.shape[1] < 2:
        return percentile_interval(gaps)
    reach = small_sample_factor(units) * jnp.nanstd(gaps[:, 1:], axis=1, ddof=1)
    return Estimate(gaps[:, 0], gaps[:, 0] - reach, gaps[:, 0] + reach)


@partial(jax.jit, static_argnames="units")
def shortlist(values: jax.Array, resampled: jax.Array, units: int | None = None) -> jax.Array:
    """The model confidence set [C] at 5%, by the max statistic (Hansen, Lunde and Nason 2011).

    It works on log errors, and for few episodes widens the null distribution by the same factor
    as the interval. A model without a value is never in it.
    """
    loss, draws = (jnp.log(jnp.maximum(x, 1e-30)) for x in (values, resampled))
    noise = jnp.nan_to_num(draws - loss[:, None])
    widen = 1.0 if units is None else small_sample_factor(units) / float(ndtri(1 - TAIL))

    def eliminate(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        active, _ = state
        relative = noise - noise.mean(0, where=active[:, None], keepdims=True)
        spread = jnp.maximum(jnp.sqrt((relative**2).mean(1)), 1e-5)  # twins differ by rounding
        statistic = jnp.where(active, (loss - loss.mean(where=active)) / spread, -jnp.inf)
        null = jnp.where(active[:, None], relative / spread[:, None], -jnp.inf).max(0)
        rejected = (jnp.mean(widen * null >= statistic.max()) < LEVEL) & (statistic.max() > 1)
        return active.at[statistic.argmax()].set(~rejected), rejected

    start = (~jnp.isnan(values), jnp.array(True))
    return jax.lax.while_loop(lambda state: state[1] & (state[0].sum() > 1), eliminate, start)[0]
