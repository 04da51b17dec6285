"""The frames that an evaluation needs. Each gets a number, its frame id, and is encoded once."""

from dataclasses import dataclass

import jax
import numpy as np

from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.numerics.arrays import Array, namespace, take


@dataclass(frozen=True)
class FrameSet:
    """The frames with the ids 0 … L-1, and what a model needs in order to find its state there.

    Attributes:
        places: Where each frame [L] lies in the episodes.
        seed: The seed of the keys for a model that samples.
        length_bytes: The episodes' lengths, which decide shapes and so must be static under `jit`.
    """

    places: FrameIndex
    seed: Array
    length_bytes: bytes

    @classmethod
    def of(cls, places: FrameIndex, lengths: np.ndarray, seed: int) -> "FrameSet":
        return cls(places, np.uint32(seed % 2**32), lengths.astype(np.int32).tobytes())

    @property
    def lengths(self) -> np.ndarray:
        """The steps [E] in each episode."""
        return np.frombuffer(self.length_bytes, np.int32)

    def at(self, frame_ids: Array) -> FrameIndex:
        return take(self.places, frame_ids)

    def rows_after(self, frame_ids: Array, count: int, shift: Array = 0) -> FrameIndex:
        """Index the actions or rewards [N, count] that follow some frames, `shift` rows late."""
        frames = self.at(frame_ids).later(shift)
        return frames.rows_after(count, namespace(frames).asarray(self.lengths))


jax.tree_util.register_dataclass(
    FrameSet, data_fields=["places", "seed"], meta_fields=["length_bytes"]
)


class FrameIds:
    """Numbers the frames that are needed, in the order in which they are added."""

    def __init__(self, episodes: Episodes) -> None:
        count, steps = episodes.shape
        self._lengths = episodes.lengths()
        self._ids = np.full((count, steps + 1), -1, np.int32)
        self.size = 0

    def add(self, frames: FrameIndex) -> np.ndarray:
        """Return the ids of these frames, after numbering those that are new."""
        is_new = np.zeros(self._ids.shape, bool)
        is_new[frames] = True
        is_new &= self._ids < 0
        self._ids[is_new] = self.size + np.arange(is_new.sum())
        self.size += int(is_new.sum())
        return self._ids[frames]

    def frame_set(self, seed: int) -> FrameSet:
        episode, time = np.nonzero(self._ids >= 0)
        order = np.argsort(self._ids[episode, time])
        places = FrameIndex(episode[order].astype(np.int32), time[order].astype(np.int32))
        return FrameSet.of(places, self._lengths, seed)
