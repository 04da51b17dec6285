"""Find where the episodes of a table end, and which of its rows were never written."""

import math
from typing import NamedTuple

import numpy as np

from opf_jax.data.layouts.columns import ENDS, EPISODE_NUMBERS, STARTS, Arrays, Columns
from opf_jax.errors import InputError

_BLOCK = 1 << 22  # numbers that are compared at a time
_FIRST_STEP, _LAST_STEP = 0, 2  # dm_env's step types
_ENDS_EXAMINED = 200


class Marks(NamedTuple):
    """For each row, whether a done flag is set there, and whether another marker ends it."""

    done: np.ndarray
    other: np.ndarray


def marked_ends(arrays: Arrays, columns: Columns) -> Marks:
    total = len(columns.first_action)

    def marker(name: str) -> np.ndarray:
        if arrays[name].size != total or len(arrays[name]) != total:
            raise InputError(
                f"{columns.path}: {name} is {arrays[name].shape}, but there are {total} rows."
            )
        return np.asarray(arrays[name]).ravel()

    done, other = np.zeros((2, total), bool)
    for name in (*ENDS, *EPISODE_NUMBERS, *STARTS, "step_type"):
        if name not in arrays or not arrays[name].shape:  # A single number marks no row.
            continue
        if name in ENDS:
            values = marker(name)
            done |= (values != 0) & (values == values)  # TD-MPC2 has NaN in first rows.
        elif name in EPISODE_NUMBERS:
            other[:-1] |= marker(name)[1:] != marker(name)[:-1]
        elif name in STARTS:
            other[:-1] |= marker(name)[1:] != 0
        else:
            other |= marker(name) == _LAST_STEP
            other[:-1] |= marker(name)[1:] == _FIRST_STEP
    return Marks(done, other)


def continues(obs: Arrays, following: Arrays) -> np.ndarray:
    """Return whether each row's next observation is the next row's observation."""
    vectors = [key for key in following if obs[key].dtype != np.uint8]
    keys = vectors or list(following)[:1]  # Frames are compared only as a last resort.
    same = np.ones(len(obs[keys[0]]) - 1, bool)
    for key in keys:
        block = max(1, _BLOCK // math.prod(obs[key].shape[1:]))
        for start in range(0, len(same), block):
            stop = min(start + block, len(same))
            expected, found = following[key][start:stop], obs[key][start + 1 : stop + 1]
            close = np.isclose(expected, found, rtol=1e-6, atol=0, equal_nan=True)
            same[start:stop] &= close.reshape(stop - start, -1).all(1)
    return np.r_[same, False]


def end_of_written_rows(columns: Columns, start: int, stop: int) -> int:
    """Find where the rows from `start` to `stop` begin to hold nothing but zeros or NaN."""
    arrays = [*columns.obs.values(), *columns.action.values()]
    most = max(1, _BLOCK // max(math.prod(array.shape[1:]) for array in arrays))
    end, block = stop, 1
    while end > start:
        first = max(start, end - block)
        blocks = [np.nan_to_num(array[first:end]).reshape(end - first, -1) for array in arrays]
        is_written = np.any([(rows != 0).any(1) for rows in blocks], axis=0)
        if is_written.any():
            end = first + int(np.flatnonzero(is_written)[-1]) + 1
            break
        end, block = first, min(4 * block, most)
    # A last row of zeros can be real, as a discrete state and action often are.
    return end if stop - end > 1 else stop


def resets_take_a_row(columns: Columns, done_rows: np.ndarray) -> bool:
    """Return whether the row after a done flag leads from the last observation to the reset one.

    Gymnasium's vector environments do so from version 1.0 on. Such a row earns nothing, and the
    observation jumps after it rather than before it.
    """
    rows = done_rows[done_rows + 2 < len(columns.first_action)][:_ENDS_EXAMINED].tolist()
    if not rows:
        return False
    reward = columns.reward
    if reward is not None and any(np.any(reward[row + 1 : row + 2]) for row in rows):
        return False
    around = np.array([columns.first_obs[row : row + 3] for row in rows], np.float64)
    changes = np.abs(np.diff(around.reshape(len(rows), 3, -1), axis=1))
    before, after = np.moveaxis(changes, 1, 0)
    with np.errstate(invalid="ignore"):
        shares = after / (before + after)  # near 1 for an entry that jumps after the row
    return bool(np.isfinite(shares).any() and np.nanmean(shares) > 0.55)
