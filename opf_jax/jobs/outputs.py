"""Make sure that a command destroys nothing, and say which files it has passed over.

An output replaces a file only if opf-jax wrote that file and nobody has changed it since. To tell,
the digest of each output is noted in a hidden folder beside it. A file without a note, which may
have been copied or be from an earlier release, is judged by its content.
"""

import csv
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from opf_jax.architectures.discovery import is_of_a_sweep
from opf_jax.architectures.refs import CheckpointRef, FileRef, SaveRef
from opf_jax.architectures.registry import save_at
from opf_jax.data.layouts.episode_files import files_of
from opf_jax.data.logs.dreamerv3 import replay_of
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.arrays import Npz, scalar
from opf_jax.files.digests import file_digest
from opf_jax.files.names import natural
from opf_jax.files.paths import first_bytes, is_path
from opf_jax.files.writing import writable_folder, write_text
from opf_jax.results.store.folder import (
    EXPLANATION,
    PAGE,
    PLANNERS_POLICY,
    PLAYED,
    RANDOM_POLICY,
    RESAMPLES,
    RESULTS,
    TABLE,
)

LOCK = ".opf.lock"
NOTES = ".opf-written"
REGRET = "regret.json"
SWEEP_FILES = (RESULTS, TABLE, RESAMPLES, PAGE)
_OF_RESULTS = (".png", ".pdf", PLAYED, EXPLANATION, *SWEEP_FILES)
_EPISODE_ARRAYS = re.compile(
    r"format|obs(/.+)?|action|reward|length|pixels|task|action_repeat|action_bounds|policy"
)
_LATENT_ARRAYS = re.compile(
    r"format|(\w+_)?(predicted|target|start)|episode|observables|observable_names|discount|horizon"
)
# Each of these files begins like this if opf-jax wrote it, in any release.
_BEGINNINGS = {
    RESULTS: rb'\{\s*"format": \d+,\s*"metric": "\w+",\s*"best": ',
    REGRET: rb'\{\s*"format": \d+,\s*"models": \[\s*\{\s*"name": ',
    TABLE: rb"name,rank,shortlist,",
    PAGE: rb"\s*<!doctype html>.{0,400}<title>opf-jax report</title>",
    EXPLANATION: rb"\s*<!doctype html>.{0,400}<title>opf-jax explanation</title>",
}


def _files_of(given: Any) -> list[Path]:
    """List the local files of an input, which may be a checkpoint, a file, a folder or a glob."""
    with suppress(InputError, OSError):
        if isinstance(given, FileRef):
            return given.files()
        if is_path(given):
            path = Path(given).expanduser()
            inner = [*path.glob("data/*")] if path.is_dir() else []  # These are Minari's.
            return inner or replay_of(path) or files_of(path) or [path]
    return []


def input_files(refs: Sequence[CheckpointRef], *others: Any) -> list[Path]:
    """List the files of the checkpoints, and of whichever `others` are paths."""
    return [file for given in (*refs, *others) for file in _files_of(given)]


def _array_names(file: Path) -> set[str]:
    try:
        return set(Npz(file))
    except InputError:
        return set()


def are_our_episodes(file: Path) -> bool:
    """Say whether a file has the arrays that `opf collect` writes, and no others."""
    names = _array_names(file)
    return {"format", "policy"} <= names and all(map(_EPISODE_ARRAYS.fullmatch, names))


def are_our_latents(file: Path) -> bool:
    """Say whether a file has the arrays that `opf export` writes, and no others."""
    names = _array_names(file)
    return {"format", "horizon", "discount"} <= names and all(map(_LATENT_ARRAYS.fullmatch, names))


def _is_our_result(file: Path) -> bool:
    """Say whether a file in an output folder is what we write under its name."""
    if file.name in _BEGINNINGS:
        return bool(re.match(_BEGINNINGS[file.name], first_bytes(file, 1 << 10), re.DOTALL))
    if file.name == PLAYED:  # `opf collect` writes the same format, with another policy.
        policies = (PLANNERS_POLICY, RANDOM_POLICY)
        return are_our_episodes(file) and scalar(Npz(file), "policy") in policies
    return {"format", "full_f"} <= _array_names(file)


def _has_additions(table: Path) -> bool:
    """Say whether a `results.csv` has a row or a column that its `results.json` lacks."""
    try:
        checkpoints = json.loads(table.with_name(RESULTS).read_bytes())["checkpoints"]
        with table.open(encoding="utf-8", errors="replace", newline="") as stream:
            header, *rows = csv.reader(stream)
    except (OSError, ValueError, KeyError, csv.Error):
        return False
    keys = {key for checkpoint in checkpoints for key in (*checkpoint, *checkpoint["metrics"])}
    columns = {re.sub("_(low|high)$", "", column) for column in header}
    is_ragged = any(len(row) != len(header) for row in rows)
    return not columns <= keys | {"error"} or is_ragged or len(rows) > len(checkpoints)


def _note_of(file: Path) -> Path:
    return file.parent / NOTES / f"{file.name}.digest"


