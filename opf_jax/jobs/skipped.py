"""Count the files in a swept folder that were not taken for checkpoints."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from opf_jax.architectures.refs import CheckpointRef, SaveRef
from opf_jax.architectures.registry import save_at
from opf_jax.errors import Flag, listed
from opf_jax.files.names import natural
from opf_jax.files.paths import is_path
from opf_jax.jobs.outputs import LOCK, SWEEP_FILES
from opf_jax.results.store.folder import PLAYED

_OF_RESULTS = (".png", ".pdf", PLAYED, *SWEEP_FILES)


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
        if LOCK in files or parent.resolve() == out:  # A run's results are here.
            folders[:] = [name for name in folders if name not in ("parts", "logs")]
            files = [name for name in files if not name.endswith(_OF_RESULTS)]
        visible = [parent / name for name in files if not name.startswith(".")]
        yield from (file for file in visible if file.resolve() not in inputs)


def skipped_flags(
    given: Any, entries: Sequence[CheckpointRef], inputs: Sequence[Path], out: Path
) -> list[Flag]:
    """Flag what lies in the folders among the `given` checkpoints, and is no input or result."""
    if isinstance(given, Mapping):
        return []
    folders = [Path(path).expanduser() for path in ([given] if is_path(given) else given)]
    known = {path.resolve() for path in inputs}
    runs = {entry.save.run.resolve() for entry in entries if isinstance(entry, SaveRef)}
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
