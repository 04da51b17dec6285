"""Write files whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath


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


def write_text(path: StrPath, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def output_path(path: StrPath) -> Path:
    """Refuse an empty path, which an unset shell variable gives and which means this folder."""
    if not os.fspath(path).strip():
        raise InputError("The output path is empty; give one, or . for the current folder.")
    return Path(path).expanduser()


def writable_folder(path: StrPath) -> Path:
    """Create an output folder now, so that a bad path costs no work."""
    folder = output_path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there ({error.strerror}); choose another path."
        ) from None
    return folder


def writable_file(path: StrPath) -> Path:
    """Create the folder of an output file now, so that a bad path costs no work."""
    file = output_path(path)
    if file.is_dir():
        raise InputError(f"{file}: this is a folder; give the name of a file to write.")
    return writable_folder(file.parent) / file.name
