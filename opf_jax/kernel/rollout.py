"""From episodes to a model's states, and from those along its own predictions."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.chunks import map_chunks, take
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.model import PyTree, WorldModel

HELD_STATE_BYTES = 64 << 20


def steps_for(model: WorldModel, horizon: int) -> int:
    """How many calls of the model's predictor span the horizon."""
    if horizon % model.action_rows:
        raise InputError(
            f"The model predicts {model.action_rows} rows at a time, which does not divide the "
            f"horizon of {horizon}; set --horizon to a multiple of {model.action_rows}."
        )
    return horizon // model.action_rows


def inputs_of(model: WorldModel, episodes: Episodes) -> PyTree:
    """The field [E, T+1, ...] that the model encodes."""
    field = "pixels" if model.reads_pixels else "obs"
    if getattr(episodes, field) is None:
        remedy = "record them with `opf collect --pixels SIZE`" if field == "pixels" else "add them"
        raise InputError(f"The model reads {field}, and the episodes have none; {remedy}.")
    return getattr(episodes, field)


def frame_inputs(model: WorldModel, episodes: Episodes, frames: Any) -> PyTree:
    """What `encode` takes for these frame numbers, on the host or on the device."""
    episode, time = divmod(frames, episodes.shape[1] + 1)
    if model.frame_stack > 1:
        earlier = np.arange(model.frame_stack)[::-1].reshape((1,) * frames.ndim + (-1,))
        episode, time = episode[..., None], (time[..., None] - earlier).clip(0)
    return take(inputs_of(model, episodes), (episode, time))


def _size(tree: PyTree) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def state_reader(
    model: WorldModel, params: PyTree, episodes: Episodes, frames: jax.Array, chunk: int
) -> Callable[[jax.Array], PyTree]:
    """A function from a position in `frames` to the model's state at that frame.

    Each frame is encoded once and held. Only when a Markov model's states would outgrow both the
    data and `HELD_STATE_BYTES` is a frame encoded each time it is read, to keep memory flat.
    """
    count, steps = episodes.shape

    def encode(frame: jax.Array) -> PyTree:
        return model.encode(params, frame_inputs(model, episodes, frame))

    if (observe := model.observe) is not None:

        def remember(episode: jax.Array) -> PyTree:
            own = episode * (steps + 1) + jnp.arange(steps + 1)
            embeddings = map_chunks(jax.vmap(encode), own, chunk)
            return observe(params, embeddings, take(episodes.action, episode))

        states = map_chunks(jax.vmap(remember), jnp.arange(count), max(1, chunk // (steps + 1)))
        return lambda row: take(states, divmod(frames[row], steps + 1))

    held = _size(jax.eval_shape(encode, frames[0])) * len(frames)
    if held > max(HELD_STATE_BYTES, _size(inputs_of(model, episodes))):
        return lambda row: encode(frames[row])
    states = map_chunks(jax.vmap(encode), frames, chunk)
    return lambda row: take(states, row)


def in_blocks(model: WorldModel, actions: PyTree) -> PyTree:
    """Actions [k, ...] with one leading entry for each call of the model's `step`."""
    if model.action_rows == 1:
        return actions
    return jax.tree.map(lambda x: x.reshape(-1, model.action_rows, *x.shape[1:]), actions)


def recorded_actions(
    model: WorldModel, episodes: Episodes, frame: jax.Array, horizon: int
) -> PyTree:
    """The actions that follow one frame, in the model's blocks."""
    episode, time = divmod(frame, episodes.shape[1] + 1)
    return in_blocks(model, take(episodes.action, (episode, time + jnp.arange(horizon))))


def rollout(model: WorldModel, params: PyTree, start: PyTree, actions: PyTree) -> PyTree:
    """Open-loop states [S, ...] from one state under actions [S, ...]; row 0 follows action 0."""

    def advance(state: PyTree, action: PyTree) -> tuple[PyTree, PyTree]:
        state = model.step(params, state, action)
        return state, state

    return jax.lax.scan(advance, start, actions)[1]


def rewards_along(
    reward: Callable[..., jax.Array], params: PyTree, start: PyTree, actions: PyTree, states: PyTree
) -> jax.Array:
    """A model's `reward` [S] for each step of a `rollout`."""
    before = jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs[:-1]]), start, states)
    rewards = jax.lax.map(lambda step: reward(params, *step), (before, actions, states))
    return rewards.reshape(len(rewards)).astype(jnp.float32)
