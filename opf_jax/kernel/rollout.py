"""A model's own predictions, open loop."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from opf_jax.errors import InputError
from opf_jax.kernel.model import WorldModel
from opf_jax.kernel.numerics.chunks import PyTree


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


def rollout(model: WorldModel, params: PyTree, start: PyTree, actions: PyTree) -> PyTree:
    """Predict the states [S, ...] that follow `start` under actions [S, ...]."""

    def advance(state: PyTree, action: PyTree) -> tuple[PyTree, PyTree]:
        state = model.step(params, state, action)
        return state, state

    _, states = jax.lax.scan(advance, start, actions)
    return states


def rewards_along(
    reward: Callable[..., jax.Array], params: PyTree, start: PyTree, actions: PyTree, states: PyTree
) -> jax.Array:
    """Give a model's `reward` [S] for each step of a rollout."""

    def shifted(first: jax.Array, later: jax.Array) -> jax.Array:
        return jnp.concatenate([first[None], later[:-1]])

    before = jax.tree.map(shifted, start, states)
    rewards = jax.lax.map(lambda step: reward(params, *step), (before, actions, states))
    return rewards.reshape(len(rewards)).astype(jnp.float32)
