"""The states of a JAX model with memory, which has seen each episode from its start."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import Bucket, FrameSet
from opf_jax.kernel.numerics.chunks import PyTree, map_chunks, take
from opf_jax.models.jax_calls import Calls

Encoder = Callable[[FrameIndex], PyTree]  # It maps one frame to its embedding.
StateReader = Callable[[jax.Array], PyTree]  # It maps a slot to the model's state there.
FRAMES_PER_EPISODE = 16  # A whole episode counts as so many items of a chunk.


def _merge_leading_axes(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


def encode_grid(encode: Encoder, frames: FrameIndex, chunk: int) -> PyTree:
    """Encode frames that are laid out along two axes."""
    embeddings = map_chunks(jax.vmap(encode), _merge_leading_axes(frames), chunk)
    return jax.tree.map(lambda leaf: leaf.reshape(frames.time.shape + leaf.shape[1:]), embeddings)


def where_leading(condition: jax.Array, chosen: PyTree, otherwise: PyTree) -> PyTree:
    """Choose between two batches, item by item."""

    def choose(first: jax.Array, second: jax.Array) -> jax.Array:
        return jnp.where(condition.reshape(-1, *[1] * (first.ndim - 1)), first, second)

    return jax.tree.map(choose, chosen, otherwise)


class Row(NamedTuple):
    """One frame of every lane."""

    frame: FrameIndex
    embedding: PyTree
    action: PyTree  # This is the action that led to the frame.
    is_first: jax.Array


def filter_rows(calls: Calls, rows: Row) -> PyTree:
    """Run `initial` and `update` along all the lanes at once, and give the states [row, lane]."""

    def begin(row: Row) -> PyTree:
        return jax.vmap(calls.initial)(row.embedding, row.frame)

    def advance(states: PyTree, row: Row) -> tuple[PyTree, PyTree]:
        updated = jax.vmap(calls.update)(states, row.action, row.embedding, row.frame)
        states = jax.lax.cond(
            row.is_first.any(),
            lambda: where_leading(row.is_first, begin(row), updated),
            lambda: updated,
        )
        return states, states

    _, states = jax.lax.scan(advance, begin(take(rows, 0)), rows)
    return states


def stepwise_states(
    calls: Calls, encode: Encoder, episodes: Episodes, frames: FrameSet, chunk: int
) -> StateReader:
    """Filter the episodes, which lie end to end in lanes."""
    lanes = frames.lanes
    assert lanes is not None
    grid = lanes.frames(frames.steps)
    rows = Row(
        frame=grid,
        embedding=encode_grid(encode, grid, chunk),
        action=take(episodes.action, FrameIndex(grid.episode, (grid.time - 1).clip(0))),
        is_first=grid.time == 0,
    )
    states = filter_rows(calls, rows)

    def read(slot: jax.Array) -> PyTree:
        frame = frames.at(slot)
        lane, row = divmod(lanes.offset[frame.episode] + frame.time, lanes.length)
        return take(states, (row, lane))

    return read


def _observe_bucket(
    calls: Calls, encode: Encoder, episodes: Episodes, bucket: Bucket, chunk: int
) -> PyTree:
    """Give the states of a bucket's episodes, one episode after the other."""

    def observe_batch(numbers: jax.Array) -> PyTree:
        grid = FrameIndex(*jnp.meshgrid(numbers, jnp.arange(bucket.steps + 1), indexing="ij"))
        actions = take(episodes.action, (numbers, slice(bucket.steps)))
        return jax.vmap(calls.observe)(encode_grid(encode, grid, chunk), actions, numbers)

    limit = max(1, chunk // FRAMES_PER_EPISODE)
    return _merge_leading_axes(map_chunks(observe_batch, bucket.episodes, limit))


def observed_states(
    calls: Calls, encode: Encoder, episodes: Episodes, frames: FrameSet, chunk: int
) -> StateReader:
    """Run `observe` on each bucket of episodes, without the padding that they share."""
    count, steps = episodes.shape
    buckets = frames.buckets
    try:
        parts = [_observe_bucket(calls, encode, episodes, own, chunk) for own in buckets]
    except (TypeError, ValueError):
        # A model may be built for episodes of exactly T steps. Any other fault is raised again.
        buckets = [Bucket(jnp.arange(count), steps)]
        parts = [_observe_bucket(calls, encode, episodes, buckets[0], chunk)]
    states = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)
    offset = jnp.zeros(count, jnp.int32)
    filled = 0
    for bucket in buckets:
        starts = filled + (bucket.steps + 1) * jnp.arange(len(bucket.episodes), dtype=jnp.int32)
        offset = offset.at[bucket.episodes].set(starts)
        filled += (bucket.steps + 1) * len(bucket.episodes)

    def read(slot: jax.Array) -> PyTree:
        frame = frames.at(slot)
        return take(states, offset[frame.episode] + frame.time)

    return read
