"""Episodes along the first axis of each array, padded to the longest. This is our own layout."""

import numpy as np

from opf_jax.data.layouts.columns import Arrays, Columns
from opf_jax.data.layouts.roles import is_done
from opf_jax.data.layouts.source import RawEpisode, Rows, Source
from opf_jax.errors import InputError


def _extra_observations(columns: Columns) -> int:
    """Return how many more observations than actions an episode has, which is 1 or 0."""
    count, steps = columns.first_action.shape[:2]
    obs_shapes = {tuple(array.shape[:2]) for array in columns.obs.values()}
    step_shapes = {tuple(array.shape[:2]) for array in columns.per_step.values()}
    if step_shapes != {(count, steps)} or obs_shapes not in ({(count, steps + 1)}, step_shapes):
        raise columns.mismatch("obs needs (E, T+1, …), action (E, T, A), reward (E, T)")
    return int(obs_shapes != step_shapes)


def _per_row(array: np.ndarray) -> np.ndarray:
    """Read marks [E, T] or [E, T, 1] as booleans [E, T]."""
    marks = np.asarray(array) != 0
    return marks.reshape(*marks.shape[:2], -1).any(2)


def _named_lengths(name: str, arrays: Arrays, columns: Columns) -> np.ndarray:
    count, steps = columns.first_action.shape[:2]
    length = np.asarray(arrays[name]).ravel()
    is_numeric = length.dtype.kind in "iuf"
    if is_numeric and name != "length" and length.max() == steps + 1:
        length = np.maximum(length - 1, 0)  # They count observations, not steps.
    if len(length) != count or not is_numeric or not np.isin(length, np.arange(steps + 1)).all():
        raise InputError(
            f"{columns.path}: {name} needs {count} whole numbers between 0 and {steps}."
        )
    return length.astype(int)


def marks_padding(name: str, columns: Columns, first_rows: np.ndarray) -> bool:
    """Return whether a mask is true on padding, not on real rows. Libraries differ in that."""
    return ("pad" in name or name in columns.roles.named) and bool(first_rows.mean() < 0.5)


def _masked_lengths(name: str, arrays: Arrays, columns: Columns) -> np.ndarray | None:
    """Count the real steps by a mask, if it has one run of them at the start of each episode."""
    count, steps = columns.first_action.shape[:2]
    if arrays[name].size > count * (steps + 1) or len(arrays[name].shape) < 2:
        return None  # It masks something else, such as actions or pixels.
    is_real = _per_row(arrays[name])
    if is_real.shape not in ((count, steps), (count, steps + 1)):
        return None
    if marks_padding(name, columns, is_real[:, 0]):
        is_real = ~is_real
    if (is_real[:, 1:] > is_real[:, :-1]).any():
        if name == "masks":
            return None  # Under this name, many buffers store 0 where an episode terminates.
        raise InputError(
            f"{columns.path}: {name} marks real rows after padding. Put each episode's padding at "
            "its end."
        )
    return np.maximum(is_real.sum(1) - (is_real.shape[1] - steps), 0)


def stated_lengths(arrays: Arrays, columns: Columns) -> np.ndarray | None:
    """Read each episode's steps from an array of lengths or a mask, if the file has one."""
    roles = columns.roles
    for name in () if roles.states("mask") else roles["length"]:
        # A single number under another name may as well count all the steps of the file.
        if name in arrays and (name in ("length", *roles.named) or arrays[name].shape):
            return _named_lengths(name, arrays, columns)
    for name in roles["mask"]:
        if name in arrays and (lengths := _masked_lengths(name, arrays, columns)) is not None:
            return lengths
    return None


def done_flags(arrays: Arrays, columns: Columns) -> np.ndarray:
    """Return whether any of the file's flags ends an episode at each step [E, T]."""
    count, steps = columns.first_action.shape[:2]
    done = np.zeros((count, steps), bool)
    for name in columns.roles["done"]:
        if name in arrays and len(arrays[name].shape) > 1:
            marks = _per_row(is_done(name, np.asarray(arrays[name])))
            if marks.shape in ((count, steps), (count, steps + 1)):
                done |= marks[:, -steps:]
    return done


def lengths_until_done(done: np.ndarray, columns: Columns) -> np.ndarray | None:
    """Count the steps up to each row's first done flag, if nothing but padding follows it."""
    lengths = np.where(done.any(1), done.argmax(1) + 1, done.shape[1])
    for number, steps in enumerate(lengths.tolist()):
        if done[number, steps:].all():
            continue
        rest = np.nan_to_num(columns.first_obs[number, steps + 1 :])
        if (rest != rest[:1]).any():
            return None
    return lengths


def padded_source(columns: Columns, lengths: np.ndarray | None) -> Source:
    """Return the episodes, whose `lengths` may be unknown."""
    count, most_steps = columns.first_action.shape[:2]
    extra, following = _extra_observations(columns), columns.following
    has_final = not extra and following.keys() == columns.obs.keys()

    def episode(number: int) -> RawEpisode:
        steps = most_steps if lengths is None else int(lengths[number])
        lead = (number,)
        raw = columns.episode(
            obs_rows=lambda array: Rows(array, stop=steps + extra, lead=lead),
            step_rows=lambda array: Rows(array, stop=steps, lead=lead),
        )
        if not has_final or not steps:
            return raw
        final = {key: Rows(array, steps - 1, steps, lead) for key, array in following.items()}
        return raw._replace(final=final)

    return Source(
        count=count,
        episode=episode,
        frame_keys=columns.frame_keys,
        alignment_is="stated" if extra or has_final else "unknown",
        may_be_padded=lengths is None,
    )
