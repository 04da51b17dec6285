"""The controls: baselines and checks that say what a model's score is worth.

Persistence needs no network, and runs on every anchor. The others run the model again,
on anchors of their own, and so they come with the model's own error on those anchors.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.metrics import SquaredErrors
from opf_jax.kernel.numerics.chunks import PyTree, Terms, stack, take
from opf_jax.kernel.passes.score import (
    ErrorSums,
    error_terms,
    recorded_actions,
    sum_by_unit,
    sum_errors,
)
from opf_jax.kernel.passes.truth import Spread, Truth
from opf_jax.kernel.plan import ControlAnchors, Plan
from opf_jax.kernel.subject import CONTROLS_COST, TRIAL_COST, Reading, Trials, rows_after

SHIFTS = (-1, 0, 1)  # The alignment check takes the row before, the right row and the row after.


class ControlTrials(NamedTuple):
    """The rollouts that the controls need."""

    own: Trials
    shuffled: Trials
    shifted: Trials  # These are single steps from each anchor, one for each of `SHIFTS`.


class Curves(NamedTuple):
    """The mean errors [S, ...] after each call of the predictor, and the functionals' σ² [S, K]."""

    model: SquaredErrors
    persistence: SquaredErrors
    variances: Any = None


class Controls(NamedTuple):
    """What the controls found on their anchors."""

    model: ErrorSums
    shuffled_actions: ErrorSums
    logged_reward: jax.Array | None  # [U], the sums of the squared errors against logged rewards
    curves: Curves | None
    alignment: dict[str, jax.Array]  # These are mean one-step errors, one for each of `SHIFTS`.


def control_trials(episodes: Episodes, plan: Plan, action_rows: int) -> ControlTrials:
    """Describe the rollouts from the controls' anchors."""
    assert plan.controlled is not None
    start, donor = plan.controlled.start, plan.controlled.donor
    repeated = start.repeat(len(SHIFTS))
    xp = jnp if isinstance(start, jax.Array) else np  # A Torch model's trials are on the host.
    shifts = xp.tile(xp.array(SHIFTS), len(start))
    own_actions = recorded_actions(episodes, plan, start, plan.horizon)
    donors_actions = recorded_actions(episodes, plan, donor, plan.horizon)
    shifted_actions = recorded_actions(episodes, plan, repeated, action_rows, shifts)
    return ControlTrials(
        own=Trials(
            name="own",
            start=start,
            actions=own_actions,
            every_step=plan.curve,
            rewards=True,
            cost=CONTROLS_COST - TRIAL_COST,
        ),
        shuffled=Trials(name="shuffled", start=start, actions=donors_actions),
        shifted=Trials(
            name="shifted", start=repeated, actions=shifted_actions, outputs=False, cost=0
        ),
    )


def sum_persistence_errors(truth: Truth) -> ErrorSums:
    """Sum the errors of predicting that nothing changes."""
    return sum_errors(truth, lambda number: truth.point(truth.plan.rolled_out.start[number]))


class _ControlPass:
    """The terms that one of the controls' anchors adds to their sums."""

    def __init__(self, truth: Truth, episodes: Episodes, anchors: ControlAnchors) -> None:
        self._truth = truth
        self._episodes = episodes
        self._anchors = anchors
        rows = truth.subject.action_rows
        self._trials = control_trials(episodes, truth.plan, rows)
        self._targets = anchors.path[:, rows - 1 :: rows]  # [N, S]
        self.step_spreads: Spread | None = None
        if truth.plan.curve:
            evaluated = self._targets[: truth.plan.num_controlled]
            self.step_spreads = jax.lax.map(truth.spread, evaluated.T)

    def _logged_rewards(self, number: jax.Array, rows: int, shift: Any = 0) -> jax.Array:
        plan = self._truth.plan
        frame = plan.frames.at(self._anchors.start[number]).later(shift)
        return self._episodes.reward[rows_after(frame, rows, plan.length)].astype(jnp.float32)

    def _logged_reward_error(self, number: jax.Array, rewards: jax.Array) -> jax.Array:
        logged = self._logged_rewards(number, self._truth.plan.horizon)
        per_step = logged.reshape(len(rewards), -1).sum(1)
        return jnp.mean((rewards - per_step) ** 2)

    def _reward_alignment(self, number: jax.Array, first_reward: jax.Array) -> jax.Array:
        rows = self._truth.subject.action_rows
        nearby = jax.vmap(partial(self._logged_rewards, number, rows))(jnp.array(SHIFTS))
        return (first_reward - nearby.sum(1)) ** 2

    def _action_alignment(self, number: jax.Array) -> jax.Array:
        subject = self._truth.subject
        numbers = number * len(SHIFTS) + jnp.arange(len(SHIFTS))
        latents = jax.vmap(partial(subject.predict, self._trials.shifted))(numbers).last.latent
        return ((latents - subject.latent(self._targets[number, 0])[None]) ** 2).mean(1)

    def _curves(self, number: jax.Array, every_step: Reading) -> Curves:
        truth = self._truth
        assert self.step_spreads is not None
        predicted = jax.vmap(truth.readout)(every_step)
        true = jax.vmap(truth.point)(self._targets[number])
        start = truth.point(self._anchors.start[number])
        return Curves(
            model=jax.vmap(truth.errors)(predicted, true, self.step_spreads),
            persistence=jax.vmap(truth.errors, (None, 0, 0))(start, true, self.step_spreads),
        )

    def __call__(self, number: jax.Array) -> Terms:
        truth = self._truth
        own = truth.subject.predict(self._trials.own, number)
        shuffled = truth.subject.predict(self._trials.shuffled, number)
        both = jax.vmap(truth.readout)(stack([own.last, shuffled.last]))
        true = truth.point(self._targets[number, -1])
        errors = jax.vmap(partial(error_terms, truth, true=true))(both)
        curves = None if own.every_step is None else self._curves(number, own.every_step)
        alignment = {"action": self._action_alignment(number)}
        logged_reward = None
        if own.rewards is not None and self._episodes.reward is not None:
            logged_reward = self._logged_reward_error(number, own.while_alive(own.rewards))
            alignment["reward"] = self._reward_alignment(number, own.rewards[0])
        return Terms(
            by_group={"errors": errors.by_unit, "logged_reward": logged_reward},
            overall={"errors": errors.overall, "curves": curves, "alignment": alignment},
        )


def run_controls(truth: Truth, episodes: Episodes, anchors: ControlAnchors) -> Controls:
    """Run the model on the controls' anchors, under their own actions and under others."""
    terms = _ControlPass(truth, episodes, anchors)
    by_unit, overall = sum_by_unit(terms, anchors, truth.plan, CONTROLS_COST)
    count = anchors.weight[: truth.plan.num_controlled].sum()

    def mean(sums: PyTree) -> PyTree:
        return jax.tree.map(lambda total: total / count, sums)

    def errors(kind: int) -> ErrorSums:
        return ErrorSums(take(by_unit["errors"], np.s_[:, kind]), take(overall["errors"], kind))

    curves = None
    if terms.step_spreads is not None:
        variances = jax.vmap(truth.variance)(terms.step_spreads)
        curves = mean(overall["curves"])._replace(variances=variances)
    return Controls(
        model=errors(0),
        shuffled_actions=errors(1),
        logged_reward=by_unit["logged_reward"],
        curves=curves,
        alignment=mean(overall["alignment"]),
    )
