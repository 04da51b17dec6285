"""Load checkpoints through a user's adapter."""

import uuid
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from opf_jax.agents.agent import Acting, Agent
from opf_jax.architectures.checkpoint import Checkpoint, InMemory, Source
from opf_jax.architectures.fit import action_range_flags
from opf_jax.architectures.loading import discount_for, task_flags
from opf_jax.architectures.own.adapter import AdapterArguments
from opf_jax.architectures.own.agent import own_agent
from opf_jax.architectures.own.users_code import (
    Dependencies,
    faults_of,
    files_read,
    imported_sources,
)
from opf_jax.architectures.own.weights import count_weights, weights_digest
from opf_jax.data.dummy import dummy_episode
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import TrainingEnv
from opf_jax.errors import InputError
from opf_jax.files.digests import text_digest
from opf_jax.files.weights import load_weights
from opf_jax.models.model import TorchWorldModel
from opf_jax.models.preflight import preflight

ARCHITECTURE = "own"
FRAME_SIZE = 64


class AdapterLoader:
    """Loads checkpoints as the user's model, under one run's task and discount.

    `run_name` stands in for a program that cannot be named, so that no other run reuses its work.
    """

    def __init__(
        self,
        arguments: AdapterArguments,
        task: str | None = None,
        discount: float | None = None,
        run_name: str | None = None,
    ) -> None:
        self._arguments = arguments
        self._task = task
        self._discount = discount
        self._run_name = run_name or uuid.uuid4().hex
        self.adapter = arguments.open()
        self._read_in_loading: dict[Path, Dependencies] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._arguments, self._task, self._discount, self._run_name)

    def _alone(self) -> AbstractContextManager[Any]:
        """Keep a new Torch network from drawing random numbers while another one is running."""
        if not isinstance(self.adapter.model, TorchWorldModel):
            return nullcontext()
        from opf_jax.models.torch_calls import TORCH_LOCK

        return TORCH_LOCK

    def _params(self, source: Source) -> Any:
        if isinstance(source, InMemory):
            return source.params
        load = self.adapter.load
        if load is None:
            if isinstance(self.adapter.model, TorchWorldModel):
                raise InputError(
                    f"{self.adapter.name}: a TorchWorldModel needs a load(path) that returns the "
                    "network with a checkpoint's weights."
                )
            return load_weights(source)
        with faults_of(source, "load"), self._alone(), files_read(source.absolute()) as read:
            params = load(source)
        self._read_in_loading[source] = read
        if params is None:
            raise InputError(f"{source}: load returned None, but it must return the weights.")
        return params

    def load(self, source: Source, recording: Recording | None = None) -> Checkpoint:
        adapter = self.adapter
        params = self._params(source)
        checked = None
        if recording is not None:
            with faults_of(source, "the model"):
                checked = preflight(adapter.model, params, recording.episodes, adapter.functionals)
        flags = task_flags(self._task, recording) + (checked.flags if checked else ())
        if recording is not None and adapter.action_range is not None:
            flags += tuple(action_range_flags(recording, *adapter.action_range))
        given_discount = adapter.discount if self._discount is None else self._discount
        return Checkpoint(
            model=adapter.model,
            params=params,
            num_parameters=count_weights(adapter.model, params),
            discount=discount_for(given_discount, self._task, recording),
            reads_vectors=False,
            program=checked.program if checked else None,
            frame_size=adapter.frame_size,
            functionals=adapter.functionals,
            settings={
                "architecture": ARCHITECTURE,
                "model": adapter.name,
                "model_digest": adapter.program,
            },
            flags=flags,
        )

    def _program(self, source: Source, recording: Recording | None) -> Any:
        """Name the code: by the adapter file, or else by what the loaded model really computes."""
        adapter = self.adapter
        if adapter.program is not None and not isinstance(source, InMemory):
            return adapter.program
        if recording is None:
            return self._run_name
        params = self._params(source)
        with faults_of(source, "the model"):
            text = preflight(adapter.model, params, recording.episodes, adapter.functionals).program
        return {
            "text": text_digest(text),
            "weights": weights_digest(adapter.model, params),
            "functionals": {own.name: float(own.weight) for own in adapter.functionals},
            "adapter": [adapter.name, adapter.program, adapter.discount],
        }

    def identity(self, source: Source, recording: Recording | None) -> dict[str, Any]:
        program = self._program(source, recording)
        return {"task": self._task, "discount": self._discount, "program": program}

    def dependencies(self, source: Source) -> Dependencies:
        if self.adapter.program is None or isinstance(source, InMemory):
            return {}  # The identity covers all that such a model computes.
        read = self._read_in_loading.get(source, {})
        return self.adapter.dependencies | read | imported_sources()

    def training_env(self, source: Source) -> TrainingEnv:
        if not self.adapter.model.reads_pixels:
            return TrainingEnv()
        return TrainingEnv(frame_size=self.adapter.frame_size or FRAME_SIZE)

    def agent(self, source: Source, acting: Acting) -> Agent:
        frame_size = self.training_env(source).frame_size
        checkpoint = self.load(source, dummy_episode(acting.spec, frame_size))
        if any(flag.code == "action_range" for flag in checkpoint.flags):
            raise InputError(
                f"{source}: its action_range is {self.adapter.action_range}, and the actions of "
                f"{acting.spec.task} have other bounds. Rescale them in the model's functions."
            )
        return own_agent(source, checkpoint, acting, frame_size)
