"""From episodes to the states that a model has at their frames."""

import math

import jax
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.numerics.chunks import PyTree, map_chunks, take
from opf_jax.models.jax_calls import Calls
from opf_jax.models.memory import StateReader, observed_states, stepwise_states
from opf_jax.models.model import AnyModel
from opf_jax.models.sizing import held_state_bytes


def inputs_of(model: AnyModel, episodes: Episodes) -> PyTree:
    """Give the field or fields [E, T+1, ...] that the model encodes."""
    if model.reads_pixels and episodes.pixels is None:
        raise InputError("The model reads pixels, and the episodes have none; add them.")
    if (model.with_obs or not model.reads_pixels) and episodes.obs is None:
        raise InputError(
            "The model reads obs, and the episodes have none; set reads_pixels or add them."
        )
    if model.with_obs:
        return {"obs": episodes.obs, "pixels": episodes.pixels}
    return episodes.pixels if model.reads_pixels else episodes.obs


def frame_inputs(model: AnyModel, episodes: Episodes, frames: FrameIndex) -> PyTree:
    """Give what `encode` takes at these frames, on the host or on the device."""
    if model.frame_stack > 1:
        stacked = frames.spans(np.arange(1 - model.frame_stack, 1))
        frames = FrameIndex(stacked.episode, stacked.time.clip(0))
    return take(inputs_of(model, episodes), frames)


def _num_bytes(tree: PyTree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def state_reader(calls: Calls, episodes: Episodes, frames: FrameSet, chunk: int) -> StateReader:
    """Make a function from a slot to a JAX model's state there.

    Each frame is encoded once and held. Only if a Markov model's states would outgrow both the
    data and `held_state_bytes` is a frame encoded each time it is read, to keep memory flat.
    """
    model = calls.model

    def encode(frame: FrameIndex) -> PyTree:
        return calls.encode(frame_inputs(model, episodes, frame), frame)

    if model.update is not None:
        return stepwise_states(calls, encode, episodes, frames, chunk)
    if model.observe is not None:
        return observed_states(calls, encode, episodes, frames, chunk)
    held_bytes = _num_bytes(jax.eval_shape(encode, frames.at(0))) * len(frames.places.time)
    if held_bytes > max(held_state_bytes(), _num_bytes(inputs_of(model, episodes))):
        return lambda slot: encode(frames.at(slot))
    states = map_chunks(jax.vmap(encode), frames.places, chunk)
    return lambda slot: take(states, slot)
