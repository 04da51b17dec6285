"""Tables with one row for each transition, in which something marks where episodes end."""

import re
from dataclasses import replace

import numpy as np

from opf_jax.data.layouts.columns import Arrays, Columns
from opf_jax.data.layouts.ends import continues, end_of_written_rows, marked_ends, per_row
from opf_jax.data.layouts.moved_ends import at_the_jumps
from opf_jax.data.layouts.offsets import Spans
from opf_jax.data.layouts.padded import marks_padding
from opf_jax.data.layouts.source import RawEpisode, Rows, Source
from opf_jax.errors import Flag, InputError
from opf_jax.files.arrays import header_of

_ENVIRONMENT = re.compile(r"env(ironment)?_?(ids?|idx|index)?")


def with_alignment(source: Source, arrays: Arrays) -> Source:
    """Set the alignment that the table's markers imply."""
    if "step_type" in arrays and "next_step_type" not in arrays:  # dm_env's time steps
        return replace(
            source, action_alignment="arriving", reward_alignment="arriving", alignment_is="stated"
        )
    if "is_first" in arrays:  # Dreamer's replay
        return replace(source, reward_alignment="arriving")
    return source


def _written_rows(
    arrays: Arrays, columns: Columns, rows_per_lane: int, spans: Spans | None
) -> tuple[np.ndarray, list[Flag]]:
    """Return whether each row is real: by a mask, by the episodes' lengths, or by its content."""
    total = len(columns.first_action)
    if columns.roles.states("mask"):
        (name,) = columns.roles["mask"]
        mask = per_row(arrays, columns, name) != 0
        return ~mask if marks_padding(name, columns, mask[::rows_per_lane]) else mask, []
    if spans:
        return np.arange(total) < spans.stops[-1], [*spans.flags(columns.roles)]
    is_written = np.ones(total, bool)
    for start in range(0, total, rows_per_lane):
        stop = start + rows_per_lane
        is_written[end_of_written_rows(columns, start, stop) : stop] = False
    message = (
        f"{total - is_written.sum()} of the {total} rows hold only zeros or NaN, as the unused "
        "end of a buffer does, and are left out."
    )
    return is_written, [] if is_written.all() else [Flag("unused_rows", message)]


def _check_not_interleaved(columns: Columns) -> None:
    """Refuse a table whose rows take turns among environments, as EnvPool's `env_id` shows."""
    rows = len(columns.first_action)
    for name in filter(_ENVIRONMENT.fullmatch, columns.stored):
        if header_of(columns.stored, name).shape in ((rows,), (rows, 1)):
            environment = np.asarray(columns.stored[name])
            if 2 * (environment[1:] != environment[:-1]).sum() > rows:
                raise InputError(
                    f"{columns.path}: {name} changes from row to row, so successive rows are not "
                    f'steps. Put all arrays in the order np.argsort({name}, kind="stable").'
                )


def transitions_source(
    arrays: Arrays, columns: Columns, rows_per_lane: int | None = None, spans: Spans | None = None
) -> Source:
    """Cut a table into episodes. It may join several environments of `rows_per_lane` rows."""
    columns.check_equal_rows()
    if not columns.following:
        _check_not_interleaved(columns)
    total, following = len(columns.first_action), columns.following
    rows_per_lane = rows_per_lane or total
    is_written, flags = _written_rows(arrays, columns, rows_per_lane, spans)
    ends_lane = ~(is_written & np.r_[is_written[1:], False])
    ends_lane[rows_per_lane - 1 :: rows_per_lane] = True
    goes_on = continues(columns.obs, following)[:total] if following else np.ones(total, bool)
    goes_on &= ~ends_lane

    is_last, is_reset_row = ~goes_on, np.zeros(total, bool)
    for marks in marked_ends(arrays, columns, spans):
        ends, flag = at_the_jumps(columns, marks, goes_on, ends_lane)
        is_last |= ends
        flags += [flag] if flag else []
        is_reset_row |= ends & ~marks.is_last & np.r_[False, marks.is_last[:-1]]

    last_rows = np.flatnonzero(is_last)
    starts = np.r_[0, last_rows[:-1] + 1][is_written[last_rows]]
    last_rows = last_rows[is_written[last_rows]]
    # After an automatic reset, a last row's next observation is the next episode's first.
    ends_in_reset = goes_on[last_rows] | is_reset_row[last_rows]
    if goes_on[last_rows].any() and not is_reset_row.any():
        ends_in_reset |= ends_lane[last_rows]
    source = columns.end_to_end(starts, last_rows + 1)

    def episode(number: int) -> RawEpisode:
        raw = source.episode(number)
        if following.keys() != columns.obs.keys() or ends_in_reset[number]:
            return raw
        last = int(last_rows[number])
        final = {key: Rows(array, last, last + 1) for key, array in following.items()}
        return raw._replace(final=final)

    found = replace(
        source,
        episode=episode,
        is_table=True,
        alignment_is="stated" if following else "usual",
        flags=tuple(flags),
    )
    return with_alignment(found, arrays)
