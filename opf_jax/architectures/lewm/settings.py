"""Read what LeWM's weights do not tell: some sizes, and the scale of its training actions.

The sizes are in its pickled modules or its config. No checkpoint holds the actions' scale.
"""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from opf_jax.architectures.checkpoint_file import CheckpointFile
from opf_jax.architectures.lewm import CONFIG_NAMES
from opf_jax.data.episodes import load_episodes
from opf_jax.errors import InputError
from opf_jax.files.arrays import Npz, open_hdf5, reading
from opf_jax.files.inert_pickle import Record
from opf_jax.files.paths import StrPath, local_path
from opf_jax.kernel.episodes import Episodes

Stats = dict[str, np.ndarray]  # The "mean" and "std" of the actions.
_STD_FLOOR = 1e-8
_PRESET_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16, "huge": 16}


class Settings(NamedTuple):
    """None stands for a setting that the source does not give."""

    encoder_heads: int | None = None
    predictor_heads: int | None = None
    image_size: int | None = None
    frameskip: int | None = None

    def over(self, other: "Settings") -> "Settings":
        """Fill the gaps in these settings from `other`."""
        return Settings(*(mine or theirs for mine, theirs in zip(self, other, strict=True)))


def _lookup(tree: Any, *paths: str) -> Any:
    """Find the first value at these dotted paths. Hydra's plain `${a.b}` is followed once."""

    def at(path: str) -> Any:
        node = tree
        for key in path.split("."):
            node = node.state if isinstance(node, Record) else node
            node = node.get(key) if isinstance(node, dict) else None
        return node

    for path in paths:
        value = at(path)
        if isinstance(value, str) and value.startswith("${"):
            value = at(value[2:-1])
        if isinstance(value, int | str):
            return value
    return None


def _settings(**values: Any) -> Settings:
    usable = {name: value for name, value in values.items() if isinstance(value, int) and value > 0}
    return Settings(**usable)


def _from_config(path: Path) -> Settings:
    try:
        tree = (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_bytes())
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path}: cannot be parsed ({cause}); mend or remove it.") from error

    def find(path: str, *older: str) -> Any:
        return _lookup(tree, f"model.{path}", path, *older)

    preset = _PRESET_HEADS.get(find("encoder.size", "encoder_scale"))
    return _settings(
        encoder_heads=find("encoder.num_attention_heads") or preset,
        predictor_heads=find("predictor.heads"),
        image_size=find("encoder.image_size", "img_size"),
        frameskip=find("data.dataset.frameskip"),
    )


def read_settings(file: CheckpointFile) -> Settings:
    """Read what a pickled model says of itself, and then what the config beside it says."""
    modules = file.pickled_modules()
    pickled = _settings(
        encoder_heads=_lookup(modules.get("encoder"), "config.num_attention_heads"),
        predictor_heads=_lookup(modules.get("predictor.transformer.layers.0.attn"), "heads"),
        image_size=_lookup(modules.get("encoder"), "config.image_size"),
    )
    for name in CONFIG_NAMES:
        if file.path.with_name(name).is_file():
            return pickled.over(_from_config(file.path.with_name(name)))
    return pickled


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
