"""Copy a save out of its run, with all that is needed to load it, and delete such a copy."""

import errno
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from opf_jax.architectures.registry import companion_names
from opf_jax.watching.lookout import Sighting, own_files

# The size and the time of each file of a copy, by its path within `kept`.
Stamps = Mapping[str, Sequence[int]]
_SMALL_BYTES = 1 << 20
_SETTINGS_SUFFIXES = (".json", ".yaml", ".yml", ".toml")
_SETTINGS_STEM = re.compile(r"config|cfg|args|params|settings")


def _is_small(file: Path) -> bool:
    return file.is_file() and file.stat().st_size <= _SMALL_BYTES


def files_beside(sighting: Sighting, has_adapter: bool) -> list[Path]:
    """List what goes along with the weights: settings, and a save's marks such as `done`."""
    place, save = sighting.place, sighting.save
    if save:
        marks = filter(_is_small, place.iterdir()) if place.is_dir() else ()
        return sorted({*save.files, *marks} - set(own_files(save)))
    if not has_adapter:
        companions = map(place.with_name, companion_names()) if place.is_file() else ()
        return sorted(filter(Path.is_file, companions))
    beside = (file for file in place.parent.iterdir() if file.suffix in _SETTINGS_SUFFIXES)
    settings = (
        file for file in beside if file.stem == place.stem or _SETTINGS_STEM.search(file.stem)
    )
    return sorted(filter(_is_small, settings))


def copy_files(files: Sequence[Path], root: Path, target: Path, folder: Path) -> Stamps:
    """Copy files at or under `root` to the same places at or under `folder / target`.

    Training may share the disk, so as much room again is left for its next save.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(folder).free < 2 * sum(file.stat().st_size for file in files):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    stamps = {}
    for file in files:
        name = target / file.relative_to(root)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
        stamps[name.as_posix()] = _stamp(folder / name)
    return stamps


def _stamp(file: Path) -> list[int]:
    stat = file.stat()
    return [stat.st_size, stat.st_mtime_ns]


def delete_copy(stamps: Stamps, folder: Path) -> None:
    """Delete the files of a copy that nobody has changed, and the folders that this empties."""
    for name, stamp in stamps.items():
        with suppress(FileNotFoundError, NotADirectoryError):
            if _stamp(folder / name) == list(stamp):
                (folder / name).unlink()
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):
                (folder / parent).rmdir()
