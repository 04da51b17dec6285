"""The arrays of a latents file: as a runner for the kernel, and as any other runner gives them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from opf_jax.kernel.choices import HEADS
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.numerics.arrays import PyTree, take
from opf_jax.kernel.numerics.chunks import map_chunks
from opf_jax.kernel.readings import Reading, Rollout, Runner


def as_episodes(num_anchors: int) -> Episodes:
    """Pose each anchor as an episode of one step, whose two frames are its start and its target."""
    return Episodes(obs=None, action=np.zeros((num_anchors, 1), np.float32))


@dataclass(frozen=True)
class LatentsRunner:
    """Looks stored predictions up, for a plan on `as_episodes`. A missing start reads as NaN."""

    arrays: Mapping[str, np.ndarray]
    frames: FrameSet
    chunk: int
    action_rows: int = 1
    can_sample = False

    def _true(self, prefix: str, frame_ids: np.ndarray) -> np.ndarray:
        anchor, time = self.frames.at(frame_ids)
        target = self._rows(f"{prefix}target", anchor)
        start = self._rows(f"{prefix}start", anchor) if f"{prefix}start" in self.arrays else np.nan
        return np.where(time[:, None] == 0, start, target)

    def _rows(self, name: str, anchor: np.ndarray) -> np.ndarray:
        return self.arrays[name][anchor].reshape(len(anchor), -1).astype(np.float32, copy=False)

    @property
    def _heads(self) -> list[str]:
        return [head for head in HEADS if f"{head}_target" in self.arrays]

    def latents(self, frame_ids: np.ndarray) -> np.ndarray:
        return self._true("", frame_ids)

    def read(self, frame_ids: np.ndarray) -> Reading:
        outputs = {head: self._true(f"{head}_", frame_ids) for head in self._heads}
        return Reading(self.latents(frame_ids), outputs)

    def rollout(self, frame_ids: np.ndarray, actions: PyTree, **_: object) -> Rollout:
        anchor = self.frames.at(frame_ids).episode
        outputs = {head: self._rows(f"{head}_predicted", anchor) for head in self._heads}
        return Rollout(Reading(self._rows("predicted", anchor), outputs))


def latents_arrays(
    runner: Runner, start: np.ndarray, end: np.ndarray, actions: PyTree
) -> dict[str, np.ndarray]:
    """Return the latents [N, D] and heads [N] of some anchors, named as in a latents file."""

    def of_chunk(numbers: np.ndarray) -> dict[str, Reading]:
        return {
            "start": runner.read(start[numbers]),
            "predicted": runner.rollout(start[numbers], take(actions, numbers)).last,
            "target": runner.read(end[numbers]),
        }

    arrays = {}
    for side, reading in map_chunks(of_chunk, np.arange(len(start)), runner.chunk).items():
        arrays[side] = reading.latent
        arrays |= {f"{head}_{side}": values[:, 0] for head, values in reading.outputs.items()}
    return arrays
