"""Tables with one row for each transition, in which something marks where episodes end."""

from dataclasses import replace

import numpy as np

from opf_jax.data.layouts.columns import (
    ENDS,
    EPISODE_NUMBERS,
    NEXT_OBS,
    STARTS,
    Arrays,
    Columns,
    next_observations,
)
from opf_jax.data.layouts.ends import (
    continues,
    end_of_written_rows,
    marked_ends,
    resets_take_a_row,
)
from opf_jax.data.layouts.source import RawEpisode, Rows, Source
from opf_jax.errors import Flag, InputError

MARKERS = (*ENDS, *EPISODE_NUMBERS, *NEXT_OBS, *STARTS, "step_type")
OFFSETS = ("ep_offset", "ep_len")


def _with_alignment(source: Source, arrays: Arrays) -> Source:
    """Set the alignment that the table's markers imply."""
    if "step_type" in arrays and "next_step_type" not in arrays:  # dm_env's time steps
        return replace(
            source, action_alignment="arriving", reward_alignment="arriving", alignment_is="stated"
        )
    if "is_first" in arrays:  # Dreamer's replay
        return replace(source, reward_alignment="arriving")
    return source


def _written_rows(columns: Columns, rows_per_lane: int) -> np.ndarray:
    total = len(columns.first_action)
    is_written = np.ones(total, bool)
    for start in range(0, total, rows_per_lane):
        stop = start + rows_per_lane
        is_written[end_of_written_rows(columns, start, stop) : stop] = False
    return is_written


def transitions_source(
    arrays: Arrays, columns: Columns, rows_per_lane: int | None = None
) -> Source:
    """Cut a table into episodes. It may join several environments of `rows_per_lane` rows."""
    columns.check_equal_rows()
    total = len(columns.first_action)
    rows_per_lane = rows_per_lane or total
    marks = marked_ends(arrays, columns)
    following = next_observations(arrays, columns)
    is_written = _written_rows(columns, rows_per_lane)
    ends_lane = ~np.r_[is_written[1:], False]
    ends_lane[rows_per_lane - 1 :: rows_per_lane] = True
    goes_on = continues(columns.obs, following) if following else np.ones(total, bool)
    goes_on &= ~ends_lane

    done = marks.done & ~ends_lane
    is_reset_row = np.zeros(total, bool)
    is_unbroken = done.any() and goes_on[done].all() and not marks.other[done].any()
    if is_unbroken and resets_take_a_row(columns, np.flatnonzero(done)):
        is_reset_row[1:] = done[:-1]
        done = is_reset_row  # That row begins with the episode's last observation.

    last_rows = np.flatnonzero(done | marks.other | ~goes_on)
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

    flags = []
    if not is_written.all():
        message = (
            f"{total - is_written.sum()} of the {total} rows hold only zeros or NaN, as the unused "
            "end of a buffer does, and are left out."
        )
        flags.append(Flag("unused_rows", message))
    found = replace(
        source, episode=episode, alignment_is="stated" if following else "usual", flags=tuple(flags)
    )
    return _with_alignment(found, arrays)


def stable_worldmodel_source(arrays: Arrays, columns: Columns) -> Source:
    """Read stable-worldmodel's table, which lists the offset and the length of each episode."""
    starts = np.asarray(arrays["ep_offset"]).astype(int)
    lengths = np.asarray(arrays["ep_len"]).astype(int)
    if starts.shape != lengths.shape:
        raise InputError(f"{columns.path}: ep_offset and ep_len need one entry for each episode.")
    source = replace(columns.end_to_end(starts, starts + lengths), reward_alignment="arriving")
    # Its version 0.0.6 casts the NaN in an episode's first row to an integer.
    if columns.reward is not None and np.any(columns.reward[0] < -1e18):
        message = (
            "stable-worldmodel 0.0.6 recorded this file, and with parallel environments it stores "
            "0 in place of some rewards; that affects logged_reward_error and the reward probe."
        )
        return replace(source, flags=(Flag("suspect_rewards", message),))
    return source
