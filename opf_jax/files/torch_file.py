"""Read what `torch.save` wrote, without Torch: tensors become views of the file's bytes."""

import io
import math
import mmap
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from opf_jax.errors import InputError
from opf_jax.files.arrays import member_offset
from opf_jax.files.inert_pickle import Global, Record, load_inert, walk
from opf_jax.files.paths import StrPath, existing_file, first_bytes

MAX_FILE_BYTES = 64 << 30
MAX_PICKLE_BYTES = 64 << 20
MAX_EXPANSION = 8  # A file may declare this many bytes for each byte that it has.
_SLACK_BYTES = 64 << 20

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES: dict[str, Any] = {
    "torch.FloatStorage": np.float32,
    "torch.DoubleStorage": np.float64,
    "torch.HalfStorage": np.float16,
    "torch.BFloat16Storage": ml_dtypes.bfloat16,
    "torch.LongStorage": np.int64,
    "torch.IntStorage": np.int32,
    "torch.ShortStorage": np.int16,
    "torch.CharStorage": np.int8,
    "torch.ByteStorage": np.uint8,
    "torch.BoolStorage": np.bool_,
}
# What Python raises when bytes are not the zip or the pickle that they claim to be.
_MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    EOFError,
    OSError,
    RuntimeError,
    struct.error,
    zlib.error,
    zipfile.BadZipFile,
)


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and 0 <= value < 1 << 62


def is_torch_file(file: Path) -> bool:
    """Return whether a whole file is in either of the forms that `torch.save` writes."""
    if not zipfile.is_zipfile(file):
        return _LEGACY_MAGIC.to_bytes(10, "little") in first_bytes(file, 32)
    with zipfile.ZipFile(file) as archive:
        return any(name.endswith("/data.pkl") for name in archive.namelist())


def plain_entries(file: Path) -> dict[Any, Any]:
    """Read the dict at the top of a zipped Torch file, without its tensors."""
    with file.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        info = next(info for info in archive.infolist() if info.filename.endswith("/data.pkl"))
        if info.compress_type or info.file_size > MAX_PICKLE_BYTES:
            return {}
        stream.seek(member_offset(stream, info))
        root = load_inert(io.BytesIO(stream.read(info.file_size)))
    return root if isinstance(root, dict) else {}


def _without_parameter(record: Record) -> Any:
    return record.args[0] if record.name.startswith("torch._utils._rebuild_parameter") else record


@lru_cache(maxsize=2)
def _layout(pickled: bytes) -> Any:
    """Read a saved object, with records for its tensors. The files of one run share it."""
    return load_inert(io.BytesIO(pickled), _without_parameter)


class NotTorch(InputError):
    """A file is of another format."""


