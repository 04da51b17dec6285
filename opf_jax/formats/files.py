"""What every reader and writer needs: a readable input, its digest, and an atomic output."""

import os
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import xxhash

from opf_jax.errors import InputError

StrPath = str | os.PathLike[str]


def existing_file(path: StrPath) -> Path:
    """Return `path` if it is a file with real content; otherwise say what it is instead."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise InputError(f"{file}: this is a folder; give a file.")
    try:
        with file.open("rb") as stream:
            head = stream.read(64)
    except FileNotFoundError:
        raise InputError(f"{file}: no such file; check the path.") from None
    except OSError as error:
        raise InputError(f"{file}: cannot be read ({error.strerror}).") from None
    if not head:
        raise InputError(f"{file}: the file is empty; copy or download it again.")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{file}: this is a Git LFS pointer, not the data; run `git lfs pull`.")
    return file


def member_offset(stream: IO[bytes], info: zipfile.ZipInfo) -> int:
    """Where a zip member's bytes begin, which `zipfile` does not tell."""
    stream.seek(info.header_offset + 26)
    return info.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))


def file_digest(*paths: Path) -> str:
    """The digest of these files' bytes, end to end; for one file, what `xxh128sum` prints."""
    state = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as stream:
            while block := stream.read(1 << 18):
                state.update(block)
    return f"xxh128:{state.hexdigest()}"


def array_digest(arrays: Iterable[np.ndarray]) -> str:
    """The digest of these arrays' shapes, types and values."""
    state = xxhash.xxh3_128()
    for array in arrays:
        state.update(f"{array.dtype}{array.shape}".encode())
        state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return f"xxh128:{state.hexdigest()}"


@contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path, which becomes the file or new folder `path` if the block succeeds.

    The scratch path has the same name as `path`, so writers that go by the suffix work.
    """
    target = Path(path).expanduser().absolute()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
    try:
        yield scratch / target.name
        os.replace(scratch / target.name, target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def writable_folder(path: StrPath) -> Path:
    """Create an output folder now, so that a bad path costs no work."""
    folder = Path(path).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there ({error.strerror}); choose another path."
        ) from None
    return folder


def writable_file(path: StrPath) -> Path:
    """The same for an output file."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise InputError(f"{file}: this is a folder; give the name of a file to write.")
    return writable_folder(file.parent) / file.name
