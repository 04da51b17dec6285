"""The principal directions of the true latents."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.numerics.arrays import Array, compiled, fetch, inverse_root, matmul, namespace
from opf_jax.kernel.numerics.chunks import Batched, cond, map_chunks, padded_rows
from opf_jax.kernel.numerics.moments import Moments, covariance, moments

DIRECTIONS = 16
_LEADING = 32  # The directions are refitted inside so many leading ones.
NOISE_FLOOR = 3e-3  # A direction is kept if its singular value exceeds this share of the first.
_RESOLVED = 3e-2  # Directions above this share of the first are exact enough to be projected out.
_SMALLEST_SCALE = 1e-6  # Below this share of the first direction, float32 holds nothing.
_ROUNDING_MARGIN = 4  # A direction must be so many times as wide as the largest rounding error.
_ROUNDING_SAMPLE = 64


class Leading(NamedTuple):
    """The leading directions, widest first. Those that are not `kept` are noise."""

    variances: Array  # [J]
    directions: Array  # [D, J]
    kept: Array  # [J]


class Basis(NamedTuple):
    """Whitened principal directions. Those that are not `kept` project to zero."""

    centre: Array  # [D]
    projection: Array  # [D, P]
    kept: Array  # [P]
    effective_rank: Array  # []
    leading: Leading


class Eigen(NamedTuple):
    """The eigenvalues of a Gram matrix, largest first, and eigenvectors as columns."""

    values: Array
    vectors: Array


def eigh(gram: jax.Array) -> Eigen:
    """Decompose a Gram matrix.

    Entries that are not finite count as zero, because solvers may stall on them. The caller
    reports their cause.
    """
    values, vectors = jnp.linalg.eigh(jnp.where(jnp.isfinite(gram), gram, 0))
    return Eigen(jnp.maximum(values[::-1], 0), vectors[:, ::-1])


@compiled
def _components_of_covariance(matrix: jax.Array) -> Eigen:
    """Return the variances along all directions, and the leading directions [D, J]."""
    values, vectors = eigh(matrix)
    return Eigen(values, vectors[:, :_LEADING])


@compiled
def _components_of_rows(centred: jax.Array, count: jax.Array) -> Eigen:
    """Return the same from the [N, N] inner products of `count` latents and rows of zeros."""
    values, vectors = eigh(matmul(centred, centred.T) / count)
    inverse_norms = inverse_root(values[:_LEADING] * count)
    return Eigen(values, matmul(centred.T, vectors[:, :_LEADING]) * inverse_norms[None])


@compiled
def _project_out(rows: jax.Array, directions: jax.Array) -> jax.Array:
    for _ in range(2):  # The second time removes what rounding left of a far wider direction.
        rows = rows - matmul(matmul(rows, directions), directions.T)
    return rows


class _Decomposition(NamedTuple):
    """Some latents' moments, and their components after any directions [D, J] are projected out."""

    moments: Moments
    without: Callable[[Array | None], Eigen]


def _from_covariance(read: Batched, items: Array, chunk: int, num_valid: Array) -> _Decomposition:
    summary, matrix = covariance(read, items, chunk, num_valid)

    def without(removed: Array | None) -> Eigen:
        if removed is None:
            return fetch(_components_of_covariance(matrix))

        # The narrow directions are lost in the matrix's rounding, so the latents are reread.
        def read_rest(items: Array) -> jax.Array:
            return _project_out(read(items) - summary.mean[None], removed)

        _, rest = covariance(read_rest, items, chunk, num_valid)
        return fetch(_components_of_covariance(rest))

    return _Decomposition(summary, without)


def _from_inner_products(
    read: Batched, items: Array, chunk: int, num_valid: Array
) -> _Decomposition:
    """Decompose the [N, N] matrix, which is the smaller one if the latent is wider than N."""
    xp = namespace(items)
    summary = moments(read, items, chunk, num_valid)
    centred = padded_rows(lambda items: read(items) - summary.mean[None], items, chunk)
    count = len(items)
    if num_valid is not None:
        count = xp.maximum(num_valid, 1)
        centred = xp.where(xp.arange(len(centred))[:, None] < count, centred, 0)

    def without(removed: Array | None) -> Eigen:
        rows = centred if removed is None else _project_out(centred, removed)
        values, directions = fetch(_components_of_rows(rows, xp.float32(count)))
        return Eigen(values[: len(items)], directions[:, : len(items)])

    return _Decomposition(summary, without)


