"""Folders and globs of episode files, such as those with one file for each episode."""

import glob
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opf_jax.data.layouts.columns import Columns
from opf_jax.data.layouts.refusals import unknown_format
from opf_jax.data.layouts.source import RawEpisode, Rows, Source
from opf_jax.errors import InputError
from opf_jax.files.names import natural

SUFFIXES = (".npz", ".h5", ".hdf5", ".pt")


def files_of(path: Path) -> list[Path] | None:
    """List the files of a folder or a glob in natural order. A plain file gives None."""
    if path.is_dir():
        files = [file for file in path.iterdir() if file.suffix in SUFFIXES]
    elif not path.exists() and any(character in str(path) for character in "*?["):
        files = [Path(name) for name in glob.glob(str(path), recursive=True)]
    else:
        return None
    files = [file for file in files if file.is_file() and not file.name.startswith(".")]
    if not files:
        raise unknown_format(path) if path.is_dir() else InputError(f"{path}: no file matches.")
    return sorted(files, key=lambda file: natural(str(file)))


def single_episode(columns: Columns) -> Source:
    """Return the one episode of a file whose arrays begin with the axis of time."""
    steps = {len(array) for array in columns.per_step.values()}
    extra = {len(array) - min(steps) for array in columns.obs.values()}
    if len(steps) > 1 or extra not in ({0}, {1}):
        raise columns.mismatch("an episode has as many observations as actions, or one more")
    raw = columns.episode(Rows, Rows)
    if extra == {0} and columns.following.keys() == columns.obs.keys():
        last = min(steps) - 1
        raw = raw._replace(final={key: Rows(x, last) for key, x in columns.following.items()})
    return Source(
        count=1,
        episode=lambda _: raw,
        frame_keys=columns.frame_keys,
        alignment_is="stated" if extra == {1} or raw.final else "usual",
        may_be_padded=True,
        is_one_episode=True,
    )


def _shapes(raw: RawEpisode) -> dict[str, tuple[int, ...]]:
    shapes = {key: rows.item_shape for key, rows in (*raw.obs.items(), *raw.action.items())}
    return shapes if raw.reward is None else shapes | {"reward": ()}


def joined_source(files: Sequence[Path], open_file: Callable[[Path], Source]) -> Source:
    """Join the episodes of files or groups. One of a single episode is opened only if chosen."""
    first = open_file(files[0])
    opened = {0: first}
    counts = [1] * len(files)
    if not first.is_one_episode:
        opened |= {index: open_file(file) for index, file in enumerate(files) if index}
        counts = [source.count for source in opened.values()]
    offsets = np.cumsum([0, *counts])
    expected = _shapes(first.episode(0))

    def episode(number: int) -> RawEpisode:
        index = int(np.searchsorted(offsets, number, side="right")) - 1
        if index not in opened:
            opened[index] = open_file(files[index])
        source = opened[index]
        raw = source.episode(number - int(offsets[index]))
        is_alike = source.count == counts[index] and source.conventions == first.conventions
        if not is_alike or _shapes(raw) != expected:
            raise InputError(
                f"{files[index]}: its layout, task or shapes differ from those of {files[0].name}. "
                "Keep only those that belong together; a glob chooses files."
            )
        return raw

    known = {flag.code for flag in first.flags}
    later = [flag for source in reversed(opened.values()) for flag in source.flags]
    flags = {flag.code: flag for flag in later if flag.code not in known}
    return replace(
        first, count=int(offsets[-1]), episode=episode, flags=(*first.flags, *flags.values())
    )
