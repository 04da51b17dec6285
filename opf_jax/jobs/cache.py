"""The cache from which a sweep resumes: a file for each checkpoint and kind of result.

A file's name is the digest of all that decides its result: the checkpoint, the data, the options
and the release. So a changed input is simply a file that does not exist yet. Whatever merely
describes a run, such as the paths of its inputs, stays out of the cache.
"""

import json
import re
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple

import numpy as np

from opf_jax.architectures.checkpoint import Loaded, Opened
from opf_jax.architectures.refs import CheckpointRef, Revision
from opf_jax.data.recording import Recording
from opf_jax.errors import InputError
from opf_jax.files.arrays import Npz, write_npz
from opf_jax.files.digests import text_digest
from opf_jax.files.writing import write_text
from opf_jax.results.store.to_json import FORMAT, Json, plain
from opf_jax.version import __version__

_SETTLED_AFTER_NS = 2 * 10**9  # A file could change again within one tick of a coarse clock.


class NotCached(Exception):
    """A cache that may not compute lacks a result."""


class Rewritten(InputError):
    """Training has rewritten or deleted a checkpoint that was in use."""


class CachedResult(NamedTuple):
    """A result as it is saved: its JSON, and the arrays that later statistics need."""

    json: Json
    arrays: Mapping[str, np.ndarray] = {}


def write_result(path: Path, result: CachedResult) -> None:
    """Arrays of one shape and type are stacked, since each member of the file is slow to read."""
    alike: dict[Hashable, list[str]] = {}
    for name, array in result.arrays.items():
        alike.setdefault((array.shape, array.dtype), []).append(name)
    groups = list(alike.values())
    text = json.dumps({"result": result.json, "groups": groups}, allow_nan=False)
    stacks = {
        f"group_{number}": np.stack([result.arrays[name] for name in names])
        for number, names in enumerate(groups)
    }
    write_npz(path, {"format": FORMAT, "json": np.frombuffer(text.encode(), np.uint8), **stacks})


def read_result(path: Path) -> CachedResult | None:
    """Return what `write_result` wrote, or None if the file is missing or damaged."""
    try:
        file = Npz(path)
        about = json.loads(file["json"].tobytes())
        arrays = {
            name: array
            for number, names in enumerate(about["groups"])
            for name, array in zip(names, file[f"group_{number}"], strict=True)
        }
        return CachedResult(about["result"], arrays)
    except (ValueError, KeyError):
        return None


@dataclass(frozen=True)
class Cache:
    """The results in a folder. Without a folder, nothing is kept.

    Unless it `computes`, a missing result raises `NotCached`.
    """

    folder: Path | None = None
    computes: bool = True

    def _file(self, kind: str, key: Json) -> Path | None:
        if self.folder is None:
            return None
        text = json.dumps(plain([FORMAT, __version__, key]), sort_keys=True)
        return self.folder / f"{kind}-{text_digest(text)}.npz"

    def has_any(self, kind: str) -> bool:
        """Say whether any result of this kind is here."""
        return self.folder is not None and any(self.folder.glob(f"{kind}-*"))

    def read(self, kind: str, key: Json) -> CachedResult | None:
        """Return the result for a key, or None if it is missing or damaged."""
        file = self._file(kind, key)
        return read_result(file) if file else None

    def write(self, kind: str, key: Json, result: CachedResult) -> None:
        if file := self._file(kind, key):
            write_result(file, result)

    def cached(
        self,
        kind: str,
        key: Json,
        compute: Callable[[], CachedResult],
        recording: Recording | None = None,
    ) -> CachedResult:
        """Return the result for a key, which is computed and saved unless it is there.

        Frames can be huge, so they are not in a key. Those of the `recording` are compared only if
        the saved result says that its model has read frames.
        """
        result = self.read(kind, key)
        if result is not None:
            frames = result.json.get("settings", {}).get("frames_digest")
            if not (frames and recording) or frames == recording.frames_digest:
                return result
        if not self.computes:
            raise NotCached
        result = compute()
        self.write(kind, key, result)
        return result

    def digest(self, ref: CheckpointRef) -> str:
        """Digest a checkpoint, unless its files are as they were when an earlier run did so."""
        revision = ref.revision()
        if self.folder is None or not revision:
            return ref.digest()
        note = self.folder / f"digest-{text_digest(str((ref.location, revision)))}.txt"
        with suppress(OSError, ValueError):
            if re.fullmatch("xxh128:[0-9a-f]{32}", digest := note.read_text()):
                return digest
        is_settled = time.time_ns() - max(file.changed for file in revision) > _SETTLED_AFTER_NS
        digest = ref.digest()
        if is_settled and ref.revision() == revision:
            write_text(note, digest)
        return digest


def recording_key(recording: Recording) -> Json:
    """Return all of a recording that decides a result or its flags, except the frames."""
    return {
        "digest": recording.digest,
        "structure": recording.structure,
        "numbers": recording.numbers,
        "task": recording.task,
        "action_repeat": recording.action_repeat,
        "action_bounds": recording.action_bounds,
        "order_is_stated": recording.order_is_stated,
        "alignment": recording.alignment,
    }


def _content(ref: CheckpointRef) -> Revision:
    # Linking to a file or changing its mode sets its `changed` too.
    return tuple(file._replace(changed=0) for file in ref.revision())


@contextmanager
def _unchanged(ref: CheckpointRef, before: Revision) -> Iterator[None]:
    """Refuse a checkpoint that is not as before when the block ends, whatever that has led to."""
    try:
        yield
    finally:
        if _content(ref) != before:
            message = f"{ref.location}: it changed while it was being read; run it again."
            raise Rewritten(message) from None


class Turn(NamedTuple, Generic[Loaded]):
    """One checkpoint's turn in a job.

    Attributes:
        digest: The digest of its files.
        key: Its share of the key of a cached result.
        settings: Its description, to be added to a result after the cache.
        loaded: A context that yields what was opened. It raises `Rewritten` unless that is what
            the key stands for, from the block's start to its end.
    """

    digest: str
    key: Json
    settings: Json
    loaded: Callable[[], AbstractContextManager[Loaded]]


def begin_turn(
    ref: CheckpointRef, cache: Cache, open_checkpoint: Callable[[], Opened[Loaded]]
) -> Turn[Loaded]:
    """Open a checkpoint, and tie its key to the weights that will run."""
    before = _content(ref)
    with _unchanged(ref, before):
        digest = cache.digest(ref)
        opened = open_checkpoint()

    @contextmanager
    def loaded() -> Iterator[Loaded]:
        with _unchanged(ref, before):
            content = opened.load()
        with _unchanged(ref, before):
            yield content

    return Turn(digest, {"checkpoint": digest, "model": opened.key}, dict(opened.settings), loaded)
