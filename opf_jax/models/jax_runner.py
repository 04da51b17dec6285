"""From episodes to the states that a JAX model has at their frames."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from opf_jax.kernel.choices import USUAL_CHUNK
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.numerics.arrays import PyTree, is_traced, take
from opf_jax.kernel.numerics.chunks import Batched, bucket, chunks_of, count_items, tabulate
from opf_jax.models.frames import encoder_batch, frame_inputs, images_in, inputs_of, num_bytes
from opf_jax.models.jax_calls import JaxNetworks
from opf_jax.models.memory import Encoder, followed_states, observed_states
from opf_jax.models.params import Params
from opf_jax.models.tables import device_bytes, look_up, with_rows

_LARGEST_CHUNK = 4096
_VALUES_PER_LAYER = 1 << 24  # A chunk's activations in the widest layer hold about so many.
_GROWTH_OF_IMAGES = 8  # A convolution may give so many times the values of its image.
_HELD_ON_A_CPU = 128 << 20
OnEncoded = Callable[[int, int], object]  # told the images that are encoded so far, and all of them


def chunk_for(params: Any, episodes: Episodes) -> int:
    """Choose a chunk that fits a CPU's cache, or one that fills an accelerator."""
    if jax.default_backend() == "cpu":
        return USUAL_CHUNK
    weights = jax.tree.leaves(Params.split(params))
    axes = [size for leaf in weights for size in getattr(leaf, "shape", ())]
    inputs = jax.tree.leaves((episodes.obs, episodes.pixels))
    widest = max([1, *axes, *(_GROWTH_OF_IMAGES * math.prod(leaf.shape[2:]) for leaf in inputs)])
    fitting = 2 ** math.floor(math.log2(_VALUES_PER_LAYER / widest))
    return max(USUAL_CHUNK, min(_LARGEST_CHUNK, int(fitting)))


def held_state_bytes() -> int:
    """Return how much memory a model's states may take before frames are encoded anew instead."""
    return max(_HELD_ON_A_CPU, device_bytes() // 32)


def _encoded_ahead(
    encode: Encoder, episodes: Episodes, needed: FrameIndex, batch: int, on_encoded: OnEncoded
) -> Encoder:
    """Encode images once each, in the order of their file, and return a look-up."""
    (count, steps), size = episodes.shape, len(needed.time)
    in_file_order = take(needed, np.lexsort((needed.time, needed.episode)))
    number = np.zeros((count, steps + 1), np.int32)
    number[in_file_order] = np.arange(size)
    table = None
    for numbers in chunks_of(np.arange(size), min(batch, bucket(size))).items:
        on_encoded(int(numbers[-1]) + 1, size)
        table = with_rows(table, size, numbers, encode(take(in_file_order, numbers)))
    embeddings = look_up(table)
    return lambda frames: embeddings(number[frames])


def in_chunks(encode: Encoder, chunk: int, frames: FrameIndex) -> PyTree:
    """Encode any number of frames, at most `chunk` at a time."""
    count = count_items(frames)
    return encode(frames) if count <= chunk else tabulate(encode, frames, chunk)(np.arange(count))


def jax_states(
    networks: JaxNetworks,
    episodes: Episodes,
    frames: FrameSet,
    chunk: int,
    frame_size: int | None = None,
    on_encoded: OnEncoded = lambda *_: None,
) -> Batched:
    """Return a map from frame ids to a JAX model's states there.

    Each frame is encoded once and its state is held. Only if a Markov model's states would outgrow
    both the data and `held_state_bytes` is a frame encoded each time it is read.
    """
    model, inputs = networks.model, inputs_of(networks.model, episodes)

    def encode(frames: FrameIndex) -> PyTree:
        return networks.encode(frame_inputs(model, episodes, frames), frames)

    is_ahead = bool(images_in(inputs)) and not is_traced(frames)
    encode_any: Encoder = partial(in_chunks, encode, chunk)
    if is_ahead:
        needed = episodes.real_frames() if model.has_memory else frames.places
        batch = encoder_batch(inputs, chunk, frame_size)
        encode_any = _encoded_ahead(encode, episodes, needed, batch, on_encoded)
    if model.update is not None:
        return followed_states(networks, encode_any, episodes, frames, chunk)
    if model.observe is not None:
        return observed_states(networks, encode_any, episodes, frames, chunk)

    def encode_each_time(frame_ids: np.ndarray) -> PyTree:
        return encode_any(frames.at(frame_ids))

    if is_ahead:
        return encode_each_time
    example = take(frames.places, np.zeros(chunk, int))
    shapes = jax.eval_shape(
        JaxNetworks.encode, networks, frame_inputs(model, episodes, example), example
    )
    held_bytes = num_bytes(shapes) // chunk * len(frames.places.time)
    if held_bytes > max(held_state_bytes(), num_bytes(inputs)):
        return encode_each_time
    return tabulate(encode, frames.places, chunk)
