"""The checkpoints of a run, which are named at once but loaded only when their turn comes."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opf_jax.architectures.checkpoint import Acting, Checkpoint
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.architectures.registry import companion_names
from opf_jax.data.recording import Recording
from opf_jax.files.digests import file_digest
from opf_jax.files.paths import existing_file
from opf_jax.kernel.agent import Agent


@dataclass(frozen=True, eq=False)
class Entry(ABC):
    """One checkpoint of a run, wherever it is kept."""

    name: str

    @property
    @abstractmethod
    def location(self) -> str:
        """Say where it is kept, for messages and settings."""

    @abstractmethod
    def digest(self) -> str:
        """Hash its content, so that a sweep notices changes."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Give all that decides what it computes besides its content, as JSON."""

    @abstractmethod
    def load(self, recording: Recording | None) -> Checkpoint:
        """Load it, and check it against the episodes if there are any."""

    @abstractmethod
    def frame_size(self) -> int | None:
        """Give the side of the frames that it encodes, if it reads frames."""

    @abstractmethod
    def agent(self, acting: Acting) -> Agent:
        """Load it as something that acts."""

    def revision(self) -> Hashable:
        """Give something cheap that changes if the checkpoint is rewritten."""
        return None


@dataclass(frozen=True, eq=False)
class FileEntry(Entry):
    """A checkpoint in a file or a folder."""

    path: Path
    loader: BuiltInLoader

    @property
    def location(self) -> str:
        return str(self.path)

    def files(self) -> list[Path]:
        """List the files that make up the checkpoint."""
        if self.path.is_dir():
            return sorted(file for file in self.path.rglob("*") if file.is_file())
        beside = [self.path.with_name(name) for name in companion_names()]
        return [existing_file(self.path), *(file for file in beside if file.is_file())]

    def digest(self) -> str:
        return file_digest(*self.files())

    def settings(self) -> dict[str, Any]:
        return self.loader.settings

    def load(self, recording: Recording | None) -> Checkpoint:
        return self.loader.load(self.path, recording)

    def frame_size(self) -> int | None:
        return self.loader.frame_size(self.path)

    def agent(self, acting: Acting) -> Agent:
        return self.loader.agent(self.path, acting)

    def revision(self) -> Hashable:
        if not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns
