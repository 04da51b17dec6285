"""Check that an input can be read, and say what it is if it cannot."""

import os
from pathlib import Path
from typing import TypeGuard

from opf_jax.errors import InputError

StrPath = str | os.PathLike[str]


def is_path(value: object) -> TypeGuard[StrPath]:
    return isinstance(value, str | os.PathLike)


def first_bytes(file: Path, count: int) -> bytes:
    with file.open("rb") as stream:
        return stream.read(count)


def existing_file(path: StrPath) -> Path:
    """Return `path` if it is a file with real content, and refuse it otherwise."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise InputError(f"{file}: this is a folder; give a file.")
    try:
        head = first_bytes(file, 64)
    except FileNotFoundError:
        raise InputError(f"{file}: no such file; check the path.") from None
    except OSError as error:
        raise InputError(f"{file}: cannot be read ({error.strerror}).") from None
    if not head:
        raise InputError(f"{file}: the file is empty; copy or download it again.")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{file}: this is a Git LFS pointer, not the data; run `git lfs pull`.")
    return file
