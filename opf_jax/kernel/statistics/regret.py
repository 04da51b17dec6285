"""Planning regret: what choosing by predicted costs loses, among a fixed set of candidates."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.numerics.arrays import Array, namespace, ratio
from opf_jax.kernel.numerics.sums import add_by_unit
from opf_jax.kernel.statistics.bootstrap import (
    Estimate,
    percentile_interval,
    resample,
    small_sample_factor,
)
from opf_jax.kernel.statistics.ranks import centred_ranks, cosine

ELITES = 30


class Regret(NamedTuple):
    """One choice among candidates with true costs c and predicted costs ĉ.

    Attributes:
        chosen: The candidate argmin ĉ. A tie goes to the lowest index.
        regret: c[chosen] - min c.
        mse: The mean of (ĉ - c)².
        normalised_regret: regret / (max c - min c), and 0 if all costs are equal.
        elite_regret: The mean c of the candidates that the model likes best, less the mean c of
            as many that are truly best.
        rank_agreement: Spearman's ρ of ĉ with c, and NaN if either is constant.
        certified: 1 if the true best leads by more than 2·max|ĉ - c|, which proves the choice.
        random_regret: The expected regret of a random choice.
    """

    chosen: Any
    regret: Any
    mse: Any
    normalised_regret: Any
    elite_regret: Any
    rank_agreement: Any
    certified: Any
    random_regret: Any


def one_choice(xp: Any, elites: int, true: Any, predicted: Any) -> Regret:
    """Judge one choice from costs [Q]. `xp` is `jax.numpy`, or NumPy for a table's float64."""
    by_prediction = xp.lexsort((xp.arange(len(true)), predicted))
    chosen = by_prediction[0]
    ordered = xp.sort(true)
    excess = true - ordered[0]
    extent = ordered[-1] - ordered[0]
    lead = ordered[1] - ordered[0] if len(true) > 1 else xp.inf
    finite = xp.isfinite(true).all() & xp.isfinite(predicted).all()

    def if_finite(value: Any) -> Any:
        return xp.where(finite, value, xp.nan)

    return Regret(
        chosen=chosen,
        regret=if_finite(excess[chosen]),
        mse=if_finite(xp.mean((predicted - true) ** 2)),
        normalised_regret=if_finite(excess[chosen] / xp.where(extent > 0, extent, 1)),
        elite_regret=if_finite(xp.mean(xp.sort(true[by_prediction[:elites]]) - ordered[:elites])),
        rank_agreement=if_finite(cosine(xp, *centred_ranks(xp, true, predicted))),
        certified=if_finite(xp.where(lead > 2 * xp.abs(predicted - true).max(), 1.0, 0.0)),
        random_regret=if_finite(excess.mean()),
    )


@partial(jax.jit, static_argnames="elites")
def planning_regret(true: jax.Array, predicted: jax.Array, elites: int = ELITES) -> Regret:
    """Measure the regret of choosing by `predicted` costs [..., Q] when they are `true` [..., Q].

    Leading axes, such as models and start states, broadcast. Costs that are not finite give NaN.
    """
    if not true.ndim or not true.shape[-1] or true.shape[-1:] != predicted.shape[-1:] or elites < 1:
        raise InputError(
            f"Regret needs costs [..., N] of the same N ≥ 1 candidates, and elites ≥ 1; it got "
            f"{true.shape}, {predicted.shape} and {elites}."
        )
    *leading, candidates = shape = jnp.broadcast_shapes(true.shape, predicted.shape)

    def as_matrix(costs: jax.Array) -> jax.Array:
        return jnp.broadcast_to(1.0 * costs, shape).reshape(-1, candidates)

    choices = jax.vmap(partial(one_choice, jnp, elites))(as_matrix(true), as_matrix(predicted))
    return jax.tree.map(lambda field: field.reshape(leading), choices)


def resampled_means(values: Array, unit: Array, counts: Array) -> Array:
    """Average `values` [B, ...] over the starts, skipping NaN, and return samples [..., 1+R].

    `unit` [B] gives each start's column of `counts`, so that an episode's starts move together.
    """
    xp = namespace(values)
    known = ~xp.isnan(values)

    def by_unit(terms: Array) -> Array:
        nothing = xp.zeros((counts.shape[1], *terms.shape[1:]), np.float32)
        return add_by_unit(nothing, terms.astype(np.float32), unit)

    sums = by_unit(xp.where(known, values, 0)), by_unit(known)
    return xp.moveaxis(resample(lambda totals: ratio(*totals), sums, counts), 0, -1)


def regret_interval(samples: Array, units: int) -> Estimate:
    """Return the expanded percentile interval of `samples` [..., 1+R].

    Regret is often exactly zero, which rules out the log scale. So the correction for few units
    moves the quantiles instead, and the interval never leaves the range of what can occur.
    """
    tail = math.erfc(small_sample_factor(max(units, 2)) / math.sqrt(2)) / 2
    return percentile_interval(samples, tail)
