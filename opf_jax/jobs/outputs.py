"""Make sure that a command's outputs destroy nothing: no input, and no file of the user's own."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from opf_jax.architectures.entries import Entry, FileEntry
from opf_jax.data.layouts.episode_files import files_of
from opf_jax.errors import InputError
from opf_jax.files.paths import first_bytes, is_path
from opf_jax.files.writing import writable_folder

LOCK = ".opf.lock"
# Each of these files has this near its start if opf-jax wrote it, in any release.
_TELLTALES = {
    "results.json": b'"shortlist"',
    "results.csv": b"name,rank,shortlist,",
    "resamples.npz": b"format.npy",
    "played.npz": b"format.npy",
    "report.html": b"<title>opf-jax report",
    "regret.json": b'"models"',
}
SWEEP_FILES = ("results.json", "results.csv", "resamples.npz", "report.html")


def _files_of(given: Any) -> list[Path]:
    """List the local files of an input, which may be an entry, a file, a folder or a glob."""
    with suppress(InputError, OSError):
        if isinstance(given, FileEntry):
            return given.files()
        if is_path(given):
            path = Path(given).expanduser()
            inner = [*path.glob("data/*")] if path.is_dir() else []  # These are Minari's.
            return inner or files_of(path) or [path]
    return []


def input_files(entries: Sequence[Entry], *others: Any) -> list[Path]:
    """List the files of the checkpoints, and of whichever `others` are paths."""
    return [file for given in (*entries, *others) for file in _files_of(given)]


def refuse_inputs(outputs: Iterable[Path], inputs: Sequence[Path]) -> None:
    """Refuse an output that is one of the inputs, under any name or link."""
    for output in filter(os.path.exists, outputs):
        if any(file.exists() and output.samefile(file) for file in inputs):
            raise InputError(f"{output}: this is an input, and would be overwritten; change --out.")


def _is_ours(file: Path) -> bool:
    return file.is_file() and _TELLTALES[file.name] in first_bytes(file, 1 << 20)


@contextmanager
def claimed(folder: Path, names: Sequence[str], inputs: Sequence[Path] = ()) -> Iterator[Path]:
    """Reserve an output folder, in which the files with these names are to be written."""
    outputs = [folder / name for name in names]
    refuse_inputs(outputs, inputs)
    for output in outputs:
        if output.exists() and not _is_ours(output):
            raise InputError(
                f"{output}: opf-jax did not write this file, and would overwrite it; move it, or "
                "change --out."
            )
    lock = filelock.FileLock(writable_folder(folder) / LOCK)
    try:
        with suppress(NotImplementedError):  # Some clusters' file systems have no locks.
            lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(
            f"{folder}: another run is writing there; wait for it to end, or change --out."
        ) from None
    try:
        yield folder
    finally:
        lock.release()
