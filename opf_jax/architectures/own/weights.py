"""Count and digest the weights of a user's model, in either framework."""

import sys
import uuid
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from logging import Logger
from numbers import Number
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import jax
import numpy as np

from opf_jax.architectures.checkpoint import count_parameters
from opf_jax.files.digests import array_digest
from opf_jax.kernel.numerics.arrays import as_numpy
from opf_jax.models.model import AnyModel, TorchWorldModel

# These are told by their `repr`. A logger would lead to all of the process's other loggers.
_PLAIN = (NoneType, Number, str, bytes, PurePath, Enum, range, np.dtype, type, ModuleType, Logger)


def count_weights(model: AnyModel, params: Any) -> int:
    if not isinstance(model, TorchWorldModel):
        return count_parameters(params)
    from opf_jax.models.torch_calls import parameters_in

    return sum(parameter.numel() for parameter in parameters_in(params))


def _text(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(errors="backslashreplace"), np.uint8)


def _tensor_arrays(tensor: Any) -> list[np.ndarray]:
    import torch

    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return []
    dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    content = dense.cpu().resolve_conj().contiguous().reshape(-1).view(torch.uint8)
    return [_text(f"{tensor.dtype}{tensor.shape}"), content.numpy()]


def _leaf_arrays(node: Any) -> list[np.ndarray] | None:
    """Return the content of an array, a tensor or a plain value, or None for anything else."""
    if isinstance(node, jax.Array):
        return [as_numpy(node)]
    if isinstance(node, np.ndarray | np.generic) and not node.dtype.hasobject:
        return [np.asarray(node)]
    torch = sys.modules.get("torch")  # A JAX model does not import it.
    if torch and isinstance(node, torch.Tensor):
        return _tensor_arrays(node)
    return [_text(repr(node))] if isinstance(node, _PLAIN) else None


def _module_parts(module: Any) -> list[tuple[str, Any]]:
    """List a Torch module's weights and attributes, without Torch's hooks and its mode."""
    torchs_attributes = vars(sys.modules["torch"].nn.Module())
    return [
        *module.named_parameters(recurse=False),
        *module.named_buffers(recurse=False),
        *module.named_children(),
        *(item for item in vars(module).items() if item[0] not in torchs_attributes),
    ]


def _closure(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents


def _parts(node: Any) -> list[Any]:
    """List what a container or an object holds, each part with its key or name."""
    torch = sys.modules.get("torch")
    if torch and isinstance(node, torch.nn.Module):
        return _module_parts(node)
    if isinstance(node, Mapping):
        with suppress(Exception):  # A configuration may refuse to read a value that is unset.
            return sorted(node.items(), key=lambda item: repr(item[0]))
    if isinstance(node, set | frozenset):
        return sorted(node, key=repr)
    if isinstance(node, list | tuple | deque):
        return list(node)
    if isinstance(node, np.ndarray):
        return [node.tolist()]
    if isinstance(node, FunctionType):
        return [node.__qualname__, node.__defaults__, *_closure(node)]
    if isinstance(node, MethodType):
        return [node.__func__, node.__self__]
    if isinstance(node, partial):
        return [node.func, node.args, node.keywords]
    leaves = jax.tree.leaves(node, is_leaf=lambda inner: inner is not node)
    if not any(leaf is node for leaf in leaves):
        return leaves  # A registered pytree, whose static fields are part of the program.
    return [object.__getstate__(node)]  # Its `__dict__` and its `__slots__`.


def _arrays(weights: Any) -> Iterator[np.ndarray]:
    # Each container is held on to, since Python reuses the `id` of one that has been freed.
    visited: dict[int, tuple[int, Any]] = {}
    pending = [weights]
    while pending:
        node = pending.pop()
        if (arrays := _leaf_arrays(node)) is not None:
            yield from arrays
        elif id(node) in visited:
            yield _text(f"container {visited[id(node)][0]}")
        else:
            visited[id(node)] = len(visited), node
            parts = _parts(node)
            yield _text(f"{type(node).__name__}[{len(parts)}]")
            pending += parts


def weights_digest(weights: Any) -> str:
    """Digest all arrays, tensors and plain values in what `load` returned, at any depth."""
    try:
        return array_digest(_arrays(weights))
    except Exception:  # An object of the user's may raise anything. Nothing is then reused.
        return uuid.uuid4().hex
