"""Every metric as a function of sums over anchors, which is what makes the bootstrap a product."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.chunks import Moments
from opf_jax.kernel.functionals import Readout

VARIANTS = ("", "persistence.", "shuffled_actions.")  # prefixes of the metrics' names


class Point(NamedTuple):
    """What is read from one state."""

    latent: jax.Array  # [D]
    functionals: jax.Array  # [K]


class Errors(NamedTuple):
    """Squared errors of one prediction, or their sums or means over anchors."""

    functionals: jax.Array  # [K]
    bellman: jax.Array
    latent: jax.Array
    kernel: jax.Array


def inverse_variance(latents: Moments) -> jax.Array:
    """1/σ² for each dimension, and 0 for a constant one."""
    return jnp.where(latents.varies, 1 / latents.variance, 0)


def compare(
    readout: Readout, discount: jax.Array, predicted: Point, true: Point, latents: Moments
) -> Errors:
    """The errors of one anchor; `latents` summarises the true latents of all the anchors."""
    gap = predicted.functionals - true.functionals
    reward, value = readout.head("reward"), readout.head("value")
    backup = jnp.float32(0) if None in (reward, value) else gap[reward] + discount * gap[value]
    distance = (predicted.latent - true.latent) ** 2
    return Errors(gap**2, backup**2, distance.mean(), (distance * inverse_variance(latents)).sum())


def variance_from_sums(mean: jax.Array, mean_square: jax.Array, usable: jax.Array) -> jax.Array:
    """σ² [K] of one resample, and NaN for a functional that is constant in it.

    The terms are centred on the whole sample, so only such a functional cancels to rounding.
    """
    variance = mean_square - mean**2
    return jnp.where(usable & (variance > 1e-5 * mean_square), variance, jnp.nan)


def pooled(squared: jax.Array, weights: Any) -> jax.Array:
    """sqrt(Σ w e² / Σ w) over the last axis; NaN if no weight is positive."""
    return jnp.sqrt(jnp.where(weights > 0, weights * squared, 0).sum(-1) / weights.sum(-1))


def named_errors(
    readout: Readout, sets: Mapping[str, Any], errors: Errors, variance: jax.Array
) -> dict[str, jax.Array]:
    """The metrics from mean errors and the functionals' σ² [K], which is NaN for those left out."""
    usable = ~jnp.isnan(variance)
    weights = jnp.stack([jnp.where(usable, weights, 0) for weights in sets.values()])
    named = dict(zip(sets, pooled((errors.functionals / variance)[None], weights), strict=True))
    squares = {"kernel_divergence": errors.kernel}
    reward, value = readout.head("reward"), readout.head("value")
    # A constant head has no unnormalised error either, or an untrained one would look perfect.
    for name, column in (("reward_error", reward), ("value_only_error", value)):
        if column is not None:
            squares[name] = jnp.where(usable[column], errors.functionals[column], jnp.nan)
    if None not in (reward, value):
        squares["bellman_residual"] = jnp.where(usable[reward] & usable[value], errors.bellman, jnp.nan)
    return named | {name: jnp.sqrt(x) for name, x in squares.items()} | {"latent_mse": errors.latent}


def by_variant(named: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
    """Metrics whose leading axis runs over `VARIANTS`, under their prefixed names."""
    return {
        prefix + name: value
        for name, values in named.items()
        for prefix, value in zip(VARIANTS, values, strict=False)
    }
