"""From episodes to the states that a model has at their frames."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.model import WorldModel
from opf_jax.kernel.numerics.chunks import PyTree, map_chunks, take

StateReader = Callable[[jax.Array], PyTree]  # It maps a slot to the model's state there.
HELD_STATE_BYTES = 64 << 20


def inputs_of(model: WorldModel, episodes: Episodes) -> PyTree:
    """Give the field [E, T+1, ...] that the model encodes."""
    inputs = episodes.pixels if model.reads_pixels else episodes.obs
    if inputs is None:
        name = "pixels" if model.reads_pixels else "obs"
        raise InputError(f"The model reads {name}, and the episodes have none; add them.")
    return inputs


def frame_inputs(model: WorldModel, episodes: Episodes, frames: FrameIndex) -> PyTree:
    """Give what `encode` takes at these frames, on the host or on the device."""
    if model.frame_stack > 1:
        stacked = frames.spans(np.arange(1 - model.frame_stack, 1))
        frames = FrameIndex(stacked.episode, stacked.time.clip(0))
    return take(inputs_of(model, episodes), frames)


def _num_bytes(tree: PyTree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _remembered_states(
    model: WorldModel, params: PyTree, episodes: Episodes, frames: FrameIndex, chunk: int
) -> StateReader:
    count, steps = episodes.shape

    def remember(episode: jax.Array) -> PyTree:
        def encode(time: jax.Array) -> PyTree:
            return model.encode(params, frame_inputs(model, episodes, FrameIndex(episode, time)))

        assert model.observe is not None
        embeddings = map_chunks(jax.vmap(encode), jnp.arange(steps + 1), chunk)
        return model.observe(params, embeddings, take(episodes.action, episode))

    states = map_chunks(jax.vmap(remember), jnp.arange(count), max(1, chunk // (steps + 1)))
    return lambda slot: take(states, take(frames, slot))


def state_reader(
    model: WorldModel, params: PyTree, episodes: Episodes, frames: FrameIndex, chunk: int
) -> StateReader:
    """Make a function from a position in `frames` to the model's state at that frame.

    Each frame is encoded once and held. Only if a Markov model's states would outgrow both the
    data and `HELD_STATE_BYTES` is a frame encoded each time it is read, to keep memory flat.
    """
    if model.observe is not None:
        return _remembered_states(model, params, episodes, frames, chunk)

    def encode(slot: jax.Array) -> PyTree:
        return model.encode(params, frame_inputs(model, episodes, take(frames, slot)))

    slots = jnp.arange(len(frames.time))
    held_bytes = _num_bytes(jax.eval_shape(encode, slots[0])) * len(slots)
    if held_bytes > max(HELD_STATE_BYTES, _num_bytes(inputs_of(model, episodes))):
        return encode
    states = map_chunks(jax.vmap(encode), slots, chunk)
    return lambda slot: take(states, slot)
