"""Take the tensors of a state dict as Flax layers."""

import re
from pathlib import Path
from typing import Any

import jax
import numpy as np

from opf_jax.errors import InputError

Tree = dict[str, Any]


class StateDict:
    """Named tensors, taken as Flax layers. Every shape is checked as it is taken.

    `shapes_from` says in messages where the expected shapes come from.
    """

    def __init__(
        self, path: Path, tensors: dict[str, np.ndarray], shapes_from: str = "the other weights"
    ) -> None:
        self._shapes_from = shapes_from
        self.path = path
        self.tensors = tensors
        self.taken: dict[str, np.ndarray] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def shape(self, name: str, rank: int) -> tuple[int, ...]:
        """Return the shape of a tensor that must exist, with `rank` axes and some content."""
        if name not in self.tensors:
            raise InputError(
                f"{self.path}: it has no plain tensor {name}; the checkpoint is incomplete, "
                "quantised or of a changed architecture."
            )
        shape = self.tensors[name].shape
        if len(shape) != rank or 0 in shape:
            raise InputError(f"{self.path}: {name} has the shape {shape}, but needs {rank} axes.")
        return shape

    def count(self, pattern: str) -> int:
        """Count how many of `pattern.format(0)`, `pattern.format(1)`, … exist without a gap."""
        return next(i for i in range(len(self.tensors) + 1) if pattern.format(i) not in self)

    def take(self, name: str, *shape: int) -> np.ndarray:
        """Take a tensor as float32, without a copy if it is that already."""
        if self.shape(name, len(shape)) != shape:
            raise InputError(
                f"{self.path}: {name} has the shape {self.tensors[name].shape}, but "
                f"{self._shapes_from} need {shape}; the architecture differs from upstream's."
            )
        tensor = self.taken[name] = self.tensors[name]
        if not jax.dtypes.issubdtype(tensor.dtype, np.floating):
            raise InputError(f"{self.path}: {name} is {tensor.dtype}; use unquantised weights.")
        with np.errstate(all="ignore"):
            return tensor.astype(np.float32, copy=False)

    def dense(self, name: str, inputs: int, outputs: int, *lead: int) -> Tree:
        """Take an `nn.Linear` as an `nn.Dense`, with any leading ensemble axes."""
        weight = self.take(f"{name}.weight", *lead, outputs, inputs)
        return {
            "kernel": weight.swapaxes(-1, -2),
            "bias": self.take(f"{name}.bias", *lead, outputs),
        }

    def conv(self, name: str, inputs: int, outputs: int, size: int) -> Tree:
        """Take an `nn.Conv2d` as an `nn.Conv`."""
        weight = self.take(f"{name}.weight", outputs, inputs, size, size)
        return {"kernel": weight.transpose(2, 3, 1, 0), "bias": self.take(f"{name}.bias", outputs)}

    def norm(self, name: str, *shape: int) -> Tree:
        """Take the scale and bias of a normalisation."""
        return {
            "scale": self.take(f"{name}.weight", *shape),
            "bias": self.take(f"{name}.bias", *shape),
        }

    def refuse_leftovers(self, networks: str, unused: str = "$^") -> None:
        """Refuse tensors inside the `networks` that were not taken: the maths would differ."""
        for name in sorted(self.tensors.keys() - self.taken.keys()):
            if re.match(networks, name) and not re.search(unused, name):
                raise InputError(
                    f"{self.path}: {name} has no place in upstream's architecture; score the "
                    "changed model through --model adapter.py."
                )
