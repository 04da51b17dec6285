"""DreamerV3's replay: chains of chunks, each chain with the rows of one environment."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opf_jax.data.layouts.source import RawEpisode, Rows, Source, training_data_flag
from opf_jax.data.logs.dreamerv3 import (
    CHUNK,
    HELD_OUT_REPLAYS,
    WEIGHTS,
    run_settings,
    training_env_of,
)
from opf_jax.data.tasks import TrainingEnv
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.arrays import Npz
from opf_jax.files.pickle_file import PickleFile

_MARKS = ("reward", "is_first", "is_last", "is_terminal", "stepid", "id", "reset")
_BOOKKEEPING = ("dyn/", "enc/", "dec/", "log/", "log_")
_MEMBERS_HELD = 32
Member = Callable[[Path, str], np.ndarray]  # a reader of one array of a chunk


class _Chunk(NamedTuple):
    file: Path
    id: str
    successor: str
    is_first: np.ndarray


class _Column:
    """One array of all the chunks of a chain, which are opened only when they are indexed."""

    def __init__(
        self, chain: Sequence[_Chunk], name: str, example: np.ndarray, member: Member
    ) -> None:
        self._chain = chain
        self._name = name
        self._member = member
        self._offsets = np.cumsum([0, *(len(chunk.is_first) for chunk in chain)])
        self.shape = (int(self._offsets[-1]), *example.shape[1:])
        self.dtype = example.dtype

    def _rows_of(self, number: int) -> np.ndarray:
        chunk = self._chain[number]
        rows = self._member(chunk.file, self._name)
        if rows.shape != (len(chunk.is_first), *self.shape[1:]):
            raise InputError(f"{chunk.file}: its {self._name} differs from the other chunks'.")
        return rows

    def __getitem__(self, index: tuple[slice]) -> np.ndarray:
        (rows,) = index
        ends = [rows.start, max(rows.start, rows.stop - 1)]
        first, last = np.searchsorted(self._offsets[:-1], ends, side="right") - 1
        joined = np.concatenate([self._rows_of(number) for number in range(first, last + 1)])
        return joined[rows.start - self._offsets[first] : rows.stop - self._offsets[first]]


def _written(file: Path) -> slice:
    """Return the rows that a chunk's name counts. In 2023, uninitialised memory followed them."""
    return slice(int(file.stem.rpartition("-")[2]))


def _read_chunk(file: Path) -> _Chunk:
    name, arrays = CHUNK.fullmatch(file.name), Npz(file)
    assert name is not None
    if "is_first" not in arrays or arrays["is_first"].ndim != 1:
        raise InputError(f"{file}: it is named like a DreamerV3 chunk, but has no is_first.")
    return _Chunk(file, name["id"], name["successor"], arrays["is_first"][_written(file)])


def _readable(files: Sequence[Path]) -> tuple[list[_Chunk], list[Flag]]:
    """Leave out damaged chunks, since the newest are cut short while they are being written."""
    chunks, refusals = [], {}
    for file in files:
        try:
            chunks.append(_read_chunk(file))
        except InputError as refusal:
            refusals[file.name] = refusal
    if not chunks:
        raise next(iter(refusals.values()))
    message = f"Unfinished or damaged chunks were left out: {listed(list(refusals), 3)}."
    return chunks, [Flag("unused_rows", message)] if refusals else []


def _chains(chunks: Sequence[_Chunk]) -> Iterator[list[_Chunk]]:
    """Follow each chunk that no other names to the last of its successors on the disk."""
    # A chunk that was saved again as it grew counts once, at its longest.
    longest = {chunk.id: chunk for chunk in sorted(chunks, key=lambda x: len(x.is_first))}
    unvisited = {chunk.id: longest[chunk.id] for chunk in chunks}
    named = {chunk.successor for chunk in chunks}
    for first in [key for key in unvisited if key not in named]:
        chain = [unvisited.pop(first)]
        while chain[-1].successor in unvisited:
            chain.append(unvisited.pop(chain[-1].successor))
        yield chain


def _action_names(arrays: Npz, run: Path | None) -> list[str]:
    """Tell the actions from the observations. Only the policy's weights have their names."""
    if "action" in arrays:
        return ["action"]
    finished = sorted(run.glob("ckpt/**/done")) if run else []
    for file in (done.with_name(WEIGHTS) for done in reversed(finished)):
        root = PickleFile(file).root if file.is_file() else None
        weights = root.get("params") if isinstance(root, dict) else None
        if isinstance(weights, dict):
            heads = {str(name).rsplit("/", 2)[0] for name in weights}
            if names := sorted(name for name in arrays if f"pol/head/{name}" in heads):
                return names
    raise InputError(
        f"{arrays.path}: it has no array `action`, and no save of its run says which of "
        f"{listed(list(arrays), 12)} are the actions. Keep the replay in its log folder."
    )


def _member_reader(actions: Sequence[str]) -> Member:
    @lru_cache(maxsize=_MEMBERS_HELD)
    def member(file: Path, name: str) -> np.ndarray:
        arrays = Npz(file)
        if name not in arrays:
            raise InputError(f"{file}: it has no {name}, as the other chunks do.")
        rows = arrays[name][_written(file)]
        # Actions are stored as they were sampled, but the environment got them clipped.
        return rows.clip(-1, 1) if name in actions and rows.dtype.kind == "f" else rows

    return member


def _episodes_of(
    chain: Sequence[_Chunk], example: Npz, actions: Sequence[str], member: Member
) -> Iterator[RawEpisode]:
    """Cut a chain at its resets. The rows before the first have a history that is unknown."""
    ignored = {*_MARKS, *actions}
    obs = [name for name in example if name not in ignored and not name.startswith(_BOOKKEEPING)]
    names = [*obs, *actions, *(["reward"] if "reward" in example else [])]
    columns = {name: _Column(chain, name, example[name], member) for name in names}
    is_first = np.concatenate([chunk.is_first for chunk in chain])
    starts = np.flatnonzero(is_first).tolist()
    for start, stop in zip(starts, [*starts[1:], len(is_first)], strict=False):
        rows = {
            name: Rows(column, start, stop, is_frames=_is_frames(column))
            for name, column in columns.items()
        }
        if stop - start > 1:
            yield RawEpisode(
                obs={name: rows[name] for name in obs},
                action={name: rows[name] for name in actions},
                reward=rows.get("reward"),
            )


def _is_frames(column: _Column) -> bool:
    return column.dtype == np.uint8 and len(column.shape) == 4


def replay_source(files: Sequence[Path]) -> Source:
    """Return the episodes that begin within these chunks."""
    chunks, flags = _readable(files)
    example = Npz(chunks[0].file)
    settings = run_settings(example.path)
    training_env = training_env_of(settings) if settings else TrainingEnv()
    actions = _action_names(example, settings.path.parent if settings else None)
    member = _member_reader(actions)
    episodes = [
        episode
        for chain in _chains(chunks)
        for episode in _episodes_of(chain, example, actions, member)
    ]
    if not episodes:
        raise InputError(
            f"{example.path}: no episode begins in it; give the whole replay folder instead."
        )
    if not set(example.path.parts[-3:]) & set(HELD_OUT_REPLAYS):
        flags.append(training_data_flag("replay"))
    return Source(
        count=len(episodes),
        episode=episodes.__getitem__,
        reward_alignment="arriving",
        marks_all_resets=True,
        task=training_env.task,
        action_repeat=training_env.action_repeat,
        flags=tuple(flags),
    )
