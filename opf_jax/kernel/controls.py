"""The controls: baselines and checks that say what a model's score is worth.

Persistence needs no network, and runs on every anchor. The others run the model again, on the
plan's control anchors, and so they come with the model's own error on those anchors.
"""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.errors import SquaredErrors
from opf_jax.kernel.functionals import Points
from opf_jax.kernel.numerics.arrays import Array, PyTree, light, namespace, stack, take
from opf_jax.kernel.numerics.chunks import map_each
from opf_jax.kernel.numerics.moments import Moments
from opf_jax.kernel.numerics.sums import Sums
from opf_jax.kernel.plan import ControlAnchors
from opf_jax.kernel.readings import Reading, while_alive
from opf_jax.kernel.targets import Spread, Targets, error_terms

SHIFTS = (-1, 0, 1)  # The alignment check takes the row before, the right row and the row after.


class Curve(NamedTuple):
    """The mean errors [S, 2, ...] of the model and of persistence, and the σ² [S, K]."""

    errors: SquaredErrors
    variance: Array


class Controls(NamedTuple):
    """What was found on the control anchors."""

    model: Sums
    shuffled_actions: Sums
    logged_reward: Array | None  # [U], the sums of the squared errors against logged rewards
    reward_products: Array | None  # [3], the means of r̂², r̂ r and r², where r is the logged reward
    curve: Curve | None
    alignment: dict[str, Array]  # mean one-step errors, one for each of `SHIFTS`


def recorded_actions(
    targets: Targets, episodes: Episodes, frame_ids: Array, rows: int, shift: Array = 0
) -> PyTree:
    """Return the actions [N, rows, ...] that follow some frames."""
    return take(episodes.action, targets.plan.frames.rows_after(frame_ids, rows, shift))


def predict(targets: Targets, episodes: Episodes, start: Array, actions_after: Array) -> Points:
    """Return ẑ from the frames `start`, under the actions that follow other frames or those."""
    actions = recorded_actions(targets, episodes, actions_after, targets.plan.horizon)
    return targets.functionals(targets.runner.rollout(start, actions).last)


def _curve_terms(
    targets: Targets, start: Array, every_step: Reading, reached: Array, spreads: Spread
) -> SquaredErrors:
    """Return the errors [N, S, 2, ...] of the model and of persistence after each step."""
    unchanged = targets.at(start)

    def after_one_step(step: tuple[Reading, Array, Moments]) -> list[SquaredErrors]:
        reading, frame_ids, true_latents = step
        true, yardstick = (
            targets.at(frame_ids),
            targets.yardstick._replace(true_latents=true_latents),
        )
        predictions = targets.functionals(reading), unchanged
        return [error_terms(predicted, true, yardstick).by_unit.errors for predicted in predictions]

    return _anchors_first(map_each(after_one_step, (every_step, reached, spreads.latent)))


@light
def _anchors_first(kinds: list[SquaredErrors]) -> SquaredErrors:
    return jax.tree.map(lambda field: field.swapaxes(0, 1), stack(kinds, axis=2))


@light
def _reward_terms(predicted: Array, terminal: Array | None, logged: Array) -> tuple[Array, ...]:
    """Return the squared errors against the logged rewards [N], products [N, 3] and shifts [N, 3].

    `logged` [N, 1 + H + 1] also has the rows before and after the anchor's own.
    """
    (steps, count), logged = predicted.shape, logged.astype(np.float32)
    of_each_step = logged[:, 1:-1].reshape(count, steps, -1)
    expected, earned = while_alive(predicted, terminal).T, of_each_step.sum(-1)
    rows = of_each_step.shape[-1]
    nearby = stack([logged[:, 1 + shift :][:, :rows].sum(1) for shift in SHIFTS], axis=1)
    return (
        ((expected - earned) ** 2).mean(1),
        stack([expected**2, expected * earned, earned**2], axis=1).mean(2),
        (predicted[0][:, None] - nearby) ** 2,
    )


@light
def _mean_squared_gaps(predicted: Array, true: Array) -> Array:
    return ((predicted - true[None]) ** 2).mean(-1).T


def _action_alignment(targets: Targets, episodes: Episodes, start: Array, reached: Array) -> Array:
    """Return the latent's squared error [N, 3] after one step, under each shift of the actions."""
    runner = targets.runner

    def one_step(shift: Array) -> Array:
        actions = recorded_actions(targets, episodes, start, runner.action_rows, shift)
        return runner.rollout(start, actions, outputs=False).last.latent

    shifts = namespace(start).array(SHIFTS, np.int32)
    return _mean_squared_gaps(map_each(one_step, shifts), runner.latents(reached))


def _terms(
    targets: Targets, episodes: Episodes, spreads: Spread | None, chunk: ControlAnchors
) -> Sums:
    """Roll the model out from a chunk of anchors, and return all that they add to the sums."""
    runner, plan, rows = targets.runner, targets.plan, targets.runner.action_rows
    actions = recorded_actions(targets, episodes, chunk.start, plan.horizon)
    rollout = runner.rollout(chunk.start, actions, every_step=plan.curve, rewards=True)
    errors = error_terms(
        targets.functionals(rollout.last), targets.at(chunk.end), targets.yardstick
    )
    reached = chunk.path[:, rows - 1 :: rows].T  # [S, N]
    curve = logged_reward = products = None
    if rollout.every_step is not None and spreads is not None:
        curve = _curve_terms(targets, chunk.start, rollout.every_step, reached, spreads)
    alignment = {"action": _action_alignment(targets, episodes, chunk.start, reached[0])}
    if rollout.rewards is not None and episodes.reward is not None:
        logged = episodes.reward[plan.frames.rows_after(chunk.start, plan.horizon + 2, shift=-1)]
        logged_reward, products, alignment["reward"] = _reward_terms(
            rollout.rewards, rollout.terminal, logged
        )
    return Sums((errors.by_unit, logged_reward), (errors.overall, curve, alignment, products))


def run_controls(targets: Targets, episodes: Episodes, anchors: ControlAnchors) -> Controls:
    """Run the model on the control anchors, under their own actions and under others."""
    plan, rows = targets.plan, targets.runner.action_rows
    spreads = None
    if plan.curve:
        reached = anchors.path[: plan.num_controlled, rows - 1 :: rows]
        spreads = map_each(targets.spread_at, reached.T)
    sums = targets.sum(partial(_terms, targets, episodes, spreads), anchors)
    by_unit, logged_reward = sums.by_unit
    overall, *totals = sums.overall
    count = anchors.weight[: plan.num_controlled].sum()
    curve, alignment, products = jax.tree.map(lambda total: total / count, totals)
    return Controls(
        model=Sums(by_unit, overall),
        shuffled_actions=targets.sum_errors(
            lambda chunk: predict(targets, episodes, chunk.start, chunk.shuffled_from), anchors
        ),
        logged_reward=logged_reward,
        reward_products=products,
        curve=None if spreads is None else Curve(curve, spreads.variance),
        alignment=alignment,
    )
