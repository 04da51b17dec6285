"""Loops over many items in equal chunks, so that working memory does not grow with their number."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

PyTree = Any
OnChunk = Callable[[int], None] | None  # It is traced in a loop's body, with the chunk's size.
_PRODUCT_UP_TO = 256  # With more groups, a product costs more than a scatter.


def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    """Multiply in full float32, which accelerators do only on request."""
    return jnp.matmul(left, right, precision="highest")


def take(tree: PyTree, index: PyTree) -> PyTree:
    """Index every leaf along its leading axes."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stack(trees: list[PyTree]) -> PyTree:
    """Stack trees of one structure along a new leading axis."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def zeros_like_shapes(shapes: PyTree) -> PyTree:
    """Make arrays of zeros from the shapes that `eval_shape` returned."""
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


class Chunks(NamedTuple):
    """The numbers 0 … N-1 in chunks of equal size. The last chunk is padded with N-1."""

    numbers: jax.Array
    real: jax.Array  # This is false on the padding.


def chunks_of(count: int, limit: int, filled: jax.Array | None = None) -> Chunks:
    """Divide `count` items into the fewest chunks of at most `limit`.

    If only the first `filled` items are real, the others count as padding too.
    """
    num_chunks = math.ceil(count / limit)
    size = math.ceil(count / num_chunks)
    numbers = jnp.arange(num_chunks * size).reshape(num_chunks, size)
    real = numbers < (count if filled is None else filled)
    return Chunks(numbers=jnp.minimum(numbers, count - 1), real=real)


def map_chunks(
    batched: Callable[[PyTree], PyTree], items: PyTree, limit: int, on_chunk: OnChunk = None
) -> PyTree:
    """Apply a batched function to `items` [N, ...], at most `limit` at a time."""
    count = len(jax.tree.leaves(items)[0])
    index = chunks_of(count, limit).numbers

    def run(numbers: jax.Array) -> PyTree:
        if on_chunk:
            on_chunk(len(numbers))
        return batched(take(items, numbers))

    results = jax.lax.map(run, index)
    return jax.tree.map(lambda leaf: leaf.reshape(index.size, *leaf.shape[2:])[:count], results)


def as_table(tree: PyTree) -> tuple[jax.Array, Callable[[jax.Array], PyTree]]:
    """Put the leaves [N, ...] side by side in one matrix, so that one operation serves them all.

    The function that is returned with the matrix takes any array with those columns apart again.
    """
    leaves, structure = jax.tree.flatten(tree)
    shapes = [leaf.shape[1:] for leaf in leaves]
    edges = np.cumsum([math.prod(shape) for shape in shapes])[:-1]

    def split(table: jax.Array) -> PyTree:
        parts = zip(jnp.split(table, edges, axis=-1), shapes, strict=True)
        reshaped = [part.reshape(part.shape[:-1] + shape) for part, shape in parts]
        return jax.tree.unflatten(structure, reshaped)

    table = jnp.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], axis=1)
    return table, split


class Terms(NamedTuple):
    """What one item adds to the sums of its group, and to the sums over all items."""

    by_group: PyTree
    overall: PyTree = None


def add_by_group(totals: jax.Array, table: jax.Array, group: jax.Array) -> jax.Array:
    """Add the rows [N, C] to the `totals` [G, C] of their `group` [N].

    A product adds them in a fixed order, which a scatter does not on a GPU.
    """
    if len(totals) > _PRODUCT_UP_TO:
        return totals.at[group].add(table)
    return totals + matmul(jax.nn.one_hot(group, len(totals), dtype=table.dtype, axis=0), table)


class Items(NamedTuple):
    """N items, each with a `group` [N] and a `weight` [N] in it. Padding has the weight 0.

    Only the first `num_overall` items enter the sums over all items.
    """

    group: jax.Array
    weight: jax.Array
    num_groups: int
    num_overall: int


def sum_by_group(
    terms_of: Callable[[jax.Array], Terms], items: Items, limit: int, on_chunk: OnChunk = None
) -> Terms:
    """Sum the terms of the items, which `terms_of` takes by their numbers."""
    chunks = chunks_of(len(items.group), limit)
    batched = jax.jit(jax.vmap(terms_of))  # With jit, the shapes and the loop share one trace.
    shapes = batched.eval_shape(chunks.numbers[0])

    def zeros(tree: PyTree, *leading: int) -> PyTree:
        return jax.tree.map(lambda leaf: jnp.zeros((*leading, *leaf.shape[1:]), leaf.dtype), tree)

    def add(sums: Terms, chunk: Chunks) -> tuple[Terms, None]:
        weight = jnp.where(chunk.real, items.weight[chunk.numbers], 0)
        is_overall = (weight > 0) & (chunk.numbers < items.num_overall)

        def add_overall(total: jax.Array, values: jax.Array) -> jax.Array:
            return total + values.sum(0, where=is_overall.reshape(-1, *[1] * total.ndim))

        if on_chunk:
            on_chunk(len(weight))
        terms = batched(chunk.numbers)
        table, _ = as_table(terms.by_group)
        weighted = jnp.where(weight[:, None] > 0, table, 0) * weight[:, None]
        by_group = add_by_group(sums.by_group, weighted, items.group[chunk.numbers])
        return Terms(by_group, jax.tree.map(add_overall, sums.overall, terms.overall)), None

    empty_table, split = as_table(zeros(shapes.by_group, items.num_groups))
    sums, _ = jax.lax.scan(add, Terms(empty_table, zeros(shapes.overall)), chunks)
    return Terms(split(sums.by_group), sums.overall)
