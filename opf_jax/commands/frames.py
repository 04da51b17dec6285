"""Encode frames as they stream from disk, so that only their embeddings reach the kernel."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from tqdm import tqdm

from opf_jax.formats.files import array_digest
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.model import PyTree, WorldModel
from opf_jax.kernel.plan import PRECISIONS
from opf_jax.kernel.rollout import frame_inputs

_PIXELS_PER_ITEM = 64 * 64  # a frame this large counts as one item of a chunk


def _already_encoded(_: PyTree, embedding: PyTree) -> PyTree:
    return embedding


@partial(jax.jit, static_argnames="precision")
def encode_batch(model: WorldModel, params: PyTree, frames: jax.Array, precision: str) -> PyTree:
    with jax.default_matmul_precision(PRECISIONS[precision]):
        return jax.vmap(partial(model.encode, params))(frames)


def batch_size(side: int, chunk: int) -> int:
    """How many frames go through an encoder that works at `side` pixels."""
    return max(1, chunk * _PIXELS_PER_ITEM // max(side**2, 4 * _PIXELS_PER_ITEM))


def encoded(
    model: WorldModel,
    params: PyTree,
    episodes: Episodes,
    frames: np.ndarray,
    size: int,
    precision: str,
) -> tuple[WorldModel, Episodes]:
    """An equivalent model and episodes, in which these frame numbers are already embeddings."""
    count, steps = episodes.shape
    frames = np.arange(count * (steps + 1)) if model.observe else np.sort(frames)
    size, table = min(size, len(frames)), None
    for start in tqdm(range(0, len(frames), size), "encoding", disable=None, leave=False):
        numbers = np.resize(frames[start : start + size], size)  # one shape, one compilation
        batch = encode_batch(model, params, frame_inputs(model, episodes, numbers), precision)
        leaves, structure = jax.tree.flatten(jax.device_get(batch))
        table = table or [np.zeros((count, steps + 1, *x.shape[1:]), x.dtype) for x in leaves]
        for column, leaf in zip(table, leaves, strict=True):
            column[divmod(numbers, steps + 1)] = leaf
    embeddings = jax.tree.unflatten(structure, table or [])
    return replace(model, encode=_already_encoded, frame_stack=1), episodes._replace(
        pixels=embeddings
    )


def frames_digest(episodes: Episodes) -> str:
    """The digest of all the frames, read a few at a time."""
    times = (np.array_split(np.arange(n + 1), n // 64 + 1) for n in episodes.lengths())
    return array_digest(episodes.pixels[e, part] for e, parts in enumerate(times) for part in parts)
