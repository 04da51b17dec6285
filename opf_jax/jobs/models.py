"""From what a user passed as checkpoints, and as their model, to a run's checkpoints."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from opf_jax.architectures.checkpoint import InMemory
from opf_jax.architectures.discovery import BUILT_IN, LATENTS, Kind, discover, locate, of_own_model
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.architectures.own.adapter import Adapter
from opf_jax.architectures.own.imports import fresh_imports
from opf_jax.architectures.own.loader import AdapterLoader, MixedLoader
from opf_jax.architectures.own.weights import weights_digest
from opf_jax.architectures.refs import CheckpointRef, LatentsRef, Loader, MemoryRef, SaveRef, ref_at
from opf_jax.data.latents import holds_latents
from opf_jax.data.layouts.detect import has_replay
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import GYMNASIUM
from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath, is_path
from opf_jax.models.model import Functional
from opf_jax.options import Options
from opf_jax.simulation import gymnasium_tasks
from opf_jax.simulation.defaults import SAMPLED_EPISODES

Checkpoints = StrPath | Sequence[StrPath] | Mapping[str, Any]


def built_in_loader(options: Options, functionals: tuple[Functional, ...] = ()) -> BuiltInLoader:
    return BuiltInLoader(options.task, options.discount, options.architecture_options, functionals)


def environment_file(options: Options) -> Path | None:
    """Return the file in `--task gym:FILE.py:FUNCTION`."""
    task = options.task or ""
    file = task.removeprefix(GYMNASIUM).rpartition(":")[0]
    return Path(file).expanduser() if task.startswith(GYMNASIUM) and file.endswith(".py") else None


def distance_file(options: Options) -> Path | None:
    """Return the file in `--goal-distance FILE.py:FUNCTION`."""
    name = options.goal_distance
    return Path(name.rpartition(":")[0]).expanduser() if isinstance(name, str) else None


def _users_files(options: Options) -> list[Path]:
    adapter = Path(options.model).expanduser() if is_path(options.model) else None
    return [file for file in (adapter, environment_file(options), distance_file(options)) if file]


def option_files(options: Options) -> list[Any]:
    """List the inputs that the options name. Some may be None, or objects in place of paths."""
    data = [options.episodes, options.bank, options.costs, options.returns, options.policy]
    return [*data, *options.files(), *_users_files(options)]


def users_imports(options: Options) -> AbstractContextManager[None]:
    """Return the context for a command, in which the user's files import their modules afresh."""
    gymnasium_tasks.forget_environment_files()
    files = _users_files(options)
    return fresh_imports(files) if files else nullcontext()


def common_run(refs: Sequence[CheckpointRef]) -> Path | None:
    """Return the log folder that all the checkpoints are from, if there is one."""
    runs = {ref.save.run if isinstance(ref, SaveRef) else None for ref in refs}
    return runs.pop() if len(runs) == 1 else None


def with_runs_replay(options: Options, refs: Sequence[CheckpointRef]) -> Options:
    """Without episodes, take any replay of the run that all the checkpoints are from.

    Only a sample is taken, since a replay may hold millions of steps.
    """
    run = common_run(refs)
    if options.episodes is not None or run is None or not has_replay(run):
        return options
    return replace(options, episodes=run, max_episodes=options.max_episodes or SAMPLED_EPISODES)


def _paths_among(values: Sequence[Any]) -> list[StrPath]:
    return [value for value in values if is_path(value)]


class Models:
    """Finds checkpoints, which all load under one run's options and perhaps a user's model.

    Attributes:
        adapter: The user's model with its way of loading, if there is one.
        functionals: The user's own functionals, with those of an adapter file.
    """

    def __init__(self, options: Options) -> None:
        model: Any = options.model
        if model is None and options.load is not None:
            raise InputError("load= says how to load a model of your own; give model= too.")
        self.functionals = () if model else tuple(options.functionals)
        self._built_in = built_in_loader(options, self.functionals)
        self._through_adapter: AdapterLoader | None = None
        self.adapter: Adapter | None = None
        if model is not None:
            self._through_adapter = AdapterLoader(
                Path(model).expanduser().absolute() if is_path(model) else model,
                options.load,
                options.functionals,
                options.task,
                options.discount,
            )
            self.adapter = self._through_adapter.adapter
            self.functionals = self.adapter.functionals

    def observe_as_in(self, recording: Recording | None) -> None:
        """Have a user's model get a simulator's observations in the form of these episodes."""
        if self._through_adapter and recording:
            self._through_adapter.observe_as_in(recording)

    def _kind(self, mixed: bool) -> Kind:
        return of_own_model(self.adapter.pattern, mixed=mixed) if self.adapter else BUILT_IN

    def _loader(self, mixed: bool) -> Loader:
        if self._through_adapter is None:
            return self._built_in
        return (
            MixedLoader(self._through_adapter, self._built_in) if mixed else self._through_adapter
        )

    def one(
        self, checkpoint: Any, name: str | None = None, *, mixed: bool = False
    ) -> CheckpointRef:
        """Refer to a path or to weights. If `mixed`, a built-in model may be meant."""
        if is_path(checkpoint):
            return ref_at(locate(checkpoint, self._kind(mixed)), self._loader(mixed), name)
        if self._through_adapter is None:
            raise InputError(
                f"A checkpoint must be a path, not a {type(checkpoint).__name__}. To score weights "
                "that are in memory, give model= too."
            )
        source = InMemory(name or "checkpoint", checkpoint)
        return MemoryRef(source.name, source, self._through_adapter, weights_digest(checkpoint))

    def latents(self, paths: Any, *, skip: Sequence[Any] = ()) -> list[CheckpointRef] | None:
        """Find latents files, if that is what the paths hold."""
        if self.adapter is not None or isinstance(paths, Mapping):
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
        """Find the checkpoints of files, folders and globs, or of paths and weights by name.

        `skip` holds the run's other inputs and outputs, which may lie among the checkpoints.
        """
        if isinstance(checkpoints, Mapping):
            if not checkpoints:
                raise InputError("Give at least one checkpoint.")
            return [self.one(given, str(name), mixed=mixed) for name, given in checkpoints.items()]
        paths: Any = [checkpoints] if is_path(checkpoints) else checkpoints
        if not all(map(is_path, paths)):
            raise InputError("Give weights that are in memory by name, as in {'step_100': params}.")
        found = discover(paths, self._kind(mixed), skip=_paths_among(skip))
        return [ref_at(path, self._loader(mixed), name) for name, path in found.items()]
