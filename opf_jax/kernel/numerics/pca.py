"""The principal directions of the true latents."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.numerics.arrays import (
    Array,
    compiled,
    fetch,
    inverse_root,
    is_traced,
    matmul,
    namespace,
)
from opf_jax.kernel.numerics.chunks import (
    Batched,
    bucket,
    chunks_of,
    cond,
    fold,
    map_chunks,
    read_rows,
    write_rows,
)
from opf_jax.kernel.numerics.lanczos import Eigen, Product, Spectrum, eigh, lanczos
from opf_jax.kernel.numerics.moments import Moments, covariance, moments

DIRECTIONS = 16
_LEADING = 32  # The directions are refitted inside so many leading ones.
NOISE_FLOOR = 3e-3  # A direction is kept if its singular value exceeds this share of the first.
_RESOLVED = 3e-2  # Directions above this share of the first are exact enough to be projected out.
_SMALLEST_SCALE = 1e-6  # Below this share of the first direction, float32 holds nothing.
_ROUNDING_MARGIN = 4  # A direction must be so many times as wide as the largest rounding error.
_ROUNDING_SAMPLE = 64
_EXACT_UP_TO = 2048  # With more latents and dimensions than this, the directions are searched for.
_TOLERANCES = (1e-4, 1e-3)  # the search's residuals for the scored directions, and for the others
_ROWS_PER_DIMENSION = 4  # The search holds fewer latents than this, and otherwise their covariance.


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
    is_rank_estimated: Array  # []
    leading: Leading


class _Components(NamedTuple):
    """The leading variances [J] and directions [D, J], and the spectrum of all variances."""

    variances: Array
    directions: Array
    spectrum: Spectrum
    is_estimated: Array


def _effective_rank(variances: Array, counts: Array) -> Array:
    """Return exp(entropy(s / Σs)) over the singular values that float32 can tell from zero."""
    xp = namespace(variances)
    singular = xp.sqrt(xp.where(variances > 1e-7 * variances[0], variances, 0))
    shares = singular / (counts * singular).sum()
    return xp.exp(-(counts * shares * xp.log(xp.where(shares > 0, shares, 1))).sum())


@compiled
def _eigen_of_covariance(matrix: jax.Array) -> Eigen:
    """Return the variances along all directions, and the leading directions [D, J]."""
    values, vectors = eigh(matrix)
    return Eigen(values, vectors[:, :_LEADING])


@compiled
def _eigen_of_rows(centred: jax.Array, count: jax.Array) -> Eigen:
    """Return the same for `count` latents and rows of zeros, from the smaller Gram matrix."""
    if len(centred) > 2 * centred.shape[1]:
        return _eigen_of_covariance(matmul(centred.T, centred) / count)
    values, vectors = eigh(matmul(centred, centred.T) / count)
    inverse_norms = inverse_root(values[:_LEADING] * count)
    return Eigen(values, matmul(centred.T, vectors[:, :_LEADING]) * inverse_norms[None])


def _search(product: Product, width: int) -> tuple[Eigen, Spectrum, jax.Array]:
    tolerances = np.where(np.arange(_LEADING) < DIRECTIONS, *_TOLERANCES).astype(np.float32)
    return lanczos(product, width, tolerances, negligible=NOISE_FLOOR**2)


@compiled
def _search_covariance(matrix: jax.Array) -> tuple[Eigen, Spectrum, jax.Array]:
    return _search(lambda block: matmul(block, matrix), len(matrix))


@compiled
def _search_rows(centred: jax.Array, count: jax.Array) -> tuple[Eigen, Spectrum, jax.Array]:
    def product(block: jax.Array) -> jax.Array:
        return matmul(matmul(centred, block.T).T / count, centred)

    return _search(product, centred.shape[1])


def _components(
    decompose: Callable[..., Eigen], search: Callable[..., tuple], size: int, *arrays: Array
) -> _Components:
    """Find the leading ones of `size` directions, by a search if they are many and it converges."""

    def exactly() -> _Components:
        values, directions = fetch(decompose(*arrays))
        xp, values = namespace(values), values[:size]
        spectrum = Spectrum(values, xp.ones_like(values))
        return _Components(values[:_LEADING], directions[:, :size], spectrum, xp.array(False))

    if size <= _EXACT_UP_TO:
        return exactly()
    leading, spectrum, has_converged = fetch(search(*arrays))
    found = _Components(leading.values, leading.vectors, spectrum, has_converged)
    if not is_traced(found):
        return found if has_converged else exactly()

    def padded(components: _Components) -> _Components:
        missing = max(size, len(spectrum.values)) - len(components.spectrum.values)
        longer = jax.tree.map(lambda x: jnp.pad(x, (0, missing)), components.spectrum)
        return components._replace(spectrum=longer)

    # This loop runs at most once. Under `vmap`, a `cond` would always pay for both branches.
    return jax.lax.while_loop(
        lambda state: ~state[0], lambda _: (True, padded(exactly())), (has_converged, padded(found))
    )[1]


@compiled
def _project_out(rows: jax.Array, directions: jax.Array) -> jax.Array:
    for _ in range(2):  # The second time removes what rounding left of a far wider direction.
        rows = rows - matmul(matmul(rows, directions), directions.T)
    return rows


class _Decomposition(NamedTuple):
    """Some latents' moments, and their components after any directions [D, J] are projected out."""

    moments: Moments
    without: Callable[[Array | None], _Components]


