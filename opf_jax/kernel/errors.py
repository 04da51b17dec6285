"""The formulas of docs/method.md, "Operator error" and "Reported beside it".

Every metric is a function of means over anchors, which is what makes the bootstrap a product. So
each formula comes in two halves: `squared_errors` for one anchor, and `metrics` for their means.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.errors import InputError
from opf_jax.kernel.functionals import Groups, Points
from opf_jax.kernel.numerics.arrays import Array, namespace, ratio, root
from opf_jax.kernel.numerics.moments import Moments
from opf_jax.kernel.scores import Named


class SquaredErrors(NamedTuple):
    """The squared errors of some predictions ẑ of z′, or their sums or means over many."""

    functionals: Array  # [..., K], (φ(ẑ) - φ(z′))²
    bellman: Array  # the same for r + γV
    latent: Array  # the mean over dimensions of (ẑ - z′)²
    kernel: Array  # the sum over dimensions of ((ẑ - z′) / σ)²


def squared_errors(
    predicted: Points, true: Points, true_latents: Moments, discount: Array
) -> SquaredErrors:
    """Return the errors [N, ...] of each anchor. `true_latents` describes all anchors' z′."""
    gap = predicted.functionals - true.functionals
    distance = (predicted.latent - true.latent) ** 2
    r, v = true.groups.head("reward"), true.groups.head("value")
    backup_gap = 0 * gap[:, 0] if r is None or v is None else gap[:, r] + discount * gap[:, v]
    return SquaredErrors(
        functionals=gap**2,
        bellman=backup_gap**2,
        latent=distance.mean(1),
        kernel=(distance * true_latents.inverse_variance[None]).sum(1),
    )


def error_on_set(mean_squared: Array, variance: Array, weights: Array) -> Array:
    """Return error(F) = √(Σ w e² / Σ w), with e = RMS(φ(ẑ) - φ(z′)) / std φ(z′).

    All three are [..., K]. A functional is outside F if its weight is 0 or its σ² is NaN.
    """
    xp = namespace(mean_squared, variance, weights)
    weights = xp.where(xp.isnan(variance), 0, xp.broadcast_to(weights, variance.shape))
    e_squared = xp.where(weights > 0, ratio(mean_squared, variance), 0)
    return root(ratio((weights * e_squared).sum(-1), weights.sum(-1)))


def metrics(
    mean: SquaredErrors, variance: Array, groups: Groups, sets: Mapping[str, Array]
) -> Named:
    """Return every metric from the mean errors and the σ² [..., K] of the true functionals.

    A constant functional has a σ² of NaN. `sets` holds the weights [K] of each F.
    """
    xp = namespace(mean, variance)
    found = {name: error_on_set(mean.functionals, variance, f) for name, f in sets.items()}
    found["latent_mse"] = mean.latent
    found["kernel_divergence"] = root(mean.kernel)

    # A constant head has no unnormalised error either, or an untrained one would look perfect.
    def unless_constant(head: int, mean_squared: Array) -> Array:
        return xp.where(xp.isnan(variance[..., head]), xp.nan, root(mean_squared))

    r, v = groups.head("reward"), groups.head("value")
    if r is not None:
        found["reward_error"] = unless_constant(r, mean.functionals[..., r])
    if v is not None:
        found["value_only_error"] = unless_constant(v, mean.functionals[..., v])
    if r is not None and v is not None:
        # A sparse reward is often constant on some episodes, and the value still tells.
        found["bellman_residual"] = unless_constant(v, mean.bellman)
    return Named.of(found)


@jax.jit
def operator_error(predicted: Array, target: Array) -> jax.Array:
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
    variance = jnp.where(spread.varies, spread.variance, jnp.nan)
    return error_on_set(((predicted - target) ** 2).mean(0), variance, jnp.ones_like(variance))
