"""Tell a file's layout by its content."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from opf_jax.data.layouts import transitions
from opf_jax.data.layouts.columns import (
    ACTIONS,
    EPISODE_NUMBERS,
    FRAMES,
    OBS,
    STARTS,
    Arrays,
    Columns,
    find_columns,
    next_observations,
)
from opf_jax.data.layouts.dreamer_replay import replay_source
from opf_jax.data.layouts.episode_files import files_of, joined_source, single_episode
from opf_jax.data.layouts.lanes import lanes_end_to_end, time_axis_of
from opf_jax.data.layouts.minari import data_folder, minari_source
from opf_jax.data.layouts.padded import (
    done_flags,
    lengths_until_done,
    padded_source,
    stated_lengths,
)
from opf_jax.data.layouts.source import Source
from opf_jax.data.layouts.tdmpc2_chunks import chunk_source, is_chunk, tensors_of
from opf_jax.data.layouts.tdmpc2_jax_buffer import buffer_source
from opf_jax.data.logs.dreamerv3 import CHUNK, replay_of
from opf_jax.data.logs.tdmpc2_jax import buffer_of
from opf_jax.data.selection import Selection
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


def _has_two_axes(arrays: Arrays, columns: Columns) -> bool:
    """Return whether the arrays begin with two axes, such as episodes and steps."""
    obs, action, reward = columns.first_obs, columns.first_action, columns.reward
    if len(action.shape) > 2 or (reward is not None and reward.size > len(reward)):
        return True
    if any(name in arrays for name in transitions.MARKERS):
        return False
    has_extra_row = len(obs.shape) > 2 and obs.shape[1] == action.shape[-1] + 1
    return len(action.shape) == 2 and has_extra_row and len(obs) == len(action)


def _two_axes_source(arrays: Arrays, columns: Columns, selection: Selection) -> Source:
    """Read padded episodes, or else environments that run side by side."""
    if len(columns.first_action.shape) < 2 or len(columns.first_obs.shape) < 2:
        raise columns.mismatch("obs needs (E, T+1, …), action (E, T, A), reward (E, T)")
    time_axis = time_axis_of(arrays, columns)
    following = next_observations(arrays, columns)
    has_lengths = time_axis == 1 or "length" in arrays
    lengths = stated_lengths(arrays, columns) if has_lengths else None
    if lengths is not None:
        return padded_source(columns, lengths, following)
    if time_axis == 1:
        done = done_flags(arrays, columns)
        has_other_marks = any(name in arrays for name in (*STARTS, *EPISODE_NUMBERS, "step_type"))
        is_table = has_other_marks and len(columns.first_obs[0]) == done.shape[1]
        if not is_table and not done[:, :-1].any() and not following:
            return padded_source(columns, None, following)
        lengths = lengths_until_done(done, columns) if done[:, :-1].any() else None
        if not is_table and lengths is not None:
            return padded_source(columns, lengths, following)
    table = lanes_end_to_end(arrays, columns, time_axis)
    table_columns = find_columns(columns.path, table, selection.obs_keys)
    rows_per_lane = columns.first_action.shape[time_axis]
    return transitions.transitions_source(table, table_columns, rows_per_lane)


def _layout_source(arrays: Arrays, columns: Columns, selection: Selection) -> Source:
    if all(name in arrays for name in transitions.OFFSETS):
        return transitions.stable_worldmodel_source(arrays, columns)
    if _has_two_axes(arrays, columns):
        return _two_axes_source(arrays, columns, selection)
    has_extra_row = len(columns.first_obs) == len(columns.first_action) + 1
    if has_extra_row or not any(name in arrays for name in transitions.MARKERS):
        return single_episode(columns)
    return transitions.transitions_source(arrays, columns)


def _ignored_flags(arrays: LazyArrays) -> tuple[Flag, ...]:
    ignored = [name for name in arrays if name not in arrays.taken]
    if not ignored:
        return ()
    message = (
        f"These arrays were not used: {listed(ignored, 12)}. If one marks padding or the ends of "
        "episodes, rename it to `length`, `mask` or `dones`."
    )
    return (Flag("ignored_arrays", message),)


def _array_source(path: Path, stored: Arrays, selection: Selection) -> Source:
    arrays = LazyArrays(stored, stored.__getitem__)  # which remembers the arrays that are used
    check_version(arrays, path, FORMAT)
    source = _layout_source(arrays, find_columns(path, arrays, selection.obs_keys), selection)
    task = scalar(arrays, "task")
    source = replace(
        source,
        task=task if isinstance(task, str) else None,
        action_repeat=scalar(arrays, "action_repeat"),
        policy=scalar(arrays, "policy"),
        action_bounds=np.asarray(arrays["action_bounds"]) if "action_bounds" in arrays else None,
    )
    is_ours = "format" in arrays and "length" in arrays
    flags = () if is_ours else source.flags + _ignored_flags(arrays)
    return replace(source, marks_all_resets=is_ours, flags=flags)


def holds_episodes(path: Path) -> bool:
    """Return whether an `.npz` has arrays that are named like observations and actions."""
    if CHUNK.fullmatch(path.name):
        return True
    try:
        fields = {name.partition("/")[0] for name in Npz(path)}
    except InputError:
        return False
    return bool(fields & {*OBS, *FRAMES}) and bool(fields & set(ACTIONS))


def _file_source(path: Path, selection: Selection) -> Source:
    head = first_bytes(existing_file(path), 4)
    if head == b"\x89HDF":
        file = open_hdf5(path)
        minari_folder = data_folder(path)
        if minari_folder and "episode_0" in file:
            return minari_source(minari_folder)
        return _array_source(path, datasets(file), selection)
    if not head.startswith(b"PK"):
        raise InputError(
            f"{path}: not an episode file. Give an .npz, an HDF5 file, a Torch file of tensors or "
            "a Minari dataset; unpack an archive first."
        )
    if not is_torch_file(path):
        return _array_source(path, Npz(path, mapped=True), selection)
    tensors = tensors_of(path)
    if is_chunk(tensors):
        return chunk_source(path, tensors, selection.task)
    return _array_source(path, tensors, selection)


def has_replay(folder: Path) -> bool:
    """Return whether a folder is a training run's, and holds the episodes that it has played."""
    return bool(replay_of(folder) or buffer_of(folder))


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
        return source
    files = files_of(path)
    if all(CHUNK.fullmatch(file.name) for file in files or [path]):
        return replay_source(files or [path])
    return open_file(path) if files is None else joined_source(files, open_file)
