"""Tell a file's layout by its content."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from opf_jax.data.layouts import offsets
from opf_jax.data.layouts.columns import Arrays, Columns, find_columns
from opf_jax.data.layouts.dreamer_replay import replay_source
from opf_jax.data.layouts.dreamer_torch_episodes import episodes_source
from opf_jax.data.layouts.episode_files import files_of, joined_source, single_episode
from opf_jax.data.layouts.groups import groups_of
from opf_jax.data.layouts.lanes import lanes_end_to_end, time_axis_of
from opf_jax.data.layouts.minari import data_folder, minari_source
from opf_jax.data.layouts.padded import (
    done_flags,
    lengths_until_done,
    padded_source,
    stated_lengths,
)
from opf_jax.data.layouts.refusals import inventory, unknown_format
from opf_jax.data.layouts.roles import ROW_MARKS, USUAL_NAMES, Roles, members
from opf_jax.data.layouts.source import Source, inferred
from opf_jax.data.layouts.tdmpc2_chunks import chunk_source, is_chunk, tensors_of
from opf_jax.data.layouts.tdmpc2_jax_buffer import buffer_source
from opf_jax.data.layouts.transitions import transitions_source, with_alignment
from opf_jax.data.logs.dreamerv3 import CHUNK, replay_of
from opf_jax.data.logs.dreamerv3_torch import episodes_of
from opf_jax.data.logs.tdmpc2_jax import buffer_of
from opf_jax.data.selection import Selection, stated_roles
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.arrays import (
    LazyArrays,
    Npz,
    check_version,
    datasets,
    open_hdf5,
    reading,
    scalar,
)
from opf_jax.files.paths import existing_file, first_bytes
from opf_jax.files.torch_file import is_torch_file

FORMAT = 1  # the version of our own episode files


def _has_two_axes(columns: Columns) -> bool:
    """Return whether the arrays begin with two axes, such as episodes and steps."""
    obs, action, reward = columns.first_obs, columns.first_action, columns.reward
    if len(action.shape) > 2 or (reward is not None and reward.size > len(reward)):
        return True
    if columns.has_row_marks:
        return False
    has_extra_row = len(obs.shape) > 2 and obs.shape[1] == action.shape[-1] + 1
    return len(action.shape) == 2 and has_extra_row and len(obs) == len(action)


def _two_axes_source(arrays: Arrays, columns: Columns) -> Source:
    """Read padded episodes, or else environments that run side by side."""
    if len(columns.first_action.shape) < 2 or len(columns.first_obs.shape) < 2:
        raise columns.mismatch("obs needs (E, T+1, …), action (E, T, A), reward (E, T)")
    time_axis = time_axis_of(arrays, columns)
    roles, following = columns.roles, columns.following
    has_lengths = time_axis == 1 or "length" in arrays or roles.states("length")
    lengths = stated_lengths(arrays, columns) if has_lengths else None
    if lengths is not None:
        return padded_source(columns, lengths)
    if time_axis == 1:
        done = done_flags(arrays, columns)
        has_other_marks = any(
            name in arrays for name in (*roles["first"], *roles["episode"], "step_type")
        )
        is_table = has_other_marks and len(columns.first_obs[0]) == done.shape[1]
        if not is_table and not done[:, :-1].any() and not following:
            return padded_source(columns, None)
        lengths = lengths_until_done(done, columns) if done[:, :-1].any() else None
        if not is_table and lengths is not None:
            return padded_source(columns, lengths)
    rows_per_lane = columns.first_action.shape[time_axis]
    return transitions_source(*lanes_end_to_end(arrays, columns, time_axis), rows_per_lane)


def _group_source(arrays: Arrays, columns: Columns) -> Source:
    """Read a group as one episode. Recorders set its done flags on every step of success."""
    message = "Each group is taken to be one episode."
    if done := [name for name in columns.roles["done"] if name in arrays]:
        message += f" If episodes end within groups, set --arrays done={'+'.join(done)}"
    return with_alignment(replace(single_episode(columns), flags=(inferred(message),)), arrays)


def _layout_source(arrays: Arrays, columns: Columns, is_group: bool) -> Source:
    if offsets.is_stable_worldmodel(arrays, columns):
        return offsets.stable_worldmodel_source(arrays, columns)
    if _has_two_axes(columns):
        return _two_axes_source(arrays, columns)
    spans = offsets.listed_spans(arrays, columns)
    extra_rows = len(columns.first_obs) - len(columns.first_action)
    if spans and extra_rows == len(spans.stops):
        return offsets.with_last_observations(columns, spans)
    if spans or columns.roles.states(*ROW_MARKS, "mask"):
        return transitions_source(arrays, columns, spans=spans)
    if is_group:
        return _group_source(arrays, columns)
    if extra_rows == 1 or not columns.has_row_marks:
        return single_episode(columns)
    return transitions_source(arrays, columns)


def _ignored_flags(path: Path, arrays: LazyArrays, roles: Roles) -> tuple[Flag, ...]:
    # TorchRL repeats at the top what it keeps under `next`.
    ignored = [x for x in arrays if x not in arrays.taken and f"next/{x}" not in arrays.taken]
    if unfit := [name for name in roles.named if members(ignored, name)]:
        raise InputError(
            f"{path}: this layout has no use for {listed(unfit)}; drop it from --arrays."
        )
    if not ignored:
        return ()
    message = (
        f"These arrays were not used: {listed(ignored, 12)}. If one holds rewards, or marks ends "
        "or padding, give it its role with --arrays, as in reward=NAME, done=NAME or mask=NAME."
    )
    return (Flag("ignored_arrays", message),)


def _array_source(
    path: Path, stored: Arrays, selection: Selection, *, is_group: bool = False
) -> Source:
    arrays = LazyArrays(stored, stored.__getitem__)  # which remembers the arrays that are used
    check_version(arrays, path, FORMAT)
    roles = Roles(stated_roles(selection.arrays))
    columns = find_columns(path, arrays, stored, roles, selection.obs_keys)
    source = _layout_source(arrays, replace(columns, autoreset=selection.autoreset), is_group)
    task = scalar(arrays, "task")
    source = replace(
        source,
        inventory=partial(inventory, stored, roles, "done"),
        task=task if isinstance(task, str) else None,
        action_repeat=scalar(arrays, "action_repeat"),
        policy=scalar(arrays, "policy"),
        action_bounds=np.asarray(arrays["action_bounds"]) if "action_bounds" in arrays else None,
    )
    is_ours = "format" in arrays and "length" in arrays
    flags = () if is_ours else columns.flags + source.flags + _ignored_flags(path, arrays, roles)
    return replace(source, marks_all_resets=is_ours, flags=flags)


def _arrays_source(path: Path, stored: Arrays, selection: Selection) -> Source:
    """Read a file's arrays, or each of its groups as a file of its own."""
    if not stored:
        raise unknown_format(path)
    found = groups_of(stored, Roles(stated_roles(selection.arrays)))
    groups = {Path(f"{path}/{name}"): arrays for name, arrays in found.items()}
    if not groups:
        return _array_source(path, stored, selection)
    if len(groups) == 1:
        source = _array_source(path, next(iter(groups.values())), selection)
        flag = inferred(f"The actions are taken from the group {next(iter(found))}.")
        return replace(source, flags=(flag, *source.flags))
    source = joined_source(
        list(groups), lambda group: _array_source(group, groups[group], selection, is_group=True)
    )
    return replace(source, is_one_episode=False)


