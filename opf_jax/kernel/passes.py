"""The three passes over the anchors: fit the functionals, read the truth, roll out."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.errors import InputError
from opf_jax.kernel.chunks import Moments, map_chunks, moments, sum_by_group, take
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.functionals import Readout
from opf_jax.kernel.metrics import Point, compare, inverse_variance
from opf_jax.kernel.model import Functional, PyTree, WorldModel, features_of, flatten
from opf_jax.kernel.pca import Basis, fit_basis
from opf_jax.kernel.plan import Plan
from opf_jax.kernel.probes import Probe, fit_mlp, fit_ridge
from opf_jax.kernel.rollout import in_blocks, recorded_actions, rewards_along, rollout


class Subject(NamedTuple):
    """One model on one plan's frames. `state` reads the model's true state at a row."""

    model: WorldModel
    params: PyTree
    episodes: Episodes
    plan: Plan
    state: Callable[[jax.Array], PyTree]

    def latent(self, row: jax.Array) -> jax.Array:
        return features_of(self.model, self.params, self.state(row))

    def place(self, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The episode and the time of a row."""
        return divmod(self.plan.frames[row], self.plan.steps + 1)

    @property
    def targets(self) -> jax.Array:
        """Rows [N, S] that predictions are held against: every step, or only the last."""
        rows = self.model.action_rows
        return self.plan.path[:, rows::rows] if self.plan.controls else self.plan.path[:, -1:]


class Truth(NamedTuple):
    """The true side of the evaluation anchors; the moments have a leading axis of S steps."""

    table: jax.Array  # [scored rows, K]
    functionals: Moments
    latents: Moments


class UnitSums(NamedTuple):
    """Sums over the anchors of each unit [U, ...]; V counts the variants of the prediction."""

    anchors: jax.Array
    centred: jax.Array  # [K], the true functionals less their mean
    centred_squares: jax.Array  # [K]
    errors: jax.Array  # [V, K+3]
    logged: jax.Array | None
    spread: jax.Array | None = None  # [V], see `_latent_spread`


class Totals(NamedTuple):
    """Sums over all the evaluation anchors."""

    distance: jax.Array  # [V, D]
    curve: jax.Array | None  # [2, S, K+3], the model and persistence
    alignment: dict[str, jax.Array]


def observable_reader(
    subject: Subject, given: jax.Array | None
) -> Callable[[jax.Array], jax.Array]:
    """A row's observables [K]: those given, or its observation and the reward for arriving."""
    obs, reward = (
        (subject.episodes.obs, subject.episodes.reward) if given is None else (given, None)
    )
    if obs is None and reward is None:
        raise InputError("Probes need observables, and the episodes have no obs and no reward.")

    def read(row: jax.Array) -> jax.Array:
        episode, time = subject.place(row)
        return flatten((take(obs, (episode, time)), take(reward, (episode, time - 1))))

    return read


def fit_probe(subject: Subject, observables: Callable[[jax.Array], jax.Array]) -> Probe:
    """The plan's probe, from the true latents of the fit half."""
    plan = subject.plan

    def read(row: jax.Array) -> jax.Array:
        return jnp.concatenate([subject.latent(row), observables(row)])

    width = jax.eval_shape(subject.latent, plan.fit[0]).shape[0]
    fit = fit_ridge if plan.probe == "ridge" else partial(fit_mlp, key=plan.key)
    return fit(read, plan.fit, plan.training, width, plan.chunk)


def fit_readout(
    subject: Subject, probe: Probe | None, custom: Sequence[Functional]
) -> tuple[Basis, Readout]:
    """The principal directions of the fit half, and with them all of the model's functionals."""
    basis = fit_basis(subject.latent, subject.plan.fit, subject.plan.chunk)
    example = subject.state(subject.plan.fit[0])
    return basis, Readout(subject.model, subject.params, basis, probe, custom, example)


def read_truth(subject: Subject, readout: Readout) -> Truth:
    """Run the functionals once on each true frame, however many anchors pass through it."""
    chunk = subject.plan.chunk
    rows = jnp.arange(subject.plan.scored)
    table = map_chunks(jax.vmap(lambda row: readout(subject.state(row))), rows, chunk)

    def at_step(rows: jax.Array) -> tuple[Moments, Moments]:
        return moments(lambda row: table[row], rows, chunk), moments(subject.latent, rows, chunk)

    return Truth(table, *jax.lax.map(at_step, subject.targets.T))


def _shifted(subject: Subject, field: PyTree, row: jax.Array, shift: jax.Array) -> PyTree:
    """One step's rows of the actions or rewards, `shift` rows late, kept inside the episode."""
    episode, time = subject.place(row)
    times = time + shift + jnp.arange(subject.model.action_rows)
    return take(field, (episode, times.clip(0, subject.plan.length[episode] - 1)))


