"""One kind of work that a sweep does for each checkpoint, saved as it comes.

A part's file name is the digest of all that decides its result: the checkpoint, the data, the
options and the release. So a changed input is simply a part that does not exist yet. Whatever
merely describes a run, such as the paths of its inputs, stays out of the parts.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

from opf_jax.architectures.refs import CheckpointRef, FileStatus
from opf_jax.data.recording import Recording
from opf_jax.errors import InputError
from opf_jax.files.digests import text_digest
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.digests import remembered_digest
from opf_jax.jobs.parts import Part, read_part, write_part
from opf_jax.results.store.to_json import FORMAT, Json, plain
from opf_jax.version import __version__

Result = TypeVar("Result")


def recording_key(recording: Recording) -> Json:
    """Give all of a recording that decides a result or its flags, except the frames."""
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


@contextmanager
def unchanged(entry: CheckpointRef) -> Iterator[None]:
    """Refuse a checkpoint that training rewrites or deletes meanwhile, whatever that led to."""

    def content() -> list[FileStatus]:
        # Linking to a file or changing its mode sets its `changed` too.
        return [own._replace(changed=0) for own in entry.revision()]

    before = content()
    try:
        yield
    finally:
        if content() != before:
            message = f"{entry.location}: it changed while it was being read; run it again."
            raise InputError(message) from None


class Saving(ABC, Generic[Result]):
    """Work whose result is saved for each checkpoint. Without a folder, nothing is saved.

    Attributes:
        label: The work's name in progress bars and in the names of its parts.
        recording: The episodes that the checkpoints run on, if there are any.
    """

    label: str
    recording: Recording | None = None

    def __init__(self, folder: Path | None, *arguments: Any) -> None:
        self.folder = folder
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        """Send another host the arguments alone, so that it reads the data itself."""
        return type(self), (self.folder, *self._arguments)

    @abstractmethod
    def key(self) -> Json:
        """Give all that decides the result, besides the checkpoint."""

    @abstractmethod
    def to_part(self, result: Result) -> Part:
        """Give a result as it is saved."""

    @abstractmethod
    def from_part(self, part: Part) -> Result:
        """Read what `to_part` gave."""

    def _file(self, entry: CheckpointRef, digest: str) -> Path | None:
        if self.folder is None:
            return None
        key = {
            "format": FORMAT,
            "version": __version__,
            "checkpoint": digest,
            "model": entry.identity(self.recording),
            "stage": self.key(),
        }
        name = text_digest(json.dumps(plain(key), sort_keys=True))
        return self.folder / f"{self.label}-{name}.npz"

    def _read(self, file: Path | None) -> Result | None:
        part = read_part(file) if file else None
        if part is None or not part.is_current():
            return None
        # Frames can be huge, so they are compared only for a model that has read them.
        frames = part.result.get("settings", {}).get("frames_digest")
        if frames and self.recording and frames != self.recording.frames_digest:
            return None
        return self.from_part(part)

    def saved(self, entry: CheckpointRef) -> Result | None:
        """Give the result for the checkpoint as it is now, if an earlier run left one."""
        try:
            return self._read(self._file(entry, remembered_digest(entry, self.folder)))
        except InputError:
            return None  # Running it will give the cause.

    def _write(self, file: Path | None, entry: CheckpointRef, result: Result) -> None:
        if file:
            write_part(file, self.to_part(result)._replace(dependencies=entry.dependencies()))

    def keep(self, entry: CheckpointRef, digest: str, result: Result) -> None:
        """Save the result of the checkpoint that has this digest."""
        self._write(self._file(entry, digest), entry, result)


class Stage(Saving[Result]):
    """The base of the stages, which do all their work for a checkpoint in one go.

    Attributes:
        advice: What to tell a user who faces a long wait.
        computed: The names of the checkpoints that had no saved result.
    """

    advice: str | None = None

    def __init__(self, folder: Path | None, *arguments: Any) -> None:
        super().__init__(folder, *arguments)
        self.computed: set[str] = set()

    @abstractmethod
    def compute(self, entry: CheckpointRef, digest: str, device: SharedDevice) -> Result:
        """Load the checkpoint that has this digest, and run it on the device."""

    def run(self, entry: CheckpointRef, device: SharedDevice) -> Result:
        """Give the saved result, or compute one and save it."""
        with unchanged(entry):
            digest = remembered_digest(entry, self.folder)
            file = self._file(entry, digest)
            result = self._read(file)
            if result is not None:
                return result
            result = self.compute(entry, digest, device)
            self.computed.add(entry.name)
        self._write(file, entry, result)
        return result
