"""Find where the episodes of a table end, and which of its rows were never written."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opf_jax.data.layouts.columns import Arrays, Columns
from opf_jax.data.layouts.offsets import Spans
from opf_jax.data.layouts.roles import ROW_MARKS, is_done
from opf_jax.errors import InputError

_BLOCK = 1 << 22  # numbers that are compared at a time
_MOST_ROWS = 0.9  # An array that marks a larger share of the rows does not mark ends.
_FIRST_STEP, _LAST_STEP = 0, 2  # dm_env's step types


class Marks(NamedTuple):
    """The arrays that play one role, and whether they end an episode at each row."""

    role: str
    names: Sequence[str]
    is_last: np.ndarray


def per_row(arrays: Arrays, columns: Columns, name: str) -> np.ndarray:
    """Read an array that has one value for each row, and perhaps one for a last observation."""
    array, total = arrays[name], len(columns.first_action)
    if array.size != len(array) or len(array) not in (total, len(columns.first_obs)):
        raise InputError(f"{columns.path}: {name} is {array.shape}, but there are {total} rows.")
    return np.asarray(array).ravel()[:total]


def _ends_by(arrays: Arrays, columns: Columns, role: str, name: str) -> np.ndarray:
    """Return whether an array in this role ends an episode at each row."""
    values = per_row(arrays, columns, name)
    if role == "done":
        is_last = is_done(name, values)
    elif role == "first":
        is_last = np.r_[values[1:] != 0, False]
    elif role == "episode":
        is_last = np.r_[values[1:] != values[:-1], False]
    else:
        is_last = (values == _LAST_STEP) | np.r_[values[1:] == _FIRST_STEP, False]
    if role in columns.roles.stated and is_last.mean() > _MOST_ROWS:
        raise InputError(
            f"{columns.path}: as {role}, {name} ends an episode in {is_last.sum()} of the "
            f"{len(is_last)} rows. Name an array that marks only the ends."
        )
    return is_last


def marked_ends(arrays: Arrays, columns: Columns, spans: Spans | None) -> list[Marks]:
    marks, listing = [], None
    if spans:
        rows, listing = np.arange(len(columns.first_action)), spans.name
        marks.append(Marks(spans.role, [listing], np.isin(rows, spans.stops - 1)))
    for role in (*ROW_MARKS, "step_type"):
        names = columns.roles[role] if role in ROW_MARKS else [role]
        ends = {
            name: _ends_by(arrays, columns, role, name)
            for name in names
            if name in arrays and name != listing and arrays[name].shape  # not a single number
        }
        if used := [name for name in ends if ends[name].any()]:
            marks.append(Marks(role, used, np.any([ends[name] for name in used], axis=0)))
    return marks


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
