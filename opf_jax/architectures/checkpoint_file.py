"""A checkpoint's file, which is opened once however many architectures look at it."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.architectures.state_dict import StateDict
from opf_jax.errors import InputError
from opf_jax.files.inert_pickle import Record
from opf_jax.files.torch_file import TorchFile

SUFFIXES = (".pt", ".pth", ".ckpt")
_USUAL_HOMES = ("", "model.", "state_dict.model.", "state_dict.")


def _unwrapped(name: str) -> str:
    """Remove what `torch.compile` and the data-parallel wrappers put into a key."""
    return re.sub(r"(?<![^.])(_orig_mod|module)\.", "", name)


class CheckpointFile:
    """The tensors of a file, by their dotted names."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = TorchFile(path)

    @cached_property
    def tensors(self) -> dict[str, np.ndarray]:
        found = self._file.tensors(self._file.root)
        return {_unwrapped(name): tensor for name, tensor in found.items()}

    def homes_of(self, marker: str) -> list[str]:
        """List the prefixes under which a tensor has the name `marker`."""
        names = [name for name in self.tensors if f".{name}".endswith(f".{marker}")]
        return [name.removesuffix(marker) for name in names]

    def state_dict(self, marker: str) -> StateDict:
        """Give the tensors of the model that has a tensor named `marker`, without their prefix."""
        homes = self.homes_of(marker)
        usual = [home for home in _USUAL_HOMES if home in homes]
        if len(homes) > 1 and not usual:
            raise InputError(
                f"{self.path}: it holds several models, under {homes}; save one alone."
            )
        home = (usual or homes)[0]
        own = {name: tensor for name, tensor in self.tensors.items() if name.startswith(home)}
        return StateDict(self.path, {name.removeprefix(home): own[name] for name in own})

    def verify(self, state: StateDict) -> None:
        """Hold the tensors that were taken from `state` against the file's checksums."""
        self._file.verify(state.taken.values())

    def pickled_modules(self) -> dict[str, Any]:
        """Give the submodules of a model that was pickled whole, as inert records."""
        root = self._file.root
        return dict(self._file.walk(root)) if isinstance(root, Record) else {}
