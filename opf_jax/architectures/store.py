"""Converted checkpoints: a Flax parameter tree in Orbax.

A folder holds `opf.json`, with the format version, architecture, configuration, source digest and
flags, and `params/`, the tree. Keeping the description out of Orbax's own metadata lets any
Orbax version read it, and lets a sweep recognise the folder without importing Orbax.
"""

import json
from pathlib import Path

from opf_jax.architectures.checkpoint import Weights
from opf_jax.architectures.registry import architecture_named
from opf_jax.errors import Flag, InputError
from opf_jax.files.orbax_folders import restore_tree, save_tree
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import atomic, output_path

FORMAT = 1
DESCRIPTION = "opf.json"


def is_converted(path: Path) -> bool:
    return (path / DESCRIPTION).is_file()


def save(path: StrPath, weights: Weights, source_digest: str | None = None) -> None:
    """Write a new folder, whole or not at all."""
    target = output_path(path)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target}: already exists; remove it or choose another folder.")
    description = {
        "format": FORMAT,
        "architecture": weights.architecture,
        "config": architecture_named(weights.architecture).store_config(weights.config),
        "source_digest": source_digest,
        "flags": [{"code": flag.code, "message": flag.message} for flag in weights.flags],
    }
    with atomic(target) as scratch:
        scratch.mkdir()
        save_tree(scratch / "params", weights.params)
        (scratch / DESCRIPTION).write_text(json.dumps(description, indent=2))


def frames_per_step(path: Path) -> int | None:
    """Return a converted checkpoint's action repeat, if its run's log counts simulator steps."""
    try:
        description = json.loads((path / DESCRIPTION).read_bytes())
        architecture = architecture_named(description["architecture"])
        config = architecture.restore_config(description["config"])
    except Exception:  # Another format has none, and a damaged folder fails when it is loaded.
        return None
    if not architecture.logs_simulator_steps:
        return None
    return architecture.training_env(config, None).action_repeat


def load(path: Path) -> Weights:
    """Read a folder that `save` wrote."""
    try:
        description = json.loads((path / DESCRIPTION).read_bytes())
        version = description["format"]
        if version == FORMAT:
            architecture = architecture_named(description["architecture"])
            config = architecture.restore_config(description["config"])
            flags = tuple(Flag(flag["code"], flag["message"]) for flag in description["flags"])
            params = restore_tree(path / "params")
            return Weights(architecture.name, config, params, flags)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Orbax wraps a failed read in a plain Exception.
        raise InputError(
            f"{path}: this converted checkpoint is damaged ({str(error)[:200]}); convert it again."
        ) from error
    raise InputError(f"{path}: its format is {version}, and this reads {FORMAT}; upgrade opf-jax.")
