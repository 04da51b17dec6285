"""Operations that work alike on NumPy arrays and on traced ones."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

Array = Any  # NumPy's or JAX's
PyTree = Any
Function = TypeVar("Function", bound=Callable[..., Any])
_WITHOUT_TUNING = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def is_traced(tree: PyTree) -> bool:
    kinds = set(map(type, jax.tree.leaves(tree)))  # A model has hundreds of leaves, of few kinds.
    return any(issubclass(kind, jax.core.Tracer) for kind in kinds)


def namespace(*trees: PyTree) -> Any:
    """Return `jax.numpy` if any leaf is a JAX array, and otherwise NumPy."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def fetch(tree: PyTree) -> PyTree:
    """Bring arrays to the host, unless they are traced."""
    return tree if is_traced(tree) else jax.device_get(tree)


def as_numpy(leaf: Any) -> np.ndarray:
    """Return a leaf's content on the host, also that of a random key."""
    is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(leaf) if is_key else leaf)


def keep(tree: PyTree) -> PyTree:
    """View results on a CPU as NumPy arrays, which can be indexed without compiling anything."""

    def view(leaf: Array) -> Array:
        is_plain = isinstance(leaf, jax.Array) and isinstance(leaf.dtype, np.dtype)
        is_on_cpu = (
            is_plain and not is_traced(leaf) and next(iter(leaf.devices())).platform == "cpu"
        )
        return np.asarray(leaf) if is_on_cpu else leaf

    return jax.tree.map(view, tree)


def constant(tree: PyTree) -> PyTree:
    """Stop gradients, and leave NumPy arrays as they are."""
    return jax.lax.stop_gradient(tree) if is_traced(tree) else tree


@cache
def _quick_compilation() -> dict[str, Any]:
    """Return the keywords of `jit` that spare a GPU its slow search for kernels."""
    if jax.default_backend() == "gpu":
        with suppress(TypeError, ValueError, RuntimeError):  # Another JAX may lack these options.
            jax.jit(lambda: 0, compiler_options=_WITHOUT_TUNING).lower().compile()
            return {"compiler_options": _WITHOUT_TUNING}
    return {}


def compiled(function: Function, **jit_options: Any) -> Function:
    """Like `jax.jit`, for the small programs that a loop on the host calls."""
    nested = jax.jit(function, **jit_options)
    # Only an outermost `jit` may have compiler options.
    outermost = cache(lambda: jax.jit(function, **jit_options, **_quick_compilation()))

    @wraps(function)
    def call(*arguments: Any) -> Any:
        is_outermost = _quick_compilation() and not is_traced(arguments)
        return (outermost() if is_outermost else nested)(*arguments)

    return cast(Function, call)


def light(function: Function, **jit_options: Any) -> Function:
    """Run a function in NumPy on a CPU, where compiling it would take longer than all its calls.

    On an accelerator it is compiled, so that its arrays stay there.
    """
    on_device = compiled(function, **jit_options)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        arguments = keep(arguments)
        return (function if namespace(arguments) is np else on_device)(*arguments)

    return cast(Function, call)


@compiled
def _row(array: jax.Array, index: Array) -> jax.Array:
    return array[index]


def take(tree: PyTree, index: PyTree) -> PyTree:
    """Index every leaf along its leading axes."""

    def of_leaf(leaf: Array) -> Array:
        # Eager indexing on a device is slow, and compiles a program for each index.
        is_eager = type(index) is int and isinstance(leaf, jax.Array) and not is_traced(leaf)
        return _row(leaf, index) if is_eager else leaf[index]

    return jax.tree.map(of_leaf, tree)


def stack(trees: list[PyTree], axis: int = 0) -> PyTree:
    """Stack trees of one structure along a new axis."""
    return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves, axis), *trees)


def concatenate(trees: list[PyTree], axis: int = 0) -> PyTree:
    return jax.tree.map(lambda *leaves: namespace(leaves).concatenate(leaves, axis), *trees)


def zeros_like_shapes(shapes: PyTree) -> PyTree:
    """Make arrays of zeros from the shapes that `eval_shape` returned."""
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


def merge_leading_axes(tree: PyTree) -> PyTree:
    return jax.tree.map(
        lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:]), tree
    )


def as_matrix(batch: PyTree) -> Array:
    """Join the leaves [N, ...] of a batch into float32 rows [N, D]."""
    columns = [leaf.reshape(len(leaf), -1).astype(np.float32) for leaf in jax.tree.leaves(batch)]
    return concatenate(columns, axis=1)


def all_finite(tree: PyTree) -> Array:
    """Return whether no floating-point leaf holds NaN or inf."""
    xp = namespace(tree)
    # Leaves of one shape share a reduction, since each reduction costs compile time.
    by_shape: dict[tuple[int, ...], Array] = {}
    for leaf in jax.tree.leaves(tree):
        if jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.inexact):
            shape = np.shape(leaf)
            by_shape[shape] = by_shape.get(shape, True) & xp.isfinite(leaf)
    return xp.array([True, *(finite.all() for finite in by_shape.values())]).all()


def matmul(left: Array, right: Array) -> Array:
    """Multiply in full float32, which accelerators do only on request."""
    if namespace(left, right) is np:
        return left @ right
    return jnp.matmul(left, right, precision="highest")


# Metrics travel in one vector. The gradient of one passes through all the others, times zero, so a
# single infinite slope among them would make it NaN. Roots and ratios therefore have finite slopes.


def root(square: Array) -> Array:
    """Return the square root, with a slope of 0 at 0 and at NaN."""
    xp, is_positive = namespace(square), square > 0
    return xp.where(is_positive, xp.sqrt(xp.where(is_positive, square, 1)), constant(square))


def ratio(top: Array, bottom: Array) -> Array:
    """Divide by a positive number. Dividing by anything else gives NaN, with a slope of 0."""
    xp, is_positive = namespace(top, bottom), bottom > 0
    return xp.where(is_positive, top / xp.where(is_positive, bottom, 1), xp.nan)


def inverse_root(values: Array) -> Array:
    """Return 1/√x for positive values, and 0 for the others."""
    xp, is_positive = namespace(values), values > 0
    return xp.where(is_positive, 1 / xp.sqrt(xp.where(is_positive, values, 1)), 0)
