"""Means, variances and covariances of many vectors, read a chunk at a time.

Each chunk is centred on its own mean and then merged (Chan, Golub and LeVeque), because in float32
the mean of the squares less the squared mean can even be negative.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.numerics.chunks import Chunks, chunks_of, matmul, zeros_like_shapes

Reader = Callable[[jax.Array], jax.Array]  # It maps an item to a vector.
CONSTANT_BELOW = 1e-4  # An entry is constant if its σ is at most this share of its RMS.


class Moments(NamedTuple):
    """The mean [D] and the variance [D] of some vectors, with the divisor n."""

    mean: jax.Array
    variance: jax.Array

    @property
    def varies(self) -> jax.Array:
        """Say which entries are not constant."""
        return self.variance > CONSTANT_BELOW**2 * (self.variance + self.mean**2)

    @property
    def inverse_variance(self) -> jax.Array:
        """Give 1/σ² for each entry, and 0 for a constant one."""
        return jnp.where(self.varies, 1 / jnp.where(self.varies, self.variance, 1), 0)

    @property
    def inverse_std(self) -> jax.Array:
        """Give 1/σ for each entry, and 0 for a constant one."""
        return jnp.where(self.varies, jax.lax.rsqrt(self.variance), 0)

    def standardise(self, vector: jax.Array) -> jax.Array:
        """Centre and scale one vector. Constant entries become 0."""
        return (vector - self.mean) * self.inverse_std


class Covariance(NamedTuple):
    """The mean [D] and the covariance matrix [D, D] of some vectors, with the divisor n."""

    mean: jax.Array
    matrix: jax.Array

    @property
    def moments(self) -> Moments:
        return Moments(self.mean, jnp.diagonal(self.matrix))


class _Summary(NamedTuple):
    size: jax.Array
    mean: jax.Array
    squares: jax.Array  # These are sums over the centred vectors: [D], or [D, D] for all pairs.


def _summarise(read: Reader, items: jax.Array, chunks: Chunks, *, all_pairs: bool) -> _Summary:
    @jax.jit
    def summarise_chunk(chunk: Chunks) -> _Summary:
        vectors = jax.vmap(read)(items[chunk.numbers])
        real = chunk.real[:, None]
        count = real.sum(dtype=jnp.float32)
        mean = vectors[0] + jnp.where(real, vectors - vectors[:1], 0).sum(0) / jnp.maximum(count, 1)
        centred = jnp.where(real, vectors - mean[None], 0)
        squares = matmul(centred.T, centred) if all_pairs else (centred**2).sum(0)
        return _Summary(count, mean, squares)

    def merge(seen: _Summary, chunk: Chunks) -> tuple[_Summary, None]:
        new = summarise_chunk(chunk)
        count = seen.size + new.size
        share = new.size / jnp.maximum(count, 1)
        shift = new.mean - seen.mean
        weighted = shift * (seen.size * share)
        between = jnp.outer(weighted, shift) if all_pairs else weighted * shift
        squares = seen.squares + new.squares + between
        return _Summary(count, seen.mean + shift * share, squares), None

    shapes = summarise_chunk.eval_shape(Chunks(chunks.numbers[0], chunks.real[0]))
    summary, _ = jax.lax.scan(merge, zeros_like_shapes(shapes), chunks)
    return summary._replace(size=jnp.maximum(summary.size, 1))


def moments(read: Reader, items: jax.Array, limit: int, filled: jax.Array | None = None) -> Moments:
    """Find the mean and variance of the vectors `read(item)`, in the chunks of `chunks_of`."""
    summary = _summarise(read, items, chunks_of(len(items), limit, filled), all_pairs=False)
    return Moments(summary.mean, summary.squares / summary.size)


def covariance(
    read: Reader, items: jax.Array, limit: int, filled: jax.Array | None = None
) -> Covariance:
    """Find the mean and covariance of the vectors `read(item)`, in the chunks of `chunks_of`."""
    summary = _summarise(read, items, chunks_of(len(items), limit, filled), all_pairs=True)
    return Covariance(summary.mean, summary.squares / summary.size)
