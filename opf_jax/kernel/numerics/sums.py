"""Sums over the anchors of each unit, which are all that the bootstrap needs of them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.kernel.numerics.arrays import (
    Array,
    PyTree,
    concatenate,
    fetch,
    is_traced,
    light,
    matmul,
    namespace,
    take,
)
from opf_jax.kernel.numerics.chunks import Chunk, chunks_of, fold, power_of_two

_PRODUCT_UP_TO = 256  # With more units, a product costs more than a scatter.
_FEWEST_UNITS = 64


def padded_units(count: int, *arrays: PyTree) -> int:
    """Round a number of units up, outside `jit`, so that a program serves other numbers too."""
    return count if is_traced(arrays) else power_of_two(count, _FEWEST_UNITS)


def as_table(tree: PyTree) -> tuple[Array, Callable[[Array], PyTree]]:
    """Put the leaves [N, ...] side by side in one matrix, so that one operation serves them all.

    The function that is returned with the matrix takes any array with those columns apart again.
    """
    leaves, structure = jax.tree.flatten(tree)
    shapes = [leaf.shape[1:] for leaf in leaves]
    edges = np.cumsum([math.prod(shape) for shape in shapes])[:-1]

    def split(table: Array) -> PyTree:
        parts = zip(namespace(table).split(table, edges, axis=-1), shapes, strict=True)
        reshaped = [part.reshape(part.shape[:-1] + shape) for part, shape in parts]
        return jax.tree.unflatten(structure, reshaped)

    return concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], axis=1), split


def add_by_unit(totals: Array, rows: Array, unit: Array) -> Array:
    """Add the `rows` [N, ...] to the `totals` [U, ...] of their `unit` [N], perhaps in place."""
    if namespace(totals, rows, unit) is np:
        starts = np.flatnonzero(np.diff(unit, prepend=-1))  # A unit's anchors come in runs.
        np.add.at(totals, unit[starts], np.add.reduceat(rows, starts))
        return totals
    if len(totals) > _PRODUCT_UP_TO:
        return totals.at[unit].add(rows)
    # A product adds in a fixed order, which a scatter does not on a GPU.
    is_member = jax.nn.one_hot(unit, len(totals), dtype=rows.dtype, axis=0)
    return totals + matmul(is_member, rows.reshape(len(rows), -1)).reshape(totals.shape)


class Sums(NamedTuple):
    """Terms [N, ...] of some anchors, or their sums: by unit [U, ...], and over those evaluated."""

    by_unit: PyTree
    overall: PyTree = None


@partial(light, donate_argnums=0)
def _add(sums: Sums, chunk: tuple[Sums, Array, Array, Array]) -> Sums:
    xp, (terms, unit, weight, is_evaluated) = namespace(chunk), chunk

    def for_each_anchor(vector: Array, like: Array) -> Array:
        return vector.reshape(-1, *[1] * (like.ndim - 1))

    def add_weighted(totals: Array, values: Array) -> Array:
        factor = for_each_anchor(weight, values)
        return add_by_unit(totals, xp.where(factor > 0, values, 0) * factor, unit)

    def add_evaluated(total: Array, values: Array) -> Array:
        return total + values.sum(0, where=for_each_anchor((weight > 0) & is_evaluated, values))

    return Sums(
        jax.tree.map(add_weighted, sums.by_unit, terms.by_unit),
        jax.tree.map(add_evaluated, sums.overall, terms.overall),
    )


def sum_terms(terms_of: Callable[[Any], Sums], anchors: Any, num_units: int, limit: int) -> Sums:
    """Sum `terms_of(chunk)` over some anchors, which have a `unit`, `weight` and `is_evaluated`."""

    def read(chunk: Chunk) -> tuple[Sums, Array, Array, Array]:
        items = chunk.items
        return terms_of(items), items.unit, items.weight * chunk.is_real, items.is_evaluated

    def empty(xp: Any, example: tuple) -> Sums:
        def zeros(terms: PyTree, *leading: int) -> PyTree:
            return jax.tree.map(lambda x: xp.zeros((*leading, *x.shape[1:]), x.dtype), terms)

        by_unit, overall = example[0]
        return Sums(zeros(by_unit, padded_units(num_units, anchors)), zeros(overall))

    sums = fetch(fold(read, _add, empty, chunks_of(anchors, limit)))
    return Sums(take(sums.by_unit, slice(num_units)), sums.overall)