def _data_checks(
    subject: Subject, row: jax.Array, actions: PyTree, states: PyTree, following: jax.Array
) -> tuple[jax.Array | None, dict[str, jax.Array]]:
    """One anchor's error against the logged rewards, and its terms of `Scores.alignment`."""
    model, params, episodes, plan, _ = subject
    start, shifts = subject.state(row), jnp.arange(-1, 2)

    def miss(state: PyTree) -> jax.Array:
        return jnp.mean((features_of(model, params, state) - following) ** 2)

    def miss_with(shift: jax.Array) -> jax.Array:
        action = take(in_blocks(model, _shifted(subject, episodes.action, row, shift)), 0)
        return miss(model.step(params, start, action))

    misses = jnp.insert(jax.lax.map(miss_with, shifts[::2]), 1, miss(take(states, 0)))
    if model.reward is None or episodes.reward is None:
        return None, {"action": misses}
    episode, time = subject.place(row)
    logged = jnp.float32(episodes.reward[episode, time + jnp.arange(plan.horizon)])
    rewards = rewards_along(model.reward, params, start, actions, states)
    error = jnp.mean((rewards - logged.reshape(len(rewards), -1).sum(1)) ** 2)
    nearby = jax.vmap(lambda shift: _shifted(subject, episodes.reward, row, shift).sum())(shifts)
    return error, {"action": misses, "reward": (rewards[0] - jnp.float32(nearby)) ** 2}


def _latent_spread(subject: Subject, latents: Moments, distance: jax.Array) -> jax.Array:
    """Sums [U, V] whose mean is how a resample's σ_d² scale the squared kernel divergence.

    Resampling each of D variances would cost more than all the other metrics together. Their
    ratios to the sample's, averaged by each dimension's share of the error, give the same
    change to first order, in one column.
    """
    plan, inverse = subject.plan, inverse_variance(latents)
    shares = (distance + 1e-30) * inverse[None]
    weights = shares / shares.sum(1, keepdims=True) * inverse[None]

    def term(index: jax.Array) -> tuple[jax.Array, None]:
        centred = subject.latent(plan.path[index, -1]) - latents.mean
        return (weights * centred[None] ** 2).sum(1), None

    return sum_by_group(term, plan.unit, len(plan.unit_episode), plan.chunk)[0]


def roll_out(
    subject: Subject, readout: Readout, truth: Truth, discount: jax.Array
) -> tuple[UnitSums, Totals]:
    """Predict from every evaluation anchor, and sum the errors."""
    model, params, episodes, plan, _ = subject
    final = take(truth.latents, -1)
    errors_of = partial(compare, readout, discount)

    def true_point(row: jax.Array) -> Point:
        return Point(subject.latent(row), truth.table[row])

    def anchor(index: jax.Array) -> tuple[UnitSums, Totals]:
        row = plan.path[index, 0]
        donors = jnp.stack([index, plan.other[index]]) if plan.controls else index[None]
        actions = jax.vmap(
            lambda donor: recorded_actions(
                model, episodes, plan.frames[plan.path[donor, 0]], plan.horizon
            )
        )(donors)
        paths = jax.lax.map(partial(rollout, model, params, subject.state(row)), actions)
        true = jax.vmap(true_point)(subject.targets[index])
        steps = len(true.latent)
        # The model's states at the steps that are scored, then the last one under other actions.
        states = jax.tree.map(lambda x: jnp.concatenate([x[0, -steps:], x[1:, -1]]), paths)
        points = jax.lax.map(lambda s: Point(features_of(model, params, s), readout(s)), states)
        ends, curve, logged, alignment = points, None, None, dict[str, jax.Array]()
        if plan.controls:
            still = true_point(row)
            ends = jax.tree.map(lambda x, y: jnp.stack([x[-2], y, x[-1]]), points, still)
            both = jax.tree.map(
                lambda x, y: jnp.stack(jnp.broadcast_arrays(x[:-1], y[None])), points, still
            )
            curve = jax.vmap(lambda side: jax.vmap(errors_of)(side, true, truth.latents))(both)
            logged, alignment = _data_checks(
                subject, row, take(actions, 0), take(paths, 0), true.latent[0]
            )
        target = take(true, -1)
        centred = target.functionals - truth.functionals.mean[-1]
        errors = jax.vmap(lambda end: errors_of(end, target, final))(ends)
        distance = (ends.latent - target.latent[None]) ** 2
        sums = UnitSums(jnp.float32(1), centred, centred**2, errors, logged)
        return sums, Totals(distance, curve, alignment)

    sums, totals = sum_by_group(anchor, plan.unit, len(plan.unit_episode), plan.chunk)
    return sums._replace(spread=_latent_spread(subject, final, totals.distance)), totals
