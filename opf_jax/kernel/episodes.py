"""Episodes as padded arrays."""

from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.model import PyTree


class Episodes(NamedTuple):
    """E episodes of up to T steps. Action t leaves observation t and earns reward t.

    Attributes:
        obs: [E, T+1, ...], or a pytree of such arrays; None if there are only pixels.
        action: [E, T, ...], or a pytree of such arrays.
        reward: [E, T].
        length: [E], the steps in each episode, where they are padded to T.
        pixels: uint8 [E, T+1, H, W, 3].
    """

    obs: PyTree
    action: PyTree
    reward: Any = None
    length: Any = None
    pixels: Any = None

    @property
    def shape(self) -> tuple[int, int]:
        """(E, T), once every field has been checked against it."""
        leaves = jax.tree.leaves(self.action)
        if not leaves or len(leaves[0].shape) < 2:
            raise InputError("action must have the shape [episodes, steps, ...].")
        count, steps = leaves[0].shape[:2]
        frames = (count, steps + 1)
        expected = (frames, (count, steps), (count, steps), (count,), frames)
        for name, field, lead in zip(self._fields, self, expected, strict=True):
            for leaf in jax.tree.leaves(field):
                got = leaf.shape if name in ("reward", "length") else leaf.shape[:2]
                if tuple(got) != lead:
                    raise InputError(
                        f"{name} has the shape {tuple(leaf.shape)}, but {count} episodes of "
                        f"{steps} actions need {lead}: there is one more observation than actions."
                    )
        return count, steps

    def lengths(self) -> np.ndarray:
        """The steps in each episode [E], on the host."""
        count, steps = self.shape
        if self.length is None:
            return np.full(count, steps)
        lengths = np.asarray(jax.device_get(self.length)).astype(np.int64)
        if ((lengths < 0) | (lengths > steps)).any():
            raise InputError(f"length must lie between 0 and {steps}, the number of actions.")
        return lengths

    @classmethod
    def from_time_major(
        cls, obs: PyTree, action: PyTree, reward: Any, done: Any, *, pixels: Any = None
    ) -> "Episodes":
        """Cut the [T, B, ...] arrays of B auto-resetting environments into episodes, on the host.

        `action[t]` leaves `obs[t]` and earns `reward[t]` (which may be None); `done[t]` says that
        it ended the episode. The next row then holds the reset observation, so that last step
        has no outcome and is left out. `obs` may have T+1 rows, which keeps the final step.
        """
        obs, action, reward, done, pixels = jax.device_get((obs, action, reward, done, pixels))
        done = np.asarray(done).astype(bool)
        frames = {np.shape(x)[:2] for x in jax.tree.leaves((obs, pixels))}
        moves = {np.shape(x)[:2] for x in jax.tree.leaves((action, reward))}
        if done.ndim != 2 or moves != {done.shape}:
            raise InputError(f"action, reward and done must be [T, B]; got {moves}, {done.shape}.")
        steps, width = done.shape
        if frames not in ({(steps, width)}, {(steps + 1, width)}):
            raise InputError(f"obs must be [{steps}, {width}] or one row longer; got {frames}.")
        last = frames.pop()[0] - 1
        spans = []
        for env in range(width):
            ends = np.union1d(np.flatnonzero(done[:, env]), [last])
            starts = np.r_[0, ends[:-1] + 1]
            spans += [(env, a, b - a) for a, b in zip(starts, ends, strict=True) if b > a]
        if not spans:
            raise InputError("every episode ends on its first step; check the done flags.")
        envs, starts, length = np.array(spans).T

        def cut(tree: PyTree, extra: int) -> PyTree:
            offsets = np.minimum(np.arange(length.max() + extra), length[:, None] + extra - 1)
            return jax.tree.map(lambda x: x[starts[:, None] + offsets, envs[:, None]], tree)

        return cls(cut(obs, 1), cut(action, 0), cut(reward, 0), length, cut(pixels, 1))