def _from_covariance(read: Batched, items: Array, chunk: int, num_valid: Array) -> _Decomposition:
    summary, matrix = covariance(read, items, chunk, num_valid)
    components = partial(_components, _eigen_of_covariance, _search_covariance, len(matrix))

    def without(removed: Array | None) -> _Components:
        if removed is None:
            return components(matrix)

        # The narrow directions are lost in the matrix's rounding, so the latents are reread.
        def read_rest(items: Array) -> jax.Array:
            return _project_out(read(items) - summary.mean[None], removed)

        return components(covariance(read_rest, items, chunk, num_valid)[1])

    return _Decomposition(summary, without)


def _held_rows(read: Batched, items: Array, chunk: int) -> jax.Array:
    """Return the latents [N, D] on the device. Outside `jit`, N is rounded up."""
    size = len(items) if is_traced(items) else bucket(len(items))
    numbers = namespace(items).arange(len(items), dtype=np.int32)
    return fold(
        read=lambda numbered: (numbered[0], read(numbered[1])),
        add=lambda rows, numbered: write_rows(rows, *numbered),
        empty=lambda _, numbered: jnp.zeros((size, numbered[1].shape[1]), np.float32),
        chunks=chunks_of((numbers, items), chunk).items,
    )


@partial(compiled, donate_argnums=0)
def _centred(rows: jax.Array, mean: jax.Array, count: jax.Array) -> jax.Array:
    """Centre the first `count` rows, and set the others to zero."""
    is_real = jnp.arange(len(rows), dtype=count.dtype) < count
    return jnp.where(is_real[:, None], rows - mean[None], 0)


def _from_rows(read: Batched, items: Array, chunk: int, num_valid: Array) -> _Decomposition:
    """Hold the latents themselves, which spares the products that their covariance takes."""
    xp, latents = namespace(items), _held_rows(read, items, chunk)
    numbers = xp.arange(len(items), dtype=np.int32)
    summary = moments(partial(read_rows, latents), numbers, chunk, num_valid)
    count = xp.float32(len(items) if num_valid is None else xp.maximum(num_valid, 1))
    centred = _centred(latents, summary.mean, count)
    size = min(len(items), len(summary.mean))

    def without(removed: Array | None) -> _Components:
        rows = centred if removed is None else _project_out(centred, removed)
        return _components(_eigen_of_rows, _search_rows, size, rows, count)

    return _Decomposition(summary, without)


def _at_a_finer_scale(decomposition: _Decomposition, coarse: Leading) -> tuple[Leading, Array]:
    """Look again beneath the widest directions, which hide all others if a dimension is huge.

    A narrow direction is real if the dimensions that it combines are themselves that narrow. If
    they are wide and merely cancel along it, it is noise.

    Also return the effective rank that both scales give together.
    """
    xp, summary = namespace(coarse), decomposition.moments
    is_resolved = coarse.variances > _RESOLVED**2 * coarse.variances[0]
    fine = decomposition.without(xp.where(is_resolved[None], coarse.directions, 0))
    place = xp.maximum(xp.arange(len(is_resolved)) - is_resolved.sum(), 0)
    variances = xp.where(is_resolved, coarse.variances, fine.variances[place])
    directions = xp.where(is_resolved[None], coarse.directions, fine.directions[:, place])
    # Along a constant dimension, all that varies is rounding, so its size is the yardstick.
    scales = xp.where(summary.varies, xp.sqrt(summary.variance), xp.abs(summary.mean))
    uncancelled = matmul(scales, xp.abs(directions))
    floor = xp.maximum(NOISE_FLOOR**2 * fine.variances[0], _SMALLEST_SCALE**2 * variances[0])
    is_real = variances > xp.maximum(floor, (NOISE_FLOOR * uncancelled) ** 2)
    effective_rank = _effective_rank(
        xp.concatenate([coarse.variances, fine.spectrum.values]),
        xp.concatenate([is_resolved, fine.spectrum.counts], dtype=np.float32),
    )
    return Leading(variances, directions, coarse.kept | is_real), effective_rank


def _rounding_variance(sample: Array, summary: Moments) -> Array:
    """Return each dimension's largest squared rounding error [D], if it was held in 16 bits.

    That shows in a `sample` [N, D], whose last bits are then zero, even after a cast to float32.
    """
    xp, bits = namespace(sample), sample.view(np.uint32)
    is_bfloat16 = ((bits & np.uint32(0xFFFF)) == 0).all(0)
    is_float16 = ((bits & np.uint32(0x1FFF)) == 0).all(0)
    relative = xp.where(is_bfloat16, 2.0**-8, xp.where(is_float16, 2.0**-11, 0))
    return relative.astype(np.float32) ** 2 * (summary.variance + summary.mean**2)


def fit_basis(read: Batched, items: Array, chunk: int, num_valid: Array | None = None) -> Basis:
    """Fit a whitened PCA to the latents `read(items)`, or to the first `num_valid`."""
    xp = namespace(items)
    sample = map_chunks(read, items[:: max(1, len(items) // _ROUNDING_SAMPLE)], chunk)
    width = sample.shape[1]
    most_rows = width if width <= _EXACT_UP_TO else _ROWS_PER_DIMENSION * width
    decompose = _from_rows if len(items) < most_rows else _from_covariance
    decomposition = decompose(read, items, chunk, num_valid)
    variances, directions, spectrum, is_estimated = decomposition.without(None)
    effective_rank = _effective_rank(*spectrum)
    coarse = Leading(variances, directions, variances > NOISE_FLOOR**2 * variances[0])
    # A search rounds in many steps, so it needs the finer scale sooner.
    least = xp.where(is_estimated, np.float32(_RESOLVED**2), np.float32(NOISE_FLOOR**2))
    leading, finest_rank = cond(
        (variances > least * variances[0])[:DIRECTIONS].all(),
        lambda: (coarse, effective_rank),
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
        effective_rank=xp.where(is_estimated, finest_rank, effective_rank),
        is_rank_estimated=is_estimated,
        leading=leading._replace(kept=kept),
    )
