"""Let the kernel run on arrays that are sharded over a mesh with explicit axes."""

from collections.abc import Callable
from typing import Any

import jax

from opf_jax.kernel.numerics.chunks import PyTree


def _explicit_mesh(arrays: PyTree) -> Any:
    """Find a mesh with explicit axes that is set, or that any of the arrays lies on."""
    if not hasattr(jax.sharding, "auto_axes"):  # Such axes are newer than the oldest JAX we allow.
        return None
    on_device = [leaf for leaf in jax.tree.leaves(arrays) if isinstance(leaf, jax.Array)]
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in on_device]
    meshes.append(jax.sharding.get_abstract_mesh())
    explicit = jax.sharding.AxisType.Explicit
    return next((mesh for mesh in meshes if explicit in mesh.axis_types), None)


def on_any_mesh(function: Callable[..., PyTree], *arrays: PyTree) -> PyTree:
    """Call a function under `jit`, and leave the sharding of all within it to the compiler.

    Explicit axes would ask for the sharding of every gather. The result is replicated.
    """
    mesh = _explicit_mesh(arrays)
    if mesh is None:
        return function(*arrays)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, out_sharding=jax.sharding.PartitionSpec())(*arrays)
