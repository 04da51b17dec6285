"""Load a user's model beside built-in ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from opf_jax.agents.agent import Acting, Agent
from opf_jax.architectures.checkpoint import Checkpoint, Source
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.architectures.own.loader import AdapterLoader
from opf_jax.architectures.own.users_code import Dependencies
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import TrainingEnv
from opf_jax.errors import Flag, InputError

Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class MixedLoader:
    """Tries the adapter first, and falls back for a file that a built-in architecture recognises.

    The adapter comes first because it may be for a changed version of a built-in architecture.
    """

    own: AdapterLoader
    built_in: BuiltInLoader

    def _is_built_in(self, source: Source) -> bool:
        return isinstance(source, Path) and self.built_in.recognises(source)

    def _either(self, source: Source, attempt: Callable[[Any], Loaded]) -> Loaded:
        try:
            return attempt(self.own)
        except InputError:
            if not self._is_built_in(source):
                raise
        return attempt(self.built_in)

    def load(self, source: Source, recording: Recording | None = None) -> Checkpoint:
        checkpoint = self._either(source, lambda loader: loader.load(source, recording))
        if checkpoint.model is self.own.adapter.model:
            return checkpoint
        message = (
            f"{self.own.adapter.name} does not fit this checkpoint, so it was read as the built-in "
            f"architecture {checkpoint.settings['architecture']}."
        )
        return replace(checkpoint, flags=(Flag("built_in_model", message), *checkpoint.flags))

    def identity(self, source: Source, recording: Recording | None) -> dict[str, Any]:
        own = self._either(source, lambda loader: loader.identity(source, recording))
        return {"own": own, "built_in": self.built_in.identity(source, recording)}

    def dependencies(self, source: Source) -> Dependencies:
        return self.own.dependencies(source)

    def training_env(self, source: Source) -> TrainingEnv:
        loader = self.built_in if self._is_built_in(source) else self.own
        return loader.training_env(source)

    def agent(self, source: Source, acting: Acting) -> Agent:
        return self._either(source, lambda loader: loader.agent(source, acting))
