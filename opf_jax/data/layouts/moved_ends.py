"""Move the marked ends of a table's episodes to where its observations show them to be."""

import numpy as np

from opf_jax.data.layouts.columns import Columns
from opf_jax.data.layouts.ends import Marks
from opf_jax.data.layouts.source import Rows, as_vectors, inferred
from opf_jax.errors import Flag, listed
from opf_jax.kernel.resets import jump_offset, measure_jumps, spread

_LEAD = 0.1  # On a scale from -1 to 1, a smaller lead of one step over another is no evidence.
_KNOWN_ROWS, _KNOWN_NUMBERS = 4096, 1 << 22  # the most that is read to learn which steps occur


def _observed(columns: Columns, first_rows: np.ndarray, count: int) -> np.ndarray:
    """Read `count` successive observations from each of these rows: [rows, count, entries]."""
    entries = [Rows(array) for array in columns.obs.values()]
    return np.array([as_vectors(entries, row, count) for row in first_rows.tolist()])


def _earning(columns: Columns, rows: np.ndarray) -> float:
    """Return the share of these rows that earn a reward."""
    if columns.reward is None:
        return 0
    return float(np.mean([np.any(columns.reward[row : row + 1]) for row in rows.tolist()]))


def _lead(start: np.ndarray, near: np.ndarray, far: np.ndarray) -> float:
    """Measure from -1 to 1 by how much most entries of `start` are further from `far`."""
    with np.errstate(over="ignore", invalid="ignore"):
        short, long = np.abs(near - start), np.abs(far - start)
        shares = np.ma.masked_invalid((long - short) / (long + short)).compressed()
    return float(shares.mean()) if shares.size else 0


def _reset_comes_later(
    columns: Columns, is_last: np.ndarray, pairs: np.ndarray, around: np.ndarray, *, is_likely: bool
) -> bool:
    """Return whether the step after each marked end is more like a reset than the marked step.

    It is given ordinary steps [N, 2, D], and the observations around the marked ones [M, 4, D].
    """
    _, last, following, later = around.swapaxes(0, 1)
    count = min(len(is_last), _KNOWN_ROWS, _KNOWN_NUMBERS // around.shape[2])
    (head,) = _observed(columns, np.zeros(1, int), count)
    starts_at_once, starts_later = ((obs == head[0]).all() for obs in (following, later))
    if starts_at_once != starts_later:
        return bool(starts_later)  # Every episode starts as the table does.

    # Among discrete states, a reset is no longer than a step, but episodes never take it.
    ordinary = np.flatnonzero(~(is_last | np.r_[False, is_last[:-1]])[: count - 1])
    known = {head[row : row + 2].tobytes() for row in ordinary}
    marked, after = (
        np.mean([step.tobytes() in known or (step[0] == step[1]).all() for step in steps])
        for steps in (around[:, 1:3], around[:, 2:])
    )
    if abs(marked - after) > _LEAD:
        return bool(marked > after)

    # Where unrelated observations are as close as successive ones, any lead is chance.
    unrelated = np.roll(pairs[:, 1], len(pairs) // 2, axis=0)
    is_smooth = _lead(pairs[:, 0], pairs[:, 1], unrelated) > _LEAD
    return (is_smooth or is_likely) and _lead(following, last, later) > _LEAD


def at_the_jumps(
    columns: Columns, marks: Marks, goes_on: np.ndarray, ends_lane: np.ndarray
) -> tuple[np.ndarray, Flag | None]:
    """Return the last rows of the episodes, moved by one if the observations jump there instead.

    `goes_on` says whether each row may lead to the next, if the marks are set aside. Ends that
    the next observations confirm are no evidence. Marks that the user has named move only for a
    reset that takes a row.
    """
    is_last, names = marks.is_last, listed(marks.names)
    later = np.r_[False, (is_last & goes_on)[:-1]]
    if marks.role == "done" and columns.autoreset:
        return later if columns.autoreset == "next_step" else is_last, None
    is_inner = goes_on & ~np.r_[True, ends_lane[:-1]] & ~np.r_[ends_lane[1:], True]
    resets, usual = (spread(np.flatnonzero(is_inner & which)) for which in (is_last, ~is_last))
    if not len(resets) or not len(usual):
        return is_last, None
    pairs, around = _observed(columns, usual, 2), _observed(columns, resets - 1, 4)
    offset = jump_offset(measure_jumps(pairs, around, len(usual), len(resets)))

    # Gymnasium 1.0 takes a row to reset, which earns nothing. That needs less proof.
    if marks.role == "done" and offset >= 0 and not _earning(columns, resets + 1):
        is_likely = _earning(columns, usual) > 0.5
        if offset or _reset_comes_later(columns, is_last, pairs, around, is_likely=is_likely):
            message = (
                f"The observation jumps a row after {names}, and that row earns nothing, so it is "
                "taken to be a reset, as in Gymnasium 1.0. If it is not, set --resets same_step"
            )
            return later, inferred(message)
    if not offset or columns.roles.states(marks.role) or marks.role == "step_type":
        return is_last, None
    message = (
        f"The observation jumps a row {'after' if offset > 0 else 'before'} the ends that {names} "
        f"marks, so they were moved there. To leave them, set --arrays "
        f"{marks.role}={'+'.join(marks.names)}"
    )
    return later if offset > 0 else np.r_[is_last[1:], False], Flag("moved_ends", message)
