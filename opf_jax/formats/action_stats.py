"""The action mean and standard deviation that LeWM was trained with, which no checkpoint holds."""

import zipfile

import numpy as np

from opf_jax.errors import InputError
from opf_jax.formats.arrays import Npz, open_hdf5, reading
from opf_jax.formats.episodes import load_episodes
from opf_jax.formats.files import StrPath
from opf_jax.formats.hub import local_path
from opf_jax.kernel.episodes import Episodes

Stats = dict[str, np.ndarray]
_STD_FLOOR = 1e-8


def _summarise(actions: np.ndarray) -> Stats:
    mean, std = actions.mean(0, dtype=float), actions.std(0, dtype=float)
    return {"mean": mean.astype("f"), "std": np.maximum(std, _STD_FLOOR).astype("f")}


def stats_of(episodes: Episodes) -> Stats:
    """The statistics of these episodes' actions, without their padding."""
    return _summarise(episodes.action[np.arange(episodes.shape[1]) < episodes.lengths()[:, None]])


def read_action_stats(source: StrPath) -> Stats:
    """From an `.npz` with `action_mean` and `action_std`, or from the training dataset."""
    import h5py

    path = local_path(source)
    if h5py.is_hdf5(path) and "ep_len" in (file := open_hdf5(path)) and "action" in file:
        # Upstream takes every row without NaN, also the false last one of some recorders.
        with reading(path):
            actions = np.asarray(file["action"]).reshape(len(file["action"]), -1)
        return _summarise(actions[~np.isnan(actions).any(1)])
    if not zipfile.is_zipfile(path) or not {"action_mean", "action_std"} <= set(
        arrays := Npz(path)
    ):
        return stats_of(load_episodes(path))
    mean, std = (arrays[f"action_{name}"].ravel().astype(np.float32) for name in ("mean", "std"))
    if mean.shape != std.shape or not np.isfinite([mean, std]).all() or (std < 0).any():
        raise InputError(
            f"{path}: action_mean and action_std need one finite number for each action "
            "dimension, and no negative std."
        )
    return {"mean": mean, "std": np.maximum(std, np.float32(_STD_FLOOR))}
