"""The states of a JAX model with memory, which has seen each episode from its start.

Ragged episodes would be mostly padding if they ran side by side. So they are packed end to end into
lanes for `update`, or sorted into buckets of similar length for `observe`. Either way they run in
pieces, and only the states that the plan uses are kept.
"""

import heapq
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.numerics.arrays import (
    Array,
    PyTree,
    is_traced,
    keep,
    merge_leading_axes,
    namespace,
    take,
    zeros_like_shapes,
)
from opf_jax.kernel.numerics.chunks import Batched, bucket, chunks_of, scan, write_rows
from opf_jax.models.jax_calls import JaxNetworks, Rows
from opf_jax.models.tables import look_up, with_rows

Encoder = Callable[[FrameIndex], PyTree]  # from frames [N] to their embeddings
FRAMES_PER_EPISODE = 16  # A whole episode counts as so many items of a chunk.
MAX_BUCKETS = 4  # Each bucket is compiled on its own.


class Lanes(NamedTuple):
    """Episodes end to end in a `number` of lanes of `length` frames.

    A position is lane · length + row, and `offset` [E] is that of each episode's first frame.
    """

    offset: np.ndarray
    number: int
    length: int

    @classmethod
    def pack(cls, num_frames: np.ndarray, most_lanes: int) -> "Lanes":
        """Put the longest episode that is left into the emptiest lane, until none is left."""
        count = min(most_lanes, math.ceil(num_frames.sum() / num_frames.max()))
        loads = [(0, lane) for lane in range(count)]
        lane_of = np.empty(len(num_frames), np.int32)
        row_of = np.empty(len(num_frames), np.int32)
        for episode in np.argsort(-num_frames, kind="stable"):
            load, lane = loads[0]
            lane_of[episode], row_of[episode] = lane, load
            heapq.heapreplace(loads, (load + int(num_frames[episode]), lane))
        length = max(load for load, _ in loads)
        return cls(lane_of * length + row_of, count, length)

    def frames(self, position: Array) -> FrameIndex:
        """Return the frames at some positions. In a gap, the time runs past the episode's end."""
        xp, order = namespace(position), np.argsort(self.offset).astype(np.int32)
        starts = xp.asarray(self.offset[order])
        place = xp.searchsorted(starts, position, side="right") - 1
        return FrameIndex(xp.asarray(order)[place], position - starts[place])


def length_buckets(lengths: np.ndarray) -> list[tuple[np.ndarray, int]]:
    """Sort the episodes by how often the longest must be halved to reach their length.

    Each bucket has its episodes' numbers, and the steps of its longest.
    """
    halvings = np.log2((lengths.max() + 1) / (lengths + 1)).astype(int).clip(max=MAX_BUCKETS - 1)
    members = [np.flatnonzero(halvings == level).astype(np.int32) for level in np.unique(halvings)]
    return [(numbers, max(1, int(lengths[numbers].max()))) for numbers in members]


def encode_grid(encode: Encoder, frames: FrameIndex) -> PyTree:
    """Encode frames that are laid out along two axes."""
    embeddings = keep(encode(merge_leading_axes(frames)))
    return jax.tree.map(lambda leaf: leaf.reshape(frames.time.shape + leaf.shape[1:]), embeddings)


def zero_states(networks: JaxNetworks, rows: Rows) -> PyTree:
    """Return states for the lanes of some rows, which the first frames replace."""
    first = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), rows)
    shapes = jax.eval_shape(JaxNetworks.initial, networks, first.embedding, first.frame)
    return zeros_like_shapes(shapes)


def _frame_ids(episodes: Episodes, frames: FrameSet) -> Callable[[FrameIndex, Array], Array]:
    """Return a look-up of the ids of some frames. One that is not used or real gets the id L."""
    xp, (count, steps), size = namespace(frames), episodes.shape, len(frames.places.time)
    ids = xp.full(count * (steps + 1), size, np.int32)
    positions = frames.places.episode * (steps + 1) + frames.places.time
    ids = write_rows(ids, positions, xp.arange(size, dtype=np.int32)).reshape(count, steps + 1)
    return lambda index, is_real: xp.where(is_real, ids[index], size).ravel()


