"""Files of named arrays, `.npz` or HDF5, opened without reading the large ones."""

import math
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np

from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath, existing_file
from opf_jax.files.writing import atomic

MAPPED_BYTES = 32 << 20  # A larger member is mapped from the disk.


def member_offset(stream: IO[bytes], info: zipfile.ZipInfo) -> int:
    """Find where a zip member's bytes begin, which `zipfile` does not tell."""
    stream.seek(info.header_offset + 26)
    name_size, extra_size = struct.unpack("<HH", stream.read(4))
    return info.header_offset + 30 + name_size + extra_size


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report what the array libraries raise on a damaged file as bad input."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: cannot be read ({str(error)[:200]}); it may be truncated or damaged."
        ) from error


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


class LazyArrays(Mapping[str, Any]):
    """Named arrays, each of which is fetched when it is first taken.

    Attributes:
        taken: The arrays that have been fetched. Asking whether a name exists fetches nothing.
        header: A function that describes an array without fetching it, if there is one.
    """

    def __init__(
        self,
        names: Collection[str],
        fetch: Callable[[str], Any],
        header: Callable[[str], Header] | None = None,
    ) -> None:
        self.header = header
        self._names = names
        self._fetch = fetch
        self.taken: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Any:
        if name not in self.taken:
            self.taken[name] = self._fetch(name)
        return self.taken[name]


def header_of(arrays: Mapping[str, Any], name: str) -> Header:
    """Return an array's shape and type, without reading it."""
    if isinstance(arrays, LazyArrays) and arrays.header:
        return arrays.header(name)
    return Header(tuple(arrays[name].shape or ()), arrays[name].dtype)


def _npy_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(member) == (1, 0):
        return np.lib.format.read_array_header_1_0(member)
    return np.lib.format.read_array_header_2_0(member)


def _member_header(path: Path, info: zipfile.ZipInfo) -> Header:
    with reading(path), zipfile.ZipFile(path) as archive, archive.open(info.filename) as member:
        shape, _, dtype = _npy_header(member)
    return Header(shape, dtype)


def _read_member(path: Path, info: zipfile.ZipInfo, mapped: bool) -> np.ndarray:
    # The file is not kept open, because a folder can have thousands.
    with reading(path), zipfile.ZipFile(path) as archive, archive.open(info.filename) as member:
        shape, fortran, dtype = _npy_header(member)
        start = member.tell()
        if dtype.hasobject:
            raise InputError(
                f"{path}: {info.filename} holds pickled objects, which are never loaded; "
                "save padded arrays with `length`, and a dict's entries as `obs/NAME`."
            )
        layout: dict[str, Any] = {"dtype": dtype, "shape": shape, "order": "F" if fortran else "C"}
        if start + dtype.itemsize * math.prod(shape) != info.file_size:
            raise ValueError(f"{info.filename} does not hold the shape that it declares")
        if not mapped or info.file_size < MAPPED_BYTES:
            return np.ndarray(buffer=member.read(), **layout)
        if not info.compress_type:
            with path.open("rb") as stream:
                offset = member_offset(stream, info) + start
            return np.memmap(path, mode="r", offset=offset, **layout)
        with tempfile.TemporaryFile() as scratch:
            shutil.copyfileobj(member, scratch)
            scratch.flush()
            return np.memmap(scratch, mode="r", **layout)


class Npz(LazyArrays):
    """The arrays of an `.npz`, in the file's order. Pickled objects are never loaded.

    If `mapped`, large arrays stay on the disk, and the file must not be rewritten meanwhile.
    """

    def __init__(self, path: StrPath, *, mapped: bool = False) -> None:
        self.path = file = existing_file(path)
        with reading(file), zipfile.ZipFile(file) as archive:
            infos = [info for info in archive.infolist() if info.filename.endswith(".npy")]
        members = {info.filename.removesuffix(".npy"): info for info in infos}
        # A reference to `self` would be a cycle, and keep the arrays alive after their last use.
        super().__init__(
            members,
            lambda name: _read_member(file, members[name], mapped),
            lambda name: _member_header(file, members[name]),
        )


def open_hdf5(path: Path) -> Any:
    """Open an HDF5 file, with the Blosc filter available."""
    import h5py
    import hdf5plugin  # noqa: F401 (registers the filters)

    with reading(path):
        return h5py.File(path, "r")


def datasets(group: Any) -> dict[str, Any]:
    """Find every array in an HDF5 group, by its path."""
    found: dict[str, Any] = {}
    for name, node in group.items():
        if hasattr(node, "items"):
            found |= {f"{name}/{inner}": array for inner, array in datasets(node).items()}
        elif node is not None:
            found[name] = node
    return found


def scalar(arrays: Mapping[str, Any], name: str) -> Any:
    """Read the single number or text that is stored under `name`, if there is one."""
    if name not in arrays or arrays[name].size != 1:
        return None
    value = np.asarray(arrays[name]).item()
    return value.decode() if isinstance(value, bytes) else value


def check_version(arrays: Mapping[str, Any], path: Path, newest: int, key: str = "format") -> None:
    """Refuse a file whose format is from a later release."""
    version = scalar(arrays, key)
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{path}: its format is {version}, and this reads {newest}; upgrade opf-jax."
        )


def write_npz(path: StrPath, arrays: Mapping[str, Any]) -> None:
    """Write the arrays that are not None, uncompressed so that they can be mapped."""
    with atomic(path) as scratch, scratch.open("wb") as stream:
        np.savez(stream, **{name: x for name, x in arrays.items() if x is not None})


def with_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Name some arrays so that `under_prefix` finds them among others in one file."""
    return {prefix + name: array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
