"""Tell a file's layout by its content."""

from dataclasses import replace
from pathlib import Path

from opf_jax.data.layouts import stable_worldmodel, transitions
from opf_jax.data.layouts.columns import ACTIONS, FRAMES, OBS, Arrays, Columns, find_columns
from opf_jax.data.layouts.minari import data_folder, minari_source
from opf_jax.data.layouts.padded import padded_source
from opf_jax.data.layouts.source import Source
from opf_jax.data.layouts.tdmpc2_chunks import chunk_source
from opf_jax.data.selection import Selection
from opf_jax.errors import InputError
from opf_jax.files.arrays import Npz, check_version, datasets, open_hdf5, scalar
from opf_jax.files.paths import existing_file, first_bytes
from opf_jax.files.torch_file import is_torch_file

FORMAT = 1  # This is the version of our own episode files.


def _has_episode_axis(arrays: Arrays, columns: Columns) -> bool:
    """Say whether the arrays begin with two axes, for episodes and steps, and not with one."""
    obs, action, reward = columns.first_obs, columns.first_action, columns.reward
    if len(action.shape) > 2 or (reward is not None and reward.size > len(reward)):
        return True
    if any(name in arrays for name in transitions.MARKERS):
        return False
    return len(obs.shape) > 2 and len(action.shape) == 2 and obs.shape[1] == action.shape[1] + 1


def _array_source(path: Path, arrays: Arrays, selection: Selection) -> Source:
    check_version(arrays, path, FORMAT)
    columns = find_columns(path, arrays, selection.obs_keys)
    if all(name in arrays for name in stable_worldmodel.MARKERS):
        source = stable_worldmodel.stable_worldmodel_source(arrays, columns)
    elif _has_episode_axis(arrays, columns):
        source = padded_source(arrays, columns, selection)
    else:
        source = transitions.transitions_source(arrays, columns)
    task = scalar(arrays, "task")
    return replace(
        source,
        task=task if isinstance(task, str) else None,
        action_repeat=scalar(arrays, "action_repeat"),
        policy=scalar(arrays, "policy"),
    )


def holds_episodes(path: Path) -> bool:
    """Say whether an `.npz` has arrays that are named like observations and actions."""
    try:
        fields = {name.partition("/")[0] for name in Npz(path)}
    except InputError:
        return False
    return bool(fields & {*OBS, *FRAMES}) and bool(fields & set(ACTIONS))


def open_source(path: Path, selection: Selection) -> Source:
    """Find the episodes in a file or folder of any known layout."""
    minari_folder = data_folder(path)
    if path.is_dir():
        if minari_folder:
            return minari_source(minari_folder)
        remedy = "convert it to HDF5" if path.suffix == ".lance" else "give an episode file"
        raise InputError(f"{path}: a folder, but no Minari dataset; {remedy}.")
    head = first_bytes(existing_file(path), 4)
    if head == b"\x89HDF":
        file = open_hdf5(path)
        if minari_folder and "episode_0" in file:
            return minari_source(minari_folder)
        return _array_source(path, datasets(file), selection)
    if not head.startswith(b"PK"):
        raise InputError(
            f"{path}: not an episode file. Give an .npz, an HDF5 file, a TD-MPC2 chunk or a "
            "Minari dataset; unpack an archive first."
        )
    if is_torch_file(path):
        return chunk_source(path, selection.task)
    return _array_source(path, Npz(path), selection)
