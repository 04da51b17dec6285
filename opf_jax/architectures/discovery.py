"""Find the checkpoints that files, folders and globs stand for."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opf_jax.architectures.interface import Save
from opf_jax.architectures.naming import named
from opf_jax.architectures.registry import companion_names, save_at
from opf_jax.architectures.store import is_converted
from opf_jax.data.layouts.detect import holds_episodes
from opf_jax.errors import ADAPTER_ADVICE, InputError
from opf_jax.files.names import natural
from opf_jax.files.orbax_folders import is_orbax
from opf_jax.files.paths import StrPath, existing_file, local_path
from opf_jax.files.torch_file import is_torch_file

_USUAL_SUFFIXES = (".pt", ".pth", ".ckpt")
_SHARED_SUFFIXES = (".tar", ".bin")  # Other kinds of file have these too.
_SUFFIXES = (*_USUAL_SUFFIXES, ".safetensors", ".pth.tar", ".bin")
_NOT_MODELS = ("training_args", "optimizer", "scheduler", "scaler", "random_states")
_OWN_SUFFIXES = (*_SUFFIXES, ".npz", ".msgpack", ".pkl", ".pickle", ".eqx")
_SWEEP_FOLDERS = {  # The names of cached results, and of the files of an array job's tasks.
    "parts": re.compile(r"[a-z]+-[0-9a-f]{16,}\.(npz|txt)"),
    "logs": re.compile(r"\d+(_\d+)*_(submitted\.pkl|result\.pkl|submission\.sh|log\.(out|err))"),
}


class Kind(NamedTuple):
    """What counts as a checkpoint within a folder, and how a message describes that.

    `finds_saves` adds the saves in the log folders of the built-in architectures.
    """

    matches: Callable[[Path], bool]
    description: str
    remedy: str = "check the path"
    finds_saves: bool = True

    def save_at(self, path: Path) -> Save | None:
        return save_at(path) if self.finds_saves else None


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    if path.name.endswith(_SHARED_SUFFIXES) and ".bin" in suffixes:
        return path.is_file() and not path.name.startswith(_NOT_MODELS) and is_torch_file(path)
    return path.name.endswith(suffixes) and not path.is_dir()


def _is_own_checkpoint(path: Path) -> bool:
    is_flax_save = re.fullmatch(r"checkpoint_\d+", path.name) is not None
    is_folder = is_converted(path) or is_orbax(path)
    is_data = path.suffix == ".npz" and holds_episodes(path)
    return is_folder or is_flax_save or (_has_suffix(path, _OWN_SUFFIXES) and not is_data)


def is_of_a_sweep(path: Path) -> bool:
    """Say whether a sweep wrote this, since people keep results beside their checkpoints.

    The folders `parts` and `logs` may be the user's too, so each file in them is told by its name.
    """
    if path.name in _SWEEP_FOLDERS:
        names = os.listdir(path) if path.is_dir() else []
        return bool(names) and all(map(_SWEEP_FOLDERS[path.name].fullmatch, names))
    if path.parent.name in _SWEEP_FOLDERS:
        return bool(_SWEEP_FOLDERS[path.parent.name].fullmatch(path.name))
    is_named_so = path.name in ("resamples.npz", "played.npz")
    return is_named_so and any(path.with_name("parts").glob("scoring-*.npz"))


BUILT_IN = Kind(
    lambda path: is_converted(path) or _has_suffix(path, _SUFFIXES),
    f"{', '.join(_SUFFIXES)}, a converted folder or a run's log folder",
    f"check the path. {ADAPTER_ADVICE}",
)
LATENTS = Kind(lambda path: _has_suffix(path, (".npz",)), "an .npz of latents", finds_saves=False)


def of_own_model(pattern: str | None, *, mixed: bool = False) -> Kind:
    """Take whatever matches an adapter's pattern, or else weights in any usual format.

    If `mixed`, built-in models are looked for beside it.
    """
    if pattern is not None:
        description = f"the adapter's pattern is {pattern!r}"
        return Kind(lambda path: path.match(pattern), description, finds_saves=mixed)
    description = f"{', '.join(_OWN_SUFFIXES)} or an Orbax folder"
    return Kind(_is_own_checkpoint, description, "check the path, or give the adapter a `pattern`")


def _finished(save: Save) -> Path:
    if not save.is_finished:
        raise InputError(f"{save.place}: training has not finished writing this save.")
    return save.source


def _newest_save(folder: Path, kind: Kind) -> Path | None:
    """Take the last finished save of the one run in a folder."""
    saves = [save for save in _Search(kind, ()).within(folder, set()) if isinstance(save, Save)]
    runs = {save.run for save in saves}
    if len(runs) > 1:
        raise InputError(
            f"{folder}: this folder holds {len(runs)} runs; name one, or give the folder to "
            "`opf sweep`."
        )
    if not saves:
        return None

    def lateness(save: Save) -> tuple[bool, int, bool, Path]:
        return save.is_finished, save.step or 0, save.place.stem == "latest", save.place

    return _finished(max(saves, key=lateness))


def locate(checkpoint: StrPath, kind: Kind = BUILT_IN) -> Path:
    """Find the one file or folder that `checkpoint` stands for. In a run, that is its newest."""
    path = local_path(checkpoint, beside=companion_names())
    if save := kind.save_at(path):
        return _finished(save)
    if not path.is_dir():
        return existing_file(path)
    if kind.matches(path):
        return path
    held = [inner for inner in path.iterdir() if kind.matches(inner) and not kind.save_at(inner)]
    if not held and (newest := _newest_save(path, kind)):
        return newest
    # A hub's folder often has the same weights in a second format.
    others = (".safetensors", *_SHARED_SUFFIXES)
    held = [inner for inner in held if not inner.name.endswith(others)] or held
    if len(held) != 1:
        remedy = "name one, or give the folder to `opf sweep`" if held else kind.remedy
        raise InputError(f"{path}: this folder holds {len(held)} checkpoints; {remedy}.")
    return held[0]


class _Search:
    """A walk through folders, which follows links but enters no folder twice."""

    def __init__(self, kind: Kind, skip: Sequence[StrPath]) -> None:
        self._kind = kind
        self._skip = {Path(path).expanduser().resolve() for path in skip}

    def within(self, folder: Path, visited: set[Path]) -> Iterator[Path | Save]:
        visited.add(folder.resolve())
        for path in sorted(folder.iterdir()):
            if path.name.startswith(".") or path.resolve() in self._skip or is_of_a_sweep(path):
                continue
            if save := self._kind.save_at(path):
                yield save
            elif self._kind.matches(path):
                yield path
            elif path.is_dir() and path.resolve() not in visited:
                yield from self.within(path, visited)

    def expand(self, given: StrPath) -> dict[Path | Save, int]:
        """Find each checkpoint, and say how many parts of its path, or its run's, make its name."""
        path = local_path(given, beside=companion_names())
        if path.exists():
            matches = [path]
        else:
            globbed = map(Path, glob.glob(str(path), recursive=True))
            matches = [match for match in globbed if match.name not in companion_names()]
        depths: dict[Path | Save, int] = {}
        for match in matches:
            match = Path(os.path.abspath(match))
            if save := self._kind.save_at(match):
                depths[save] = 1
            elif match.is_dir() and not self._kind.matches(match):
                depths |= {found: _depth(found, match) for found in self.within(match, set())}
            elif match.resolve() not in self._skip:
                depths[match] = 1
        return depths


