"""Tables of states and embeddings, which go to a temporary file if they would fill the memory.

Reading a state back is far quicker than following its episode again, and gives the same bits.
"""

import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.numerics.arrays import Array, PyTree, is_traced
from opf_jax.kernel.numerics.chunks import Batched, count_items, empty_table, read_rows, write_rows
from opf_jax.models.frames import num_bytes

_LARGEST_IN_MEMORY = 2 << 30
_REMEDY = "Set TMPDIR to a folder on a larger disk, or raise --stride."


class FileTable:
    """A table for `size` rows like those of an `example`, in a file that is deleted with it.

    The file is read, not mapped, so that none of it counts as the process's memory.
    """

    def __init__(self, example: PyTree, size: int) -> None:
        leaves, self._structure = jax.tree.flatten(example)
        self._row = np.dtype([("", leaf.dtype, leaf.shape[1:]) for leaf in leaves])
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(size * self._row.itemsize)

    def _transfer(self, move: Callable[[Any], int], numbers: Array, rows: np.ndarray) -> None:
        size = self._row.itemsize
        as_bytes = rows.view(np.uint8).reshape(-1, size)
        for number, row in zip(numbers.tolist(), as_bytes, strict=True):
            self._file.seek(number * size)
            if move(row) != size:
                raise OSError("the disk took or gave only part of a row")

    def write(self, numbers: Array, rows: PyTree) -> None:
        records = np.empty(len(numbers), self._row)
        for name, leaf in zip(self._row.names or (), jax.tree.leaves(rows), strict=True):
            records[name] = leaf
        try:
            self._transfer(self._file.write, numbers, records)
        except OSError as error:
            message = f"The model's states do not fit in {tempfile.gettempdir()}: {error}."
            raise InputError(f"{message} {_REMEDY}") from error

    def read(self, numbers: Array) -> PyTree:
        records = np.empty(len(numbers), self._row)
        self._transfer(self._file.readinto, numbers, records)
        leaves = [np.ascontiguousarray(records[name]) for name in self._row.names or ()]
        return jax.tree.unflatten(self._structure, leaves)


def needs_a_file(table_bytes: int, device_bytes: int = 0) -> bool:
    """Return whether a table is too large for a CPU, or for an accelerator of `device_bytes`."""
    if table_bytes <= max(_LARGEST_IN_MEMORY, device_bytes // 2):
        return False
    folder = tempfile.gettempdir()
    has_room = table_bytes < shutil.disk_usage(folder).free
    if not has_room:
        message = f"{folder} has no room for {table_bytes / 1e9:.1f} GB of the model's states"
        warnings.warn(f"{message}, so they stay in memory. {_REMEDY}", stacklevel=1)
    return has_room


def device_bytes() -> int:
    """Return the memory of JAX's accelerator, or 0 on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


def with_rows(table: PyTree, size: int, numbers: Array, rows: PyTree) -> PyTree:
    """Write rows into a table of `size` rows, or into a new one in place of None, and return it."""
    if table is None:
        is_plain = all(isinstance(leaf.dtype, np.dtype) for leaf in jax.tree.leaves(rows))
        table_bytes = num_bytes(rows) // count_items(rows) * size
        in_file = is_plain and not is_traced(rows) and needs_a_file(table_bytes, device_bytes())
        table = FileTable(rows, size) if in_file else empty_table(rows, size)
    if not isinstance(table, FileTable):
        return write_rows(table, numbers, rows)
    table.write(numbers, rows)
    return table


def look_up(table: PyTree) -> Batched:
    """Return the map from numbers to a table's rows."""
    return table.read if isinstance(table, FileTable) else partial(read_rows, table)
