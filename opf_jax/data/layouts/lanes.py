"""Buffers in which several environments run side by side, each through many episodes.

A *lane* is the rows of one environment.
"""

import math
from typing import Any

import numpy as np

from opf_jax.data.layouts.columns import Arrays, Columns
from opf_jax.data.layouts.padded import done_flags
from opf_jax.files.arrays import LazyArrays

_SAMPLE = 64  # The direction of time is judged from this many rows and columns.


class _EndToEnd:
    """An array with axes for time and environment, seen as one environment after the other."""

    def __init__(self, array: Any, time_axis: int, steps: int) -> None:
        self._array = array
        self._time_axis = time_axis
        self._steps = steps
        self.dtype = array.dtype
        self.shape = (array.shape[1 - time_axis] * steps, *array.shape[2:])
        self.size = math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def _of_lane(self, lane: int, first: int, stop: int) -> np.ndarray:
        index = (slice(first, stop), lane) if self._time_axis == 0 else (lane, slice(first, stop))
        return np.asarray(self._array[index])

    def __getitem__(self, index: slice | tuple[slice]) -> np.ndarray:
        (rows,) = index if isinstance(index, tuple) else (index,)
        start, stop, _ = rows.indices(len(self))
        pieces = [self._of_lane(0, 0, 0)]
        for lane in range(start // self._steps, math.ceil(stop / self._steps)):
            offset = lane * self._steps
            first = max(start - offset, 0)
            pieces.append(self._of_lane(lane, first, min(stop - offset, self._steps)))
        return np.concatenate(pieces)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self[:]


def lanes_end_to_end(arrays: Arrays, columns: Columns, time_axis: int) -> tuple[Arrays, Columns]:
    """Return a file's arrays as one table, in which each environment has successive rows.

    An observation after the last action of an environment is left out.
    """
    lanes = columns.first_action.shape[1 - time_axis]
    steps = columns.first_action.shape[time_axis]

    def joined(array: Any) -> Any:
        if len(array.shape) < 2 or array.shape[1 - time_axis] != lanes:
            return array
        if array.shape[time_axis] not in (steps, steps + 1):
            return array
        return _EndToEnd(array, time_axis, steps)

    return LazyArrays(arrays, lambda name: joined(arrays[name])), columns.viewed(joined)


def _corner(array: Any) -> np.ndarray:
    corner = np.asarray(array[:_SAMPLE, :_SAMPLE])
    flat = corner.reshape(*corner.shape[:2], -1)
    return flat[..., :: max(1, flat.shape[2] // 256)].astype(np.float32)


def time_axis_of(arrays: Arrays, columns: Columns) -> int:
    """Return which of the two leading axes is time: the one along which observations continue."""
    obs_shape, action_shape = columns.first_obs.shape, columns.first_action.shape
    for axis in (1, 0):
        if obs_shape[axis] == action_shape[axis] + 1 or action_shape[1 - axis] == 1:
            return axis
    key = next(iter(columns.obs))
    obs = _corner(columns.first_obs)
    following = columns.following.get(key)
    has_following = following is not None
    expected = _corner(following) if has_following else obs
    is_used = np.nan_to_num(obs).any(-1)

    def change(before: tuple[slice, slice], after: tuple[slice, slice]) -> float:
        gaps = np.nan_to_num(np.abs(obs[after] - expected[before])).mean(-1)
        gaps = gaps[is_used[after] & is_used[before]]
        return float(gaps.mean()) if gaps.size else math.inf

    along_first = change(np.s_[:-1, :], np.s_[1:, :])
    along_second = change(np.s_[:, :-1], np.s_[:, 1:])
    # Episodes along the first axis can resemble each other, so that layout needs clear disproof.
    may_be_episodes = not has_following and not done_flags(arrays, columns)[:, :-1].any()
    return 0 if along_first < along_second * (0.5 if may_be_episodes else 1) else 1
