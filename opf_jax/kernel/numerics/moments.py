"""Means, variances and covariances of many vectors, read a chunk at a time.

Each chunk is centred on its own mean and then merged (Chan, Golub and LeVeque), because in float32
the mean of the squares less the squared mean can even be negative.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.numerics.arrays import Array, PyTree, compiled, fetch, light, matmul, namespace
from opf_jax.kernel.numerics.chunks import Batched, chunks_of, fold

CONSTANT_BELOW = 1e-4  # An entry is constant if its σ is at most this share of its RMS.


class Moments(NamedTuple):
    """The mean [D] and the variance [D] of some vectors, with the divisor n."""

    mean: Array
    variance: Array

    @property
    def varies(self) -> Array:
        """Whether each entry is not constant."""
        return self.variance > CONSTANT_BELOW**2 * (self.variance + self.mean**2)

    @property
    def inverse_variance(self) -> Array:
        """1/σ² for each entry, and 0 for a constant one."""
        xp = namespace(self)
        return xp.where(self.varies, 1 / xp.where(self.varies, self.variance, 1), 0)

    @property
    def inverse_std(self) -> Array:
        """1/σ for each entry, and 0 for a constant one."""
        return namespace(self).sqrt(self.inverse_variance)

    def standardise(self, vectors: Array) -> Array:
        """Centre and scale vectors [N, D]. Constant entries become 0."""
        return (vectors - self.mean[None]) * self.inverse_std[None]


class _Summary(NamedTuple):
    size: Array
    mean: Array  # [D]
    variance: Array  # [D]
    covariance: Array | None  # [D, D]


def _merged(vectors: Array, seen: _Summary, is_real: Array) -> _Summary:
    xp = namespace(vectors, seen)
    size = is_real.sum(dtype=np.float32)
    offsets = xp.where(is_real[:, None], vectors - vectors[:1], 0)
    mean = vectors[0] + offsets.sum(0) / xp.maximum(size, 1)
    centred = xp.where(is_real[:, None], vectors - mean[None], 0)

    total = xp.maximum(seen.size + size, 1)
    new_share, old_share = size / total, seen.size / total
    shift = mean - seen.mean
    between = shift * (old_share * new_share)
    variance = old_share * seen.variance + (centred**2).sum(0) / total + between * shift
    covariance = None
    if seen.covariance is not None:
        products = matmul(centred.T, centred)
        covariance = old_share * seen.covariance + products / total + xp.outer(between, shift)
    return _Summary(seen.size + size, seen.mean + new_share * shift, variance, covariance)


def _merge(seen: PyTree, chunk: tuple[PyTree, Array]) -> PyTree:
    vectors, is_real = chunk
    return jax.tree.map(partial(_merged, is_real=is_real), vectors, seen)


_merge_moments = light(_merge)
_merge_covariance = compiled(_merge, donate_argnums=0)


def _summarise(read: Batched, chunks: Any, *, with_covariance: bool) -> PyTree:
    def empty(xp: Any, example: tuple) -> PyTree:
        xp = jnp if with_covariance else xp  # JAX 0.4 crashes if a NumPy array is donated.

        def of_nothing(vectors: Array) -> _Summary:
            width, zeros = vectors.shape[1], partial(xp.zeros, dtype=np.float32)
            covariance = zeros((width, width)) if with_covariance else None
            return _Summary(zeros(()), zeros(width), zeros(width), covariance)

        return jax.tree.map(of_nothing, example[0])

    merge = _merge_covariance if with_covariance else _merge_moments
    return fold(lambda chunk: (read(chunk.items), chunk.is_real), merge, empty, chunks)


def moments(read: Batched, items: PyTree, limit: int, num_valid: Array | None = None) -> Any:
    """Return the `Moments` of the vectors `read(items)` [N, D], or of each in a tree of them."""
    summaries = _summarise(read, chunks_of(items, limit, num_valid), with_covariance=False)
    return jax.tree.map(
        lambda summary: Moments(summary.mean, summary.variance),
        fetch(summaries),
        is_leaf=lambda node: isinstance(node, _Summary),
    )


def covariance(
    read: Batched, items: PyTree, limit: int, num_valid: Array | None = None
) -> tuple[Moments, jax.Array]:
    """Return the moments of the vectors `read(items)`, and their covariance, left on the device."""
    summary = _summarise(read, chunks_of(items, limit, num_valid), with_covariance=True)
    return fetch(Moments(summary.mean, summary.variance)), summary.covariance
