"""Read the settings that LeWM's shapes do not give, from its pickled modules or its config."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from opf_jax.architectures.checkpoint_file import CheckpointFile
from opf_jax.architectures.lewm import CONFIG_NAMES
from opf_jax.errors import InputError
from opf_jax.files.inert_pickle import Record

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
    own = _settings(
        encoder_heads=_lookup(modules.get("encoder"), "config.num_attention_heads"),
        predictor_heads=_lookup(modules.get("predictor.transformer.layers.0.attn"), "heads"),
        image_size=_lookup(modules.get("encoder"), "config.image_size"),
    )
    for name in CONFIG_NAMES:
        if file.path.with_name(name).is_file():
            return own.over(_from_config(file.path.with_name(name)))
    return own
