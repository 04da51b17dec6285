"""The NumPy and JAX arrays in a plain pickle, which is read as data and never run."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np

from opf_jax.errors import InputError
from opf_jax.files.inert_pickle import Record, Span, load_inert
from opf_jax.files.paths import first_bytes
from opf_jax.files.torch_file import is_torch_file

# What Python raises when bytes are not the pickle or the array that they claim to be.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, struct.error)
ReadSpan = Callable[[Span], np.ndarray]


def _last_name(record: Record) -> str:
    return record.name.rpartition(".")[2]


def _bytes(data: Any, read: ReadSpan | None) -> Any:
    if isinstance(data, Span) and read is not None:
        return read(data)
    if isinstance(data, Record):  # protocol 2's spelling of bytes
        return data.args[0].encode("latin-1") if data.args else b""
    return data


def _dtype(record: Record) -> np.dtype:
    kind = record.args[0]
    if not isinstance(kind, str):  # a class of ml_dtypes, such as bfloat16
        return np.dtype(getattr(ml_dtypes, kind.name.rpartition(".")[2]))
    byte_order: Any = record.state[1] if record.state else "="
    return np.dtype(kind).newbyteorder(byte_order)


def as_array(node: Any, read: ReadSpan | None = None) -> np.ndarray | None:
    """Return the array that a record stands for, if any. `read` fetches skipped bytes."""
    if not isinstance(node, Record) or not node.name.startswith(("numpy.", "jax.")):
        return None

    def from_bytes(data: Any, dtype: Record, shape: Any, order: Any) -> np.ndarray | None:
        if _dtype(dtype).hasobject:
            return None
        return np.frombuffer(_bytes(data, read), _dtype(dtype)).reshape(shape, order=order)

    def from_state(state: tuple[Any, ...]) -> np.ndarray | None:
        _version, shape, dtype, is_fortran, data = state
        return from_bytes(data, dtype, shape, "F" if is_fortran else "C")

    match _last_name(node):
        case "_reconstruct":
            return from_state(node.state)
        case "_reconstruct_array":
            _function, _arguments, state, *_ = node.args
            return from_state(state)
        case "_frombuffer":
            data, dtype, shape, order, *axis_order = node.args
            if order == "K":  # The shape is that of the memory, whose axes are permuted.
                array = from_bytes(data, dtype, shape, "C")
                return None if array is None else array.transpose(*axis_order)
            return from_bytes(data, dtype, shape, order)
        case "scalar":
            dtype, data = node.args
            return from_bytes(data, dtype, (), "C")
    return None


def children(node: Any) -> Iterator[tuple[str, Any]]:
    """Yield what a container or an object holds, with the name of each."""
    if isinstance(node, dict):
        yield from ((str(key), child) for key, child in node.items())
    elif isinstance(node, list | tuple):
        yield from ((str(index), child) for index, child in enumerate(node))
    elif isinstance(node, Record) and as_array(node) is None:
        wraps_a_dict = isinstance(node.args, tuple) and list(map(type, node.args)) == [dict]
        yield from children(node.args[0] if wraps_a_dict else node.args)
        yield from children(node.state)
        yield from children(node.items)
        yield from children(node.elements)


def is_plain_pickle(file: Path) -> bool:
    return first_bytes(file, 1) == b"\x80" and not is_torch_file(file)


class PickleFile:
    """A pickle whose `root` is the saved object, with inert records in place of its arrays."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as stream:
            self.root = load_inert(stream, skips_bytes=True)

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb") as stream:
                yield stream
        except InputError:
            raise
        except _MALFORMED as error:
            cause = str(error)[:200] or type(error).__name__
            raise InputError(
                f"{self.path}: this pickle is truncated or damaged ({cause}); copy it again."
            ) from error

    def array(self, name: str, node: Any) -> np.ndarray:
        """Read the array that a node of `root` stands for. Its `name` is for messages."""
        with self._opened() as stream:

            def read(span: Span) -> np.ndarray:
                stream.seek(span.offset)
                return np.fromfile(stream, np.uint8, span.size)

            array = as_array(node, read)
        if array is None:
            raise InputError(f"{self.path}: {name} is no array of numbers.")
        return array
