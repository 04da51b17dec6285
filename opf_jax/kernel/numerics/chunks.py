"""Loops over many items in equal chunks, so that working memory does not grow with their number.

Traced items are looped over by `lax.scan`, and items on the host by Python. There the chunks have
one of a few sizes, so that the programs which they go through serve any number of items.
"""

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
    fetch,
    is_traced,
    keep,
    merge_leading_axes,
    namespace,
    stack,
    take,
)

Batched = Callable[[PyTree], PyTree]  # from a chunk of items to their results
_SMALLEST_CHUNK = 256


def count_items(items: PyTree) -> int:
    return len(jax.tree.leaves(items)[0])


def power_of_two(count: int, at_least: int = 1) -> int:
    """Round up to a power of two."""
    return max(at_least, 1 << (count - 1).bit_length())


def bucket(count: int) -> int:
    """Round up by at most a quarter, to one of four sizes between two powers of two."""
    step = max(1, power_of_two(count) // 8)
    return math.ceil(count / step) * step


class Chunk(NamedTuple):
    """Some items [N, ...]. Padding repeats the last item."""

    items: PyTree
    is_real: Array  # [N]


def chunks_of(items: PyTree, limit: int, num_valid: Array | None = None) -> Chunk:
    """Divide items into equal chunks of at most `limit`, along a new leading axis.

    If only the first `num_valid` items are real, the others count as padding too.
    """
    xp, count = namespace(items), count_items(items)
    num_chunks = math.ceil(count / limit)
    if is_traced(items):
        size = math.ceil(count / num_chunks)
    else:
        size = min(limit, power_of_two(count, _SMALLEST_CHUNK))
    numbers = xp.arange(num_chunks * size).reshape(num_chunks, size)
    is_real = numbers < (count if num_valid is None else num_valid)
    return Chunk(take(items, xp.minimum(numbers, count - 1)), is_real)


def scan(step: Callable[[Any, Any], tuple], carry: PyTree, inputs: PyTree) -> tuple[Any, Any]:
    """Run `lax.scan`, or the same loop in Python if the inputs are on the host."""
    if is_traced(inputs):
        return jax.lax.scan(step, carry, inputs)
    outputs = []
    for index in range(count_items(inputs)):
        carry, output = step(carry, take(inputs, index))
        outputs.append(output)
    return carry, stack(keep(outputs))


def cond(condition: Array, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """Run `lax.cond`, or only the chosen branch if the condition is on the host."""
    if is_traced(condition):
        return jax.lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def map_each(function: Callable[[PyTree], PyTree], inputs: PyTree) -> PyTree:
    """Apply a function to each of the inputs along their leading axis, and stack the results."""
    return scan(lambda _, item: (None, function(item)), None, inputs)[1]


def map_chunks(batched: Batched, items: PyTree, limit: int) -> PyTree:
    """Apply a batched function to `items` [N, ...], and return the results on the host."""
    results = fetch(map_each(batched, chunks_of(items, limit).items))
    return take(merge_leading_axes(results), slice(count_items(items)))


def padded_rows(batched: Batched, items: Array, limit: int) -> Array:
    """Return the vectors [N, D] of all items. Outside `jit`, rows of zeros round N up."""
    rows = map_chunks(batched, items, limit)
    return rows if is_traced(rows) else np.pad(rows, [(0, bucket(len(rows)) - len(rows)), (0, 0)])


def fold(
    read: Callable[[Any], PyTree],
    add: Callable[[Any, Any], Any],
    empty: Callable[[Any, Any], Any],
    chunks: PyTree,
) -> PyTree:
    """Reduce some chunks by `total = add(total, read(chunk))`.

    `empty(xp, example)` makes the first total from the shapes of what `read` returns.
    """
    if is_traced(chunks):
        read = jax.jit(read)  # With jit, the shapes and the loop share one trace.
        total = empty(jnp, jax.eval_shape(read, take(chunks, 0)))
        return jax.lax.scan(lambda total, chunk: (add(total, read(chunk)), None), total, chunks)[0]
    total = None
    for index in range(count_items(chunks)):
        values = read(take(chunks, index))
        total = add(empty(np, values) if index == 0 else total, values)
    return total


# A table holds rows that are written a chunk at a time and looked up later. On a CPU it is a NumPy
# array. On an accelerator it stays there, and its size is rounded up.


@compiled
def _rows_of(table: Array, numbers: Array) -> Array:
    return table[numbers]


@partial(compiled, donate_argnums=0)
def _with_rows(table: Array, numbers: Array, rows: Array) -> Array:
    return table.at[numbers].set(rows)


def empty_table(example: PyTree, size: int) -> PyTree:
    """Make a table for `size` rows like those of the `example`, in the same place."""

    def empty(rows: Array) -> Array:
        if isinstance(rows, np.ndarray):
            return np.empty((size, *rows.shape[1:]), rows.dtype)
        return jnp.zeros((size if is_traced(rows) else bucket(size), *rows.shape[1:]), rows.dtype)

    return jax.tree.map(empty, keep(example))


def write_rows(table: PyTree, numbers: Array, rows: PyTree) -> PyTree:
    """Return the table with these rows. The table that was passed must not be used again."""

    def write(column: Array, values: Array) -> Array:
        if not isinstance(column, np.ndarray):
            return _with_rows(column, numbers, values)
        column[numbers] = values
        return column

    return jax.tree.map(write, table, rows)


def read_rows(table: PyTree, numbers: Array) -> PyTree:
    def read(column: Array) -> Array:
        return column[numbers] if isinstance(column, np.ndarray) else _rows_of(column, numbers)

    return jax.tree.map(read, table)


def tabulate(batched: Batched, items: PyTree, limit: int) -> Batched:
    """Apply a batched function to all `items` once, and return a look-up by their numbers."""
    chunks = chunks_of(items, limit)
    if is_traced(items):
        return partial(take, merge_leading_axes(jax.lax.map(batched, chunks.items)))
    numbers = np.arange(chunks.is_real.size).reshape(chunks.is_real.shape)
    table = fold(
        read=lambda chunk: (chunk[0], batched(chunk[1])),
        add=lambda table, numbered: write_rows(table, *numbered),
        empty=lambda _, numbered: empty_table(numbered[1], numbers.size),
        chunks=(numbers, chunks.items),
    )
    return partial(read_rows, table)
