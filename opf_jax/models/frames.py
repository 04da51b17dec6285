"""What a model encodes at some frames. Images may stay on the disk until they are needed."""

import math
from typing import Any

import jax
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.numerics.arrays import PyTree, take
from opf_jax.models.model import AnyModel

_PIXELS_PER_ITEM = 64 * 64  # An image of this size counts as one item of a chunk.


def inputs_of(model: AnyModel, episodes: Episodes) -> PyTree:
    """Return the field or fields [E, T+1, ...] that the model encodes."""
    if model.reads_pixels and episodes.pixels is None:
        raise InputError("The model reads pixels, and the episodes have none; add them.")
    if (model.with_obs or not model.reads_pixels) and episodes.obs is None:
        raise InputError(
            "The model reads obs, and the episodes have only pixels. If the file has vectors, name "
            "them with --obs-keys; if the model encodes the pixels, set reads_pixels."
        )
    if model.with_obs:
        return {"obs": episodes.obs, "pixels": episodes.pixels}
    return episodes.pixels if model.reads_pixels else episodes.obs


def frame_inputs(model: AnyModel, episodes: Episodes, frames: FrameIndex) -> PyTree:
    """Return what `encode` takes at these frames."""
    if model.frame_stack > 1:
        stacked = frames.spans(np.arange(1 - model.frame_stack, 1))
        frames = FrameIndex(stacked.episode, stacked.time.clip(0))
    return take(inputs_of(model, episodes), frames)


def num_bytes(tree: PyTree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def images_in(field: PyTree) -> list[Any]:
    """List the arrays of images [E, T+1, H, W, C] in a field of some episodes."""
    return [leaf for leaf in jax.tree.leaves(field) if len(leaf.shape) == 5]


def is_on_disk(leaf: Any) -> bool:
    """Return whether a leaf of some episodes holds images that are read as it is indexed."""
    in_memory = isinstance(leaf, jax.Array | np.ndarray | jax.ShapeDtypeStruct)
    return len(leaf.shape) == 5 and (isinstance(leaf, np.memmap) or not in_memory)


def encoder_batch(inputs: PyTree, chunk: int, frame_size: int | None = None) -> int:
    """Return how many of the `inputs` go through an encoder at once, which for images is few.

    `frame_size` is the side at which the encoder works, if it enlarges the images.
    """
    images = images_in(inputs)
    if not images:
        return chunk
    side = max(frame_size or 0, *(max(leaf.shape[2:4]) for leaf in images))
    return max(1, chunk * _PIXELS_PER_ITEM // max(side**2, 4 * _PIXELS_PER_ITEM))
