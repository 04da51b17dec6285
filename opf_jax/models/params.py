"""Parameters of any kind as an argument of `jit`, also modules that hold functions and sizes."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from opf_jax.kernel.numerics.arrays import PyTree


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


def put_params(tree: PyTree, device: Any = None) -> PyTree:
    """Transfer the arrays among some parameters to a device, and leave the rest alone."""
    return jax.device_put(Params.split(tree), device).join()
