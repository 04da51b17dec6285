"""Which models the data can tell from the best, on paired resamples of a positive error."""

import warnings
from functools import partial
from statistics import NormalDist
from types import EllipsisType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.statistics.bootstrap import (
    TAIL,
    Estimate,
    envelope,
    percentile_interval,
    small_sample_factor,
    units_of_both_halves,
)

Vectors = jax.Array | np.ndarray
LEVEL = 0.05


def _stated(units: int | EllipsisType | None) -> int | None:
    """Warn a caller who left `units` out, since the resamples do not tell their protocol."""
    if not isinstance(units, EllipsisType):
        return units
    warnings.warn(
        "Without `units` there is no correction for few episodes, so the result is too confident "
        "under the default protocol. Pass units=scores.units.",
        stacklevel=3,
    )
    return None


def paired_difference(
    values: Vectors,
    resampled: Vectors,
    units: int | EllipsisType | None = ...,
    all_episodes: Vectors | None = None,
) -> Estimate:
    """Estimate how far each model's error lies above that of the best.

    Args:
        values: Each model's error [C].
        resampled: The errors in the resamples [C, R], which the models must share.
        units: `Scores.units`, which is the number of episodes that were resampled, or None under
            the "paper" protocol. It must be static under `jit`.
        all_episodes: Each model's `Scores.all_episodes` of this error [C, 1+R′]. With it, the
            intervals follow the same rule as those of the scores.
    """
    return gaps_to(None, values, resampled, _stated(units), all_episodes)


def shortlist(
    values: Vectors,
    resampled: Vectors,
    units: int | EllipsisType | None = ...,
    all_episodes: Vectors | None = None,
) -> jax.Array:
    """Mark the models [C] that the data cannot tell from the best.

    This is a model confidence set at 5% (Hansen, Lunde and Nason 2011). It works on log errors,
    and for few episodes it widens the null distribution by the same factor as the interval. With
    `all_episodes`, it joins the sets of both samples by the range statistic, which gives shorter
    lists. Without, it uses the max statistic. A model without a value is never in it.
    `paired_difference` describes the arguments.
    """
    units = _stated(units)
    if all_episodes is None or units is None:
        return _by_max_statistic(values, resampled, units)
    return _of_both_samples(values, resampled, all_episodes, units)


def _t_interval(samples: jax.Array, units: int) -> Estimate:
    value, draws = samples[:, 0], samples[:, 1:]
    reach = small_sample_factor(units) * jnp.nanstd(draws, axis=1, ddof=1)
    return Estimate(value, value - reach, value + reach)


@partial(jax.jit, static_argnames="units")
def gaps_to(
    best: Any, values: jax.Array, resampled: jax.Array, units: int | None, all_episodes: Any
) -> Estimate:
    """Estimate each model's gap to the one at the position `best`, or else to the lowest."""
    samples = jnp.concatenate([values[:, None], resampled], axis=1)
    if best is None:
        best = jnp.argmin(jnp.where(jnp.isnan(values), jnp.inf, values))
    gaps = samples - samples[best][None]
    if units is None or resampled.shape[1] < 2:
        return percentile_interval(gaps)
    if all_episodes is None:
        return _t_interval(gaps, units)
    gaps_of_all = all_episodes - all_episodes[best][None]
    return envelope(_t_interval(gaps, units), _t_interval(gaps_of_all, units_of_both_halves(units)))


class _LogErrors(NamedTuple):
    loss: jax.Array  # [C]
    noise: jax.Array  # [C, R], how far each resample lies from it

    @classmethod
    def of(cls, values: jax.Array, resampled: jax.Array) -> "_LogErrors":
        loss = jnp.log(jnp.maximum(values, 1e-30))
        return cls(loss, jnp.nan_to_num(jnp.log(jnp.maximum(resampled, 1e-30)) - loss[:, None]))


def _widening(units: int | None) -> float:
    return 1.0 if units is None else small_sample_factor(units) / NormalDist().inv_cdf(1 - TAIL)


def _spread(noise: jax.Array) -> jax.Array:
    return jnp.maximum(jnp.sqrt((noise**2).mean(1)), 1e-5)  # Twins differ by rounding.


def _by_range_statistic(values: jax.Array, resampled: jax.Array, units: int) -> jax.Array:
    """Drop the model that lags furthest behind any other, until that lag could be chance.

    Whichever model it lags most is dropped after it, so one sort gives the order of all the tests.
    """
    loss, noise = _LogErrors.of(values, resampled)
    known = ~jnp.isnan(values)
    models = jnp.arange(len(values))

    def lag_of(model: jax.Array) -> tuple[jax.Array, jax.Array]:
        spread = _spread(noise - noise[model][None])
        lag = jnp.max((loss[model] - loss) / spread, where=known, initial=0)
        return jnp.where(known[model], lag, jnp.inf), spread

    lags, spreads = jax.lax.map(lag_of, models)
    order = jnp.argsort(lags)

    def add_model(null: jax.Array, place: jax.Array) -> tuple[jax.Array, jax.Array]:
        model = order[place]
        is_ahead = (lags <= lags[model]) & known
        scaled = jnp.abs(noise - noise[model][None]) / spreads[model][:, None]
        null = jnp.maximum(null, jnp.where(is_ahead[:, None], scaled, 0).max(0))
        return null, jnp.mean(_widening(units) * null >= lags[model])

    _, p_values = jax.lax.scan(add_model, jnp.zeros_like(noise[0]), models)
    stops_here = (p_values >= LEVEL) | (lags[order] <= 1) | ~jnp.isfinite(resampled).any()
    largest_kept = jnp.max(lags[order], where=stops_here & known[order], initial=0)
    return lags <= largest_kept


@partial(jax.jit, static_argnames="units")
def _of_both_samples(
    values: jax.Array, resampled: jax.Array, all_episodes: jax.Array, units: int
) -> jax.Array:
    of_all = jnp.where(jnp.isnan(values), jnp.nan, all_episodes[:, 0])
    on_all = _by_range_statistic(of_all, all_episodes[:, 1:], units_of_both_halves(units))
    return _by_range_statistic(values, resampled, units) | on_all


class _Elimination(NamedTuple):
    members: jax.Array
    last_was_dropped: jax.Array


@partial(jax.jit, static_argnames="units")
def _by_max_statistic(values: jax.Array, resampled: jax.Array, units: int | None) -> jax.Array:
    loss, noise = _LogErrors.of(values, resampled)

    def test_the_worst(state: _Elimination) -> _Elimination:
        members = state.members
        relative = noise - noise.mean(0, where=members[:, None], keepdims=True)
        spread = _spread(relative)
        statistic = jnp.where(members, (loss - loss.mean(where=members)) / spread, -jnp.inf)
        null = jnp.where(members[:, None], relative / spread[:, None], -jnp.inf).max(0)
        p_value = jnp.mean(_widening(units) * null >= statistic.max())
        dropped = (p_value < LEVEL) & (statistic.max() > 1) & jnp.isfinite(resampled).any()
        return _Elimination(members.at[statistic.argmax()].set(~dropped), dropped)

    def undecided(state: _Elimination) -> jax.Array:
        return state.last_was_dropped & (state.members.sum() > 1)

    start = _Elimination(members=~jnp.isnan(values), last_was_dropped=jnp.array(True))
    return jax.lax.while_loop(undecided, test_the_worst, start).members
