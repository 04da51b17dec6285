"""Sums over the anchors of each unit, which are all that the bootstrap needs of them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.numerics.arrays import (
    Array,
    PyTree,
    compiled,
    concatenate,
    fetch,
    is_traced,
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
    """Add the `rows` [N, ...] to the `totals` [U, ...] of their `unit` [N]."""
    if namespace(totals, rows, unit) is np:
        totals = totals.copy()
        np.add.at(totals, unit, rows)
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


class Weights(NamedTuple):
    """How each of some anchors [N] enters the sums."""

    unit: Array
    weight: Array  # the number of anchors that each stands for, or 0 for padding
    is_evaluated: Array  # whether it enters the overall sums


@partial(compiled, static_argnums=0, donate_argnums=1)
def _add(terms_of: Callable[..., Sums], sums: Sums, arguments: tuple, anchors: Weights) -> Sums:
    terms, counts = terms_of(*arguments), anchors.weight > 0

    def for_each_anchor(vector: jax.Array, like: jax.Array) -> jax.Array:
        return vector.reshape(-1, *[1] * (like.ndim - 1))

    def add_weighted(totals: jax.Array, values: jax.Array) -> jax.Array:
        weight = for_each_anchor(anchors.weight, values)
        return add_by_unit(totals, jnp.where(weight > 0, values, 0) * weight, anchors.unit)

    def add_evaluated(total: jax.Array, values: jax.Array) -> jax.Array:
        return total + values.sum(0, where=for_each_anchor(counts & anchors.is_evaluated, values))

    return Sums(
        jax.tree.map(add_weighted, sums.by_unit, terms.by_unit),
        jax.tree.map(add_evaluated, sums.overall, terms.overall),
    )


def sum_terms(
    terms_of: Callable[..., Sums],
    arguments_of: Callable[[Any], tuple],
    anchors: Any,
    num_units: int,
    limit: int,
) -> Sums:
    """Sum `terms_of(*arguments_of(chunk))` over chunks of `anchors`, which have `Weights`' fields.

    `arguments_of` may run a model. `terms_of` is a jitted function, and is compiled with the sum.
    """

    def read(chunk: Chunk) -> tuple[tuple, Weights]:
        items = chunk.items
        weights = Weights(items.unit, items.weight * chunk.is_real, items.is_evaluated)
        return arguments_of(items), weights

    def empty(xp: Any, example: tuple) -> Sums:
        def zeros(terms: PyTree, *leading: int) -> PyTree:
            return jax.tree.map(lambda x: xp.zeros((*leading, *x.shape[1:]), x.dtype), terms)

        terms = terms_of.eval_shape(*example[0])  # type: ignore[attr-defined]
        return Sums(zeros(terms.by_unit, padded_units(num_units, anchors)), zeros(terms.overall))

    def add(sums: Sums, chunk: tuple) -> Sums:
        return _add(terms_of, sums, *chunk)

    sums = fetch(fold(read, add, empty, chunks_of(anchors, limit)))
    return Sums(take(sums.by_unit, slice(num_units)), sums.overall)
