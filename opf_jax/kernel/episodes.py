"""Episodes as padded arrays."""

from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.numerics.arrays import PyTree, take


class FrameIndex(NamedTuple):
    """The places of some frames. As a tuple, it indexes any array [E, T+1, ...] or [E, T, ...]."""

    episode: Any
    time: Any

    def later(self, rows: Any) -> "FrameIndex":
        """Return the frames that lie `rows` later in the same episodes."""
        return FrameIndex(self.episode, self.time + rows)

    def spans(self, offsets: np.ndarray) -> "FrameIndex":
        """Return the frames at several offsets from each frame, along a new last axis."""
        offsets = offsets.reshape((1,) * self.time.ndim + (-1,))
        return FrameIndex(self.episode[..., None], self.time[..., None] + offsets)

    def rows_after(self, count: int, lengths: Any) -> "FrameIndex":
        """Index the `count` actions or rewards that follow each frame, along a new last axis.

        A row that would leave its episode, of `lengths` [E] steps, repeats the nearest one.
        """
        rows = self.spans(np.arange(count))
        return FrameIndex(rows.episode, rows.time.clip(0, lengths[rows.episode] - 1))


def check_leading_axes(name: str, field: PyTree, expected: tuple[int, ...]) -> None:
    """Refuse a field of some episodes whose leaves do not begin with the `expected` axes."""
    for leaf in jax.tree.leaves(field):
        has_items = name not in ("reward", "length")
        leading = leaf.shape[:2] if has_items else leaf.shape
        if tuple(leading) != expected:
            raise InputError(
                f"{name} has the shape {tuple(leaf.shape)}, but the actions need {expected}. An "
                "episode has one more observation than it has actions."
            )


class Episodes(NamedTuple):
    """E episodes of up to T steps. Action t leaves observation t and earns reward t.

    Attributes:
        obs: An array [E, T+1, ...] or a pytree of them, or None if there are only pixels.
        action: An array [E, T, ...] or a pytree of them.
        reward: An array [E, T], or None.
        length: The steps [E] in each episode, if some are padded to T.
        pixels: Frames as uint8 [E, T+1, H, W, 3], or None.
    """

    obs: PyTree
    action: PyTree
    reward: Any = None
    length: Any = None
    pixels: Any = None

    @property
    def shape(self) -> tuple[int, int]:
        """Return (E, T), as the actions have them."""
        leaves = jax.tree.leaves(self.action)
        if not leaves or len(leaves[0].shape) < 2:
            raise InputError("action must have the shape [episodes, steps, ...].")
        count, steps = leaves[0].shape[:2]
        return count, steps

    def check(self) -> None:
        """Refuse episodes whose fields do not fit together."""
        count, steps = self.shape
        check_leading_axes("obs", self.obs, (count, steps + 1))
        check_leading_axes("action", self.action, (count, steps))
        check_leading_axes("reward", self.reward, (count, steps))
        check_leading_axes("length", self.length, (count,))
        check_leading_axes("pixels", self.pixels, (count, steps + 1))

    def lengths(self) -> np.ndarray:
        """Return the steps [E] in each episode, on the host."""
        self.check()
        count, steps = self.shape
        if self.length is None:
            return np.full(count, steps)
        lengths = np.asarray(jax.device_get(self.length)).astype(np.int64)
        if ((lengths < 0) | (lengths > steps)).any():
            raise InputError(f"length must lie between 0 and {steps}, the number of actions.")
        return lengths

    def real_frames(self) -> FrameIndex:
        """List every frame that is not padding, episode by episode, on the host."""
        _, steps = self.shape
        return FrameIndex(*np.nonzero(np.arange(steps + 1) <= self.lengths()[:, None]))

    @classmethod
    def from_time_major(
        cls, obs: PyTree, action: PyTree, reward: Any, done: Any, *, pixels: Any = None
    ) -> "Episodes":
        """Cut the arrays [time, environment, ...] of auto-resetting environments, on the host.

        `action[t]` leaves `obs[t]` and earns `reward[t]`, which may be None. `done[t]` says that
        it ended the episode. The next row then holds the reset observation, so that last step
        has no outcome and is left out. `obs` may have one more row, which keeps the final step.
        """
        obs, action, reward, done, pixels = jax.device_get((obs, action, reward, done, pixels))
        done = np.asarray(done).astype(bool)
        num_frames = count_time_major_frames((obs, pixels), (action, reward), done)
        environment, start, length = _cut_at_ends(done, num_frames)

        def gather(field: PyTree, rows: np.ndarray) -> PyTree:
            offsets = np.minimum(np.arange(rows.max()), rows[:, None] - 1)
            return take(field, (start[:, None] + offsets, environment[:, None]))

        return cls(
            obs=gather(obs, length + 1),
            action=gather(action, length),
            reward=gather(reward, length),
            length=length,
            pixels=gather(pixels, length + 1),
        )


def count_time_major_frames(per_frame: PyTree, per_step: PyTree, done: Any) -> int:
    """Check arrays [time, environment, ...] against `done`, and count the observations' rows."""
    frame_shapes = {np.shape(leaf)[:2] for leaf in jax.tree.leaves(per_frame)}
    step_shapes = {np.shape(leaf)[:2] for leaf in jax.tree.leaves(per_step)}
    if done.ndim != 2 or step_shapes != {done.shape}:
        raise InputError(
            "action, reward and done must begin with the axes [time, environment], but they "
            f"begin with {sorted(step_shapes)} and {done.shape}."
        )
    steps, environments = done.shape
    if frame_shapes not in ({(steps, environments)}, {(steps + 1, environments)}):
        raise InputError(
            f"obs must begin with the axes {done.shape} or be one row longer, but it begins with "
            f"{sorted(frame_shapes)}."
        )
    num_frames, _ = frame_shapes.pop()
    return num_frames


def _cut_at_ends(done: np.ndarray, num_frames: int) -> np.ndarray:
    """Find the environment, the first row and the steps of every episode that has a step."""
    episodes = []
    for environment, own_done in enumerate(done.T):
        ends = np.union1d(np.flatnonzero(own_done), [num_frames - 1])
        starts = np.r_[0, ends[:-1] + 1]
        for start, end in zip(starts, ends, strict=True):
            if end > start:
                episodes.append((environment, start, end - start))
    if not episodes:
        raise InputError("Every episode ends on its first step; check the done flags.")
    return np.array(episodes).T
