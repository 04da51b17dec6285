"""The scoring pass: predict from every anchor of the plan, and sum the errors of each unit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.functionals import Point
from opf_jax.kernel.metrics import SquaredErrors
from opf_jax.kernel.numerics.chunks import Items, PyTree, Terms, sum_by_group, take
from opf_jax.kernel.passes.truth import Truth
from opf_jax.kernel.plan import Anchors, ControlAnchors, Plan
from opf_jax.kernel.subject import Trials, rows_after


class UnitErrors(NamedTuple):
    """The errors of one kind of prediction, summed over the anchors of each unit [U, ...]."""

    anchors: jax.Array
    errors: SquaredErrors


class Overall(NamedTuple):
    """The errors of one kind of prediction, summed over all of its evaluation anchors."""

    distance: jax.Array  # [D], each dimension's squared error
    refitted: Any  # [refits], the squared `geometry` under any refitted directions


class ErrorSums(NamedTuple):
    """All that is kept of one kind of prediction."""

    by_unit: UnitErrors
    overall: Overall


class TruthSums(NamedTuple):
    """The true side of the anchors, summed over those of each unit [U, ...]."""

    anchors: jax.Array
    centred: jax.Array  # [K], the true functionals less their mean
    centred_squares: jax.Array  # [K]
    latent_spread: jax.Array  # There is one for each kind of prediction; see `sum_truth`.


def recorded_actions(
    episodes: Episodes, plan: Plan, slots: jax.Array, rows: int, shifts: jax.Array | None = None
) -> Callable[[jax.Array], PyTree]:
    """Make the `actions` of trials that replay the rows which follow these slots, `shifts` late."""

    def actions(number: jax.Array) -> PyTree:
        frame = plan.frames.at(slots[number])
        frame = frame if shifts is None else frame.later(shifts[number])
        return take(episodes.action, rows_after(frame, rows, plan.length))

    return actions


def score_trials(episodes: Episodes, plan: Plan) -> Trials:
    """Describe the rollouts from every anchor under its own actions."""
    start = plan.rolled_out.start
    actions = recorded_actions(episodes, plan, start, plan.horizon)
    return Trials(name="score", start=start, actions=actions)


def sum_by_unit(
    terms_of: Callable[[jax.Array], Terms],
    anchors: Anchors | ControlAnchors,
    plan: Plan,
    cost: float = 0,
) -> Terms:
    """Sum the anchors' terms by unit in both halves, and overall in the evaluation half."""
    items = Items(
        group=anchors.unit,
        weight=anchors.weight,
        num_groups=plan.num_units if plan.pooling is None else plan.pooling.num_units,
        num_overall=plan.num_evaluated if isinstance(anchors, Anchors) else plan.num_controlled,
    )
    return sum_by_group(terms_of, items, plan.chunk, plan.reporter(cost) if cost else None)


def error_terms(truth: Truth, predicted: Point, true: Point) -> ErrorSums:
    """Give what one anchor adds to the sums, for a prediction of the anchor's end."""
    errors = truth.errors(predicted, true, truth.at_end)
    gap = predicted.latent - true.latent
    refits = truth.readout.refits
    overall = Overall(gap**2, None if refits is None else refits.squared_geometry(gap))
    return ErrorSums(UnitErrors(jnp.float32(1), errors), overall)


def sum_errors(truth: Truth, predict: Callable[[jax.Array], Point], cost: float = 0) -> ErrorSums:
    """Sum the errors of `predict(number)` over all the anchors that are rolled out."""
    anchors = truth.plan.rolled_out

    def terms(number: jax.Array) -> Terms:
        return Terms(*error_terms(truth, predict(number), truth.point(anchors.end[number])))

    return ErrorSums(*sum_by_unit(terms, anchors, truth.plan, cost))


def sum_model_errors(truth: Truth, episodes: Episodes) -> ErrorSums:
    """Sum the errors of the model's own rollouts."""
    trials = score_trials(episodes, truth.plan)
    return sum_errors(
        truth, lambda n: truth.readout(truth.subject.predict(trials, n).last), trials.cost
    )


def sum_truth(truth: Truth, distances: jax.Array) -> TruthSums:
    """Sum what a resample needs in order to recompute the σ of every functional and dimension.

    Resampling each of the D variances would cost more than all the other metrics together. Their
    ratios to the sample's, averaged by each dimension's share of the error, change the squared
    kernel divergence in the same way to first order. That average is `latent_spread`, and
    `distances` has one `Overall.distance` for each that is wanted.
    """
    plan, at_end = truth.plan, truth.at_end
    inverse_variance = at_end.latents.inverse_variance[None]
    shares = (distances + 1e-30) * inverse_variance
    weights = shares / shares.sum(1, keepdims=True) * inverse_variance

    def terms(number: jax.Array) -> Terms:
        true = truth.point(plan.rolled_out.end[number])
        centred = true.functionals - at_end.functionals.mean
        latent_squares = (true.latent - at_end.latents.mean) ** 2
        # On the data itself its mean is 1, whatever the model is.
        latent_spread = jax.lax.stop_gradient((weights * latent_squares[None]).sum(1))
        return Terms(TruthSums(jnp.float32(1), centred, centred**2, latent_spread))

    return sum_by_unit(terms, plan.rolled_out, plan).by_group
