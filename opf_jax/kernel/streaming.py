"""Encode frames as they stream from the disk, so that only their embeddings reach the device."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.choices import Precision
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.numerics.chunks import PyTree, take
from opf_jax.kernel.subject import Work
from opf_jax.models.frames import frame_inputs, inputs_of
from opf_jax.models.jax_calls import Calls
from opf_jax.models.model import AnyModel, WorldModel
from opf_jax.models.params import Params
from opf_jax.models.precision import in_precision

Progress = Callable[[range], Iterable[int]]
_PIXELS_PER_ITEM = 64 * 64  # A frame of this size counts as one item of a chunk.
_IN_FLIGHT = 4  # So many batches may be on the device while the next one is read.


def is_on_disk(leaf: Any) -> bool:
    """Say whether a leaf of some episodes reads its values from a file when it is indexed."""
    in_memory = isinstance(leaf, jax.Array | np.ndarray | jax.ShapeDtypeStruct)
    return isinstance(leaf, np.memmap) or not in_memory


def in_memory(field: PyTree) -> PyTree:
    """Drop the frames that are on the disk from a field of some episodes."""
    return jax.tree.map(lambda leaf: None if _is_streamed(leaf) else leaf, field)


def _is_streamed(leaf: Any) -> bool:
    return len(leaf.shape) == 5 and is_on_disk(leaf)


def streamed_leaves(model: AnyModel, episodes: Episodes) -> list[Any]:
    """List the arrays of frames that the model reads from the disk."""
    leaves = jax.tree.leaves(inputs_of(model, episodes))
    return [leaf for leaf in leaves if _is_streamed(leaf)]


def frames_per_batch(side: int, chunk: int) -> int:
    """Say how many frames go through an encoder that works at `side` pixels."""
    return max(1, chunk * _PIXELS_PER_ITEM // max(side**2, 4 * _PIXELS_PER_ITEM))


@partial(jax.jit, static_argnames="precision")
def encode_batch(
    model: WorldModel,
    params: Params,
    inputs: PyTree,
    frames: FrameIndex,
    seed: Any,
    precision: Precision,
) -> PyTree:
    encode = jax.vmap(Calls(model, params.join(), seed).encode)
    return in_precision(precision, lambda: encode(inputs, frames))


def _fetched_late(results: Iterable[tuple[FrameIndex, PyTree]]) -> Iterator[tuple[Any, PyTree]]:
    """Bring each result to the host only after some more have been started."""
    pending: deque[tuple[FrameIndex, PyTree]] = deque()
    for result in results:
        pending.append(result)
        if len(pending) > _IN_FLIGHT:
            yield jax.device_get(pending.popleft())
    yield from jax.device_get(list(pending))


def _already_encoded(_: PyTree, embedding: PyTree) -> PyTree:
    return embedding


def encode_ahead(
    model: WorldModel,
    params: PyTree,
    episodes: Episodes,
    frames: FrameSet,
    work: Work,
    *,
    frame_size: int | None = None,
    progress: Progress = iter,
) -> tuple[WorldModel, Episodes]:
    """Give an equivalent model and episodes that `jit` can take, by encoding frames from the disk.

    `frame_size` is the side at which the encoder works, if it enlarges the frames.
    """
    streamed = streamed_leaves(model, episodes)
    if not streamed:
        pixels = episodes.pixels if model.reads_pixels else None
        return model, episodes._replace(obs=in_memory(episodes.obs), pixels=pixels)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((params, frames))):
        raise InputError(
            "Frames that are on the disk cannot be read under jit or vmap. Read them first, with "
            "jax.tree.map(numpy.asarray, episodes)."
        )
    count, steps = episodes.shape
    wanted = episodes.real_frames() if model.has_memory else jax.device_get(frames.places)
    in_file_order = np.lexsort((wanted.time, wanted.episode))
    side = max(frame_size or 0, *(max(leaf.shape[2:4]) for leaf in streamed))
    size = min(frames_per_batch(side, work.chunk), len(in_file_order))
    placed = jax.device_put(Params.split(params))

    def start_batch(start: int) -> tuple[FrameIndex, PyTree]:
        # The last batch repeats some frames, so that all batches share one compilation.
        own = take(wanted, np.resize(in_file_order[start : start + size], size))
        arrays = jax.device_put((frame_inputs(model, episodes, own), own, frames.seed))
        return own, encode_batch(model, placed, *arrays, work.precision)

    embeddings = None
    for own, batch in _fetched_late(map(start_batch, progress(range(0, len(in_file_order), size)))):
        if embeddings is None:
            embeddings = jax.tree.map(
                lambda leaf: np.zeros((count, steps + 1, *leaf.shape[1:]), leaf.dtype), batch
            )
        for table, leaf in zip(jax.tree.leaves(embeddings), jax.tree.leaves(batch), strict=True):
            table[own] = leaf
    encoded = replace(
        model, encode=_already_encoded, frame_stack=1, reads_pixels=True, with_obs=False
    )
    return encoded, episodes._replace(obs=in_memory(episodes.obs), pixels=embeddings)
