"""Loops over many items in equal chunks, so that working memory does not grow with their number."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.model import PyTree


def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    """A product in full float32, which accelerators give only on request."""
    return jnp.matmul(left, right, precision="highest")


def take(tree: PyTree, index: PyTree) -> PyTree:
    """Index every leaf along its leading axes."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def chunk_positions(count: int, limit: int) -> tuple[jax.Array, jax.Array]:
    """0 … count-1 as [chunks, size ≤ limit], and a mask that is false on the padding."""
    chunks = -(-count // limit)
    positions = jnp.arange(chunks * -(-count // chunks)).reshape(chunks, -1)
    return jnp.minimum(positions, count - 1), positions < count


def map_chunks(fn: Callable[[PyTree], PyTree], items: PyTree, limit: int) -> PyTree:
    """Apply the batched `fn` to `items` [N, ...], at most `limit` at a time."""
    count = len(jax.tree.leaves(items)[0])
    positions, _ = chunk_positions(count, limit)
    results = jax.lax.map(lambda index: fn(take(items, index)), positions)
    return jax.tree.map(lambda x: x.reshape(positions.size, *x.shape[2:])[:count], results)


def as_table(tree: PyTree) -> tuple[jax.Array, Callable[[jax.Array], PyTree]]:
    """Leaves [N, ...] side by side as [N, M], and the function that takes any [..., M] apart."""
    leaves, structure = jax.tree.flatten(tree)
    shapes = [leaf.shape[1:] for leaf in leaves]
    edges = np.cumsum([math.prod(shape) for shape in shapes])[:-1]

    def split(table: jax.Array) -> PyTree:
        parts = zip(jnp.split(table, edges, axis=-1), shapes, strict=True)
        return jax.tree.unflatten(
            structure, [x.reshape(x.shape[:-1] + shape) for x, shape in parts]
        )

    return jnp.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], axis=1), split


def sum_by_group(
    fn: Callable[[jax.Array], tuple[PyTree, PyTree]], group: jax.Array, groups: int, limit: int
) -> tuple[PyTree, PyTree]:
    """Sum the pairs `fn(item)` over items 0 … N-1: the first by `group` [N], the second overall."""

    def add(sums: tuple, chunk: tuple[jax.Array, jax.Array]) -> tuple[tuple, None]:
        index, real = chunk

        def to_all(total: jax.Array, terms: jax.Array) -> jax.Array:
            return total + terms.sum(0, where=real.reshape(-1, *[1] * total.ndim))

        grouped, overall = batched(index)
        table = (
            sums[0].at[jnp.where(real, group[index], groups)].add(as_table(grouped)[0], mode="drop")
        )
        return (table, jax.tree.map(to_all, sums[1], overall)), None

    positions, real = chunk_positions(len(group), limit)
    batched = jax.jit(jax.vmap(fn))  # jit, so that the shapes and the loop share one trace
    grouped, overall = batched.eval_shape(positions[0])
    table, split = as_table(
        jax.tree.map(lambda x: jnp.zeros((groups, *x.shape[1:]), x.dtype), grouped)
    )
    start = (table, jax.tree.map(lambda x: jnp.zeros(x.shape[1:], x.dtype), overall))
    table, overall = jax.lax.scan(add, start, (positions, real))[0]
    return split(table), overall


class Moments(NamedTuple):
    """The mean [D] of some rows, and their variances [D] or covariance [D, D] (divisor n)."""

    mean: jax.Array
    spread: jax.Array

    @property
    def variance(self) -> jax.Array:
        return self.spread if self.spread.ndim == 1 else jnp.diagonal(self.spread)

    @property
    def varies(self) -> jax.Array:
        """Which entries are not constant, meaning σ > 1e-4 · RMS."""
        return self.variance > 1e-8 * (self.variance + self.mean**2)


def moments(
    read: Callable[[jax.Array], jax.Array], items: jax.Array, limit: int, *, full: bool = False
) -> Moments:
    """Moments of the rows `read(item)` [D], with the whole covariance if `full`.

    Each chunk is centred on its own mean and then merged (Chan, Golub and LeVeque), since in
    float32 the mean of squares less the squared mean can even be negative.
    """
    positions, real = chunk_positions(len(items), limit)

    @jax.jit
    def summarise(index: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        rows, count = jax.vmap(read)(items[index]), mask.sum(dtype=jnp.float32)
        mean = rows[0] + jnp.where(mask[:, None], rows - rows[:1], 0).sum(0) / count
        centred = jnp.where(mask[:, None], rows - mean[None], 0)
        return count, mean, matmul(centred.T, centred) if full else (centred**2).sum(0)

    def merge(total: tuple, chunk: tuple) -> tuple[tuple, None]:
        (seen, mean, squares), (count, own_mean, own_squares) = total, summarise(*chunk)
        shift, share = own_mean - mean, count / (seen + count)
        weighted = shift * (seen * share)
        between = jnp.outer(weighted, shift) if full else weighted * shift
        return (seen + count, mean + shift * share, squares + own_squares + between), None

    shapes = summarise.eval_shape(positions[0], real[0])
    start = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    count, mean, squares = jax.lax.scan(merge, start, (positions, real))[0]
    return Moments(mean, squares / count)
