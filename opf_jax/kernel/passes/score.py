"""The scoring pass: predict from every evaluation anchor, and sum the errors of each unit."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.functionals import Point
from opf_jax.kernel.metrics import SquaredErrors
from opf_jax.kernel.numerics.chunks import PyTree, Terms, sum_by_group, take
from opf_jax.kernel.passes.truth import Truth
from opf_jax.kernel.plan import Plan
from opf_jax.kernel.subject import Trials, rows_after


class UnitErrors(NamedTuple):
    """The errors of one kind of prediction, summed over the anchors of each unit [U, ...]."""

    anchors: jax.Array
    errors: SquaredErrors


class ErrorSums(NamedTuple):
    """All that is kept of one kind of prediction."""

    by_unit: UnitErrors
    distance: jax.Array  # [D], each dimension's squared error, summed over all the anchors


class TruthSums(NamedTuple):
    """The true side of the evaluation anchors, summed over those of each unit [U, ...]."""

    anchors: jax.Array
    centred: jax.Array  # [K], the true functionals less their mean
    centred_squares: jax.Array  # [K]
    latent_spread: jax.Array  # There is one for each kind of prediction; see `sum_truth`.


def recorded_actions(
    episodes: Episodes, plan: Plan, slots: jax.Array, rows: int, shift: int = 0
) -> Callable[[jax.Array], PyTree]:
    """Make the `actions` of trials that replay the rows which follow these slots."""

    def actions(number: jax.Array) -> PyTree:
        frame = plan.frames.at(slots[number])
        return take(episodes.action, rows_after(frame, rows, plan.length, shift))

    return actions


def score_trials(episodes: Episodes, plan: Plan) -> Trials:
    """Describe the rollouts from every evaluation anchor under its own actions."""
    start = plan.evaluated.start
    actions = recorded_actions(episodes, plan, start, plan.horizon)
    return Trials(name="score", start=start, actions=actions)


def sum_by_unit(terms_of: Callable[[jax.Array], Terms], unit: jax.Array, plan: Plan) -> Terms:
    """Sum the terms of the real evaluation anchors, each of which has a `unit` [N]."""
    return sum_by_group(terms_of, unit, plan.num_units, plan.chunk, plan.filled_anchors)


def error_terms(truth: Truth, predicted: Point, true: Point) -> ErrorSums:
    """Give what one anchor adds to the sums, for a prediction of the anchor's end."""
    errors = truth.errors(predicted, true, truth.at_end)
    return ErrorSums(UnitErrors(jnp.float32(1), errors), (predicted.latent - true.latent) ** 2)


def sum_errors(truth: Truth, predict: Callable[[jax.Array], Point]) -> ErrorSums:
    """Sum the errors of `predict(number)` over all the evaluation anchors."""
    plan = truth.plan

    def terms(number: jax.Array) -> Terms:
        own = error_terms(truth, predict(number), truth.point(plan.evaluated.end[number]))
        return Terms(by_group=own.by_unit, overall=own.distance)

    sums = sum_by_unit(terms, plan.evaluated.unit, plan)
    return ErrorSums(sums.by_group, sums.overall)


def sum_model_errors(truth: Truth, episodes: Episodes) -> ErrorSums:
    """Sum the errors of the model's own rollouts."""
    trials = score_trials(episodes, truth.plan)
    return sum_errors(truth, lambda n: truth.readout(truth.subject.predict(trials, n).last))


def sum_truth(truth: Truth, distances: jax.Array) -> TruthSums:
    """Sum what a resample needs in order to recompute the σ of every functional and dimension.

    Resampling each of the D variances would cost more than all the other metrics together. Their
    ratios to the sample's, averaged by each dimension's share of the error, change the squared
    kernel divergence in the same way to first order. That average is `latent_spread`, and
    `distances` has one `ErrorSums.distance` for each that is wanted.
    """
    plan, at_end = truth.plan, truth.at_end
    inverse_variance = at_end.latents.inverse_variance[None]
    shares = (distances + 1e-30) * inverse_variance
    weights = shares / shares.sum(1, keepdims=True) * inverse_variance

    def terms(number: jax.Array) -> Terms:
        true = truth.point(plan.evaluated.end[number])
        centred = true.functionals - at_end.functionals.mean
        latent_squares = (true.latent - at_end.latents.mean) ** 2
        # On the data itself its mean is 1, whatever the model is.
        latent_spread = jax.lax.stop_gradient((weights * latent_squares[None]).sum(1))
        return Terms(TruthSums(jnp.float32(1), centred, centred**2, latent_spread))

    return sum_by_unit(terms, plan.evaluated.unit, plan).by_group
