"""A checkpoint's file, which is opened once however many architectures look at it."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.architectures.state_dict import StateDict
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.inert_pickle import Record
from opf_jax.files.paths import existing_file
from opf_jax.files.pickle_file import PickleFile, is_plain_pickle
from opf_jax.files.torch_file import TorchFile
from opf_jax.files.weights import is_safetensors, read_safetensors

_USUAL_PREFIXES = ("", "model.", "state_dict.model.", "state_dict.")


def _unwrapped(name: str) -> str:
    """Remove what `torch.compile` and the data-parallel wrappers put into a key."""
    return re.sub(r"(?<![^.])(_orig_mod|module)\.", "", name)


def _label(prefix: str) -> str:
    """Spell a prefix as --weights takes it. The file's top level is a dot."""
    return prefix.removesuffix(".") or "."


class CheckpointFile:
    """The tensors of a Torch or safetensors file, by their dotted names.

    A plain pickle or a folder has none, and is left to the architectures.

    Attributes:
        pickled: The file's content, if it is a plain pickle.
        flags: What had to be assumed in choosing among several sets of weights.
    """

    def __init__(self, path: Path, weights_key: str | None = None) -> None:
        self.path = path
        self.flags: list[Flag] = []
        self._weights_key = weights_key
        self._is_safetensors = not path.is_dir() and is_safetensors(existing_file(path))
        self.pickled: PickleFile | None = None
        self._file: TorchFile | None = None
        if not (path.is_dir() or self._is_safetensors):
            if is_plain_pickle(path):
                self.pickled = PickleFile(path)
            else:
                self._file = TorchFile(path)

    @cached_property
    def tensors(self) -> dict[str, np.ndarray]:
        found = read_safetensors(self.path) if self._is_safetensors else {}
        if self._file is not None:
            found = self._file.tensors()
        return {_unwrapped(name): tensor for name, tensor in found.items()}

    def prefixes_of(self, marker: str) -> list[str]:
        """List the prefixes under which a tensor has the name `marker`."""
        names = [name for name in self.tensors if f".{name}".endswith(f".{marker}")]
        return [name.removesuffix(marker) for name in names]

    def _choose(self, prefixes: list[str]) -> str:
        labels = listed([_label(prefix) for prefix in prefixes], 10)
        if self._weights_key:
            for prefix in sorted(prefixes, key=len):
                if f"{_label(prefix)}.".startswith(f"{self._weights_key}."):
                    return prefix
            raise InputError(
                f"{self.path}: it has no --weights {self._weights_key}, only {labels}."
            )
        usual = [prefix for prefix in _USUAL_PREFIXES if prefix in prefixes]
        if len(prefixes) == 1:
            return prefixes[0]
        if not usual:
            raise InputError(
                f"{self.path}: it holds several models; choose one with --weights: {labels}."
            )
        message = (
            f"The file holds several sets of weights ({labels}), and {_label(usual[0])} was taken. "
            "--weights chooses another."
        )
        self.flags.append(Flag("several_weights", message))
        return usual[0]

    def state_dict(self, marker: str) -> StateDict:
        """Return the tensors of the model that has one named `marker`, without their prefix."""
        prefix = self._choose(self.prefixes_of(marker))
        names = [name for name in self.tensors if name.startswith(prefix)]
        tensors = {name.removeprefix(prefix): self.tensors[name] for name in names}
        return StateDict(self.path, tensors)

    def verify(self, state: StateDict) -> None:
        """Hold the tensors that were taken from `state` against the file's checksums."""
        if self._file is not None:
            self._file.verify(state.taken.values())

    def pickled_modules(self) -> dict[str, Any]:
        """Return the submodules of a model that was pickled whole, as inert records."""
        if self._file is None or not isinstance(self._file.root, Record):
            return {}
        return dict(self._file.walk(self._file.root))
