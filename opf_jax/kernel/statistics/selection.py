"""Which models the data can tell from the best, on paired resamples of a positive error."""

import warnings
from collections.abc import Callable
from statistics import NormalDist
from types import EllipsisType
from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.kernel.numerics.arrays import Array, is_traced, namespace
from opf_jax.kernel.numerics.chunks import map_each, scan
from opf_jax.kernel.statistics.bootstrap import (
    TAIL,
    Estimate,
    envelope,
    percentile_interval,
    sd_of_known,
    small_sample_factor,
    units_of_both_halves,
)

Vectors = jax.Array | np.ndarray
LEVEL = 0.05
_IN_NUMPY_UP_TO = 200  # For more models, comparing all pairs takes NumPy longer than compiling.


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


def _run(function: Callable[..., Any], values: Vectors, *arrays: Any, units: int | None) -> Any:
    """Call a function in NumPy on a few models' NumPy arrays, and otherwise under `jit`."""
    if namespace(values, arrays) is np and len(values) <= _IN_NUMPY_UP_TO:
        with np.errstate(all="ignore"):
            return jax.device_put(function(values, *arrays, units=units))
    return jax.jit(function, static_argnames="units")(values, *arrays, units=units)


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
    return _run(_gaps_to_lowest, values, resampled, all_episodes, units=_stated(units))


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
        return _run(_by_max_statistic, values, resampled, units=units)
    return _run(_of_both_samples, values, resampled, all_episodes, units=units)


def _t_interval(samples: Array, units: int) -> Estimate:
    value, draws = samples[:, 0], samples[:, 1:]
    reach = small_sample_factor(units) * sd_of_known(draws)
    return Estimate(value, value - reach, value + reach)


@np.errstate(all="ignore")
def gaps_to(
    best: Any, values: Array, resampled: Array, units: int | None, all_episodes: Any
) -> Estimate:
    """Estimate each model's gap to the one at the position `best`."""
    samples = namespace(values, resampled).concatenate([values[:, None], resampled], axis=1)
    gaps = samples - samples[best][None]
    if units is None or resampled.shape[1] < 2:
        return percentile_interval(gaps)
    if all_episodes is None:
        return _t_interval(gaps, units)
    gaps_of_all = all_episodes - all_episodes[best][None]
    return envelope(_t_interval(gaps, units), _t_interval(gaps_of_all, units_of_both_halves(units)))


def _gaps_to_lowest(
    values: Array, resampled: Array, all_episodes: Any, units: int | None
) -> Estimate:
    xp = namespace(values)
    best = xp.argmin(xp.where(xp.isnan(values), xp.inf, values))
    return gaps_to(best, values, resampled, units, all_episodes)


class _LogErrors(NamedTuple):
    loss: Array  # [C]
    noise: Array  # [C, R], how far each resample lies from it

    @classmethod
    def of(cls, values: Array, resampled: Array) -> "_LogErrors":
        xp = namespace(values)
        loss = xp.log(xp.maximum(values, 1e-30))
        return cls(loss, xp.nan_to_num(xp.log(xp.maximum(resampled, 1e-30)) - loss[:, None]))


def _widening(units: int | None) -> float:
    return 1.0 if units is None else small_sample_factor(units) / NormalDist().inv_cdf(1 - TAIL)


def _spread(noise: Array) -> Array:
    xp = namespace(noise)
    return xp.maximum(xp.sqrt((noise**2).mean(1)), 1e-5)  # Twins differ by rounding.


def _by_range_statistic(values: Array, resampled: Array, units: int) -> Array:
    """Drop the model that lags furthest behind any other, until that lag could be chance.

    Whichever model it lags most is dropped after it, so one sort gives the order of all the tests.
    """
    xp = namespace(values)
    loss, noise = _LogErrors.of(values, resampled)
    known = ~xp.isnan(values)
    models = xp.arange(len(values))

    def lag_of(model: Array) -> tuple[Array, Array]:
        spread = _spread(noise - noise[model][None])
        lag = xp.max((loss[model] - loss) / spread, where=known, initial=0)
        return xp.where(known[model], lag, xp.inf), spread

    lags, spreads = map_each(lag_of, models)
    order = xp.argsort(lags)

    def add_model(null: Array, place: Array) -> tuple[Array, Array]:
        model = order[place]
        is_ahead = (lags <= lags[model]) & known
        scaled = xp.abs(noise - noise[model][None]) / spreads[model][:, None]
        null = xp.maximum(null, xp.where(is_ahead[:, None], scaled, 0).max(0))
        return null, xp.mean(_widening(units) * null >= lags[model])

    _, p_values = scan(add_model, xp.zeros_like(noise[0]), models)
    stops_here = (p_values >= LEVEL) | (lags[order] <= 1) | ~xp.isfinite(resampled).any()
    largest_kept = xp.max(lags[order], where=stops_here & known[order], initial=0)
    return lags <= largest_kept


def _of_both_samples(values: Array, resampled: Array, all_episodes: Array, units: int) -> Array:
    xp = namespace(values)
    of_all = xp.where(xp.isnan(values), xp.nan, all_episodes[:, 0])
    on_all = _by_range_statistic(of_all, all_episodes[:, 1:], units_of_both_halves(units))
    return _by_range_statistic(values, resampled, units) | on_all


class _Elimination(NamedTuple):
    members: Array
    last_was_dropped: Array


def _by_max_statistic(values: Array, resampled: Array, units: int | None) -> Array:
    xp = namespace(values)
    loss, noise = _LogErrors.of(values, resampled)

    def test_the_worst(state: _Elimination) -> _Elimination:
        members = state.members
        relative = noise - noise.mean(0, where=members[:, None], keepdims=True)
        spread = _spread(relative)
        statistic = xp.where(members, (loss - loss.mean(where=members)) / spread, -xp.inf)
        null = xp.where(members[:, None], relative / spread[:, None], -xp.inf).max(0)
        p_value = xp.mean(_widening(units) * null >= statistic.max())
        dropped = (p_value < LEVEL) & (statistic.max() > 1) & xp.isfinite(resampled).any()
        is_worst = xp.arange(len(values)) == statistic.argmax()
        return _Elimination(members & ~(is_worst & dropped), dropped)

    def undecided(state: _Elimination) -> Array:
        return state.last_was_dropped & (state.members.sum() > 1)

    state = _Elimination(members=~xp.isnan(values), last_was_dropped=xp.array(True))
    if is_traced(values):
        return jax.lax.while_loop(undecided, test_the_worst, state).members
    while undecided(state):
        state = test_the_worst(state)
    return state.members
