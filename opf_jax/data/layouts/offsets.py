"""Episodes end to end in a table, whose lengths or offsets an array of its own lists."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opf_jax.data.layouts.columns import Arrays, Columns
from opf_jax.data.layouts.roles import Roles
from opf_jax.data.layouts.source import RawEpisode, Rows, Source, inferred
from opf_jax.errors import Flag, InputError
from opf_jax.files.arrays import header_of

_EDGE = "(start|begin|first|end|stop|last)"
_WORDS = {
    "length": re.compile("len|size|steps|horizon|duration", re.IGNORECASE),
    "offsets": re.compile(
        f"offset|ptr|boundar|split|(ep|traj|demo).*{_EDGE}|{_EDGE}(s|_?(id|ind|row))", re.IGNORECASE
    ),
}


class Spans(NamedTuple):
    """The array that lists the episodes, its role, and the row after each episode's last."""

    role: str
    name: str
    stops: np.ndarray

    def flags(self, roles: Roles) -> tuple[Flag, ...]:
        if self.name in roles[self.role]:
            return ()
        message = (
            f"{self.name} is taken for the {self.role} of {len(self.stops)} episodes. If it is "
            f"not, set --arrays {self.role}="
        )
        return (inferred(message),)


def stops_by(role: str, array: Any, rows: int) -> np.ndarray | None:
    """Read an array as the "length" or the "offsets" of episodes, if they fill so many rows."""
    values = np.asarray(array).ravel()
    if values.dtype.kind not in "iuf" or not 0 < len(values) <= rows // 2 + 1:
        return None
    if not (np.isfinite(values) & (values >= 0) & (values == np.round(values))).all():
        return None
    values = values.astype(np.int64)
    if role == "length":
        extra = int(values.sum() + len(values) == rows)  # for each episode's last observation
        stops = np.cumsum(values + extra)
    elif values[0] == 0:  # first rows, perhaps with the end of the table after them
        stops = values[1:] if values[-1] == rows else np.r_[values[1:], rows]
    else:  # last rows, or the rows after them
        stops = values + (values[-1] == rows - 1)
    return stops if (np.diff(stops, prepend=0) >= 0).all() and stops[-1] == rows else None


def _spans(arrays: Arrays, columns: Columns, role: str, name: str) -> Spans:
    rows = len(columns.first_action)
    stops = stops_by(role, arrays[name], rows)
    if stops is None and role == "length" and arrays[name].dtype.kind in "iuf":
        written = np.sum(arrays[name])  # The rest of a buffer may be unused.
        stops = stops_by(role, arrays[name], int(written)) if 0 < written < rows else None
    if stops is None:
        rule = "add up to at most" if role == "length" else "rise from 0, or up to,"
        raise InputError(
            f"{columns.path}: as {role}, {name} needs a whole number for each episode, and they "
            f"must {rule} its {rows} rows."
        )
    return Spans(role, name, stops)


def listed_spans(arrays: Arrays, columns: Columns) -> Spans | None:
    """Find the array that is named like lengths or offsets, and fits the table exactly."""
    roles, rows = columns.roles, len(columns.first_action)
    for role in filter(roles.states, _WORDS):
        return _spans(arrays, columns, role, roles[role][0])
    for role, words in _WORDS.items():
        for name in () if role in roles.stated else filter(words.search, arrays):
            shape, dtype = header_of(columns.stored, name)
            is_list = shape[1:] in ((), (1,)) and shape and 1 < shape[0] < rows
            if name in roles.named or not is_list or dtype.kind not in "iuf":
                continue
            stops = stops_by(role, columns.stored[name], rows)
            if stops is not None and (role == "length" or np.diff(stops, prepend=0).all()):
                return _spans(arrays, columns, role, name)
    return None


def with_last_observations(columns: Columns, spans: Spans) -> Source:
    """Return the episodes of a table in which each has one more observation than actions."""
    starts = np.r_[0, spans.stops[:-1]].tolist()
    total = len(columns.first_action)
    fits = {len(array) for array in columns.obs.values()} == {total + len(starts)}
    if not fits or {len(array) for array in columns.per_step.values()} != {total}:
        raise columns.mismatch("each episode has as many observations as actions, or one more")

    def episode(number: int) -> RawEpisode:
        start, stop = starts[number], int(spans.stops[number])
        return columns.episode(
            obs_rows=lambda array: Rows(array, start + number, stop + number + 1),
            step_rows=lambda array: Rows(array, start, stop),
        )

    flags = spans.flags(columns.roles)
    return Source(count=len(starts), episode=episode, frame_keys=columns.frame_keys, flags=flags)


def is_stable_worldmodel(arrays: Arrays, columns: Columns) -> bool:
    is_stated = {"length", "offsets"} & columns.roles.stated.keys()
    return "ep_offset" in arrays and "ep_len" in arrays and not is_stated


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