def _was_changed(file: Path) -> bool:
    if _note_of(file).is_file():
        return _note_of(file).read_text() != file_digest(file)
    return file.name == TABLE and _has_additions(file)


def check_replaceable(
    file: Path, inputs: Sequence[Path] = (), is_ours: Callable[[Path], bool] = _is_our_result
) -> None:
    """Refuse an output that is an input under any name or link, or that holds a user's work."""
    if not file.exists():
        return
    if any(other.exists() and file.samefile(other) for other in inputs):
        raise InputError(f"{file}: this is an input, and would be overwritten; change --out.")
    if file.is_file() and not file.stat().st_size:
        return  # As `mktemp` leaves it.
    if not (file.is_file() and is_ours(file)):
        cause = "opf-jax did not write this file"
    elif _was_changed(file):
        cause = "this file has been changed since opf-jax wrote it"
    else:
        return
    raise InputError(f"{file}: {cause}, so it is not overwritten; move it, or change --out.")


@contextmanager
def replacing(*files: Path, is_ours: Callable[[Path], bool] = _is_our_result) -> Iterator[None]:
    """Let the block write these files, and note their digests.

    They are checked once more, since somebody may have edited one during a long run.
    """
    for file in files:
        check_replaceable(file, is_ours=is_ours)
    for file in files:
        _note_of(file).unlink(missing_ok=True)  # A run that is killed now leaves no false note.
    yield
    for file in filter(Path.is_file, files):
        write_text(_note_of(file), file_digest(file))


def refuse_to_lose_scores(file: Path, rows: str, metric: str) -> None:
    """For a run without any score, refuse to replace a result whose `rows` have one."""
    try:
        earlier = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return
    values = [row["metrics"].get(metric, {}).get("value") for row in earlier[rows]]
    if any(value is not None for value in values):
        raise InputError(
            f"No checkpoint has a finite {metric}, so the results in {file.parent} were left as "
            "they are. Another --out shows the flags that say why."
        )


def _has_locks(folder: Path) -> bool:
    """Try a lock that nobody else can hold."""
    with (
        tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch,
        suppress(OSError, NotImplementedError),
        filelock.FileLock(Path(scratch, LOCK), timeout=0),
    ):
        return True
    return False


@contextmanager
def lock_output(
    folder: Path, names: Sequence[str], inputs: Sequence[Path] = ()
) -> Iterator[list[Flag]]:
    """Reserve a folder in which files with these names are to be written, and yield any flag."""
    for name in names:
        check_replaceable(folder / name, inputs)
    lock = filelock.FileLock(writable_folder(folder) / LOCK)
    flags = []
    try:
        lock.acquire(timeout=0)
    except (OSError, NotImplementedError) as error:
        # Where locking fails, as on some clusters' file systems, it may look like a taken lock.
        if isinstance(error, filelock.Timeout) and _has_locks(folder):
            raise InputError(
                f"{folder}: another run is writing there; wait for it to end, or change --out."
            ) from None
        message = "The output folder cannot be locked, so let only one run at a time write there."
        flags.append(Flag("no_lock", message))
    try:
        yield flags
    finally:
        lock.release()


def _other_files(folder: Path, inputs: set[Path], runs: set[Path], out: Path) -> Iterator[Path]:
    """Yield what was passed over. In a run's log folder, only unfinished saves are of note."""
    for place, folders, files in os.walk(folder):
        parent = Path(place)
        if save := save_at(parent):
            folders.clear()
            if not save.is_finished:
                yield parent
            continue
        if any(map(parent.resolve().is_relative_to, runs)):
            files = []
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        folders[:] = [name for name in folders if not is_of_a_sweep(parent / name)]
        files = [name for name in files if not is_of_a_sweep(parent / name)]
        if LOCK in files or parent.resolve() == out:  # A run's results are here.
            files = [name for name in files if not name.endswith(_OF_RESULTS)]
        visible = [parent / name for name in files if not name.startswith(".")]
        yield from (file for file in visible if file.resolve() not in inputs)


def skipped_flags(
    given: Any, refs: Sequence[CheckpointRef], inputs: Sequence[Path], out: Path
) -> list[Flag]:
    """Flag what lies in the folders among the `given` checkpoints, and is no input or result."""
    if isinstance(given, Mapping):
        return []
    folders = [Path(path).expanduser() for path in ([given] if is_path(given) else given)]
    known = {path.resolve() for path in inputs}
    runs = {ref.save.run.resolve() for ref in refs if isinstance(ref, SaveRef)}
    names = {
        file.name if file == folder else file.relative_to(folder).as_posix()
        for folder in folders
        for file in _other_files(folder, known, runs, out.resolve())
    }
    if not names:
        return []
    count = "1 file or unfinished save" if runs else "1 file"
    if len(names) > 1:
        count = f"{len(names)} files or unfinished saves" if runs else f"{len(names)} files"
    message = f"The sweep passed over {count}: {listed(sorted(names, key=natural))}."
    return [Flag("skipped_files", message)]
