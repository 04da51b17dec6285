"""The paper's formula, for functionals that have been computed already."""

from typing import Any

import jax
import jax.numpy as jnp

from opf_jax.errors import InputError
from opf_jax.kernel.numerics.moments import Moments
from opf_jax.kernel.numerics.safe import ratio, root


@jax.jit
def operator_error(predicted: Any, target: Any) -> jax.Array:
    """Compute the operator error of `predicted` functionals [N, K] against their `target` [N, K].

    Each functional's error is RMS(predicted - target) / std(target) over the N anchors, and the
    result is the RMS of those. A functional whose target is constant is left out, and if all are,
    the result is NaN. Vectors [N] stand for one functional.
    """
    if predicted.shape != target.shape or target.ndim not in (1, 2) or len(target) < 2:
        raise InputError(
            "predicted and target need the same shape (anchors, functionals), with at least two "
            f"anchors, but they have {predicted.shape} and {target.shape}."
        )
    predicted = predicted.astype(jnp.float32).reshape(len(target), -1)
    target = target.astype(jnp.float32).reshape(len(target), -1)
    spread = Moments(target.mean(0), target.var(0))
    squared_errors = ((predicted - target) ** 2).mean(0) * spread.inverse_variance
    return root(ratio(squared_errors.sum(), spread.varies.sum()))
