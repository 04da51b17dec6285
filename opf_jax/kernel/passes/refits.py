"""Refit the principal directions on other episodes, to find how much a score owes to the split.

Nearly equal eigenvalues swap places from one sample of episodes to the next. So the directions are
fitted again, inside the fit half's leading ones: on resamples of the fit half, and on all episodes.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.numerics.chunks import Chunks, chunks_of, matmul
from opf_jax.kernel.numerics.moments import Reader
from opf_jax.kernel.numerics.pca import Basis, Eigen, eigh
from opf_jax.kernel.plan import Plan, Pooling

_LARGEST_GAP = 100  # Directions whose variances differ by this factor no longer mix.
_UNSPANNED_BELOW = 1e-6  # This is a share of the first direction's variance.
_CONSTANT_BELOW = 1e-8  # This is a share of the variance that a direction was fitted with.


class Refits(NamedTuple):
    """The refitted directions.

    Attributes:
        of_all_episodes: The directions of all the episodes.
        leading: It maps a latent [D] to the coordinates [J] in which the others are given.
        resampled: The directions [J, refits, P] of each resample of the fit half. They are scaled
            so that an error's squares along them add up to its squared `geometry`.
    """

    of_all_episodes: Basis
    leading: jax.Array
    resampled: jax.Array

    def squared_geometry(self, error: jax.Array) -> jax.Array:
        """Give what an error [D] in the latent adds to the squared `geometry` [refits]."""
        size, refits, _ = self.resampled.shape
        coordinates = matmul(jax.lax.stop_gradient(error), self.leading)
        along = matmul(coordinates, self.resampled.reshape(size, -1))
        return (along.reshape(refits, -1) ** 2).sum(1)


def _coordinates(basis: Basis) -> jax.Array:
    """Scale the leading directions [D, J] so that float32 resolves the narrow beside the wide."""
    variances = jnp.log(jnp.maximum(basis.leading.variances, 1e-37))
    gaps = jnp.diff(variances, prepend=variances[0]).clip(-jnp.log(_LARGEST_GAP), 0)
    scales = jnp.exp((jnp.cumsum(gaps) - variances) / 2)
    return jnp.where(basis.leading.kept[None], basis.leading.directions * scales[None], 0)


def _covariances(read: Reader, pooling: Pooling, weights: jax.Array, chunk: int) -> jax.Array:
    """Give the covariance [N, J, J] of `read(slot)` under each of some `weights` [N, units]."""

    def add(sums: jax.Array, own: Chunks) -> tuple[jax.Array, None]:
        unit = pooling.unit[own.numbers]
        is_real = own.real & (unit < weights.shape[1])
        # With a leading 1, one product gives the count, the sums and the sums of squares.
        rows = jnp.pad(
            jax.vmap(read)(pooling.end[own.numbers]), [(0, 0), (1, 0)], constant_values=1
        )
        rows = jnp.where(is_real[:, None], rows, 0)
        weighted = weights.T[unit][:, :, None] * rows[:, None]
        return sums + jnp.einsum("nwi,nj->wij", weighted, rows, precision="highest"), None

    (size,) = jax.eval_shape(read, pooling.end[0]).shape
    nothing = jnp.zeros((len(weights), size + 1, size + 1), jnp.float32)
    sums, _ = jax.lax.scan(add, nothing, chunks_of(len(pooling.end), chunk))
    means = sums / jnp.maximum(sums[:, :1, :1], 1)
    return means[:, 1:, 1:] - means[:, 1:, :1] * means[:, :1, 1:]


def _decompose_all(matrices: jax.Array) -> Eigen:
    """A CPU takes them in turn: a batch waits for XLA's threads, and two at once can deadlock."""
    return jax.lax.platform_dependent(
        matrices, cpu=partial(jax.lax.map, eigh), default=jax.vmap(eigh)
    )


def refit_directions(latent: Reader, basis: Basis, plan: Plan, pooling: Pooling) -> Refits:
    leading = _coordinates(basis)
    is_evaluated = jnp.arange(pooling.num_units) < plan.num_units
    refit_counts = jnp.pad(pooling.refit_counts, [(0, 0), (plan.num_units, 0)])
    weights = jnp.vstack([is_evaluated, jnp.ones_like(is_evaluated), refit_counts], jnp.float32)

    def read(slot: jax.Array) -> jax.Array:
        return matmul(latent(slot) - basis.centre, leading)

    covariances = _covariances(read, pooling, weights, plan.chunk)
    of_evaluated = covariances[0]
    size = len(basis.kept)
    is_kept = jnp.arange(size) < basis.kept.sum()

    def whitened(eigen: Eigen, variances: jax.Array) -> jax.Array:
        varies = is_kept & (variances > _CONSTANT_BELOW * eigen.values[:size])
        scales = jnp.where(varies, jax.lax.rsqrt(jnp.where(varies, variances, 1)), 0)
        return eigen.vectors[:, :size] * scales[None]

    def for_scoring(eigen: Eigen) -> jax.Array:
        vectors = eigen.vectors[:, :size]
        variances = (vectors * matmul(of_evaluated, vectors)).sum(0)
        # A resample of a few short episodes spans fewer directions, and the rest are arbitrary.
        is_spanned = eigen.values[:size] > _UNSPANNED_BELOW * eigen.values[0]
        directions = whitened(eigen, jnp.where(is_spanned, variances, 0))
        return directions / jnp.sqrt(jnp.maximum(directions.any(0).sum(dtype=jnp.float32), 1))

    eigens = _decompose_all(covariances[1:])
    of_all = Eigen(eigens.values[0], eigens.vectors[0])
    projection = matmul(leading, whitened(of_all, of_all.values[:size]))
    return Refits(
        of_all_episodes=basis._replace(projection=projection, kept=is_kept),
        leading=leading,
        resampled=jax.vmap(for_scoring, out_axes=1)(Eigen(eigens.values[1:], eigens.vectors[1:])),
    )
