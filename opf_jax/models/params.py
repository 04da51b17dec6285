"""Parameters of any kind as an argument of `jit`, also modules that hold functions and sizes."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.numerics.arrays import Array, PyTree, compiled

_LARGEST_PACKED = 16 << 20  # In bytes. A larger array is worth a transfer of its own.


def _is_traced(path: tuple[Any, ...], leaf: Any) -> bool:
    """Tell the weights from the leaves that are part of the program."""
    if isinstance(leaf, int):
        # An integer or boolean field of a module is a size or a switch, which must be concrete.
        return not (path and isinstance(path[-1], jax.tree_util.GetAttrKey))
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind not in "OSU"
    return isinstance(leaf, float | complex | jax.Array | jax.ShapeDtypeStruct)


@dataclass(frozen=True)
class Params:
    """A pytree of parameters, split into arrays that are traced and other leaves that are static.

    Both lists have an entry for each leaf, which is None in the list that the leaf is not in.
    """

    arrays: list[Any]
    static: tuple[Any, ...]
    structure: Any

    @classmethod
    def split(cls, tree: PyTree) -> "Params":
        entries, structure = jax.tree_util.tree_flatten_with_path(tree)
        arrays = [leaf if _is_traced(path, leaf) else None for path, leaf in entries]
        static = tuple(None if _is_traced(path, leaf) else leaf for path, leaf in entries)
        return cls(arrays, static, structure)

    def join(self) -> PyTree:
        """Return the tree that was split."""
        pairs = zip(self.arrays, self.static, strict=True)
        leaves = [static if array is None else array for array, static in pairs]
        return jax.tree.unflatten(self.structure, leaves)


jax.tree_util.register_dataclass(
    Params, data_fields=["arrays"], meta_fields=["static", "structure"]
)


class _Layout(NamedTuple):
    """An array's shape as it lies in memory, and the transposition that gives the array."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]


@partial(compiled, static_argnums=1)
def _unpacked(buffer: Array, layouts: tuple[_Layout, ...]) -> list[jax.Array]:
    edges = np.cumsum([math.prod(layout.shape) for layout in layouts])[:-1]
    parts = zip(jnp.split(buffer, edges), layouts, strict=True)
    return [part.reshape(layout.shape).transpose(layout.axes) for part, layout in parts]


def send_packed(params: Params) -> Params:
    """Send the small float32 weights as one buffer, which the device takes apart and transposes.

    That spares an accelerator's host a transposition and a transfer for each array.
    """
    packed: dict[int, np.ndarray] = {}
    layouts = []
    for number, leaf in enumerate(params.arrays):
        if type(leaf) is np.ndarray and leaf.dtype == np.float32 and leaf.nbytes <= _LARGEST_PACKED:
            in_memory = sorted(range(leaf.ndim), key=lambda axis: -leaf.strides[axis])
            packed[number] = leaf.transpose(in_memory)
            axes = tuple(map(in_memory.index, range(leaf.ndim)))
            layouts.append(_Layout(packed[number].shape, axes))
    if not packed:
        return params
    buffer = np.concatenate(list(packed.values()), axis=None)
    sent = dict(zip(packed, _unpacked(buffer, tuple(layouts)), strict=True))
    return replace(params, arrays=[sent.get(n, leaf) for n, leaf in enumerate(params.arrays)])


def put_params(tree: PyTree, device: Any = None) -> PyTree:
    """Transfer the arrays among some parameters to a device, and leave the rest alone."""
    return jax.device_put(Params.split(tree), device).join()
