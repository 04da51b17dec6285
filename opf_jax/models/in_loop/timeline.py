"""Where the episodes lie in a buffer, whose resets and unused rows may be traced."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.numerics.arrays import PyTree, take

Autoreset = Literal["same_step", "next_step"]


class Buffer(NamedTuple):
    """The arrays that `evaluate_rollouts` was given, which it describes."""

    obs: PyTree
    action: PyTree
    reward: Any
    done: Any
    pixels: Any
    valid: Any
    cursor: Any
    full: Any


class Timeline:
    """A buffer's frames in the order of time. A `FrameIndex` here is (environment, time).

    Attributes:
        is_real: Whether each frame [environments, frames] was written.
        leads_on: Whether a real step leads from each frame to the next.
        first: The time of the first frame of each frame's episode.
        last: The time of its last frame.
    """

    def __init__(self, buffer: Buffer, time_axis: int, autoreset: Autoreset) -> None:
        self._time_axis = time_axis
        self._rows = buffer.done.shape[time_axis]
        self._oldest = 0 if buffer.cursor is None else jnp.where(buffer.full, buffer.cursor, 0)
        num_frames = jax.tree.leaves((buffer.obs, buffer.pixels))[0].shape[time_axis]
        environments = jnp.arange(buffer.done.shape[1 - time_axis])
        self.grid = FrameIndex(*jnp.meshgrid(environments, jnp.arange(num_frames), indexing="ij"))
        time = self.grid.time

        done = self.steps(buffer.done, self.grid).astype(bool)
        self.is_real = jnp.ones_like(done)
        if buffer.valid is not None:
            self.is_real &= self.steps(buffer.valid, self.grid).astype(bool)
        if buffer.cursor is not None:
            self.is_real &= jnp.logical_or(buffer.full, time < buffer.cursor)
        if autoreset == "next_step":
            # Nothing tells whether a row without a predecessor follows a done flag, so it may.
            done = jnp.roll(done | ~self.is_real, 1, axis=1) | (time == 0)
        has_next = jnp.roll(self.is_real, -1, axis=1) & (time < num_frames - 1)
        self.leads_on = self.is_real & has_next & ~done
        is_first = ~jnp.roll(self.leads_on, 1, axis=1)
        self.first = jax.lax.cummax(jnp.where(is_first, time, 0), axis=1)
        self.last = jax.lax.cummin(jnp.where(self.leads_on, num_frames, time), 1, reverse=True)

    def _read(self, field: PyTree, environment: jax.Array, row: jax.Array) -> PyTree:
        return take(field, (row, environment) if self._time_axis == 0 else (environment, row))

    def frames(self, field: PyTree, index: FrameIndex) -> PyTree:
        """Read the observations or pixels at some frames."""
        num_frames = self.grid.time.shape[1]
        return self._read(field, index.episode, (index.time + self._oldest) % num_frames)

    def steps(self, field: PyTree, index: FrameIndex) -> PyTree:
        """Read the actions, rewards or flags that leave some frames."""
        time = index.time.clip(0, self._rows - 1)
        return self._read(field, index.episode, (time + self._oldest) % self._rows)

    def within_episode(self, index: FrameIndex, offsets: Any, *, steps: bool = False) -> FrameIndex:
        """Return the frames, or `steps`, at these offsets. Each stays within its own episode."""
        spans = index.spans(offsets)
        first, last = self.first[index][..., None], self.last[index][..., None] - int(steps)
        return FrameIndex(spans.episode, spans.time.clip(first, last))
