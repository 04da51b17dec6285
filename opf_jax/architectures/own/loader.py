"""Load checkpoints through a user's adapter, alone or beside built-in ones."""

import gc
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from opf_jax.agents.agent import Acting, Agent, Seen
from opf_jax.agents.player import converted, model_agent
from opf_jax.architectures.checkpoint import Checkpoint, InMemory, Opened, Source
from opf_jax.architectures.fit import action_range_flags
from opf_jax.architectures.loading import BuiltInLoader, discount_for, task_flags
from opf_jax.architectures.own.adapter import Adapter, Load, ModelArgument, open_adapter
from opf_jax.architectures.own.conversion import Conversion
from opf_jax.architectures.own.imports import sources_digest
from opf_jax.architectures.own.matching import Form
from opf_jax.architectures.own.observations import dummy_of, fitting_conversion, is_simulated
from opf_jax.architectures.own.weights import count_weights, weights_digest
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import TrainingEnv
from opf_jax.errors import Flag, InputError
from opf_jax.files.digests import text_digest
from opf_jax.files.weights import load_weights
from opf_jax.kernel.episodes import Episodes
from opf_jax.models.model import Functional, TorchWorldModel
from opf_jax.models.preflight import Preflight, preflight
from opf_jax.models.sampling import sampler_of
from opf_jax.users_code import faults_of

ARCHITECTURE = "own"
FRAME_SIZE = 64


class AdapterLoader:
    """Loads checkpoints as the user's model, under one run's task and discount."""

    runs_users_code = True

    def __init__(
        self,
        model: ModelArgument,
        load: Load | None = None,
        functionals: Sequence[Functional] = (),
        task: str | None = None,
        discount: float | None = None,
        form: Form | None = None,
    ) -> None:
        self._form = form
        self._arguments = (model, load, functionals)
        self._task = task
        self._discount = discount
        self._last_networks: WeakSet[Any] = WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        """Send another host the arguments alone, so that it runs the adapter file itself."""
        return type(self), (*self._arguments, self._task, self._discount, self._form)

    def observe_as_in(self, recording: Recording) -> None:
        """Have the model get all later observations of a simulator in the form of these."""
        self._form = Form.of(recording.episodes, is_simulated(recording))

    @cached_property
    def adapter(self) -> Adapter:
        return open_adapter(*self._arguments)

    @property
    def _is_torch(self) -> bool:
        return isinstance(self.adapter.model, TorchWorldModel)

    def _params(self, source: Source) -> Any:
        if isinstance(source, InMemory):
            return source.params
        if self.adapter.load is None:
            if self._is_torch:
                raise InputError(
                    f"{self.adapter.name}: a TorchWorldModel needs a load(path) that returns the "
                    "network with a checkpoint's weights."
                )
            return load_weights(source)
        if self._last_networks:  # A reference cycle may keep the last one in the device's memory.
            gc.collect()
        with faults_of(source, "load"):
            params = self.adapter.load(source)
        if params is None:
            raise InputError(f"{source}: load returned None, but it must return the weights.")
        if self._is_torch:
            from opf_jax.models.torch_calls import modules_in

            self._last_networks = WeakSet(modules_in(params))
        return params

    def _preflight(self, source: Source, params: Any, episodes: Episodes) -> Preflight:
        model, functionals = self.adapter.model, self.adapter.functionals
        with faults_of(source, "the model"):
            checked = preflight(model, params, episodes, functionals)
        if (sampler := sampler_of(model)) != model:
            with suppress(Exception):  # A fault in sampling matters only with --samples.
                sampled = preflight(sampler, params, episodes, functionals)
                return checked._replace(program=checked.program + sampled.program)
        return checked

    def _load(self, source: Source, recording: Recording | None) -> Checkpoint:
        adapter = self.adapter
        params = self._params(source)
        model, program, conversion = adapter.model, None, None
        flags = task_flags(self._task, recording)
        if recording is not None:
            check = partial(self._preflight, source, params)
            if is_simulated(recording):
                conversion, checked = fitting_conversion(adapter, self._form, recording, check)
                flags += conversion.flags
            else:
                checked = check(recording.episodes)
            model, program, flags = checked.model, checked.program, flags + checked.flags
            if adapter.action_range is not None:
                flags += tuple(action_range_flags(recording, *adapter.action_range))
        given_discount = adapter.discount if self._discount is None else self._discount
        return Checkpoint(
            model=model,
            params=params,
            num_parameters=count_weights(adapter.model, params),
            discount=discount_for(given_discount, self._task, recording),
            reads_vectors=False,
            convert=conversion,
            program=program,
            frame_size=adapter.frame_size,
            functionals=adapter.functionals,
            settings={"architecture": ARCHITECTURE},
            flags=flags,
        )

    def _sources(self) -> str:
        """Digest the sources of code that is not traced, since a few calls may miss a branch."""
        script = getattr(sys.modules["__main__"], "__file__", None)
        has_objects = self.adapter.digest is None
        files = [self.adapter.file, Path(script) if script and has_objects else None]
        return sources_digest(*filter(None, files))

    def open(self, source: Source, recording: Recording | None) -> Opened[Checkpoint]:
        """Load a checkpoint, and key it on what will run."""
        checkpoint = self._load(source, recording)
        weights = weights_digest(checkpoint.params)
        key = checkpoint.code_key | {
            "weights": weights,
            "discount": checkpoint.discount,
            "action_range": self.adapter.action_range,
            "frame_size": self.adapter.frame_size,
            "conversion": repr(checkpoint.convert),
            "sources": self._sources() if self._is_torch or self.adapter.from_simulator else None,
        }
        settings = {
            "model": self.adapter.name,
            "model_digest": self.adapter.digest,
            "loaded_digest": text_digest(f"{weights} {checkpoint.program}"),
        }
        return Opened(key, lambda: checkpoint, settings)

    def open_agent(self, source: Source, acting: Callable[[], Acting]) -> Opened[Agent]:
        how = acting()
        frame_size = self._frame_size()
        steps = how.steps if self._is_torch and self.adapter.model.has_memory else 0
        opened = self.open(source, dummy_of(how.spec, frame_size, steps))
        checkpoint = opened.load()
        if any(flag.code == "action_range" for flag in checkpoint.flags):
            raise InputError(
                f"{source}: its action_range is {self.adapter.action_range}, and the actions of "
                f"{how.spec.task} have other bounds. Rescale them in the model's functions."
            )
        conversion = checkpoint.convert
        assert isinstance(conversion, Conversion)
        needs_frames = conversion.needs_frames(checkpoint.model.reads_pixels)
        with faults_of(source, "acting"):
            agent = model_agent(
                source.name,
                checkpoint.model,
                checkpoint.params,
                how,
                discount=checkpoint.discount,
                frame_size=frame_size if needs_frames else None,
                program=checkpoint.program,
            )

        def act(params: Any, memory: Any, seen: Seen, keys: Any, step: int) -> tuple[Any, Any]:
            with faults_of(source, "acting"):
                return agent.act(params, memory, converted(seen, conversion), keys, step)

        converting = agent._replace(act=act, flags=(*agent.flags, *conversion.flags))
        return Opened(opened.key, lambda: converting, opened.settings)

    def _frame_size(self) -> int | None:
        """Return the side of the frames that the model may need."""
        adapter = self.adapter
        in_file = self._form.frame_size if self._form else None
        if adapter.model.reads_pixels:
            return adapter.frame_size or in_file or FRAME_SIZE
        return adapter.frame_size if adapter.from_simulator else in_file

    def training_env(self, source: Source) -> TrainingEnv:
        return TrainingEnv(frame_size=self._frame_size())

    def trained_task(self, source: Source) -> None:
        return None


