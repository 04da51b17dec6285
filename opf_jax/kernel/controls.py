"""The controls: baselines and checks that say what a model's score is worth.

Persistence needs no network, and runs on every anchor. The others run the model again, on the
plan's control anchors, and so they come with the model's own error on those anchors.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.errors import SquaredErrors, squared_errors
from opf_jax.kernel.functionals import Points
from opf_jax.kernel.numerics.arrays import Array, PyTree, namespace, take
from opf_jax.kernel.numerics.chunks import map_each
from opf_jax.kernel.numerics.moments import Moments
from opf_jax.kernel.numerics.sums import Sums
from opf_jax.kernel.plan import ControlAnchors
from opf_jax.kernel.readings import while_alive
from opf_jax.kernel.targets import Spread, Targets, Yardstick, error_terms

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
    curve: Curve | None
    alignment: dict[str, Array]  # mean one-step errors, one for each of `SHIFTS`


class _Path(NamedTuple):
    """The points along N rollouts of S steps."""

    start: Points  # [N, ...]
    predicted: Points  # [S, N, ...]
    true: Points  # [S, N, ...]
    true_latents: Moments  # [S, D]


class _Rewards(NamedTuple):
    predicted: Array  # [S, N]
    terminal: Array | None  # [S, N]
    logged: Array  # [N, 1 + H + 1], with the rows before and after the anchor's own


def _curve_terms(path: _Path, discount: jax.Array) -> SquaredErrors:
    """Return the errors [N, S, 2, ...] of the model and of persistence after each step."""

    def after_one_step(predicted: Points, true: Points, latents: Moments) -> SquaredErrors:
        both = [squared_errors(x, true, latents, discount) for x in (predicted, path.start)]
        return jax.tree.map(lambda *fields: jnp.stack(fields, axis=1), *both)

    return jax.vmap(after_one_step, out_axes=1)(path.predicted, path.true, path.true_latents)


def _reward_terms(rewards: _Rewards) -> tuple[jax.Array, jax.Array]:
    """Return the squared errors against the logged rewards [N], and under each shift [N, 3]."""
    steps, count = rewards.predicted.shape
    logged = rewards.logged.astype(jnp.float32)
    of_each_step = logged[:, 1:-1].reshape(count, steps, -1)
    missed = while_alive(rewards.predicted, rewards.terminal).T - of_each_step.sum(-1)
    rows = of_each_step.shape[-1]
    nearby = jnp.stack([logged[:, 1 + shift :][:, :rows].sum(1) for shift in SHIFTS], axis=1)
    return (missed**2).mean(1), (rewards.predicted[0][:, None] - nearby) ** 2


@jax.jit
def _terms(
    predicted: Points,
    true: Points,
    yardstick: Yardstick,
    path: _Path | None,
    rewards: _Rewards | None,
    shifted: tuple[jax.Array, jax.Array],
) -> Sums:
    errors = error_terms(predicted, true, yardstick)
    curve = None if path is None else _curve_terms(path, yardstick.discount)
    under_each_shift, after_one_step = shifted
    alignment = {"action": ((under_each_shift - after_one_step[None]) ** 2).mean(-1).T}
    logged_reward = None
    if rewards is not None:
        logged_reward, alignment["reward"] = _reward_terms(rewards)
    return Sums((errors.by_unit, logged_reward), (errors.overall, curve, alignment))


def recorded_actions(
    targets: Targets, episodes: Episodes, frame_ids: Array, rows: int, shift: Array = 0
) -> PyTree:
    """Return the actions [N, rows, ...] that follow some frames."""
    return take(episodes.action, targets.plan.frames.rows_after(frame_ids, rows, shift))


def predict(targets: Targets, episodes: Episodes, start: Array, actions_after: Array) -> Points:
    """Return ẑ from the frames `start`, under the actions that follow other frames or those."""
    actions = recorded_actions(targets, episodes, actions_after, targets.plan.horizon)
    return targets.functionals(targets.runner.rollout(start, actions).last)


def _arguments(
    targets: Targets, episodes: Episodes, spreads: Spread | None, chunk: ControlAnchors
) -> tuple:
    """Run the model on a chunk of anchors, and return the arguments of `_terms`."""
    runner, plan, rows = targets.runner, targets.plan, targets.runner.action_rows
    actions = recorded_actions(targets, episodes, chunk.start, plan.horizon)
    rollout = runner.rollout(chunk.start, actions, every_step=plan.curve, rewards=True)
    reached = chunk.path[:, rows - 1 :: rows].T  # [S, N]

    path = None
    if spreads is not None:
        predicted = map_each(targets.functionals, rollout.every_step)
        true = map_each(targets.at, reached)
        path = _Path(targets.at(chunk.start), predicted, true, spreads.latent)

    rewards = None
    if rollout.rewards is not None and episodes.reward is not None:
        around = plan.frames.rows_after(chunk.start, plan.horizon + 2, shift=-1)
        rewards = _Rewards(rollout.rewards, rollout.terminal, episodes.reward[around])

    def one_step(shift: Array) -> Array:
        actions = recorded_actions(targets, episodes, chunk.start, rows, shift)
        return runner.rollout(chunk.start, actions, outputs=False).last.latent

    shifted = (
        map_each(one_step, namespace(plan).array(SHIFTS, np.int32)),
        runner.latents(reached[0]),
    )
    last = targets.functionals(rollout.last)
    return last, targets.at(chunk.end), targets.yardstick, path, rewards, shifted


def run_controls(targets: Targets, episodes: Episodes, anchors: ControlAnchors) -> Controls:
    """Run the model on the control anchors, under their own actions and under others."""
    plan, rows = targets.plan, targets.runner.action_rows
    spreads = None
    if plan.curve:
        reached = anchors.path[: plan.num_controlled, rows - 1 :: rows]
        spreads = map_each(targets.spread_at, reached.T)
    sums = targets.sum(_terms, partial(_arguments, targets, episodes, spreads), anchors)
    by_unit, logged_reward = sums.by_unit
    overall, curve, alignment = sums.overall
    count = anchors.weight[: plan.num_controlled].sum()
    curve, alignment = jax.tree.map(lambda total: total / count, (curve, alignment))
    return Controls(
        model=Sums(by_unit, overall),
        shuffled_actions=targets.sum_errors(
            lambda chunk: predict(targets, episodes, chunk.start, chunk.shuffled_from), anchors
        ),
        logged_reward=logged_reward,
        curve=None if spreads is None else Curve(curve, spreads.variance),
        alignment=alignment,
    )
