"""A model's own predictions, open loop."""

import jax
import jax.numpy as jnp

from opf_jax.errors import InputError
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.numerics.chunks import PyTree
from opf_jax.models.jax_calls import Calls
from opf_jax.models.model import WorldModel


def check_horizon(action_rows: int, horizon: int) -> None:
    """Refuse a horizon that whole calls of the model's predictor cannot span."""
    if horizon % action_rows:
        raise InputError(
            f"The model predicts {action_rows} rows at a time, which does not divide the horizon "
            f"of {horizon}; set the horizon to a multiple of {action_rows}."
        )


def in_blocks(model: WorldModel, actions: PyTree) -> PyTree:
    """Regroup actions [H, ...] so that there is one leading entry for each call of `step`."""
    if model.action_rows == 1:
        return actions
    return jax.tree.map(lambda leaf: leaf.reshape(-1, model.action_rows, *leaf.shape[1:]), actions)


def rollout(calls: Calls, start: PyTree, actions: PyTree, frame: FrameIndex) -> PyTree:
    """Predict the states [S, ...] under actions [S, ...], from the `start` state at a frame."""

    def advance(state: PyTree, inputs: tuple[PyTree, jax.Array]) -> tuple[PyTree, PyTree]:
        action, number = inputs
        state = calls.step(state, action, frame, number)
        return state, state

    numbers = jnp.arange(len(jax.tree.leaves(actions)[0]))
    _, states = jax.lax.scan(advance, start, (actions, numbers))
    return states


def rewards_along(calls: Calls, start: PyTree, actions: PyTree, states: PyTree) -> jax.Array:
    """Give a model's reward [S] for each step of a rollout."""

    def shifted(first: jax.Array, later: jax.Array) -> jax.Array:
        return jnp.concatenate([first[None], later[:-1]])

    before = jax.tree.map(shifted, start, states)
    return jax.lax.map(lambda step: calls.reward(*step), (before, actions, states))
