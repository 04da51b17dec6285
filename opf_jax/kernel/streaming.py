"""Encode frames as they stream from the disk, so that only their embeddings reach the device."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.choices import Precision
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.model import WorldModel
from opf_jax.kernel.numerics.chunks import PyTree, take
from opf_jax.kernel.params import Params
from opf_jax.kernel.precision import products_in
from opf_jax.kernel.states import frame_inputs, inputs_of

Progress = Callable[[range], Iterable[int]]
_PIXELS_PER_ITEM = 64 * 64  # A frame of this size counts as one item of a chunk.


def is_on_disk(leaf: Any) -> bool:
    """Say whether a leaf of some episodes reads its values from a file when it is indexed."""
    in_memory = isinstance(leaf, jax.Array | np.ndarray | jax.ShapeDtypeStruct)
    return isinstance(leaf, np.memmap) or not in_memory


def streamed_leaves(model: WorldModel, episodes: Episodes) -> list[Any]:
    """List the arrays of frames that the model reads from the disk."""
    leaves = jax.tree.leaves(inputs_of(model, episodes))
    return [leaf for leaf in leaves if len(leaf.shape) == 5 and is_on_disk(leaf)]


def frames_per_batch(side: int, chunk: int) -> int:
    """Say how many frames go through an encoder that works at `side` pixels."""
    return max(1, chunk * _PIXELS_PER_ITEM // max(side**2, 4 * _PIXELS_PER_ITEM))


@partial(jax.jit, static_argnames="precision")
def encode_batch(model: WorldModel, params: Params, inputs: PyTree, precision: Precision) -> PyTree:
    with products_in(precision):
        return jax.vmap(partial(model.encode, params.join()))(inputs)


def _already_encoded(_: PyTree, embedding: PyTree) -> PyTree:
    return embedding


def encode_ahead(
    model: WorldModel,
    params: PyTree,
    episodes: Episodes,
    frames: FrameIndex,
    *,
    batch_size: int,
    precision: Precision,
    progress: Progress = iter,
) -> tuple[WorldModel, Episodes]:
    """Give an equivalent model and episodes, in which the `frames` are already embeddings."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((params, frames))):
        raise InputError(
            "Frames that are on the disk cannot be read under jit or vmap. Read them first, with "
            "jax.tree.map(numpy.asarray, episodes)."
        )
    count, steps = episodes.shape
    frames = episodes.real_frames() if model.observe else jax.device_get(frames)
    in_file_order = np.lexsort((frames.time, frames.episode))
    batch_size = min(batch_size, len(in_file_order))
    placed = jax.device_put(Params.split(params))
    embeddings = None
    for start in progress(range(0, len(in_file_order), batch_size)):
        # The last batch repeats some frames, so that all batches share one compilation.
        own = take(frames, np.resize(in_file_order[start : start + batch_size], batch_size))
        inputs = jax.device_put(frame_inputs(model, episodes, own))
        batch = jax.device_get(encode_batch(model, placed, inputs, precision))
        if embeddings is None:
            embeddings = jax.tree.map(
                lambda leaf: np.zeros((count, steps + 1, *leaf.shape[1:]), leaf.dtype), batch
            )
        for table, leaf in zip(jax.tree.leaves(embeddings), jax.tree.leaves(batch), strict=True):
            table[own] = leaf
    encoded_model = replace(model, encode=_already_encoded, frame_stack=1, reads_pixels=True)
    obs_in_memory = jax.tree.map(lambda leaf: None if is_on_disk(leaf) else leaf, episodes.obs)
    return encoded_model, episodes._replace(obs=obs_in_memory, pixels=embeddings)


def ready_for_device(
    model: WorldModel,
    params: PyTree,
    episodes: Episodes,
    frames: FrameIndex,
    *,
    chunk: int,
    precision: Precision,
    frame_size: int | None = None,
    progress: Progress = iter,
) -> tuple[WorldModel, Episodes]:
    """Give a model and episodes that `jit` can take, by encoding any frames that are on the disk.

    `frame_size` is the side at which the encoder works, if it enlarges the frames.
    """
    streamed = streamed_leaves(model, episodes)
    if not streamed:
        return model, episodes if model.reads_pixels else episodes._replace(pixels=None)
    side = max(frame_size or 0, *(max(leaf.shape[2:4]) for leaf in streamed))
    return encode_ahead(
        model,
        params,
        episodes,
        frames,
        batch_size=frames_per_batch(side, chunk),
        precision=precision,
        progress=progress,
    )
