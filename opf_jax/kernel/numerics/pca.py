"""The principal directions of the true latents."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.numerics.chunks import map_chunks, matmul
from opf_jax.kernel.numerics.moments import Moments, Reader, covariance, moments

DIRECTIONS = 16
NOISE_FLOOR = 3e-3  # A direction is kept if its singular value exceeds this share of the first.


class Basis(NamedTuple):
    """Whitened principal directions. Those that are not `kept` project to zero."""

    centre: jax.Array  # [D]
    projection: jax.Array  # [D, P]
    kept: jax.Array  # [P]
    effective_rank: jax.Array  # []

    def __call__(self, latent: jax.Array) -> jax.Array:
        return matmul(latent - self.centre, self.projection)


class Eigen(NamedTuple):
    """The eigenvalues of a Gram matrix, largest first, and its eigenvectors as columns."""

    values: jax.Array
    vectors: jax.Array


def eigh(gram: jax.Array) -> Eigen:
    """Decompose a Gram matrix.

    Entries that are not finite count as zero, because solvers may stall on them. The caller
    reports their cause.
    """
    values, vectors = jnp.linalg.eigh(jnp.where(jnp.isfinite(gram), gram, 0))
    return Eigen(jnp.maximum(values[::-1], 0), vectors[:, ::-1])


class _Components(NamedTuple):
    moments: Moments
    variances: jax.Array  # These are the variances along all directions, largest first.
    directions: jax.Array  # [D, P]


def _from_covariance(read: Reader, items: jax.Array, chunk: int) -> _Components:
    summary = covariance(read, items, chunk)
    eigen = eigh(summary.matrix)
    return _Components(summary.moments, eigen.values, eigen.vectors[:, :DIRECTIONS])


def _from_inner_products(read: Reader, items: jax.Array, chunk: int) -> _Components:
    """Decompose the [N, N] matrix, which is the smaller one if the latent is wider than N."""
    summary = moments(read, items, chunk)
    centred = map_chunks(jax.vmap(read), items, chunk) - summary.mean[None]
    eigen = eigh(matmul(centred, centred.T) / len(items))
    inverse_norms = jax.lax.rsqrt(eigen.values[:DIRECTIONS] * len(items))
    directions = matmul(centred.T, eigen.vectors[:, :DIRECTIONS]) * inverse_norms[None]
    return _Components(summary, eigen.values, directions)


def _effective_rank(variances: jax.Array) -> jax.Array:
    """Compute exp(entropy(s / Σs)) over the singular values that float32 can tell from zero."""
    singular = jnp.sqrt(jnp.where(variances > 1e-7 * variances[0], variances, 0))
    return jnp.exp(jax.scipy.special.entr(singular / singular.sum()).sum())


def fit_basis(read: Reader, items: jax.Array, chunk: int) -> Basis:
    """Fit a whitened PCA to the latents `read(item)` [D], by an exact decomposition."""
    (width,) = jax.eval_shape(read, items[0]).shape
    decompose = _from_inner_products if len(items) < width else _from_covariance
    components = decompose(read, items, chunk)
    leading = components.variances[:DIRECTIONS]
    kept = (leading > NOISE_FLOOR**2 * leading[0]) & components.moments.varies.any()
    whitened = components.directions * jax.lax.rsqrt(leading)[None]
    return Basis(
        centre=components.moments.mean,
        projection=jnp.where(kept[None], whitened, 0),
        kept=kept,
        effective_rank=_effective_rank(components.variances),
    )
