"""The frames that an evaluation needs, and how the episodes that lead to them are batched.

A model with memory has to see each episode from its start. Ragged episodes would be mostly padding
if they ran side by side, so they are packed end to end into lanes, or sorted into buckets.
"""

import heapq
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.choices import USUAL_CHUNK
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.numerics.chunks import take

MAX_BUCKETS = 4  # Each bucket is compiled on its own.


@dataclass(frozen=True)
class Lanes:
    """Episodes end to end in `count` lanes of `length` frames. A position is lane · length + row.

    `offset` [E] is the position of each episode's first frame.
    """

    offset: Any
    count: int
    length: int

    @classmethod
    def pack(cls, num_frames: np.ndarray, most_lanes: int) -> "Lanes":
        """Give the longest episode that is left to the emptiest lane, until none is left."""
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

    def frames(self, steps: jax.Array) -> FrameIndex:
        """Give the frame [length, count] at each position. Gaps repeat the frame before them."""
        positions = jnp.arange(self.count * self.length).reshape(self.count, self.length).T
        order = jnp.argsort(self.offset)
        episode = order[jnp.searchsorted(self.offset[order], positions, side="right") - 1]
        return FrameIndex(episode, jnp.minimum(positions - self.offset[episode], steps[episode]))


jax.tree_util.register_dataclass(Lanes, data_fields=["offset"], meta_fields=["count", "length"])


@dataclass(frozen=True)
class Bucket:
    """Some `episodes` of similar length, of which the longest has `steps` steps."""

    episodes: Any
    steps: int


jax.tree_util.register_dataclass(Bucket, data_fields=["episodes"], meta_fields=["steps"])


def _buckets(steps: np.ndarray) -> list[Bucket]:
    """Sort the episodes by how often the longest one has to be halved to reach their length."""
    halvings = np.log2((steps.max() + 1) / (steps + 1)).astype(int).clip(max=MAX_BUCKETS - 1)
    members = [np.flatnonzero(halvings == own) for own in np.unique(halvings)]
    return [Bucket(own.astype(np.int32), max(1, int(steps[own].max()))) for own in members]


class FrameSet(NamedTuple):
    """The frames in the slots 0 … L-1, with all that is needed to find a model's state there.

    Attributes:
        places: The frame [L] in each slot.
        steps: The steps [E] in each episode.
        lanes, buckets: Two ways to batch the episodes, unless the states are known already.
        seed: It fixes the keys of a model that asks for them.
    """

    places: FrameIndex
    steps: Any
    lanes: Lanes | None
    buckets: list[Bucket]
    seed: Any

    def at(self, slot: Any) -> FrameIndex:
        return take(self.places, slot)


class Slots:
    """A numbering of the frames that are needed, in the order in which they are added."""

    def __init__(self, episodes: Episodes) -> None:
        count, steps = episodes.shape
        self._steps = episodes.lengths().astype(np.int32)
        self._slot = np.full((count, steps + 1), -1, np.int32)
        self.size = 0

    def add(self, frames: FrameIndex) -> np.ndarray:
        """Give the slots of these frames, after numbering those that are new."""
        new = np.zeros(self._slot.shape, bool)
        new[frames] = True
        new &= self._slot < 0
        self._slot[new] = self.size + np.arange(new.sum())
        self.size += int(new.sum())
        return self._slot[frames]

    def frame_set(self, chunk: int | None, seed: int) -> FrameSet:
        episode, time = np.nonzero(self._slot >= 0)
        order = np.argsort(self._slot[episode, time])
        return FrameSet(
            places=FrameIndex(episode[order].astype(np.int32), time[order].astype(np.int32)),
            steps=self._steps,
            lanes=Lanes.pack(self._steps + 1, most_lanes=chunk or USUAL_CHUNK),
            buckets=_buckets(self._steps),
            seed=np.uint32(seed % 2**32),
        )