def _depth(found: Path | Save, folder: Path) -> int:
    path = found.run if isinstance(found, Save) else found
    return max(1, len(path.parts) - len(folder.parts))


def found_at(given: StrPath, kind: Kind, *, skip: Sequence[StrPath] = ()) -> list[Path | Save]:
    """List the checkpoints that are there now, if any, with the saves that are unfinished."""
    return list(_Search(kind, skip).expand(given))


def discover(
    paths: Sequence[StrPath], kind: Kind = BUILT_IN, *, skip: Sequence[StrPath] = ()
) -> dict[str, Path]:
    """Find the checkpoints in natural order, each named by its path within the folder given.

    `skip` holds the files and folders that are a run's data or results.
    """
    search = _Search(kind, skip)
    depths: dict[Path | Save, int] = {}
    for given in paths:
        found = search.expand(given)
        is_data = Path(given).expanduser().is_file()
        if not found and not is_data:
            raise InputError(
                f"{given}: no checkpoint is there ({kind.description}); {kind.remedy}."
            )
        depths = found | depths
    by_name = named(depths)
    if depths and not by_name:
        raise InputError(f"{paths[0]}: training has not finished writing any save there.")
    if not by_name:
        raise InputError("Give at least one checkpoint.")
    return {name: by_name[name] for name in sorted(by_name, key=natural)}
