"""The action mean and standard deviation that LeWM was trained with, which no checkpoint holds."""

import zipfile
from pathlib import Path

import numpy as np

from opf_jax.data.episodes import load_episodes
from opf_jax.errors import InputError
from opf_jax.files.arrays import Npz, open_hdf5, reading
from opf_jax.files.hub import local_path
from opf_jax.files.paths import StrPath
from opf_jax.kernel.episodes import Episodes

Stats = dict[str, np.ndarray]
_STD_FLOOR = 1e-8


def _summarise(actions: np.ndarray) -> Stats:
    mean = actions.mean(0, dtype=float)
    std = np.maximum(actions.std(0, dtype=float), _STD_FLOOR)
    return {"mean": mean.astype(np.float32), "std": std.astype(np.float32)}


def stats_of(episodes: Episodes) -> Stats:
    """Measure the statistics of these episodes' actions, without their padding."""
    _, steps = episodes.shape
    is_real = np.arange(steps) < episodes.lengths()[:, None]
    return _summarise(episodes.action[is_real])


def _stated(path: Path, arrays: Npz) -> Stats:
    mean = arrays["action_mean"].ravel().astype(np.float32)
    std = arrays["action_std"].ravel().astype(np.float32)
    if mean.shape != std.shape or not np.isfinite([mean, std]).all() or (std < 0).any():
        raise InputError(
            f"{path}: action_mean and action_std need one finite number for each action "
            "dimension, and no negative std."
        )
    return {"mean": mean, "std": np.maximum(std, np.float32(_STD_FLOOR))}


def read_action_stats(source: StrPath) -> Stats:
    """Read an `.npz` with `action_mean` and `action_std`, or measure the training dataset."""
    import h5py

    path = local_path(source)
    if h5py.is_hdf5(path):
        file = open_hdf5(path)
        if "ep_len" in file and "action" in file:
            # Upstream takes every row without NaN, also the false last one of some recorders.
            with reading(path):
                actions = np.asarray(file["action"]).reshape(len(file["action"]), -1)
            return _summarise(actions[~np.isnan(actions).any(1)])
    elif zipfile.is_zipfile(path):
        arrays = Npz(path)
        if "action_mean" in arrays and "action_std" in arrays:
            return _stated(path, arrays)
    return stats_of(load_episodes(path))
