"""Every metric as a function of sums over anchors, which is what makes the bootstrap a product."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.functionals import Layout, Point
from opf_jax.kernel.numerics.moments import Moments
from opf_jax.kernel.numerics.safe import ratio, root


class SquaredErrors(NamedTuple):
    """The squared errors of one prediction, or their sums or means over many."""

    functionals: jax.Array  # [K]
    bellman: jax.Array  # This is the error of r + γV.
    latent: jax.Array  # This is the mean over the latent's dimensions.
    kernel: jax.Array  # This is the sum over the latent's standardised dimensions.


def squared_errors(
    layout: Layout, discount: jax.Array, predicted: Point, true: Point, latents: Moments
) -> SquaredErrors:
    """Compare one prediction with the truth. `latents` describes all anchors' true latents."""
    gap = predicted.functionals - true.functionals
    reward, value = layout.head("reward"), layout.head("value")
    has_both_heads = reward is not None and value is not None
    backup_gap = gap[reward] + discount * gap[value] if has_both_heads else jnp.float32(0)
    distance = (predicted.latent - true.latent) ** 2
    return SquaredErrors(
        functionals=gap**2,
        bellman=backup_gap**2,
        latent=distance.mean(),
        kernel=(distance * latents.inverse_variance).sum(),
    )


def variance_from_means(mean: jax.Array, mean_square: jax.Array, usable: jax.Array) -> jax.Array:
    """Give σ² [K] in one resample, and NaN for a functional that is constant in it.

    The terms are centred on the whole sample, so only such a functional cancels to rounding.
    """
    variance = mean_square - mean**2
    return jnp.where(usable & (variance > 1e-5 * mean_square), variance, jnp.nan)


class Metrics:
    """A model's metrics: the operator error on each of `sets`, then the unnormalised errors.

    They travel as one vector [M], because every separate array costs compile time.
    """

    def __init__(self, layout: Layout, sets: Mapping[str, Any]) -> None:
        self._layout = layout
        self._weights = jnp.stack(list(sets.values()))
        reward, value = layout.head("reward"), layout.head("value")
        names = [*sets, "latent_mse", "kernel_divergence"]
        if reward is not None:
            names.append("reward_error")
        if value is not None:
            names.append("value_only_error")
        if reward is not None and value is not None:
            names.append("bellman_residual")
        self.names = tuple(names)

    def _operator_errors(self, errors: SquaredErrors, variance: jax.Array) -> jax.Array:
        weights = jnp.where(jnp.isnan(variance)[None], 0, self._weights)
        squared = jnp.where(weights > 0, ratio(errors.functionals, variance)[None], 0)
        return root(ratio((weights * squared).sum(1), weights.sum(1)))

    def _unnormalised(self, errors: SquaredErrors, variance: jax.Array) -> dict[str, jax.Array]:
        # A constant head has no unnormalised error either, or an untrained one would look perfect.
        of_heads = jnp.where(jnp.isnan(variance), jnp.nan, errors.functionals)
        reward, value = self._layout.head("reward"), self._layout.head("value")
        found = {"latent_mse": errors.latent, "kernel_divergence": root(errors.kernel)}
        if reward is not None:
            found["reward_error"] = root(of_heads[reward])
        if value is not None:
            found["value_only_error"] = root(of_heads[value])
        if reward is not None and value is not None:
            # A sparse reward is often constant on some episodes, and the value still tells.
            constant = jnp.isnan(variance[value])
            found["bellman_residual"] = jnp.where(constant, jnp.nan, root(errors.bellman))
        return found

    def __call__(self, errors: SquaredErrors, variance: jax.Array) -> jax.Array:
        """Give the metrics [M] from mean errors and σ² [K]. What is left out has a σ² of NaN."""
        unnormalised = jnp.stack(list(self._unnormalised(errors, variance).values()))
        return jnp.concatenate([self._operator_errors(errors, variance), unnormalised])

    def names_under(self, prefixes: list[str]) -> tuple[str, ...]:
        """Name the entries of several vectors of metrics that were joined, each by its prefix."""
        return tuple(prefix + name for prefix in prefixes for name in self.names)
