"""Make sure that a command's outputs destroy nothing: no input, and no file of the user's own."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from opf_jax.architectures.refs import CheckpointRef, FileRef
from opf_jax.data.layouts.episode_files import files_of
from opf_jax.data.logs.dreamerv3 import replay_of
from opf_jax.errors import InputError
from opf_jax.files.arrays import Npz, scalar
from opf_jax.files.paths import first_bytes, is_path
from opf_jax.files.writing import writable_folder
from opf_jax.results.store.folder import (
    PAGE,
    PLAYED,
    POOLED_POLICY,
    RANDOM_POLICY,
    RESAMPLES,
    RESULTS,
    TABLE,
)

LOCK = ".opf.lock"
REGRET = "regret.json"
SWEEP_FILES = (RESULTS, TABLE, RESAMPLES, PAGE)
# Each of these files begins like this if opf-jax wrote it, in any release.
_BEGINNINGS = {
    RESULTS: rb'\{\s*"format": \d+,\s*"metric": "\w+",\s*"best": ',
    REGRET: rb'\{\s*"format": \d+,\s*"models": \[\s*\{\s*"name": ',
    TABLE: rb"name,rank,shortlist,",
    PAGE: rb"\s*<!doctype html>.{0,400}<title>opf-jax report</title>",
}


def _files_of(given: Any) -> list[Path]:
    """List the local files of an input, which may be an entry, a file, a folder or a glob."""
    with suppress(InputError, OSError):
        if isinstance(given, FileRef):
            return given.files()
        if is_path(given):
            path = Path(given).expanduser()
            inner = [*path.glob("data/*")] if path.is_dir() else []  # These are Minari's.
            return inner or replay_of(path) or files_of(path) or [path]
    return []


def input_files(entries: Sequence[CheckpointRef], *others: Any) -> list[Path]:
    """List the files of the checkpoints, and of whichever `others` are paths."""
    return [file for given in (*entries, *others) for file in _files_of(given)]


def refuse_inputs(outputs: Iterable[Path], inputs: Sequence[Path]) -> None:
    """Refuse an output that is one of the inputs, under any name or link."""
    for output in filter(os.path.exists, outputs):
        if any(file.exists() and output.samefile(file) for file in inputs):
            raise InputError(f"{output}: this is an input, and would be overwritten; change --out.")


def _is_ours(file: Path) -> bool:
    if not file.is_file():
        return False
    if file.name in _BEGINNINGS:
        return bool(re.match(_BEGINNINGS[file.name], first_bytes(file, 1 << 10), re.DOTALL))
    with suppress(InputError):
        arrays = Npz(file)
        if file.name == PLAYED:  # `opf collect` writes the same format, with another policy.
            return scalar(arrays, "policy") in (POOLED_POLICY, RANDOM_POLICY)
        return "format" in arrays and "full_f" in arrays
    return False


@contextmanager
def lock_output(folder: Path, names: Sequence[str], inputs: Sequence[Path] = ()) -> Iterator[Path]:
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
