"""Roots and ratios whose gradients are finite, even where their value is zero or missing.

Metrics travel in one vector. So the gradient of any of them passes through all the others, times
zero, and a single infinite slope among those would make it NaN.
"""

import jax
import jax.numpy as jnp


def root(square: jax.Array) -> jax.Array:
    """Take the square root, with a slope of 0 at 0 and at NaN."""
    is_positive = square > 0
    return jnp.where(
        is_positive, jnp.sqrt(jnp.where(is_positive, square, 1)), jax.lax.stop_gradient(square)
    )


def ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """Divide by a positive number. Dividing by anything else gives NaN, with a slope of 0."""
    is_positive = bottom > 0
    return jnp.where(is_positive, top / jnp.where(is_positive, bottom, 1), jnp.nan)