def _at_a_finer_scale(decomposition: _Decomposition, coarse: Leading) -> Leading:
    """Look again beneath the widest directions, which hide all others if a dimension is huge.

    A narrow direction is real if the dimensions that it combines are themselves that narrow. If
    they are wide and merely cancel along it, it is noise.
    """
    xp, summary = namespace(coarse), decomposition.moments
    is_resolved = coarse.variances > _RESOLVED**2 * coarse.variances[0]
    fine = decomposition.without(xp.where(is_resolved[None], coarse.directions, 0))
    place = xp.maximum(xp.arange(len(is_resolved)) - is_resolved.sum(), 0)
    variances = xp.where(is_resolved, coarse.variances, fine.values[place])
    directions = xp.where(is_resolved[None], coarse.directions, fine.vectors[:, place])
    # Along a constant dimension, all that varies is rounding, so its size is the yardstick.
    scales = xp.where(summary.varies, xp.sqrt(summary.variance), xp.abs(summary.mean))
    uncancelled = matmul(scales, xp.abs(directions))
    floor = xp.maximum(NOISE_FLOOR**2 * fine.values[0], _SMALLEST_SCALE**2 * variances[0])
    is_real = variances > xp.maximum(floor, (NOISE_FLOOR * uncancelled) ** 2)
    return Leading(variances, directions, coarse.kept | is_real)


def _rounding_variance(sample: Array, summary: Moments) -> Array:
    """Return each dimension's largest squared rounding error [D], if it was held in 16 bits.

    That shows in a `sample` [N, D], whose last bits are then zero, even after a cast to float32.
    """
    xp, bits = namespace(sample), sample.view(np.uint32)
    is_bfloat16 = ((bits & np.uint32(0xFFFF)) == 0).all(0)
    is_float16 = ((bits & np.uint32(0x1FFF)) == 0).all(0)
    relative = xp.where(is_bfloat16, 2.0**-8, xp.where(is_float16, 2.0**-11, 0))
    return relative.astype(np.float32) ** 2 * (summary.variance + summary.mean**2)


def _effective_rank(variances: Array) -> Array:
    """Return exp(entropy(s / Σs)) over the singular values that float32 can tell from zero."""
    xp = namespace(variances)
    singular = xp.sqrt(xp.where(variances > 1e-7 * variances[0], variances, 0))
    shares = singular / singular.sum()
    return xp.exp(-(shares * xp.log(xp.where(shares > 0, shares, 1))).sum())


def fit_basis(read: Batched, items: Array, chunk: int, num_valid: Array | None = None) -> Basis:
    """Fit an exact whitened PCA to the latents `read(items)`, or to the first `num_valid`."""
    xp = namespace(items)
    sample = map_chunks(read, items[:: max(1, len(items) // _ROUNDING_SAMPLE)], chunk)
    decompose = _from_inner_products if len(items) < sample.shape[1] else _from_covariance
    decomposition = decompose(read, items, chunk, num_valid)
    all_variances, directions = decomposition.without(None)
    variances = all_variances[:_LEADING]
    coarse = Leading(variances, directions, variances > NOISE_FLOOR**2 * variances[0])
    leading = cond(
        coarse.kept[:DIRECTIONS].all(),
        lambda: coarse,
        lambda: _at_a_finer_scale(decomposition, coarse),
    )
    summary = decomposition.moments
    rounding = matmul(_rounding_variance(sample, summary), leading.directions**2)
    is_above_rounding = leading.variances > _ROUNDING_MARGIN**2 * rounding
    is_first = xp.arange(len(variances)) == 0
    kept = leading.kept & (is_above_rounding | is_first) & summary.varies.any()
    whitened = leading.directions * inverse_root(leading.variances)[None]
    return Basis(
        centre=summary.mean,
        projection=xp.where(kept[None], whitened, 0)[:, :DIRECTIONS],
        kept=kept[:DIRECTIONS],
        effective_rank=_effective_rank(all_variances),
        leading=leading._replace(kept=kept),
    )
