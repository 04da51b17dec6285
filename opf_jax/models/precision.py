"""The precision of the matrix products inside a model's networks."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from opf_jax.kernel.choices import Precision
from opf_jax.kernel.numerics.arrays import PyTree

_JAX_NAMES = {"float32": "highest", "tf32": "tensorfloat32", "bfloat16": "bfloat16"}
_NARROWED_FROM = 64  # A smaller product gains less than its conversion costs.
_QUICK_ON_CPUS_FROM = (0, 10)  # the oldest JAX whose bfloat16 products were measured
_CPU_INFO = Path("/proc/cpuinfo")


@cache
def gains_from(precision: Precision) -> bool:
    """Return whether this device has a faster way to multiply in this precision than in float32."""
    device = jax.local_devices()[0]
    if precision == "float32":
        return False
    if device.platform != "cpu":
        capability = str(getattr(device, "compute_capability", ""))
        return not capability.startswith(("5.", "6.", "7."))  # NVIDIA has both from 8.0 on.
    has_instructions = _CPU_INFO.exists() and "avx512_bf16" in _CPU_INFO.read_text()
    is_recent = jax.__version_info__ >= _QUICK_ON_CPUS_FROM
    return precision == "bfloat16" and has_instructions and is_recent


def _is_worth_narrowing(equation: Any) -> bool:
    """Pick the large float32 products that asked for no precision of their own."""
    if equation.primitive is not jax.lax.dot_general_p:
        return False
    (contracted, _), (batched, _) = equation.params["dimension_numbers"]
    inputs, output = [operand.aval for operand in equation.invars], equation.outvars[0].aval
    depth = math.prod(inputs[0].shape[axis] for axis in contracted)
    widths = [operand.size // max(depth, 1) for operand in inputs]
    return (
        equation.params["precision"] == (jax.lax.Precision.DEFAULT,) * 2
        and all(array.dtype == jnp.float32 for array in (*inputs, output))
        and not batched
        and min(depth, *widths) >= _NARROWED_FROM
    )


def _in_bfloat16(equation: Any) -> list[Any]:
    """Replace a product by one that rounds its inputs to bfloat16, and adds in float32."""

    def product(*operands: jax.Array) -> jax.Array:
        settings = equation.params | {"preferred_element_type": jnp.dtype("float32")}
        return equation.primitive.bind(*(x.astype(jnp.bfloat16) for x in operands), **settings)

    left, right, multiply = jax.make_jaxpr(product)(
        *(operand.aval for operand in equation.invars)
    ).eqns
    return [
        left.replace(invars=equation.invars[:1]),
        right.replace(invars=equation.invars[1:]),
        multiply.replace(outvars=equation.outvars),
    ]


def _narrowed(part: Any) -> Any:
    """Rewrite the products in a traced program, or in any parameter that may hold one."""
    if type(part) is tuple:
        return tuple(map(_narrowed, part))
    if hasattr(part, "jaxpr") and part.jaxpr is not part:
        return part.replace(jaxpr=_narrowed(part.jaxpr))
    if not hasattr(part, "eqns"):
        return part
    equations = []
    for equation in part.eqns:
        if _is_worth_narrowing(equation):
            equations += _in_bfloat16(equation)
        else:
            settings = {name: _narrowed(value) for name, value in equation.params.items()}
            equations.append(equation.replace(params=settings))
    return part.replace(eqns=equations)


def in_precision(precision: Precision, compute: Callable[[], PyTree]) -> PyTree:
    """Trace some code so that products which ask for no precision of their own get this one.

    JAX's name "bfloat16" means TF32 on a GPU and float32 on a CPU, so those products are rewritten.
    """
    with jax.default_matmul_precision(_JAX_NAMES[precision]):
        if precision != "bfloat16" or not gains_from(precision):
            return compute()
        program, shapes = jax.make_jaxpr(compute, return_shape=True)()
        results = jax.core.eval_jaxpr(_narrowed(program.jaxpr), program.consts)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)
