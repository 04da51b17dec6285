"""A plain pickle of arrays, which is read as data, and only as far as its arrays are wanted."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from opf_jax.errors import InputError
from opf_jax.files.inert_pickle import Span, load_inert
from opf_jax.files.paths import first_bytes
from opf_jax.files.pickled_arrays import as_array
from opf_jax.files.torch_file import is_torch_file

# What Python raises when bytes are not the pickle or the array that they claim to be.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, struct.error)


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
        """Read the array that a part of `root` stands for. Its `name` is for messages."""
        with self._opened() as stream:

            def read(span: Span) -> np.ndarray:
                stream.seek(span.offset)
                return np.fromfile(stream, np.uint8, span.size)

            array = as_array(node, read)
        if array is None:
            raise InputError(f"{self.path}: {name} is no array of numbers.")
        return array
