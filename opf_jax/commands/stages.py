"""The work that a sweep does for each checkpoint, saved as it comes so that it is done once.

A part's file name is the digest of all that decides its result: the checkpoint's bytes, the data
and the settings. So a changed input is simply a part that does not exist yet.
"""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import jax
import numpy as np

import opf_jax
from opf_jax.commands.collect import load_agent, record, return_summary
from opf_jax.commands.costing import Coster
from opf_jax.commands.devices import SharedDevice
from opf_jax.commands.loading import given_stats, load
from opf_jax.commands.options import READING, Options
from opf_jax.commands.scoring import Scorer, naming
from opf_jax.errors import InputError
from opf_jax.formats import checkpoint
from opf_jax.formats.bank import read_bank
from opf_jax.formats.episodes import read_recording
from opf_jax.formats.files import StrPath, array_digest, existing_file
from opf_jax.formats.results import FORMAT, Json, Part, number, read_part, write_part

# Paths, whose content has its own digest; and the chunk, so that lowering it resumes a sweep.
_NOT_DECIDING = ("episodes", "bank", "action_stats", "chunk")


class Stage(ABC):
    """One kind of result. Without a folder, nothing is saved."""

    label: str

    def __init__(self, folder: Path | None, options: Options, *arguments: Any) -> None:
        self.folder, self.options = folder, options
        self.recipe = (type(self), (folder, options, *arguments))
        self.stats = given_stats(options)

    def __reduce__(self) -> tuple:
        """Another host gets the paths and settings, and reads the data itself."""
        return self.recipe

    @abstractmethod
    def settings(self) -> Json:
        """What decides the result, besides the checkpoint and the options."""

    @abstractmethod
    def compute(self, path: Path, digest: str, shared: SharedDevice) -> Part:
        """Read the checkpoint, and run it on the device."""

    def frames_digest(self) -> str | None:
        return None

    def _file(self, digest: str) -> Path | None:
        stats = {name: number(x) for name, x in (self.stats or {}).items()}
        settings = self.options.as_json() | self.settings() | {"stats": stats}
        deciding = {name: x for name, x in settings.items() if name not in _NOT_DECIDING}
        text = json.dumps([FORMAT, opf_jax.__version__, digest, deciding], sort_keys=True)
        key = array_digest([np.array(text)]).partition(":")[2]
        return self.folder / f"{self.label}-{key}.npz" if self.folder else None

    def _saved(self, digest: str) -> Part | None:
        part = read_part(file) if (file := self._file(digest)) else None
        # Frames can be huge, so they are digested only for the models that read them.
        frames = part.result["settings"].get("frames_digest") if part else None
        return None if frames and frames != self.frames_digest() else part

    def saved(self, path: Path) -> Part | None:
        """The result for this checkpoint as it is now, if an earlier run left it."""
        return self._saved(checkpoint.digest(path)) if path.exists() else None

    def run(self, path: Path, shared: SharedDevice) -> Part:
        """The saved result, or a new one that is saved first."""
        before = _signature(path if path.is_dir() else existing_file(path))
        digest = checkpoint.digest(path)
        if part := self._saved(digest):
            return part
        part = self.compute(path, digest, shared)
        if _signature(path) != before:
            raise InputError(f"{path}: it changed while it was being read; run the sweep again.")
        if file := self._file(digest):
            write_part(file, part)
        return part


def _signature(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


class Scoring(Stage):
    label = "scoring"

    def __init__(self, folder: Path | None, options: Options, episodes: StrPath) -> None:
        super().__init__(folder, options, episodes)
        self.scorer = Scorer(read_recording(episodes, **options.pick(*READING)), options)

    def settings(self) -> Json:
        recording = self.scorer.recording
        said = (recording.task, recording.action_repeat, recording.flags, recording.obs_names)
        return self.scorer.settings | {"recorded": said, "numbers": list(recording.numbers)}

    def frames_digest(self) -> str | None:
        return self.scorer.frames_digest

    def compute(self, path: Path, digest: str, shared: SharedDevice) -> Part:
        loaded = load(path, self.options, self.scorer.recording, self.stats)
        with naming(path):
            loaded = loaded._replace(params=jax.device_put(loaded.params, shared.device))
        with shared.running(loaded.model):
            scores = self.scorer.evaluate(loaded, shared.device)
        return self.scorer.part(loaded, digest, scores)


class Costing(Stage):
    label = "regret"

    def __init__(self, folder: Path | None, options: Options, bank: StrPath) -> None:
        super().__init__(folder, options, bank)
        self.coster = Coster(read_bank(bank), options)

    def settings(self) -> Json:
        return self.coster.settings

    def frames_digest(self) -> str | None:
        return self.coster.frames_digest

    def compute(self, path: Path, digest: str, shared: SharedDevice) -> Part:
        loaded = load(path, self.options, self.coster.bank.recording, self.stats)
        with shared.running(loaded.model):
            part = self.coster.part(self.coster.predict(loaded, shared.device), loaded)
        part.result["settings"] |= {"checkpoint_digest": digest}
        return part


class Planning(Stage):
    """Every checkpoint starts from the same states, so that their returns are paired."""

    label = "planning"

    def __init__(self, folder: Path | None, options: Options, count: int) -> None:
        # Only these decide a return, so other settings can change without playing again.
        super().__init__(folder, Options(**options.pick("task", "seed", "discount")), count)
        self.count = count

    def settings(self) -> Json:
        return {"count": self.count}

    def compute(self, path: Path, digest: str, shared: SharedDevice) -> Part:
        agent = load_agent(path, self.options)
        with shared.running(agent.config), jax.default_device(shared.device):
            episodes = record(str(self.options.task), self.count, self.options.seed, agent).episodes
        arrays = {name: getattr(episodes, name) for name in ("obs", "action", "reward")}
        return Part(return_summary(episodes.reward) | {"settings": {}}, arrays)
