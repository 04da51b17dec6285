"""Load the checkpoint of any built-in architecture, which is told by the file's content."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.agents.agent import Acting, Agent, in_bounds
from opf_jax.architectures import store
from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Opened, Weights
from opf_jax.architectures.checkpoint_file import CheckpointFile
from opf_jax.architectures.goal_agent import goal_agent
from opf_jax.architectures.interface import Architecture, OptionValues
from opf_jax.architectures.registry import ARCHITECTURES, architecture_named, save_at
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import DISCOUNT, TrainingEnv, discount_of, is_known, is_same_task
from opf_jax.errors import ADAPTER_ADVICE, Flag, InputError
from opf_jax.files.torch_file import NotTorch
from opf_jax.models.model import Functional
from opf_jax.models.preflight import preflight
from opf_jax.users_code import faults_of


def _recognise(file: CheckpointFile) -> Architecture:
    for architecture in ARCHITECTURES:
        if architecture.recognises(file):
            return architecture
    *others, last = (architecture.title for architecture in ARCHITECTURES)
    titles = f"{', '.join(others)} or {last}"
    seen = ", ".join(sorted({name.split(".")[0] for name in file.tensors})[:8])
    content = f"holds {seen or 'no tensors'}" if file.pickled is None else "is a plain pickle"
    raise InputError(
        f"{file.path}: it is no checkpoint of {titles} (it {content}). {ADAPTER_ADVICE}."
    )


def discount_for(given: float | None, task: str | None, recording: Recording | None) -> float:
    """Take the discount that was given, or else the usual one of the task."""
    if given is not None:
        return given
    return discount_of(task or (recording.task if recording else None))


def task_flags(task: str | None, recording: Recording | None) -> tuple[Flag, ...]:
    if task and recording and recording.task and not is_same_task(task, recording.task):
        message = f"The episodes were recorded on {recording.task}, but --task is {task}."
        return (Flag("task_mismatch", message),)
    if task and recording and not recording.task and not is_known(task):
        message = (
            f"--task {task} is no known task, so it has no effect; check its spelling. The "
            f"discount is {DISCOUNT} unless --discount or an adapter sets it."
        )
        return (Flag("unknown_task", message),)
    return ()


class BuiltInLoader:
    """Loads checkpoints under one run's task, discount and architectures' options."""

    def __init__(
        self,
        task: str | None = None,
        discount: float | None = None,
        options: Mapping[str, Any] | None = None,
        functionals: tuple[Functional, ...] = (),
    ) -> None:
        self._functionals = functionals
        self._task = task
        self._discount = discount
        given = options or {}
        self._weights = given.get("weights")
        self._options: dict[str, OptionValues] = {}
        for architecture in ARCHITECTURES:
            values = {row.name: given.get(row.name, row.default) for row in architecture.options}
            self._options[architecture.name] = architecture.read_options(values)
        self._training_envs: dict[Path, TrainingEnv] = {}

    @property
    def runs_users_code(self) -> bool:
        return bool(self._functionals)

    @property
    def key(self) -> dict[str, Any]:
        """Return the options that decide which model a file becomes."""
        return {
            "task": self._task,
            "discount": self._discount,
            "options": self._options,
            "weights": self._weights,
        }

    def open(self, path: Path, recording: Recording | None) -> Opened[Checkpoint]:
        if not self._functionals:
            return Opened(self.key, lambda: self.load(path, recording))
        checkpoint = self.load(path, recording)
        return Opened(self.key | checkpoint.code_key, lambda: checkpoint)

    def open_agent(self, path: Path, acting: Callable[[], Acting]) -> Opened[Agent]:
        return Opened(self.key, lambda: self.agent(path, acting()))

    def recognises(self, path: Path) -> bool:
        if store.is_converted(path):
            return True
        try:
            _recognise(CheckpointFile(path))
        except InputError:
            return False
        return True

    def read_weights(self, path: Path) -> Weights:
        if store.is_converted(path):
            if self._weights:
                raise InputError(f"{path}: a converted folder has one set; drop --weights.")
            weights = store.load(path)
            options = self._options[weights.architecture]
            return architecture_named(weights.architecture).reopen(path, weights, options)
        try:
            file = CheckpointFile(path, self._weights)
        except NotTorch as error:
            raise InputError(f"{error} {ADAPTER_ADVICE}.") from None
        architecture = _recognise(file)
        if self._weights and not file.tensors:
            raise InputError(f"{path}: a save of {architecture.title} has one set; drop --weights.")
        weights = architecture.read(file, self._options[architecture.name])
        return weights._replace(flags=(*weights.flags, *file.flags))

    def _request(self, path: Path, weights: Weights, recording: Recording | None) -> BindRequest:
        discount = discount_for(self._discount, self._task, recording)
        return BindRequest(
            path=path,
            task=self._task,
            discount=discount,
            discount_is_given=self._discount is not None,
            recording=recording,
            options=self._options[weights.architecture],
        )

    def load(self, path: Path, recording: Recording | None = None) -> Checkpoint:
        """Load a checkpoint, and check it against the episodes if there are any."""
        weights = self.read_weights(path)
        architecture = architecture_named(weights.architecture)
        if recording and architecture.takes_unit_actions:
            recording = recording.in_unit_range
        checkpoint = architecture.bind(weights, self._request(path, weights, recording))
        flags = (*weights.flags, *checkpoint.flags, *task_flags(self._task, recording))
        if recording and checkpoint.reads_vectors:
            flags += recording.flattening_flags
        settings = {"architecture": weights.architecture, **checkpoint.settings}
        checkpoint = replace(
            checkpoint,
            takes_unit_actions=architecture.takes_unit_actions,
            functionals=self._functionals,
            settings=settings,
            flags=flags,
        )
        if recording is None or not self._functionals:
            return checkpoint
        episodes = checkpoint.episodes_of(recording)
        with faults_of(path, "a functional"):
            checked = preflight(checkpoint.model, checkpoint.params, episodes, self._functionals)
        return replace(checkpoint, program=checked.program, flags=(*flags, *checked.flags))

    def _read_config(self, path: Path) -> tuple[Architecture, Any]:
        # A converted folder states it. Elsewhere, a part of it is inferred from the weights.
        with suppress(OSError, ValueError, LookupError, TypeError):
            description = json.loads((path / store.DESCRIPTION).read_bytes())
            architecture = architecture_named(description["architecture"])
            return architecture, architecture.restore_config(description["config"])
        weights = self.read_weights(path)
        return architecture_named(weights.architecture), weights.config

    def training_env(self, path: Path) -> TrainingEnv:
        """Say what a checkpoint was trained in. One save answers for all the saves of its run."""
        save = save_at(path)
        origin = save.run if save else path
        if origin not in self._training_envs:
            architecture, config = self._read_config(path)
            self._training_envs[origin] = architecture.training_env(config, self._task)
        return self._training_envs[origin]

    def trained_task(self, path: Path) -> str | None:
        """Name the task of a run's save or of a converted folder. A lone file names none."""
        has_settings = store.is_converted(path) or save_at(path) is not None
        return self.training_env(path).task if has_settings else None

    def agent(self, path: Path, acting: Acting) -> Agent:
        """Load a checkpoint as something that acts."""
        weights = self.read_weights(path)
        architecture = architecture_named(weights.architecture)
        request = self._request(path, weights, None)

        def agent(acting: Acting) -> Agent:
            if acting.goal_offset is None:
                return architecture.agent(weights, request, acting)
            return goal_agent(architecture, weights, request, acting)

        bounds = acting.spec.action_bounds
        if bounds is None or not architecture.takes_unit_actions:
            return agent(acting)
        ones = np.ones(acting.spec.action_shape)
        unit = acting.spec._replace(action_low=-ones, action_high=ones)
        return in_bounds(agent(acting._replace(spec=unit)), *bounds)
