"""Score a runner: fit the functionals, sum the errors, and resample the sums."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from opf_jax.kernel import errors
from opf_jax.kernel.choices import HEADS
from opf_jax.kernel.controls import Controls, predict, run_controls
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.functionals import (
    GEOMETRY_OF_ALL,
    Functionals,
    fit_probe,
    observables_at,
    sets_of,
)
from opf_jax.kernel.intervals import Metrics, Samples, UnitSums, bootstrap, estimates, mean_errors
from opf_jax.kernel.numerics.arrays import (
    Array,
    PyTree,
    all_finite,
    constant,
    fetch,
    namespace,
    root,
    stack,
    take,
)
from opf_jax.kernel.numerics.chunks import Batched
from opf_jax.kernel.numerics.pca import Basis, fit_basis
from opf_jax.kernel.numerics.sums import Sums, add_by_unit
from opf_jax.kernel.plan import Plan
from opf_jax.kernel.readings import Runner
from opf_jax.kernel.refits import refit_directions
from opf_jax.kernel.sampling import SAMPLE_METRICS, MeanRunner, sum_samples
from opf_jax.kernel.scores import Design, Named, ProbeScores, Sample, Scores, Status, fingerprint
from opf_jax.kernel.statistics.bootstrap import Estimate
from opf_jax.kernel.targets import Spread, Targets, UnitErrors

# The metrics of each kind of prediction have this prefix in their names.
MODEL = ""
PERSISTENCE = "persistence."
SHUFFLED_ACTIONS = "shuffled_actions."
SUBSET = "subset."  # the model itself, on just the control anchors


def _fit(
    runner: Runner, plan: Plan, observables: Batched | None, discount: Array
) -> tuple[Basis, Targets]:
    """Fit the functionals on the fit half, and read the true points with them.

    Gradients hold the fit constant: eigenvectors have no derivative where eigenvalues are equal.
    """
    num_valid = plan.num_valid and plan.num_valid.fit
    basis = fit_basis(lambda ids: constant(runner.latents(ids)), plan.fit, runner.chunk, num_valid)
    directions, refits, probe = {"geometry": basis.projection}, None, None
    if plan.all_episodes is not None:
        directions[GEOMETRY_OF_ALL], refits = refit_directions(runner, basis, plan)
    if observables is not None:
        probe = fit_probe(runner, plan, observables, width=len(basis.centre))
    functionals = Functionals(basis.centre, directions, probe)
    return basis, Targets(runner, plan, functionals, refits, discount)


def _sum_errors(
    targets: Targets, episodes: Episodes, controls: Controls | None, of_samples: Sums | None
) -> dict[str, Sums]:
    """Sum the errors of every kind of prediction, by the prefix of its metrics."""
    plan, sums = targets.plan, {}
    if of_samples is not None:
        sums[MODEL] = of_samples
    elif controls is not None and plan.controls_cover_the_score:
        sums[MODEL] = controls.model
    else:
        sums[MODEL] = targets.sum_errors(
            lambda chunk: predict(targets, episodes, chunk.start, chunk.start), plan.rolled_out
        )
    if plan.controls:
        sums[PERSISTENCE] = targets.sum_errors(
            lambda chunk: targets.at(chunk.start), plan.rolled_out
        )
    if controls is not None:
        sums[SHUFFLED_ACTIONS] = controls.shuffled_actions
    if controls is not None and not plan.controls_cover_the_score:
        sums[SUBSET] = controls.model
    return sums


def _by_episode(
    metrics: Metrics, spread: Spread, plan: Plan, sums: UnitSums
) -> tuple[Named, Named]:
    """Return each metric [G] within each evaluated episode, with σ² from all of them.

    Also return each episode's share [G] of the squared error and of the heads' variance.
    """
    xp = namespace(sums)

    def by_episode(by_unit: Array) -> Array:
        nothing = xp.zeros((len(plan.episodes), *by_unit.shape[1:]), np.float32)
        return add_by_unit(nothing, by_unit[: plan.num_units], plan.unit_episode)

    model: UnitErrors = jax.tree.map(by_episode, take(sums.predictions, np.s_[:, 0]))
    centred_squares = by_episode(sums.targets.centred_squares)
    within = metrics(mean_errors(model), spread.variance[None])
    amounts = {"error": xp.where(model.anchors > 0, within["full_f"], 0) ** 2 * model.anchors}
    for head in HEADS:
        if (column := spread.groups.head(head)) is not None:
            amounts[head] = centred_squares[:, column] / spread.variance[column]
    return within, Named.of({name: constant(x / x.sum()) for name, x in amounts.items()})


def _curve(metrics: Metrics, controls: Controls | None) -> Mapping[str, Array]:
    """Return the model's metrics [S], and those of persistence, after each step."""
    if controls is None or controls.curve is None:
        return {}
    both = metrics(controls.curve.errors, controls.curve.variance[:, None])
    names = _prefixed([MODEL, PERSISTENCE], both)
    return Named(names, both.stacked.reshape(len(both.stacked), -1))


