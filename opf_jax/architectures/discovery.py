"""Find the checkpoints that files, folders and globs stand for."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from opf_jax.architectures.checkpoint_file import SUFFIXES
from opf_jax.architectures.registry import companion_names
from opf_jax.architectures.store import is_converted
from opf_jax.errors import InputError
from opf_jax.files.hub import local_path
from opf_jax.files.names import natural
from opf_jax.files.paths import StrPath, existing_file


def _is_checkpoint(path: Path) -> bool:
    return is_converted(path) or (path.suffix in SUFFIXES and not path.is_dir())


def locate(checkpoint: StrPath) -> Path:
    """Find the one file or converted folder that `checkpoint` stands for."""
    path = local_path(checkpoint, beside=companion_names())
    if not path.is_dir():
        return existing_file(path)
    if is_converted(path):
        return path
    held = [inner for inner in path.iterdir() if _is_checkpoint(inner)]
    if len(held) != 1:
        remedy = "name one, or give the folder to `opf sweep`" if held else "check the path"
        raise InputError(f"{path}: this folder holds {len(held)} checkpoints; {remedy}.")
    return held[0]


def _within(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if _is_checkpoint(path):
            yield path
        elif path.is_dir() and path.resolve() not in visited:
            yield from _within(path, visited)


def _expand(given: StrPath) -> dict[Path, int]:
    """Find each checkpoint, and say how many parts of its path make its name."""
    path = local_path(given, beside=companion_names())
    if path.exists():
        matches = [path]
    else:
        globbed = map(Path, glob.glob(str(path), recursive=True))
        matches = [match for match in globbed if match.name not in companion_names()]
    depths: dict[Path, int] = {}
    for match in matches:
        match = Path(os.path.abspath(match))
        if match.is_dir() and not is_converted(match):
            depths |= {own: len(own.relative_to(match).parts) for own in _within(match, set())}
        else:
            depths[match] = 1
    return depths


def _distinct_names(depths: dict[Path, int]) -> dict[str, Path]:
    """Name each path by its last parts, and take more of them wherever names would collide."""
    depths = dict(depths)
    while True:
        names = {path: "/".join(path.parts[-depth:]) for path, depth in depths.items()}
        uses = Counter(names.values())
        colliding = [path for path, name in names.items() if uses[name] > 1]
        if not colliding:
            return {name: path for path, name in names.items()}
        for path in colliding:
            depths[path] += 1


def discover(
    paths: StrPath | Sequence[StrPath], *, skip: Sequence[StrPath] = ()
) -> dict[str, Path]:
    """Find the checkpoints in natural order, each named by its path within the folder given.

    `skip` holds files that are data, such as episodes in a Torch file.
    """
    depths: dict[Path, int] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        found = _expand(given)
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
    named = _distinct_names(depths)
    return {name: named[name] for name in sorted(named, key=natural)}
