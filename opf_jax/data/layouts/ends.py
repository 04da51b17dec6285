"""Find where the episodes of a table end, and which of its rows were never written."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opf_jax.data.layouts.columns import Arrays, Columns
from opf_jax.data.layouts.offsets import Spans
from opf_jax.data.layouts.roles import ROW_MARKS
from opf_jax.data.layouts.source import inferred
from opf_jax.errors import Flag, InputError, listed
from opf_jax.kernel.resets import jump_offset, leans_after, measure_jumps, spread

_BLOCK = 1 << 22  # numbers that are compared at a time
_ENTRIES = 8192  # Of a larger frame, about so many numbers show its jumps.
_FIRST_STEP, _LAST_STEP = 0, 2  # dm_env's step types


class Marks(NamedTuple):
    """The arrays that play one role, and whether they end an episode at each row."""

    role: str
    names: Sequence[str]
    is_last: np.ndarray


def _is_last(role: str, values: np.ndarray) -> np.ndarray:
    if role == "done":
        return (values != 0) & (values == values)  # TD-MPC2 has NaN in first rows.
    if role == "first":
        return np.r_[values[1:] != 0, False]
    if role == "episode":
        return np.r_[values[1:] != values[:-1], False]
    return (values == _LAST_STEP) | np.r_[values[1:] == _FIRST_STEP, False]


def per_row(arrays: Arrays, columns: Columns, name: str) -> np.ndarray:
    total = len(columns.first_action)
    if arrays[name].size != len(arrays[name]) or len(arrays[name]) not in (
        total,
        len(columns.first_obs),
    ):
        raise InputError(
            f"{columns.path}: {name} is {arrays[name].shape}, but there are {total} rows."
        )
    return np.asarray(arrays[name]).ravel()[:total]


def marked_ends(arrays: Arrays, columns: Columns, spans: Spans | None) -> list[Marks]:
    marks, listing = [], None
    if spans:
        rows, listing = np.arange(len(columns.first_action)), spans.name
        marks.append(Marks(spans.role, [listing], np.isin(rows, spans.stops - 1)))
    for role in (*ROW_MARKS, "step_type"):
        names = columns.roles[role] if role in ROW_MARKS else [role]
        # A single number marks no row.
        names = [
            name for name in names if name in arrays and name != listing and arrays[name].shape
        ]
        ends = {name: _is_last(role, per_row(arrays, columns, name)) for name in names}
        if used := [name for name in names if ends[name].any()]:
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


def _observed(columns: Columns, first_rows: np.ndarray, count: int) -> np.ndarray:
    """Read `count` successive observations from each row, as vectors. Frames are a last resort."""
    numeric = [array for array in columns.obs.values() if array.dtype.kind in "biuf"]
    arrays = [array for array in numeric if array.dtype != np.uint8] or numeric[:1]

    def vectors(array: Any) -> np.ndarray:
        stride = math.prod(array.shape[1:]) // _ENTRIES | 1
        windows = [array[row : row + count].reshape(count, -1) for row in first_rows.tolist()]
        return np.array([window[:, ::stride] for window in windows])

    nothing = np.zeros((len(first_rows), count, 1))  # in case no entry is a number
    with np.errstate(over="ignore"):
        return np.concatenate([nothing, *map(vectors, arrays)], 2, dtype=np.float32)


def _earning(columns: Columns, rows: np.ndarray) -> float:
    """Return the share of these rows that earn a reward."""
    if columns.reward is None:
        return 0
    return float(np.mean([np.any(columns.reward[row : row + 1]) for row in rows.tolist()]))


def at_the_jumps(
    columns: Columns, marks: Marks, goes_on: np.ndarray, ends_lane: np.ndarray
) -> tuple[np.ndarray, Flag | None]:
    """Return the last rows of the episodes, moved by one if the observations jump there instead.

    `goes_on` says whether each row may lead to the next, if the marks are set aside. Ends that
    the next observations confirm are no evidence. Marks that the user has named move only for a
    reset that takes a row.
    """
    is_last = marks.is_last
    is_inner = goes_on & ~np.r_[True, ends_lane[:-1]] & ~np.r_[ends_lane[1:], True]
    resets, usual = (spread(np.flatnonzero(is_inner & which)) for which in (is_last, ~is_last))
    is_stated = any(name in columns.roles.named for name in marks.names)
    if not len(resets) or not len(usual):
        return is_last, None
    pairs, around = _observed(columns, usual, 2), _observed(columns, resets - 1, 4)
    jumps = measure_jumps(pairs, around, len(usual), len(resets))
    names, offset = listed(marks.names), jump_offset(jumps)
    # Gymnasium 1.0 takes a row to reset, which earns nothing. That needs less proof.
    later = np.r_[False, (is_last & goes_on)[:-1]]
    leans = leans_after(around, is_likely=_earning(columns, usual) > 0.5)
    may_be_reset = marks.role == "done" and (offset == 1 or (leans and not offset))
    if may_be_reset and not _earning(columns, resets + 1):
        message = (
            f"The observation jumps a row after {names}, and that row earns nothing, so it is "
            "taken to be a reset, as in Gymnasium 1.0."
        )
        return later, inferred(message)
    if not offset or is_stated or marks.role == "step_type":
        return is_last, None
    message = (
        f"The observation jumps a row {'after' if offset > 0 else 'before'} the ends that {names} "
        f"marks, so they were moved there. To leave them, set --arrays "
        f"{marks.role}={'+'.join(marks.names)}"
    )
    moved = later if offset > 0 else np.r_[is_last[1:], False]
    return moved, Flag("moved_ends", message)