def _prefixed(prefixes: list[str], names: Named) -> tuple[str, ...]:
    return tuple(prefix + name for prefix in prefixes for name in names)


def _status(
    basis: Basis, spread: Spread, model: UnitErrors, episodes: Episodes, plan: Plan, weights: Array
) -> Status:
    xp = namespace(spread)
    totals = jax.tree.map(lambda field: field.sum(0), model.errors)
    finite_latents = all_finite((basis.centre, spread.latent))
    length = plan.steps if episodes.length is None else episodes.length
    enough = xp.array(True)
    if plan.num_valid is not None:
        enough = xp.minimum(plan.num_valid.fit, plan.num_valid.evaluated) > 1
    return Status(
        enough_episodes=enough,
        finite_weights=xp.asarray(weights),
        finite_latents=finite_latents,
        finite_rollout=all_finite((totals.latent, totals.kernel)),
        finite_functionals=all_finite((totals.functionals, spread.functionals)),
        collapsed=enough & finite_latents & ~(spread.latent.varies.any() & basis.kept.any()),
        matches_plan=(xp.asarray(plan.frames.lengths) == length).all(),
    )


def _sample(episodes: Episodes, plan: Plan) -> Sample:
    xp, anchors = namespace(plan), plan.evaluated
    start = plan.frames.at(anchors.start)
    spread = xp.float32(0)
    if episodes.reward is not None:
        rewards = constant(episodes.reward[start].astype(np.float32))
        spread = xp.nan_to_num(rewards.std(where=anchors.weight > 0))
    return Sample(fingerprint(take(episodes.action, start)), spread, plan.num_valid)


def _design(runner: Runner, plan: Plan) -> Design:
    if not runner.can_sample:
        return plan.design
    evaluated = plan.num_sampled or plan.num_evaluated
    return replace(plan.design, samples=plan.samples or 1, evaluated_anchors=evaluated)


def _hidden_unless_ok(scores: Scores) -> Scores:
    """Replace every number by NaN if the status says that there is no score."""
    xp, status = namespace(scores), scores.status
    is_finite = status.finite_latents & status.finite_rollout & status.finite_functionals

    def hide(leaf: Array) -> Array:
        if not np.issubdtype(leaf.dtype, np.inexact):
            return leaf
        return xp.where(status.ok, leaf.astype(np.float32), np.float32(np.nan))

    def store_missing(node: Any) -> Any:
        """Store a missing metric as `Named` prefers, unless the model itself has given NaN."""
        if not isinstance(node, Named):
            return node
        return jax.tree.map(lambda x: xp.where(is_finite & xp.isnan(x), -xp.inf, x), node)

    hidden = jax.tree.map(hide, scores)
    return jax.tree.map(store_missing, hidden, is_leaf=lambda node: isinstance(node, Named))