class TorchFile:
    """A Torch file: its storages, and the pickle that says how they make up the saved object.

    A `mapped` file stays on the disk. That is only for datasets: a map kills the process if its
    file is truncated, which is what `torch.save` does to a checkpoint that it rewrites.
    """

    def __init__(self, path: StrPath, *, mapped: bool = False) -> None:
        self.path: Path = existing_file(path)
        size = self.path.stat().st_size
        if size > MAX_FILE_BYTES:
            raise InputError(f"{self.path}: larger than the limit of {MAX_FILE_BYTES >> 30} GiB.")
        self._allowance = MAX_EXPANSION * size + _SLACK_BYTES
        self._storages: dict[str, np.ndarray] = {}
        self._checksums: dict[str, int] = {}
        with self.path.open("rb") as stream:
            zipped = stream.peek(2)[:2] == b"PK"
            if not zipped and stream.peek(1)[:1] != b"\x80":
                raise NotTorch(f"{self.path}: not a file that torch.save wrote; check the path.")
            with self._reading():
                self._bytes: Any = (
                    mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                    if mapped
                    else memoryview(np.fromfile(stream, np.uint8).data).toreadonly()
                )
                self._pickled = self._read_zip(stream) if zipped else self._read_legacy()

    @cached_property
    def root(self) -> Any:
        """The saved object, in which unknown objects are inert records."""
        with self._reading():
            return load_inert(io.BytesIO(self._pickled), self._rebuild)

    def tensors(self) -> dict[str, np.ndarray]:
        """Find all tensors by dotted name. A pickled module gives its state dict."""
        with self._reading():
            nodes = self.walk(_layout(self._pickled))
            records = {name: node for name, node in nodes if isinstance(node, Record)}
            rebuilt = {record: self._rebuild(record) for record in dict.fromkeys(records.values())}
        found = {name: rebuilt[record] for name, record in records.items()}
        return {name: node for name, node in found.items() if isinstance(node, np.ndarray)}

    def walk(self, root: Any) -> Iterator[tuple[str, Any]]:
        """Yield everything in `root`'s containers and modules, with its dotted name."""
        return walk(self.path, root, _children)

    def verify(self, tensors: Iterable[np.ndarray]) -> None:
        """Hold the storages that these tensors view against the archive's checksums."""
        used = {id(tensor.base) for tensor in tensors}
        for key, checksum in self._checksums.items():
            storage = self._storages[key]
            if checksum and id(storage) in used and zlib.crc32(storage.data) != checksum:
                raise self._damaged(f"storage {key} fails its checksum")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except _MALFORMED as error:
            raise self._damaged(str(error)[:200] or type(error).__name__) from error

    def _damaged(self, cause: str) -> InputError:
        return InputError(
            f"{self.path}: this Torch file is truncated or damaged ({cause}); "
            "copy or download it again."
        )

    def _spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise InputError(
                f"{self.path}: it declares more than {MAX_EXPANSION} times the data that it "
                "holds, which is the limit; save it again with torch.save."
            )

    def _span(self, start: int, size: int) -> np.ndarray:
        if not (_is_count(size) and start + size <= len(self._bytes)):
            raise ValueError("a storage runs past the end of the file")
        return np.frombuffer(self._bytes, np.uint8, size, start)

    def _read_zip(self, stream: Any) -> bytes:
        """Find the storages, and return the pickle."""
        archive = zipfile.ZipFile(stream)
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "data.pkl" not in members:
            raise NotTorch(f"{self.path}: a zip archive, but not one that torch.save wrote.")
        if members["data.pkl"].file_size > MAX_PICKLE_BYTES:
            raise InputError(
                f"{self.path}: its pickle is above the limit of {MAX_PICKLE_BYTES >> 20} MiB; "
                "save the state dict alone."
            )
        self._spend(sum(info.file_size for info in members.values() if info.compress_type))

        def read(info: zipfile.ZipInfo) -> bytes:
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("a member has a compression that Torch does not read")
            if not info.CRC and not info.compress_type:  # Torch can be told to skip checksums.
                return self._span(member_offset(stream, info), info.file_size).tobytes()
            with archive.open(info) as member:
                return member.read(info.file_size)

        if "byteorder" in members and read(members["byteorder"]) == b"big":
            raise InputError(f"{self.path}: big-endian; save it on a little-endian machine.")
        for name, info in members.items():
            if not name.startswith("data/"):
                continue
            key = name.removeprefix("data/")
            if info.compress_type:
                self._storages[key] = np.frombuffer(read(info), np.uint8)
            else:
                self._storages[key] = self._span(member_offset(stream, info), info.file_size)
                self._checksums[key] = info.CRC
        return read(members["data.pkl"])

    def _read_legacy(self) -> bytes:
        """Do the same for the form without a zip, whose storages lie after the pickle."""
        stream = io.BytesIO(self._bytes[:MAX_PICKLE_BYTES])
        if load_inert(stream) != _LEGACY_MAGIC:
            raise InputError(f"{self.path}: a plain pickle, not a file that torch.save wrote.")
        _version, _system = load_inert(stream), load_inert(stream)
        start = stream.tell()
        widths = {}

        def note_width(record: Record) -> Record:
            if record.name == "persistent" and record.args[0] == "storage":
                dtype, key = self._identify(record)
                widths[key] = dtype.itemsize
            return record

        load_inert(stream, note_width)
        pickled = bytes(self._bytes[start : stream.tell()])
        keys = load_inert(stream)
        position = stream.tell()
        for key in keys:
            if not isinstance(key, str):
                raise ValueError("a storage has no name")
            size = struct.unpack_from("<q", self._bytes, position)[0] * widths[key]
            self._storages[key] = self._span(position + 8, size)
            position += 8 + size
        return pickled

    @staticmethod
    def _identify(storage: Record) -> tuple[np.dtype, str]:
        kind, key = storage.args[1:3]
        if not isinstance(kind, Global) or not isinstance(key, str):
            raise ValueError("a storage has no type or name")
        return np.dtype(_DTYPES.get(kind.name, np.uint8)), key

    def _rebuild(self, record: Record) -> Any:
        if record.name not in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
            return _without_parameter(record)
        storage, offset, shape, strides = record.args[:4]
        dtype, key = self._identify(storage)
        if storage.args[1].name not in _DTYPES:
            return record
        too_many_axes = max(len(shape), len(strides)) > 32
        if too_many_axes or not all(map(_is_count, (offset, *shape, *strides))):
            raise ValueError("a tensor has an impossible shape, stride or offset")
        if 0 in shape:
            return np.empty(shape, dtype)
        self._spend(math.prod(shape) * dtype.itemsize)
        last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        if key not in self._storages:
            raise ValueError(f"storage {key} is missing")
        if (last + 1) * dtype.itemsize > len(self._storages[key]):
            raise ValueError("a tensor points outside its storage")
        steps = [stride * dtype.itemsize for stride in strides]
        return np.ndarray(shape, dtype, self._storages[key], offset * dtype.itemsize, steps)


def _children(node: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(node, Record) and isinstance(node.state, dict):
        for group in ("_parameters", "_buffers", "_modules"):
            if isinstance(node.state.get(group), dict):
                yield from _children(node.state[group])
    elif isinstance(node, dict):
        yield from ((str(key), child) for key, child in node.items())
    elif isinstance(node, list | tuple):
        yield from ((str(index), child) for index, child in enumerate(node))
