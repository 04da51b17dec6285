"""Every metric as a function of sums over anchors, which is what makes the bootstrap a product.

One prediction's squared errors are a vector [K+3]: those of the K functionals, and then the three
below. Metrics are vectors too. Compiling costs time for every array, however small.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.chunks import Moments
from opf_jax.kernel.functionals import Readout

VARIANTS = ("", "persistence.", "shuffled_actions.")  # prefixes of the metrics' names
BELLMAN, LATENT, KERNEL = -3, -2, -1


class Point(NamedTuple):
    """What is read from one state."""

    latent: jax.Array  # [D]
    functionals: jax.Array  # [K]


def inverse_variance(latents: Moments) -> jax.Array:
    """1/σ² for each dimension, and 0 for a constant one."""
    return jnp.where(latents.varies, 1 / latents.variance, 0)


def compare(
    readout: Readout, discount: jax.Array, predicted: Point, true: Point, latents: Moments
) -> jax.Array:
    """The squared errors of one anchor; `latents` summarises the true latents of all anchors."""
    gap = predicted.functionals - true.functionals
    reward, value = readout.head("reward"), readout.head("value")
    backup = jnp.float32(0) if None in (reward, value) else gap[reward] + discount * gap[value]
    distance = (predicted.latent - true.latent) ** 2
    others = [backup**2, distance.mean(), (distance * inverse_variance(latents)).sum()]
    return jnp.concatenate([gap**2, jnp.stack(others)])


def variance_from_sums(mean: jax.Array, mean_square: jax.Array, usable: jax.Array) -> jax.Array:
    """σ² [K] of one resample, and NaN for a functional that is constant in it.

    The terms are centred on the whole sample, so only such a functional cancels to rounding.
    """
    variance = mean_square - mean**2
    return jnp.where(usable & (variance > 1e-5 * mean_square), variance, jnp.nan)


class Metrics:
    """A model's metrics: the operator error on each of `sets`, then the unnormalised errors."""

    def __init__(self, readout: Readout, sets: Mapping[str, Any]) -> None:
        reward, value = readout.head("reward"), readout.head("value")
        # Each error's place, and the heads that it needs. A constant head has no unnormalised
        # error either, or an untrained one would look perfect.
        candidates: dict[str, tuple[Any, list[Any]]] = {
            "latent_mse": (LATENT, []),
            "kernel_divergence": (KERNEL, []),
            "reward_error": (reward, [reward]),
            "value_only_error": (value, [value]),
            "bellman_residual": (BELLMAN, [reward, value]),
        }
        plain = {name: x for name, x in candidates.items() if None not in x[1]}
        self.names = (*sets, *plain)
        self._weights = jnp.stack(list(sets.values()))
        self._places = np.array([place % (readout.size + 3) for place, _ in plain.values()])
        self._needs = np.array([np.isin(np.arange(readout.size), x) for _, x in plain.values()])

    def __call__(self, errors: jax.Array, variance: jax.Array) -> jax.Array:
        """The metrics from mean errors and the functionals' σ² [K], NaN for those left out."""
        left_out = jnp.isnan(variance)[None]
        weights = jnp.where(left_out, 0, self._weights)
        terms = jnp.where(weights > 0, weights * (errors[:BELLMAN] / variance)[None], 0)
        plain = jnp.where((self._needs & left_out).any(1), jnp.nan, errors[self._places])
        squares = jnp.concatenate([terms.sum(1) / weights.sum(1), plain])
        return jnp.where(np.array(self.names) == "latent_mse", squares, jnp.sqrt(squares))

    def prefixed(self, variants: int) -> tuple[str, ...]:
        """The names of a flattened [variants, metrics] array."""
        return tuple(prefix + name for prefix in VARIANTS[:variants] for name in self.names)
