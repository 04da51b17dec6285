"""The controls: baselines and checks that say what a model's score is worth.

Persistence needs no network, and runs on every evaluation anchor. The others run the model again,
on anchors of their own, and so they come with the model's own error on those anchors.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.functionals import Point
from opf_jax.kernel.metrics import SquaredErrors
from opf_jax.kernel.numerics.chunks import Terms, take
from opf_jax.kernel.passes.score import (
    ErrorSums,
    error_terms,
    recorded_actions,
    sum_by_unit,
    sum_errors,
)
from opf_jax.kernel.passes.truth import Spread, Truth
from opf_jax.kernel.plan import ControlAnchors, Plan
from opf_jax.kernel.subject import Trials, rows_after

SHIFTS = (-1, 0, 1)  # The alignment check takes the row before, the right row and the row after.


class ControlTrials(NamedTuple):
    """The rollouts that the controls need."""

    own: Trials
    shuffled: Trials
    action_before: Trials
    action_after: Trials


class Curves(NamedTuple):
    """The mean errors [S, ...] after each call of the predictor."""

    model: SquaredErrors
    persistence: SquaredErrors


class Controls(NamedTuple):
    """What the controls found on their anchors."""

    model: ErrorSums
    shuffled_actions: ErrorSums
    logged_reward: jax.Array | None  # [U], the sums of the squared errors against logged rewards
    curves: Curves
    step_variances: jax.Array  # [S, K], the functionals' σ² after each call of the predictor
    alignment: dict[str, jax.Array]  # These are mean one-step errors, one for each of `SHIFTS`.


def control_trials(episodes: Episodes, plan: Plan, action_rows: int) -> ControlTrials:
    """Describe the rollouts from the controls' anchors."""
    assert plan.controlled is not None
    start, donor = plan.controlled.start, plan.controlled.donor

    def one_shifted_step(name: str, shift: int) -> Trials:
        actions = recorded_actions(episodes, plan, start, action_rows, shift)
        return Trials(name=name, start=start, actions=actions, outputs=False)

    own_actions = recorded_actions(episodes, plan, start, plan.horizon)
    donors_actions = recorded_actions(episodes, plan, donor, plan.horizon)
    return ControlTrials(
        own=Trials(name="own", start=start, actions=own_actions, every_step=True, rewards=True),
        shuffled=Trials(name="shuffled", start=start, actions=donors_actions),
        action_before=one_shifted_step("action before", -1),
        action_after=one_shifted_step("action after", 1),
    )


def sum_persistence_errors(truth: Truth) -> ErrorSums:
    """Sum the errors of predicting that nothing changes."""
    return sum_errors(truth, lambda number: truth.point(truth.plan.evaluated.start[number]))


class _ControlPass:
    """The terms that one of the controls' anchors adds to their sums."""

    def __init__(self, truth: Truth, episodes: Episodes, anchors: ControlAnchors) -> None:
        self._truth = truth
        self._episodes = episodes
        self._anchors = anchors
        rows = truth.subject.action_rows
        self._trials = control_trials(episodes, truth.plan, rows)
        self._targets = anchors.path[:, rows - 1 :: rows]  # [N, S]
        self.step_spreads: Spread = jax.lax.map(truth.spread, self._targets.T)

    def _logged_rewards(self, number: jax.Array, rows: int, shift: int = 0) -> jax.Array:
        plan = self._truth.plan
        frame = plan.frames.at(self._anchors.start[number])
        logged = self._episodes.reward[rows_after(frame, rows, plan.length, shift)]
        return logged.astype(jnp.float32)

    def _logged_reward_error(self, number: jax.Array, rewards: jax.Array) -> jax.Array:
        logged = self._logged_rewards(number, self._truth.plan.horizon)
        per_step = logged.reshape(len(rewards), -1).sum(1)
        return jnp.mean((rewards - per_step) ** 2)

    def _reward_alignment(self, number: jax.Array, first_reward: jax.Array) -> jax.Array:
        rows = self._truth.subject.action_rows
        nearby = jnp.stack([self._logged_rewards(number, rows, shift).sum() for shift in SHIFTS])
        return (first_reward - nearby) ** 2

    def _action_alignment(self, number: jax.Array, predicted: Point, true: Point) -> jax.Array:
        before = self._truth.subject.predict(self._trials.action_before, number).last
        after = self._truth.subject.predict(self._trials.action_after, number).last
        latents = jnp.stack([before.latent, predicted.latent, after.latent])
        return ((latents - true.latent[None]) ** 2).mean(1)

    def __call__(self, number: jax.Array) -> Terms:
        truth = self._truth
        own = truth.subject.predict(self._trials.own, number)
        assert own.every_step is not None
        predicted = jax.vmap(truth.readout)(own.every_step)
        true = jax.vmap(truth.point)(self._targets[number])
        start = truth.point(self._anchors.start[number])
        shuffled = truth.readout(truth.subject.predict(self._trials.shuffled, number).last)

        true_end = take(true, -1)
        model_terms = error_terms(truth, take(predicted, -1), true_end)
        shuffled_terms = error_terms(truth, shuffled, true_end)
        curves = Curves(
            model=jax.vmap(truth.errors)(predicted, true, self.step_spreads),
            persistence=jax.vmap(truth.errors, (None, 0, 0))(start, true, self.step_spreads),
        )
        alignment = {"action": self._action_alignment(number, take(predicted, 0), take(true, 0))}
        logged_reward = None
        if own.rewards is not None and self._episodes.reward is not None:
            logged_reward = self._logged_reward_error(number, own.while_alive(own.rewards))
            alignment["reward"] = self._reward_alignment(number, own.rewards[0])
        return Terms(
            by_group={
                "model": model_terms.by_unit,
                "shuffled": shuffled_terms.by_unit,
                "logged_reward": logged_reward,
            },
            overall={
                "model": model_terms.distance,
                "shuffled": shuffled_terms.distance,
                "curves": curves,
                "alignment": alignment,
            },
        )


def run_controls(truth: Truth, episodes: Episodes, anchors: ControlAnchors) -> Controls:
    """Run the model on the controls' anchors, under their own actions and under others."""
    terms = _ControlPass(truth, episodes, anchors)
    by_unit, overall = sum_by_unit(terms, anchors.unit, truth.plan)
    count = by_unit["model"].anchors.sum()

    def mean(sums: jax.Array) -> jax.Array:
        return sums / count

    return Controls(
        model=ErrorSums(by_unit["model"], overall["model"]),
        shuffled_actions=ErrorSums(by_unit["shuffled"], overall["shuffled"]),
        logged_reward=by_unit["logged_reward"],
        curves=jax.tree.map(mean, overall["curves"]),
        step_variances=jax.vmap(truth.variance)(terms.step_spreads),
        alignment=jax.tree.map(mean, overall["alignment"]),
    )
