"""The checkpoints of a run, which are named at once but loaded only when their turn comes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from opf_jax.agents.agent import Acting, Agent
from opf_jax.architectures.checkpoint import Checkpoint, InMemory, Opened, Source
from opf_jax.architectures.interface import Save
from opf_jax.architectures.registry import architecture_named, companion_names, save_at
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import TrainingEnv
from opf_jax.errors import InputError
from opf_jax.files.digests import file_digest
from opf_jax.files.paths import existing_file


class Loader(Protocol):
    """Makes models and agents of files, or of weights in memory."""

    @property
    def runs_users_code(self) -> bool:
        """Say whether loading or running a checkpoint calls any code of the user's."""

    def open(self, source: Any, recording: Recording | None) -> Opened[Checkpoint]:
        """Open a checkpoint, which is checked against the episodes if there are any."""

    def open_agent(self, source: Any, acting: Callable[[], Acting]) -> Opened[Agent]:
        """Open a checkpoint as an agent. `acting` starts a simulator, so it is called late."""

    def training_env(self, source: Any) -> TrainingEnv:
        """Say what a checkpoint was trained in."""

    def trained_task(self, source: Any) -> str | None:
        """Name that task alone, which may take less reading."""


class FileStatus(NamedTuple):
    """What the file system says of a file. Its times are in nanoseconds."""

    path: str
    inode: int
    size: int
    modified: int
    changed: int


Revision = tuple[FileStatus, ...]


@dataclass(frozen=True, eq=False)
class CheckpointRef(ABC):
    """One checkpoint of a run, wherever it is kept, with the loader that can read it."""

    name: str
    source: Source
    loader: Loader

    @property
    def location(self) -> str:
        """Say where it is kept, for messages and settings."""
        return str(self.source)

    @abstractmethod
    def digest(self) -> str:
        """Hash its content, so that a sweep notices changes."""

    def revision(self) -> Revision:
        """Return something cheap that changes if the checkpoint is rewritten."""
        return ()

    def open(self, recording: Recording | None) -> Opened[Checkpoint]:
        return self.loader.open(self.source, recording)

    def load(self, recording: Recording | None) -> Checkpoint:
        return self.open(recording).load()

    def open_agent(self, acting: Callable[[], Acting]) -> Opened[Agent]:
        opened = self.loader.open_agent(self.source, acting)
        return opened._replace(load=lambda: opened.load()._replace(name=self.name))

    def training_env(self) -> TrainingEnv:
        return self.loader.training_env(self.source)


@dataclass(frozen=True, eq=False)
class FileRef(CheckpointRef):
    """A checkpoint in a file or a folder."""

    source: Path

    def files(self) -> list[Path]:
        """List the files that make up the checkpoint."""
        if self.source.is_dir():
            return sorted(file for file in self.source.rglob("*") if file.is_file())
        beside = [self.source.with_name(name) for name in companion_names()]
        return [existing_file(self.source), *(file for file in beside if file.is_file())]

    def digest(self) -> str:
        return file_digest(*self.files())

    def revision(self) -> Revision:
        try:
            statuses = {file: file.stat() for file in self.files()}
        except (InputError, OSError):
            return ()
        return tuple(
            FileStatus(str(file), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            for file, stat in statuses.items()
        )


@dataclass(frozen=True, eq=False)
class SaveRef(FileRef):
    """A checkpoint in the log folder of a training run."""

    save: Save

    def files(self) -> list[Path]:
        return list(self.save.files)

    def digest(self) -> str:
        return architecture_named(self.save.architecture).digest(self.save)


def ref_at(path: Path, loader: Loader, name: str | None = None) -> FileRef:
    """Refer to a checkpoint that has been found. A save is named by its step."""
    save = save_at(path)
    if save is None:
        return FileRef(name or path.name, path, loader)
    return SaveRef(name or save.name, save.source, loader, save)


class LatentsRef(FileRef):
    """A model's stored predictions, which stand in for its checkpoint."""

    def files(self) -> list[Path]:
        return [existing_file(self.source)]


@dataclass(frozen=True, eq=False)
class MemoryRef(CheckpointRef):
    """Weights that were passed in Python, and their digest."""

    source: InMemory
    weights_digest: str

    def digest(self) -> str:
        return self.weights_digest