@dataclass(frozen=True)
class MixedLoader:
    """Tries the adapter first, and falls back for a file that a built-in architecture recognises.

    The adapter comes first because it may be for a changed version of a built-in architecture.
    """

    through_adapter: AdapterLoader
    built_in: BuiltInLoader
    runs_users_code = True

    def _is_built_in(self, source: Any) -> bool:
        return isinstance(source, Path) and self.built_in.recognises(source)

    def _load_built_in(self, path: Path, recording: Recording | None) -> Checkpoint:
        checkpoint = self.built_in.load(path, recording)
        message = (
            f"{self.through_adapter.adapter.name} does not fit this checkpoint, so it was read as "
            f"the built-in architecture {checkpoint.settings['architecture']}."
        )
        return replace(checkpoint, flags=(Flag("built_in_model", message), *checkpoint.flags))

    def open(self, source: Any, recording: Recording | None) -> Opened[Checkpoint]:
        try:
            return self.through_adapter.open(source, recording)
        except InputError:
            if not self._is_built_in(source):
                raise
        key = self.built_in.key | {"unfit_adapter": self.through_adapter.adapter.name}
        return Opened(key, lambda: self._load_built_in(source, recording))

    def open_agent(self, source: Any, acting: Callable[[], Acting]) -> Opened[Agent]:
        try:
            return self.through_adapter.open_agent(source, acting)
        except InputError:
            if not self._is_built_in(source):
                raise
        return self.built_in.open_agent(source, acting)

    def training_env(self, source: Any) -> TrainingEnv:
        loader = self.built_in if self._is_built_in(source) else self.through_adapter
        return loader.training_env(source)

    def trained_task(self, source: Any) -> str | None:
        return self.built_in.trained_task(source) if isinstance(source, Path) else None