def _kept(table: PyTree, frames: FrameSet, ids: Array, states: PyTree) -> PyTree:
    """Write states that lie along two axes into the table, which is made on first use."""
    return with_rows(table, len(frames.places.time) + 1, ids, merge_leading_axes(keep(states)))


def _in_pieces(run: Callable[[Any, Any], Any], carry: Any, pieces: PyTree) -> Any:
    """Thread a carry through some pieces. A None in it stands for zeros of the right shape."""
    if is_traced(pieces):
        shapes = jax.eval_shape(run, carry, take(pieces, 0))
        carry = tuple(
            zeros_like_shapes(x) if old is None else old
            for old, x in zip(carry, shapes, strict=True)
        )
    return scan(lambda carry, piece: (run(carry, piece), None), carry, pieces)[0]


def followed_states(
    networks: JaxNetworks, encode: Encoder, episodes: Episodes, frames: FrameSet, chunk: int
) -> Batched:
    """Run `initial` and `update` over the episodes, which lie end to end in lanes."""
    xp, lengths = namespace(frames), frames.lengths
    lanes = Lanes.pack(lengths + 1, most_lanes=chunk)
    lane = xp.arange(lanes.number if is_traced(frames) else bucket(lanes.number), dtype=np.int32)
    ids_of = _frame_ids(episodes, frames)

    def follow(carry: tuple[PyTree, PyTree], piece: Any) -> tuple[PyTree, PyTree]:
        states, table = carry
        row, is_real = piece.items[:, None], piece.is_real[:, None] & (lane[None] < lanes.number)
        episode, time = lanes.frames(xp.minimum(lane, lanes.number - 1)[None] * lanes.length + row)
        length = xp.asarray(lengths)[episode]
        grid = FrameIndex(episode, xp.minimum(time, length))
        rows = Rows(
            frame=grid,
            embedding=encode_grid(encode, grid),
            action=take(episodes.action, FrameIndex(episode, (grid.time - 1).clip(0))),
            is_first=time == 0,
        )
        states = zero_states(networks, rows) if states is None else states
        last, along = networks.follow(states, rows, lanes.number < len(lengths))
        return last, _kept(table, frames, ids_of(grid, is_real & (time <= length)), along)

    pieces = chunks_of(xp.arange(lanes.length, dtype=np.int32), max(1, chunk // len(lane)))
    _, table = _in_pieces(follow, (None, None), pieces)
    return look_up(table)


def observed_states(
    networks: JaxNetworks, encode: Encoder, episodes: Episodes, frames: FrameSet, chunk: int
) -> Batched:
    """Run `observe` on each bucket of episodes, without the padding that they share."""
    xp, (count, steps) = namespace(frames), episodes.shape
    ids_of = _frame_ids(episodes, frames)

    def observe(steps: int, carry: tuple[PyTree], piece: Any) -> tuple[PyTree]:
        times = xp.arange(steps + 1, dtype=np.int32)
        grid = FrameIndex(*xp.meshgrid(piece.items, times, indexing="ij"))
        actions = take(episodes.action, (piece.items, slice(steps)))
        states = networks.observe(encode_grid(encode, grid), actions, piece.items)
        return (_kept(*carry, frames, ids_of(grid, piece.is_real[:, None]), states),)

    def of_buckets(buckets: list[tuple[np.ndarray, int]]) -> Batched:
        carry = (None,)
        for numbers, steps in buckets:
            limit = min(max(1, chunk // FRAMES_PER_EPISODE), bucket(len(numbers)))
            pieces = chunks_of(xp.asarray(numbers)[xp.arange(len(numbers))], limit)
            carry = _in_pieces(partial(observe, steps), carry, pieces)
        return look_up(*carry)

    try:
        return of_buckets(length_buckets(frames.lengths))
    except (TypeError, ValueError):
        # A model may be built for episodes of exactly T steps. Any other fault is raised again.
        return of_buckets([(np.arange(count, dtype=np.int32), steps)])
