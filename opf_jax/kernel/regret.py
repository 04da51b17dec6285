"""Planning regret: what choosing by predicted costs loses, among a fixed set of candidates."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from scipy.special import ndtr

from opf_jax.errors import InputError
from opf_jax.kernel.bootstrap import Estimate, percentile_interval, resample, small_sample_factor
from opf_jax.kernel.model import PyTree
from opf_jax.kernel.ranks import centred_ranks, cosine

ELITES = 30


class Regret(NamedTuple):
    """One choice among candidates with true costs c and predicted costs ĉ.

    Attributes:
        chosen: argmin ĉ; a tie goes to the lowest index.
        regret: c[chosen] - min c.
        mse: mean (ĉ - c)².
        normalised_regret: regret / (max c - min c), and 0 if all are equal.
        elite_regret: the mean c of the candidates that the model likes best, less the true best.
        rank_agreement: Spearman's ρ of ĉ with c; NaN if either is constant.
        certified: 1 if the true best leads by more than 2·max|ĉ - c|, which proves the choice.
        random_regret: the expected regret of a random choice.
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
    """`planning_regret` for vectors, in `jax.numpy` or, for a table's float64, in NumPy."""
    places = xp.arange(len(true))
    liked = xp.lexsort((places, predicted))
    ordered = xp.sort(true)
    excess, reach = true - ordered[0], ordered[-1] - ordered[0]
    gap = ordered[1] - ordered[0] if len(true) > 1 else xp.inf
    values = (
        excess[liked[0]],
        xp.mean((predicted - true) ** 2),
        excess[liked[0]] / xp.where(reach > 0, reach, 1),
        xp.mean(xp.sort(true[liked[:elites]]) - ordered[:elites]),
        cosine(xp, *centred_ranks(xp, true, predicted)),
        1.0 * (gap > 2 * xp.abs(predicted - true).max()),
        excess.mean(),
    )
    finite = xp.isfinite(true).all() & xp.isfinite(predicted).all()
    return Regret(liked[0], *(xp.where(finite, value, xp.nan) for value in values))


@partial(jax.jit, static_argnames="elites")
def planning_regret(true: jax.Array, predicted: jax.Array, elites: int = ELITES) -> Regret:
    """The regret of choosing by `predicted` costs [..., N] when they are `true` [..., N].

    Leading axes, such as models and start states, broadcast. Non-finite costs give NaN.
    """
    if not true.ndim or not true.shape[-1] or true.shape[-1:] != predicted.shape[-1:] or elites < 1:
        raise InputError(
            f"Need costs [..., N] of the same N ≥ 1 candidates and elites ≥ 1; got {true.shape}, "
            f"{predicted.shape} and {elites}."
        )
    shape = jnp.broadcast_shapes(true.shape, predicted.shape)
    flat = (jnp.broadcast_to(1.0 * x, shape).reshape(-1, shape[-1]) for x in (true, predicted))
    choices = jax.vmap(partial(one_choice, jnp, elites))(*flat)
    return jax.tree.map(lambda x: x.reshape(shape[:-1]), choices)


def resampled_means(values: PyTree, unit: jax.Array, counts: jax.Array) -> PyTree:
    """Means of `values` [starts, ...], skipping NaN, on the data and each resample: [1+R, ...].

    `unit` gives each start's column of `counts`, so that the starts of an episode move together.
    """

    def by_unit(x: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(jnp.float32(x), unit, counts.shape[1])

    totals = jax.tree.map(lambda x: by_unit(jnp.where(jnp.isnan(x), 0, x)), values)
    known = jax.tree.map(lambda x: by_unit(~jnp.isnan(x)), values)
    return resample(lambda sums: jax.tree.map(jnp.divide, *sums), (totals, known), counts)


@partial(jax.jit, static_argnames="units")
def regret_interval(values: jax.Array, units: int) -> Estimate:
    """The expanded percentile interval from values [..., 1+R].

    Regret is often exactly zero, which rules out the log scale. So the correction for few units
    moves the quantiles instead, and the interval never leaves the range of what can occur.
    """
    return percentile_interval(values, float(ndtr(-small_sample_factor(max(units, 2)))))