def score(
    runner: Runner,
    episodes: Episodes,
    plan: Plan,
    *,
    discount: Array,
    observables: PyTree = None,
    user_weights: Mapping[str, Any] = {},
    finite_weights: Array = True,
) -> Scores:
    """Return a runner's scores on the plan's anchors.

    Args:
        observables: What the probes read [E, T+1, O], in place of observation and reward.
        user_weights: The weights of the user's functionals, by their names.
        finite_weights: Whether the model's parameters are finite, for the status.
    """
    xp = namespace(plan)
    observed = observables_at(episodes, plan, observables) if plan.probe else None
    count = plan.samples if runner.can_sample else None
    predictor = MeanRunner(runner, count) if count else runner
    basis, targets = _fit(predictor, plan, observed, xp.float32(discount))
    spread, groups = targets.spread, targets.spread.groups

    controls = errors_of_mean = sampled = None
    if count and plan.sampled is not None:
        errors_of_mean, sampled = sum_samples(runner, targets, episodes, plan.sampled, count)
    if plan.control_anchors is not None:
        controls = run_controls(targets, episodes, plan.control_anchors)
    by_kind = _sum_errors(targets, episodes, controls, errors_of_mean)
    overall = stack([kind.overall for kind in by_kind.values()])
    logged_reward = None
    if controls is not None and controls.logged_reward is not None:
        logged_reward = controls.logged_reward, controls.model.by_unit.anchors
    sums = UnitSums(
        targets=targets.sum_targets(overall.distance),
        predictions=stack([kind.by_unit for kind in by_kind.values()], axis=1),
        sampled=sampled,
        logged_reward=logged_reward,
    )

    r2 = None if observed is None else targets.probe_r2(observed)
    metrics = partial(errors.metrics, groups=groups, sets=sets_of(groups, r2, user_weights))
    evaluated, all_episodes = bootstrap(metrics, spread, sums, overall.refitted, plan)
    with_intervals, resampled = estimates(evaluated, all_episodes, plan)
    episode_errors, episode_shares = _by_episode(metrics, spread, plan, sums)

    def probe_errors(samples: Samples | None) -> dict[str, Array]:
        if samples is None or r2 is None:
            return {}
        squared = samples.functionals[..., groups.columns["probes"]]
        return dict(zip(by_kind, squared.swapaxes(0, 1), strict=True))

    probes = None
    if (probe := targets.functionals.probe) is not None and r2 is not None:
        strength, converged = fetch((probe.strength, probe.converged))
        probes = ProbeScores(r2, strength, converged, probe_errors(evaluated))
    names = _prefixed(list(by_kind), episode_errors)
    names += () if sampled is None else SAMPLE_METRICS
    names += () if logged_reward is None else ("logged_reward_error",)
    if sampled is not None:  # An interval on the log scale knows nothing of a share's limit.
        most = np.where(np.equal(names, "coverage"), np.float32(1), np.float32(np.inf))
        with_intervals = with_intervals._replace(high=xp.minimum(with_intervals.high, most))
    effective_rank = Estimate(basis.effective_rank, xp.nan, xp.nan)
    of_functionals = root(evaluated.functionals[0, 0])
    scores = Scores(
        metrics=Named(
            (*names, "effective_rank"), jax.tree.map(xp.append, with_intervals, effective_rank)
        ),
        resampled=Named(names, resampled),
        status=_status(basis, spread, by_kind[MODEL].by_unit, episodes, plan, finite_weights),
        functionals={
            name: of_functionals[columns]
            for name, columns in groups.columns.items()
            if name != GEOMETRY_OF_ALL
        },
        curve=_curve(metrics, controls),
        episodes=plan.episodes,
        episode_errors=episode_errors,
        episode_shares=episode_shares,
        alignment={} if controls is None else controls.alignment,
        probes=probes,
        all_episodes={} if all_episodes is None else Named(names, all_episodes.metrics),
        pooled_probe_errors=probe_errors(all_episodes),
        design=_design(runner, plan),
        is_rank_estimated=basis.is_rank_estimated,
        reward_products=None if controls is None else controls.reward_products,
    )
    return _hidden_unless_ok(scores)._replace(sample=_sample(episodes, plan))
