"""From what a user passed as checkpoints, and as their model, to the entries of a run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opf_jax.architectures.checkpoint import InMemory
from opf_jax.architectures.discovery import BUILT_IN, LATENTS, Kind, discover, locate, of_own_model
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.architectures.own.adapter import Adapter, AdapterArguments, Load, ModelArgument
from opf_jax.architectures.own.loader import AdapterLoader
from opf_jax.architectures.own.mixed import MixedLoader
from opf_jax.architectures.own.weights import weights_digest
from opf_jax.architectures.refs import CheckpointRef, LatentsRef, Loader, MemoryRef, ref_at
from opf_jax.data.latents import holds_latents
from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath, is_path
from opf_jax.jobs.options import Options
from opf_jax.models.model import Functional

Checkpoints = StrPath | Sequence[StrPath] | Mapping[str, Any]


def built_in_loader(options: Options, functionals: tuple[Functional, ...] = ()) -> BuiltInLoader:
    return BuiltInLoader(options.task, options.discount, options.architecture_options, functionals)


def _paths_among(values: Sequence[Any]) -> list[StrPath]:
    return [value for value in values if is_path(value)]


class Models:
    """Finds checkpoints, which all load under one run's options and perhaps a user's model."""

    def __init__(
        self,
        options: Options,
        model: ModelArgument | None = None,
        load: Load | None = None,
        functionals: Sequence[Functional] = (),
    ) -> None:
        if model is None and load is not None:
            raise InputError("load= says how to load a model of your own; give model= too.")
        self._built_in = built_in_loader(options, () if model else tuple(functionals))
        self._own = None
        self.functionals = tuple(functionals)
        self.files = [*options.files(), model]  # The paths among these are read for every model.
        if model is not None:
            where: Any = Path(model).expanduser().absolute() if is_path(model) else model
            arguments = AdapterArguments(where, load, functionals)
            self._own = AdapterLoader(arguments, options.task, options.discount)
            self.functionals = self._own.adapter.functionals

    @property
    def adapter(self) -> Adapter | None:
        return self._own.adapter if self._own else None

    def _kind(self, mixed: bool) -> Kind:
        return of_own_model(self.adapter.pattern, mixed=mixed) if self.adapter else BUILT_IN

    def _loader(self, mixed: bool) -> Loader:
        if self._own is None:
            return self._built_in
        return MixedLoader(self._own, self._built_in) if mixed else self._own

    def one(
        self, checkpoint: Any, name: str | None = None, *, mixed: bool = False
    ) -> CheckpointRef:
        """Make the entry of a path or of weights. If `mixed`, a built-in model may be meant."""
        if is_path(checkpoint):
            return ref_at(locate(checkpoint, self._kind(mixed)), self._loader(mixed), name)
        if self._own is None:
            raise InputError(
                f"A checkpoint must be a path, not a {type(checkpoint).__name__}. To score weights "
                "that are in memory, give model= too."
            )
        source = InMemory(name or "checkpoint", checkpoint)
        digest = weights_digest(self._own.adapter.model, checkpoint)
        return MemoryRef(source.name, source, self._own, digest)

    def latents(self, paths: Any, *, skip: Sequence[Any] = ()) -> list[CheckpointRef] | None:
        """Make the entries of latents files, if that is what the paths hold."""
        if self._own is not None or isinstance(paths, Mapping):
            return None
        try:
            found = discover([paths] if is_path(paths) else paths, LATENTS, skip=_paths_among(skip))
        except InputError:
            return None
        if not any(map(holds_latents, found.values())):
            return None
        return [LatentsRef(name, path, self._built_in) for name, path in found.items()]

    def many(
        self, checkpoints: Checkpoints, *, skip: Sequence[Any] = (), mixed: bool = False
    ) -> list[CheckpointRef]:
        """Make the entries of files, folders and globs, or of paths and weights by name.

        `skip` holds the run's other inputs and outputs, which may lie among the checkpoints.
        """
        if isinstance(checkpoints, Mapping):
            if not checkpoints:
                raise InputError("Give at least one checkpoint.")
            return [self.one(own, str(name), mixed=mixed) for name, own in checkpoints.items()]
        paths: Any = [checkpoints] if is_path(checkpoints) else checkpoints
        if not all(map(is_path, paths)):
            raise InputError("Give weights that are in memory by name, as in {'step_100': params}.")
        found = discover(paths, self._kind(mixed), skip=_paths_among(skip))
        return [ref_at(path, self._loader(mixed), name) for name, path in found.items()]
