"""Episodes along the first axis of each array, padded to the longest. This is our own layout."""

import numpy as np

from opf_jax.data.layouts.columns import ENDS, Arrays, Columns
from opf_jax.data.layouts.source import RawEpisode, Rows, Source
from opf_jax.data.selection import Selection
from opf_jax.errors import InputError


def _extra_observations(columns: Columns, selection: Selection) -> int:
    """Say how many more observations than actions an episode has, which is 1 or 0."""
    count, steps = columns.first_action.shape[:2]
    obs_shapes = {tuple(array.shape[:2]) for array in columns.obs.values()}
    step_shapes = {tuple(array.shape[:2]) for array in columns.per_step.values()}
    if step_shapes != {(count, steps)} or obs_shapes not in ({(count, steps + 1)}, step_shapes):
        raise columns.mismatch("obs needs (E, T+1, …), action (E, T, A), reward (E, T)")
    if obs_shapes != step_shapes:
        return 1
    reward_is_clear = selection.reward_alignment or columns.reward is None
    if not (selection.action_alignment and reward_is_clear):
        raise InputError(
            f"{columns.path}: it has as many observations as actions, so it is unclear whether a "
            "row's action and reward leave its observation or arrived at it. Set "
            "--action-alignment and --reward-alignment, each to leaving or arriving."
        )
    return 0


def _lengths(arrays: Arrays, columns: Columns) -> np.ndarray:
    count, steps = columns.first_action.shape[:2]
    if "length" not in arrays:
        if any(np.any(arrays[name][:, :-1]) for name in ENDS if name in arrays):
            raise InputError(
                f"{columns.path}: its done flags end episodes in the middle of a row. Add "
                "`length`, or cut batched rollouts with Episodes.from_time_major."
            )
        return np.full(count, steps)
    length = np.asarray(arrays["length"])
    whole = length.dtype.kind in "iuf" and np.isin(length, np.arange(steps + 1)).all()
    if length.shape != (count,) or not whole:
        raise InputError(
            f"{columns.path}: length needs {count} whole numbers between 0 and {steps}."
        )
    return length.astype(int)


def padded_source(arrays: Arrays, columns: Columns, selection: Selection) -> Source:
    length = _lengths(arrays, columns)
    extra = _extra_observations(columns, selection)

    def episode(number: int) -> RawEpisode:
        steps = int(length[number])
        return columns.episode(
            obs_rows=lambda array: Rows(array, stop=steps + extra, lead=(number,)),
            step_rows=lambda array: Rows(array, stop=steps, lead=(number,)),
        )

    return Source(count=len(length), episode=episode, frame_keys=columns.frame_keys)
