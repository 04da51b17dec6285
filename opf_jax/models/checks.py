"""Check what a model's functions return, and name the function if it is wrong.

The checks read only shapes and types, so they serve JAX arrays and Torch tensors alike. `batch` is
the leading axes that every array must have: none for one item, and (n,) for a batch.
"""

import inspect
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax

from opf_jax.errors import InputError
from opf_jax.kernel.choices import HEADS
from opf_jax.kernel.numerics.arrays import PyTree

Shape = tuple[int, ...]


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype")


def describe(tree: PyTree) -> str:
    """Spell the types and shapes of a pytree, such as {'mean': float32[8]}."""

    def of_leaf(leaf: Any) -> str:
        if not _is_array(leaf):
            return f"a {type(leaf).__name__}"
        return f"{str(leaf.dtype).removeprefix('torch.')}{list(leaf.shape)}"

    leaves, structure = jax.tree.flatten(tree)
    if jax.tree_util.treedef_is_leaf(structure):
        return of_leaf(leaves[0]) if leaves else repr(tree)
    pattern = str(structure).removeprefix("PyTreeDef(").removesuffix(")")
    for leaf in leaves:
        pattern = pattern.replace("*", of_leaf(leaf), 1)
    return pattern


def wrong_result(function: str, returned: PyTree, expected: str) -> InputError:
    return InputError(f"{function} returned {describe(returned)}, but it must return {expected}.")


def _in_batch(what: str, batch: Shape) -> str:
    return f"{what}, with the leading axes {list(batch)}" if batch else what


def check_arrays(function: str, returned: PyTree, batch: Shape = ()) -> PyTree:
    """Require an array, or a pytree of them. A single item may hold Python's numbers too."""
    leaves = jax.tree.leaves(returned)

    def fits(leaf: Any) -> bool:
        if not _is_array(leaf):
            return not batch and isinstance(leaf, int | float)
        return tuple(leaf.shape[: len(batch)]) == batch

    if not leaves or not all(map(fits, leaves)):
        expected = _in_batch("an array, or a dict or tuple of arrays", batch)
        raise wrong_result(function, returned, expected)
    return returned


def _is_float(leaf: Any) -> bool:
    return "float" in str(leaf.dtype)


def check_state(function: str, returned: PyTree, state: PyTree) -> None:
    """Require a state like the one that the function was given. Its float types may differ."""

    def alike(new: Any, old: Any) -> bool:
        if not _is_array(new):
            return isinstance(new, int | float) and not old.shape
        same_kind = new.dtype == old.dtype or (_is_float(new) and _is_float(old))
        return same_kind and new.shape == old.shape

    new_leaves, new_structure = jax.tree.flatten(returned)
    old_leaves, old_structure = jax.tree.flatten(state)
    same_structure = operator.eq(new_structure, old_structure)
    if not same_structure or not all(map(alike, new_leaves, old_leaves)):
        raise wrong_result(function, returned, f"a state like its input, {describe(state)}")


def _is_scalar(returned: Any, batch: Shape) -> bool:
    if not _is_array(returned):
        return not batch and isinstance(returned, int | float)
    has_batch = tuple(returned.shape[: len(batch)]) == batch
    return has_batch and math.prod(returned.shape) == math.prod(batch)


def check_scalar(function: str, returned: Any, batch: Shape = ()) -> Any:
    if not _is_scalar(returned, batch):
        raise wrong_result(function, returned, _in_batch("one number for each state", batch))
    return returned


def check_heads(returned: Any, batch: Shape = ()) -> dict[str, Any]:
    is_right = isinstance(returned, Mapping) and all(
        name in HEADS and _is_scalar(head, batch) for name, head in returned.items()
    )
    if not is_right:
        expected = _in_batch("a dict of scalars named 'reward' or 'value'", batch)
        raise wrong_result("heads", returned, f"{expected}; pass anything else as a Functional")
    return dict(returned)


def wants_key(function: Callable[..., Any], num_arguments: int) -> bool:
    """Return whether a function has a required parameter named `key` after its usual arguments."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):  # Built-in functions may have no signature.
        return False
    key = parameters.get("key")
    if key is None or key.default is not key.empty:
        return False
    return key.kind is key.KEYWORD_ONLY or list(parameters).index("key") >= num_arguments
