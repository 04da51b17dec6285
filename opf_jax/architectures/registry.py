"""The list of the built-in architectures."""

import os
from importlib import import_module
from pathlib import Path

from opf_jax.architectures.interface import Architecture, Option, Save
from opf_jax.errors import InputError

_FOLDERS = (
    "tdmpc2",
    "lewm",
    "dreamerv3",
    "dreamerv3_torch",
    "tdmpc2_jax",
    "newt",
)
ARCHITECTURES: list[Architecture] = [
    import_module(f"{__package__}.{folder}").ARCHITECTURE for folder in _FOLDERS
]
_WEIGHTS = Option(
    name="weights",
    meaning="The key of the weights to take, such as ema, if a checkpoint has several sets.",
    is_text=True,
    affects_acting=True,
)


def architecture_named(name: str) -> Architecture:
    for architecture in ARCHITECTURES:
        if architecture.name == name:
            return architecture
    raise InputError(f"This release has no architecture named {name!r}; upgrade opf-jax.")


def architecture_options() -> dict[str, Option]:
    """Return the options of all architectures and the one that they share, by their keywords."""
    options = [option for architecture in ARCHITECTURES for option in architecture.options]
    return {option.name: option for option in [_WEIGHTS, *options]}


def save_at(path: Path) -> Save | None:
    """Describe the save of a training run that a path stands for, if it does."""
    path = Path(os.path.abspath(path))  # A save is told by the names of the folders above it.
    saves = (architecture.save_at(path) for architecture in ARCHITECTURES)
    return next(filter(None, saves), None)


def companion_names() -> tuple[str, ...]:
    """List the files that some architecture reads from beside a checkpoint."""
    return tuple(name for architecture in ARCHITECTURES for name in architecture.companions)
