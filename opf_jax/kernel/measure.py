"""Run the passes over a subject, and assemble its scores."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.estimates import (
    MODEL,
    PERSISTENCE,
    SHUFFLED_ACTIONS,
    SUBSET,
    LoggedSums,
    Samples,
    UnitSums,
    curve_metrics,
    episode_metrics,
    of_all_episodes,
    refit_factors,
    sample_metrics,
    with_refits,
)
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.functionals import POOLED_GEOMETRY
from opf_jax.kernel.metrics import Metrics
from opf_jax.kernel.numerics.chunks import PyTree, take
from opf_jax.kernel.numerics.moments import moments
from opf_jax.kernel.numerics.safe import root
from opf_jax.kernel.passes.controls import (
    Controls,
    control_trials,
    run_controls,
    sum_persistence_errors,
)
from opf_jax.kernel.passes.fit import fit_readout, observable_reader
from opf_jax.kernel.passes.score import (
    ErrorSums,
    UnitErrors,
    score_trials,
    sum_model_errors,
    sum_truth,
)
from opf_jax.kernel.passes.truth import Truth
from opf_jax.kernel.plan import MIN_EPISODES, Plan
from opf_jax.kernel.running import Question, Setting
from opf_jax.kernel.scores import Design, Named, ProbeScores, Sample, Scores, Status
from opf_jax.kernel.statistics.bootstrap import Estimate, interval
from opf_jax.kernel.subject import CONTROLS_COST, READING_COST, TRIAL_COST, Trials
from opf_jax.models.model import flatten
from opf_jax.models.params import all_finite


class Evaluation(NamedTuple):
    """What an evaluation takes besides the model and the episodes."""

    plan: Plan
    discount: Any
    observables: PyTree
    own_weights: Mapping[str, Any]  # These are the weights of the user's functionals.

    @property
    def frames(self) -> FrameSet:
        return self.plan.frames


def _predictions(
    truth: Truth, episodes: Episodes, controls: Controls | None
) -> dict[str, ErrorSums]:
    """Sum the errors of every kind of prediction, by the prefix of its metrics."""
    if controls is not None and truth.plan.controls_cover_the_score:
        predictions = {MODEL: controls.model}
    else:
        predictions = {MODEL: sum_model_errors(truth, episodes)}
    if truth.plan.controls:
        predictions[PERSISTENCE] = sum_persistence_errors(truth)
    if controls is not None:
        predictions[SHUFFLED_ACTIONS] = controls.shuffled_actions
    if controls is not None and not truth.plan.controls_cover_the_score:
        predictions[SUBSET] = controls.model
    return predictions


def _unit_sums(truth: Truth, predictions: list[ErrorSums], controls: Controls | None) -> UnitSums:
    by_unit = [own.by_unit for own in predictions]
    logged = None
    if controls is not None and controls.logged_reward is not None:
        logged = LoggedSums(controls.model.by_unit.anchors, controls.logged_reward)
    return UnitSums(
        truth=sum_truth(truth, jnp.stack([own.overall.distance for own in predictions])),
        predictions=jax.tree.map(lambda *kinds: jnp.stack(kinds, axis=1), *by_unit),
        logged=logged,
    )


def _status(
    truth: Truth, episodes: Episodes, model: UnitErrors, finite_weights: jax.Array
) -> Status:
    basis, latents = truth.readout.basis, truth.at_end.latents
    errors = jax.tree.map(lambda field: field.sum(0), model.errors)
    finite_latents = all_finite((basis.centre, latents))
    length = truth.plan.steps if episodes.length is None else episodes.length
    filled = truth.plan.filled
    enough = jnp.array(True) if filled is None else jnp.minimum(filled.fit, filled.evaluated) > 1
    return Status(
        enough_episodes=enough,
        finite_weights=finite_weights,
        finite_latents=finite_latents,
        finite_rollout=all_finite((errors.latent, errors.kernel)),
        finite_functionals=all_finite((errors.functionals, truth.at_end.functionals)),
        collapsed=enough & finite_latents & ~(latents.varies.any() & basis.kept.any()),
        matches_plan=(truth.plan.length == length).all(),
    )


def _sample(episodes: Episodes, plan: Plan) -> Sample:
    start = plan.frames.at(plan.evaluated.start)
    actions = jax.lax.stop_gradient(flatten(take(episodes.action, start)))
    bits = jax.lax.bitcast_convert_type(actions, jnp.uint32)
    odd_numbers = 2 * jnp.arange(len(bits), dtype=jnp.uint32) + 1
    fingerprint = ((bits ^ (bits >> 16)) * odd_numbers).sum(dtype=jnp.uint32)
    if episodes.reward is None:
        return Sample(fingerprint, jnp.float32(0), plan.filled)
    rewards = jax.lax.stop_gradient(episodes.reward[start].astype(jnp.float32))
    spread = moments(lambda reward: reward[None], rewards, len(rewards), plan.filled_anchors)
    return Sample(fingerprint, root(spread.variance[0]), plan.filled)


class _Bootstrap(NamedTuple):
    """The samples on the evaluation half, and on all the episodes if the intervals use those."""

    evaluated: Samples
    pooled: Samples | None


def _bootstrap(
    truth: Truth, metrics: Metrics, sums: UnitSums, predictions: list[ErrorSums]
) -> _Bootstrap:
    plan, layout = truth.plan, truth.readout.layout
    usable = layout.usable(truth.at_end.functionals)
    of_evaluated = take(sums, slice(plan.num_units))
    evaluated = sample_metrics(metrics, usable, of_evaluated, plan.counts)
    if plan.pooling is None:
        return _Bootstrap(evaluated, None)
    of_all = jax.lax.stop_gradient(of_all_episodes(layout, sums))
    usable = usable[layout.with_pooled_geometry()]
    pooled = sample_metrics(metrics, usable, of_all, plan.pooling.counts)
    totals = jax.tree.map(lambda field: field.sum(0), of_evaluated.predictions)
    refitted = jnp.stack([own.overall.refitted for own in predictions])
    factors = refit_factors(metrics, layout, totals, refitted, truth.variance(truth.at_end))
    return _Bootstrap(
        evaluated._replace(metrics=with_refits(evaluated.metrics, factors)),
        pooled._replace(metrics=with_refits(pooled.metrics, factors)),
    )


def _with_intervals(bootstrap: _Bootstrap, plan: Plan) -> tuple[Estimate, jax.Array]:
    """Give the estimates [M] and the resamples [R, M]."""
    samples = bootstrap.evaluated.metrics
    pooled = None if bootstrap.pooled is None else bootstrap.pooled.metrics.T
    if plan.filled is None:
        return interval(samples.T, plan.protocol, plan.num_units, pooled), samples[1:]
    is_trusted = (plan.filled.episodes >= MIN_EPISODES) & (plan.filled.units > 1)
    estimates = interval(samples.T, plan.protocol, plan.filled.units * is_trusted, pooled)
    return estimates, jnp.where(is_trusted, samples[1:], jnp.nan)


def design_of(plan: Plan) -> Design:
    return Design(
        protocol=plan.protocol,
        horizon=plan.horizon,
        probe=plan.probe,
        fit_anchors=len(plan.fit),
        evaluated_anchors=plan.num_evaluated,
        control_anchors=0 if plan.controlled is None else plan.num_controlled,
        usable_episodes=plan.num_usable_episodes,
        num_units=plan.num_units,
    )


def _hidden_unless_ok(scores: Scores) -> Scores:
    """Replace every number by NaN if the status says that there is no score."""

    def hide(leaf: Any) -> Any:
        if not jnp.issubdtype(jnp.result_type(leaf), jnp.inexact):
            return leaf
        return jnp.where(scores.status.ok, jnp.float32(leaf), jnp.nan)

    return jax.tree.map(hide, scores)


def _without_stored_nan(scores: Scores) -> Scores:
    """Store missing metrics as `Named` prefers, unless the model itself has given NaN or inf."""
    status = scores.status
    is_finite = status.finite_latents & status.finite_rollout & status.finite_functionals

    def store(node: Any) -> Any:
        if not isinstance(node, Named):
            return node
        return jax.tree.map(lambda own: jnp.where(is_finite & jnp.isnan(own), -jnp.inf, own), node)

    return jax.tree.map(store, scores, is_leaf=lambda node: isinstance(node, Named))


def _measure(setting: Setting, evaluation: Evaluation) -> Scores:
    """Score a subject on the plan's anchors."""
    subject, episodes, plan = setting.subject, setting.episodes, evaluation.plan
    observables = observable_reader(episodes, plan, evaluation.observables) if plan.probe else None
    readout = fit_readout(subject, plan, observables)
    truth = Truth(subject, plan, readout, jnp.float32(evaluation.discount))
    controls = None if plan.controlled is None else run_controls(truth, episodes, plan.controlled)
    predictions = _predictions(truth, episodes, controls)
    sums = _unit_sums(truth, list(predictions.values()), controls)

    layout = readout.layout
    r2 = None if observables is None else truth.probe_r2(observables)
    metrics = Metrics(layout, layout.sets(r2, evaluation.own_weights))
    bootstrap = _bootstrap(truth, metrics, sums, list(predictions.values()))
    names = metrics.names_under(list(predictions))
    if sums.logged is not None:
        names += ("logged_reward_error",)
    estimates, resampled = _with_intervals(bootstrap, plan)
    effective_rank = Estimate(readout.basis.effective_rank, jnp.nan, jnp.nan)

    def probe_errors(samples: Samples | None) -> dict[str, jax.Array]:
        if samples is None or readout.probe is None:
            return {}
        squared = samples.functionals[..., layout.columns["probes"]]
        return dict(zip(predictions, squared.swapaxes(0, 1), strict=True))

    probes = None
    if readout.probe is not None and r2 is not None:
        squared = probe_errors(bootstrap.evaluated)
        probes = ProbeScores(r2, readout.probe.strength, readout.probe.converged, squared)
    model = predictions[MODEL].by_unit
    variance = truth.variance(truth.at_end)
    by_episode = episode_metrics(metrics, layout, plan, model, sums.truth, variance)
    functional_errors = root(bootstrap.evaluated.functionals[0, 0])
    groups = {name: own for name, own in layout.columns.items() if name != POOLED_GEOMETRY}
    curves = None if controls is None else controls.curves
    scores = Scores(
        metrics=Named(
            (*names, "effective_rank"), jax.tree.map(jnp.append, estimates, effective_rank)
        ),
        resampled=Named(names, resampled),
        status=_status(truth, episodes, model, setting.finite_weights),
        functionals={name: functional_errors[own] for name, own in groups.items()},
        curve={} if curves is None else curve_metrics(metrics, curves),
        episodes=plan.episodes,
        episode_errors=by_episode.errors,
        episode_shares=by_episode.shares,
        alignment={} if controls is None else controls.alignment,
        probes=probes,
        all_episodes={} if bootstrap.pooled is None else Named(names, bootstrap.pooled.metrics),
        pooled_probe_errors=probe_errors(bootstrap.pooled),
        design=design_of(plan),
    )
    return _without_stored_nan(_hidden_unless_ok(scores))._replace(sample=_sample(episodes, plan))


def _trials(episodes: Episodes, evaluation: Evaluation, action_rows: int) -> list[Trials]:
    plan = evaluation.plan
    trials = [] if plan.controls_cover_the_score else [score_trials(episodes, plan)]
    if plan.controlled is not None:
        trials += control_trials(episodes, plan, action_rows)
    return trials


def total_cost(plan: Plan) -> int:
    """Add up all that `Plan.progress` is told."""
    trials = 0 if plan.controls_cover_the_score else len(plan.rolled_out.start)
    controls = 0 if plan.controlled is None else len(plan.controlled.start)
    return READING_COST * plan.num_scored + TRIAL_COST * trials + CONTROLS_COST * controls


SCORES = Question(_measure, _trials, num_read=lambda evaluation: evaluation.plan.num_scored)
