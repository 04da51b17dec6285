"""Load the checkpoint of any built-in architecture, which is told by the file's content."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opf_jax.architectures import store
from opf_jax.architectures.checkpoint import Acting, Checkpoint, Request, Weights
from opf_jax.architectures.checkpoint_file import CheckpointFile
from opf_jax.architectures.interface import Architecture, OptionValues
from opf_jax.architectures.registry import ARCHITECTURES, architecture_named
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import canonical, discount_of
from opf_jax.errors import Flag, InputError
from opf_jax.kernel.agent import Agent


def _recognise(file: CheckpointFile) -> Architecture:
    for architecture in ARCHITECTURES:
        if architecture.recognises(file):
            return architecture
    titles = " nor a ".join(architecture.title for architecture in ARCHITECTURES)
    seen = ", ".join(sorted({name.split(".")[0] for name in file.tensors})[:8]) or "no tensors"
    raise InputError(
        f"{file.path}: neither a {titles} checkpoint (it holds {seen}). For another "
        "architecture, use `opf score --latents` or wrap it as a WorldModel."
    )


def _task_flags(task: str | None, recording: Recording | None) -> tuple[Flag, ...]:
    if task and recording and recording.task and canonical(task) != canonical(recording.task):
        message = f"The episodes were recorded on {recording.task}, but --task is {task}."
        return (Flag("task_mismatch", message),)
    return ()


class BuiltInLoader:
    """Loads checkpoints under one run's task, discount and architectures' options."""

    def __init__(
        self,
        task: str | None = None,
        discount: float | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._task = task
        self._discount = discount
        self._options: dict[str, OptionValues] = {}
        for architecture in ARCHITECTURES:
            given = options or {}
            own = {o.name: given.get(o.name, o.default) for o in architecture.options}
            self._options[architecture.name] = architecture.read_options(own)

    @property
    def settings(self) -> dict[str, Any]:
        """Give all that decides what this loader makes of a file, as JSON."""
        return {"task": self._task, "discount": self._discount, "options": self._options}

    def read_weights(self, path: Path) -> Weights:
        if store.is_converted(path):
            weights = store.load(path)
            options = self._options[weights.architecture]
            return architecture_named(weights.architecture).reopen(path, weights, options)
        file = CheckpointFile(path)
        architecture = _recognise(file)
        return architecture.read(file, self._options[architecture.name])

    def _request(self, path: Path, weights: Weights, recording: Recording | None) -> Request:
        discount = self._discount
        if discount is None:
            discount = discount_of(self._task or (recording.task if recording else None))
        options = self._options[weights.architecture]
        return Request(
            path=path, task=self._task, discount=discount, recording=recording, options=options
        )

    def load(self, path: Path, recording: Recording | None = None) -> Checkpoint:
        """Load a checkpoint, and check it against the episodes if there are any."""
        weights = self.read_weights(path)
        request = self._request(path, weights, recording)
        checkpoint = architecture_named(weights.architecture).bind(weights, request)
        flags = (*weights.flags, *checkpoint.flags, *_task_flags(self._task, recording))
        if recording and checkpoint.reads_vectors:
            flags += recording.flattening_flags
        settings = {"architecture": weights.architecture, **checkpoint.settings}
        return replace(checkpoint, flags=flags, settings=settings)

    def frame_size(self, path: Path) -> int | None:
        """Give the side of the frames that a checkpoint encodes, if it reads frames."""
        weights = self.read_weights(path)
        return architecture_named(weights.architecture).frame_size(weights.config)

    def agent(self, path: Path, acting: Acting) -> Agent:
        """Load a checkpoint as something that acts."""
        weights = self.read_weights(path)
        request = self._request(path, weights, None)
        return architecture_named(weights.architecture).agent(weights, request, acting)
