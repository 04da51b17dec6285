"""The principal directions of the true latents."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.chunks import map_chunks, matmul, moments

DIRECTIONS = 16
NOISE_FLOOR = 3e-3  # a direction is kept if its singular value exceeds this share of the first


class Basis(NamedTuple):
    """Whitened principal directions; those that are not `kept` project to zero."""

    centre: jax.Array  # [D]
    projection: jax.Array  # [D, P]
    kept: jax.Array  # [P]
    effective_rank: jax.Array  # []

    def __call__(self, latent: jax.Array) -> jax.Array:
        return matmul(latent - self.centre, self.projection)


def eigh(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Eigenvalues (ascending, not negative) and vectors of a Gram matrix.

    Non-finite entries are zeroed, as solvers may stall on them; callers flag their cause.
    """
    values, vectors = jnp.linalg.eigh(jnp.where(jnp.isfinite(matrix), matrix, 0))
    return jnp.maximum(values, 0), vectors


def _effective_rank(variances: jax.Array) -> jax.Array:
    """exp(entropy(s / Σs)) over the singular values that float32 tells from zero."""
    singular = jnp.sqrt(jnp.where(variances > 1e-7 * variances[-1], variances, 0))
    return jnp.exp(jax.scipy.special.entr(singular / singular.sum()).sum())


def fit_basis(read: Callable[[jax.Array], jax.Array], items: jax.Array, chunk: int) -> Basis:
    """PCA of the latents `read(item)` [D], by an exact decomposition of the smaller Gram matrix."""
    wide = len(items) < jax.eval_shape(read, items[0]).shape[0]
    summary = moments(read, items, chunk, full=not wide)
    if wide:
        centred = map_chunks(jax.vmap(read), items, chunk) - summary.mean[None]
    variances, vectors = eigh(matmul(centred, centred.T) / len(items) if wide else summary.spread)
    top, vectors = variances[::-1][:DIRECTIONS], vectors[:, ::-1][:, :DIRECTIONS]
    if wide:
        vectors = matmul(centred.T, vectors) * jax.lax.rsqrt(top * len(items))[None]
    kept = (top > NOISE_FLOOR**2 * top[0]) & summary.varies.any()
    projection = jnp.where(kept[None], vectors * jax.lax.rsqrt(top)[None], 0)
    return Basis(summary.mean, projection, kept, _effective_rank(variances))
