"""Files, folders and globs as a list of named checkpoints."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opf_jax.errors import InputError
from opf_jax.formats.checkpoint import SUFFIXES
from opf_jax.formats.files import StrPath
from opf_jax.formats.hub import local_path
from opf_jax.formats.lewm_settings import CONFIG_NAMES
from opf_jax.formats.results import natural
from opf_jax.formats.store import is_converted


class Entry(NamedTuple):
    name: str
    path: Path


def _within(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if is_converted(path) or (path.suffix in SUFFIXES and not path.is_dir()):
            yield path
        elif path.is_dir() and path.resolve() not in visited:
            yield from _within(path, visited)


def _expand(given: StrPath) -> Iterator[tuple[Path, int]]:
    """Each checkpoint, and how many parts of its path make its name."""
    path = local_path(given, beside=CONFIG_NAMES)
    matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))
    for match in map(Path, map(os.path.abspath, matches)):
        if match.is_dir() and not is_converted(match):
            yield from ((p, len(p.relative_to(match).parts)) for p in _within(match, set()))
        elif path.exists() or match.name not in CONFIG_NAMES:
            yield match, 1


def discover(paths: StrPath | Sequence[StrPath], *, skip: Sequence[StrPath] = ()) -> list[Entry]:
    """The checkpoints in natural order, each named by its path within the folder given.

    Names that would collide take more of their paths. `skip` holds files that are data.
    """
    depths: dict[Path, int] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        found = dict(_expand(given))
        if not found:
            raise InputError(
                f"{given}: no checkpoint is there ({', '.join(SUFFIXES)} or a converted folder); "
                "check the path."
            )
        depths = found | depths
    for data in skip:
        depths.pop(Path(os.path.abspath(data)), None)
    if not depths:
        raise InputError("Give at least one checkpoint.")
    while True:
        names = {path: "/".join(path.parts[-depth:]) for path, depth in depths.items()}
        uses = Counter(names.values())
        if len(uses) == len(names):
            return sorted((Entry(n, p) for p, n in names.items()), key=lambda x: natural(x.name))
        depths = {path: depth + (uses[names[path]] > 1) for path, depth in depths.items()}
