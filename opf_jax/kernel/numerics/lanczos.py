"""The leading eigenvectors of a large covariance, from its products with blocks of vectors.

Block Lanczos builds an orthonormal basis of V, CV, C²V, … and decomposes C within that basis. From
a random V, the same decomposition is a Gauss quadrature of C's whole spectrum (Golub and Meurant).
Vectors are rows here, so a block is [B, D].
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.numerics.arrays import Array, inverse_root, matmul, root

Product = Callable[[jax.Array], jax.Array]  # from a block of vectors to the covariance times each
_DEPTH = 24  # the blocks in a basis
_MOST_RESTARTS = 8
_MOST_PASSES = 8  # to orthonormalise a block, which usually takes two
_RESOLVED = 1e-6  # the least share of its first eigenvalue that a float32 Gram matrix holds
_ROUNDING = 1e-7
_FOUND_BELOW = 1e-2  # With this relative residual, a value counts as exactly one eigenvalue,
_REPEATED_ABOVE = 3  # unless its estimated count is more than chance makes of one.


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


class Spectrum(NamedTuple):
    """All eigenvalues in outline: each of the `values` [K] stands for `counts` [K] of them.

    The first value is the largest.
    """

    values: Array
    counts: Array


class _Ritz(NamedTuple):
    """The approximate eigenpairs within one basis."""

    leading: Eigen  # [B] and [D, B]
    residuals: jax.Array  # [B], the length of Cv - λv
    spectrum: Spectrum


def _without(block: jax.Array, basis: jax.Array) -> jax.Array:
    return block - matmul(matmul(block, basis.T), basis)


def _next_block(block: jax.Array, basis: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return orthonormal rows for what a block adds to the basis, and whether that succeeded.

    Where the block adds nothing, the rows are random.
    """
    block = jnp.where(jnp.isfinite(block), block, 0)
    largest = jnp.abs(block).max(1, keepdims=True)
    block = block / jnp.where(largest > 0, largest, 1)
    # Noise of the size of rounding gives the block full rank.
    block += jax.random.uniform(key, block.shape, jnp.float32, -_ROUNDING, _ROUNDING)

    def orthonormalise(state: tuple) -> tuple:
        number, block, _ = state
        block = _without(block, basis)
        values, vectors = eigh(matmul(block, block.T))
        scales = jax.lax.rsqrt(jnp.maximum(values, _RESOLVED * values[0]))
        # A block that shrank or was far from orthonormal is left with magnified rounding.
        is_clean = (values[-1] > 0.5) & (values[0] < 2)
        return number + 1, matmul((vectors * scales[None]).T, block), is_clean

    def goes_on(state: tuple) -> jax.Array:
        number, _, is_clean = state
        return ~is_clean & (number < _MOST_PASSES)

    return jax.lax.while_loop(goes_on, orthonormalise, (0, block, jnp.array(False)))[1:]


def _with_zeros(projected: jax.Array, within: Eigen, size: int) -> Eigen:
    """Lower a matrix's last diagonal block until `size` eigenvalues are 0, and decompose it."""
    positive = within.values.clip(_ROUNDING * within.values[0])
    last = within.vectors[-size:] * inverse_root(positive)[None]
    of_inverse = eigh(matmul(last, last.T))  # the last diagonal block of the matrix's inverse
    factor = of_inverse.vectors * inverse_root(of_inverse.values)[None]
    values, vectors = eigh(projected.at[-size:, -size:].add(-matmul(factor, factor.T)))
    return Eigen(values.at[-size:].set(0), vectors)


def _quadrature(
    projected: jax.Array, within: Eigen, residuals: jax.Array, size: int, width: int
) -> Spectrum:
    """Average Gauss's rule, which overrates small values, and Radau's, which underrates them."""
    rules = within, _with_zeros(projected, within, size)
    # A random block meets every eigenvector equally, so its share along a value counts them.
    counts = jnp.stack([(rule.vectors[:size] ** 2).sum(0) * width / size for rule in rules])
    is_single = (residuals <= _FOUND_BELOW * within.values) & (counts[0] < _REPEATED_ABOVE)
    is_found = jnp.cumsum(~is_single) == 0
    counts = jnp.where(is_found[None], 1, counts) / 2
    return Spectrum(jnp.concatenate([rule.values for rule in rules]), counts.ravel())


def _ritz(product: Product, start: jax.Array, key: jax.Array) -> _Ritz:
    """Decompose the covariance within the Krylov space of the block `start`."""
    size, width = start.shape

    def extend(carry: tuple[jax.Array, jax.Array], step: jax.Array) -> tuple[tuple, tuple]:
        basis, block = carry
        block, is_clean = _next_block(block, basis, jax.random.fold_in(key, step))
        basis = jax.lax.dynamic_update_slice_in_dim(basis, block, step * size, axis=0)
        image = product(block)
        return (basis, image), (matmul(image, basis.T), is_clean)

    empty = jnp.zeros((_DEPTH * size, width), jnp.float32)
    steps = jnp.arange(_DEPTH)
    (basis, last_image), (rows, is_clean) = jax.lax.scan(extend, (empty, start), steps)
    lower = jnp.tril(rows.reshape(len(basis), len(basis)))
    projected = lower + jnp.tril(lower, -1).T
    values, vectors = within = eigh(projected)

    # Only the last block's image leaves the basis, so it holds all the residuals.
    outside = _without(last_image, basis) / jnp.where(values[0] > 0, values[0], 1)
    squares = (matmul(matmul(outside, outside.T), vectors[-size:]) * vectors[-size:]).sum(0)
    residuals = jnp.where(is_clean.all(), root(squares.clip(0)) * values[0], jnp.inf)
    leading = Eigen(values[:size], matmul(basis.T, vectors[:, :size]))
    spectrum = _quadrature(projected, within, residuals, size, width)
    return _Ritz(leading, residuals[:size], spectrum)


def lanczos(
    product: Product, width: int, tolerances: Array, negligible: float
) -> tuple[Eigen, Spectrum, jax.Array]:
    """Return B leading eigenpairs, an estimate of the spectrum, and whether the pairs converged.

    The search restarts from its best vectors until each residual is within its share `tolerances`
    [B] of the eigenvalue. An eigenvalue below the share `negligible` of the first counts as that.
    """
    size, key = len(tolerances), jax.random.key(0)

    def search(state: tuple) -> tuple:
        number, leading, spectrum, _ = state
        ritz = _ritz(product, leading.vectors.T, jax.random.fold_in(key, number))
        values = ritz.leading.values
        allowed = tolerances * jnp.maximum(values, negligible * values[0])
        # Only the first start is random, as the quadrature needs.
        spectrum = jax.tree.map(lambda *x: jnp.where(number == 0, *x), ritz.spectrum, spectrum)
        return number + 1, ritz.leading, spectrum, ~(ritz.residuals > allowed).any()

    def goes_on(state: tuple) -> jax.Array:
        number, _, _, has_converged = state
        return ~has_converged & (number <= _MOST_RESTARTS)

    # A block of zeros is replaced by a random one.
    start = Eigen(jnp.zeros(size, jnp.float32), jnp.zeros((width, size), jnp.float32))
    unknown = jnp.zeros(2 * _DEPTH * size, jnp.float32)
    first = (0, start, Spectrum(unknown, unknown), jnp.array(False))
    return jax.lax.while_loop(goes_on, search, first)[1:]
