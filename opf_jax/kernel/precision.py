"""The precision of the matrix products inside a model's networks."""

from contextlib import AbstractContextManager

import jax

from opf_jax.kernel.choices import Precision

_JAX_NAMES = {"float32": "highest", "tf32": "tensorfloat32", "bfloat16": "bfloat16"}


def products_in(precision: Precision) -> AbstractContextManager[None]:
    """Trace the products that ask for no precision of their own with this one."""
    return jax.default_matmul_precision(_JAX_NAMES[precision])