def _with_known_roles(path: Path, source: Source, selection: Selection) -> Source:
    if selection.arrays:
        raise InputError(f"{path}: its layout fixes the roles of its arrays; drop --arrays.")
    return source


def holds_episodes(path: Path) -> bool:
    """Return whether an `.npz` has arrays that are named like observations and actions."""
    if CHUNK.fullmatch(path.name):
        return True
    try:
        fields = {name.partition("/")[0] for name in Npz(path)}
    except InputError:
        return False
    seen = USUAL_NAMES["obs"] + USUAL_NAMES["pixels"]
    return all(fields & set(names) for names in (seen, USUAL_NAMES["action"]))


def _file_source(path: Path, selection: Selection) -> Source:
    head = first_bytes(existing_file(path), 4)
    if head == b"\x89HDF":
        file = open_hdf5(path)
        minari_folder = data_folder(path)
        if minari_folder and "episode_0" in file:
            return _with_known_roles(path, minari_source(minari_folder), selection)
        return _arrays_source(path, datasets(file), selection)
    if not head.startswith(b"PK"):
        raise unknown_format(path)
    if not is_torch_file(path):
        return _arrays_source(path, Npz(path, mapped=True), selection)
    tensors = tensors_of(path)
    if is_chunk(tensors):
        return _with_known_roles(path, chunk_source(path, tensors, selection.task), selection)
    return _arrays_source(path, tensors, selection)


def has_replay(folder: Path) -> bool:
    """Return whether a folder is a training run's, and holds the episodes that it has played."""
    return bool(replay_of(folder) or episodes_of(folder) or buffer_of(folder))


def _folder_source(folder: Path) -> Source | None:
    if minari_folder := data_folder(folder):
        return minari_source(minari_folder)
    if chunks := replay_of(folder):
        return replay_source(chunks)
    buffer = buffer_of(folder)
    return None if buffer is None else buffer_source(buffer)


def open_source(path: Path, selection: Selection) -> Source:
    """Find the episodes in a file, a folder or a glob of any known layout."""

    def open_file(file: Path) -> Source:
        with reading(file):
            return _file_source(file, selection)

    if path.is_dir() and (source := _folder_source(path)):
        return _with_known_roles(path, source, selection)
    if path.is_dir() and not selection.arrays and (logged := episodes_of(path)):
        return episodes_source(logged)
    files = files_of(path)
    if all(CHUNK.fullmatch(file.name) for file in files or [path]):
        return _with_known_roles(path, replay_source(files or [path]), selection)
    return open_file(path) if files is None else joined_source(files, open_file)
