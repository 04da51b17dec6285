"""LeWM's settings that shapes do not give: from its pickled modules or the config beside it."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from opf_jax.errors import InputError
from opf_jax.formats.inert_pickle import Record
from opf_jax.formats.torch_file import TorchFile

CONFIG_NAMES = ("config.json", "config.yaml")
_PRESET_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16, "huge": 16}


class Settings(NamedTuple):
    """None stands for a setting that the source does not give."""

    encoder_heads: int | None = None
    predictor_heads: int | None = None
    image_size: int | None = None
    frameskip: int | None = None

    def over(self, other: "Settings") -> "Settings":
        """These settings, with the gaps filled from `other`."""
        return Settings(*(mine or theirs for mine, theirs in zip(self, other, strict=True)))


def _lookup(tree: Any, *paths: str) -> Any:
    """The first value found at these dotted paths. Hydra's plain `${a.b}` is followed once."""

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


def _settings(*values: Any) -> Settings:
    return Settings(*(x if isinstance(x, int) and x > 0 else None for x in values))


def config_beside(weights: Path) -> Path | None:
    """The config file that training or the hub put next to the weights."""
    return next((p for name in CONFIG_NAMES if (p := weights.with_name(name)).is_file()), None)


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
        find("encoder.num_attention_heads") or preset,
        find("predictor.heads"),
        find("encoder.image_size", "img_size"),
        find("data.dataset.frameskip"),
    )


def read_settings(file: TorchFile) -> Settings:
    """What a pickled model says of itself, and then what the config beside the file says."""
    modules = dict(file.walk(file.root)) if isinstance(file.root, Record) else {}
    own = _settings(
        _lookup(modules.get("encoder"), "config.num_attention_heads"),
        _lookup(modules.get("predictor.transformer.layers.0.attn"), "heads"),
        _lookup(modules.get("encoder"), "config.image_size"),
    )
    config = config_beside(file.path)
    return own.over(_from_config(config)) if config else own
