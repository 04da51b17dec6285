"""The principal directions of the true latents."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.numerics.chunks import map_chunks, matmul
from opf_jax.kernel.numerics.moments import Moments, Reader, covariance, moments

DIRECTIONS = 16
_LEADING = 32  # The directions are refitted inside so many leading ones.
NOISE_FLOOR = 3e-3  # A direction is kept if its singular value exceeds this share of the first.
_RESOLVED = 3e-2  # Directions above this share of the first are exact enough to be projected out.
_SMALLEST_SCALE = 1e-6  # Below this share of the first direction, float32 holds nothing.
_ROUNDING_MARGIN = 4  # A direction must be so many times as wide as the largest rounding error.
_ROUNDING_SAMPLE = 64


class Leading(NamedTuple):
    """The leading directions, widest first. Those that are not `kept` are noise."""

    variances: jax.Array  # [J]
    directions: jax.Array  # [D, J]
    kept: jax.Array  # [J]


class Basis(NamedTuple):
    """Whitened principal directions. Those that are not `kept` project to zero."""

    centre: jax.Array  # [D]
    projection: jax.Array  # [D, P]
    kept: jax.Array  # [P]
    effective_rank: jax.Array  # []
    leading: Leading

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
    variances: jax.Array  # These are the variances along all directions, largest first.
    directions: jax.Array  # [D, J]


class _Decomposition(NamedTuple):
    """Some latents' moments, and their components after any directions [D, J] are projected out."""

    moments: Moments
    without: Callable[[jax.Array | None], _Components]


def _project_out(rows: jax.Array, directions: jax.Array) -> jax.Array:
    for _ in range(2):  # The second time removes what rounding left of a far wider direction.
        rows = rows - matmul(matmul(rows, directions), directions.T)
    return rows


def _from_covariance(read: Reader, items: jax.Array, chunk: int, filled: Any) -> _Decomposition:
    summary = covariance(read, items, chunk, filled)

    def without(removed: jax.Array | None) -> _Components:
        matrix = summary.matrix
        if removed is not None:
            # The narrow directions are lost in the matrix's rounding, so the latents are reread.
            def read_rest(item: jax.Array) -> jax.Array:
                return _project_out(read(item) - summary.mean, removed)

            matrix = covariance(read_rest, items, chunk, filled).matrix
        eigen = eigh(matrix)
        return _Components(eigen.values, eigen.vectors[:, :_LEADING])

    return _Decomposition(summary.moments, without)


def _from_inner_products(read: Reader, items: jax.Array, chunk: int, filled: Any) -> _Decomposition:
    """Decompose the [N, N] matrix, which is the smaller one if the latent is wider than N."""
    summary = moments(read, items, chunk, filled)
    count = len(items) if filled is None else jnp.maximum(filled, 1)
    centred = map_chunks(jax.vmap(read), items, chunk) - summary.mean[None]
    centred = jnp.where(jnp.arange(len(items))[:, None] < count, centred, 0)

    def without(removed: jax.Array | None) -> _Components:
        rows = centred if removed is None else _project_out(centred, removed)
        eigen = eigh(matmul(rows, rows.T) / count)
        inverse_norms = _inverse_root(eigen.values[:_LEADING] * count)
        directions = matmul(rows.T, eigen.vectors[:, :_LEADING]) * inverse_norms[None]
        return _Components(eigen.values, directions)

    return _Decomposition(summary, without)


def _inverse_root(values: jax.Array) -> jax.Array:
    return jnp.where(values > 0, jax.lax.rsqrt(jnp.where(values > 0, values, 1)), 0)


def _at_a_finer_scale(decomposition: _Decomposition, coarse: Leading) -> Leading:
    """Look again beneath the widest directions, which hide all others if a dimension is huge.

    A narrow direction is real if the dimensions that it combines are themselves that narrow. If
    they are wide and merely cancel along it, it is noise.
    """
    is_resolved = coarse.variances > _RESOLVED**2 * coarse.variances[0]
    fine = decomposition.without(jnp.where(is_resolved[None], coarse.directions, 0))
    place = jnp.maximum(jnp.arange(len(is_resolved)) - is_resolved.sum(), 0)
    variances = jnp.where(is_resolved, coarse.variances, fine.variances[place])
    directions = jnp.where(is_resolved[None], coarse.directions, fine.directions[:, place])
    summary = decomposition.moments
    # Along a constant dimension, all that varies is rounding, so its size is the yardstick.
    scales = jnp.where(summary.varies, jnp.sqrt(summary.variance), jnp.abs(summary.mean))
    uncancelled = matmul(scales, jnp.abs(directions))
    floor = jnp.maximum(NOISE_FLOOR**2 * fine.variances[0], _SMALLEST_SCALE**2 * variances[0])
    is_real = variances > jnp.maximum(floor, (NOISE_FLOOR * uncancelled) ** 2)
    return Leading(variances, directions, coarse.kept | is_real)


def _rounding_variance(read: Reader, items: jax.Array, summary: Moments) -> jax.Array:
    """Give each dimension's largest squared rounding error [D], if it was held in 16 bits.

    That shows in the values, whose last bits are then zero, even after a cast to float32.
    """
    sample = jax.vmap(read)(items[:: max(1, len(items) // _ROUNDING_SAMPLE)])
    bits = jax.lax.bitcast_convert_type(sample, jnp.uint32)
    is_bfloat16 = ((bits & jnp.uint32(0xFFFF)) == 0).all(0)
    is_float16 = ((bits & jnp.uint32(0x1FFF)) == 0).all(0)
    relative = jnp.where(is_bfloat16, 2.0**-8, jnp.where(is_float16, 2.0**-11, 0))
    return relative**2 * (summary.variance + summary.mean**2)


def _effective_rank(variances: jax.Array) -> jax.Array:
    """Compute exp(entropy(s / Σs)) over the singular values that float32 can tell from zero."""
    singular = jnp.sqrt(jnp.where(variances > 1e-7 * variances[0], variances, 0))
    return jnp.exp(jax.scipy.special.entr(singular / singular.sum()).sum())


def fit_basis(read: Reader, items: jax.Array, chunk: int, filled: Any = None) -> Basis:
    """Fit an exact whitened PCA to the latents `read(item)` [D] of all items or the `filled`."""
    (width,) = jax.eval_shape(read, items[0]).shape
    decompose = _from_inner_products if len(items) < width else _from_covariance
    decomposition = decompose(read, items, chunk, filled)
    components = decomposition.without(None)
    variances = components.variances[:_LEADING]
    coarse = Leading(variances, components.directions, variances > NOISE_FLOOR**2 * variances[0])
    leading = jax.lax.cond(
        coarse.kept[:DIRECTIONS].all(),
        lambda: coarse,
        lambda: _at_a_finer_scale(decomposition, coarse),
    )
    summary = decomposition.moments
    rounding = matmul(_rounding_variance(read, items, summary), leading.directions**2)
    is_above_rounding = (leading.variances > _ROUNDING_MARGIN**2 * rounding).at[0].set(True)
    kept = leading.kept & is_above_rounding & summary.varies.any()
    whitened = leading.directions * _inverse_root(leading.variances)[None]
    return Basis(
        centre=summary.mean,
        projection=jnp.where(kept[None], whitened, 0)[:, :DIRECTIONS],
        kept=kept[:DIRECTIONS],
        effective_rank=_effective_rank(components.variances),
        leading=leading._replace(kept=kept),
    )
