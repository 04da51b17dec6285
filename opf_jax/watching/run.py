"""The run that is watched: its saves, their steps, its log and its episodes."""

import os
import time
from pathlib import Path

from opf_jax.architectures.discovery import BUILT_IN, found_at, of_own_model
from opf_jax.architectures.interface import Save
from opf_jax.architectures.steps import steps_of
from opf_jax.data.episodes import read_recording
from opf_jax.data.recording import Recording
from opf_jax.errors import InputError, counted
from opf_jax.files.paths import PREFIX, StrPath, is_path
from opf_jax.files.writing import output_path
from opf_jax.jobs.fixed_episodes import KEPT
from opf_jax.jobs.models import Checkpoints, Models, with_runs_replay
from opf_jax.jobs.score import scoring_on
from opf_jax.kernel.plan import MIN_EPISODES
from opf_jax.options import Options
from opf_jax.results.store.to_json import Json, plain
from opf_jax.watching.logs import logged_step, runs_log
from opf_jax.watching.lookout import Sighting

_FRESH_SECONDS = 10
_DEFAULT_OUT = "opf-watch"


class NotYet(Exception):
    """Something is missing or wrong that may mend while the watch waits."""


def _default_out(run: Path) -> Path:
    """Name a folder after the run: in the working folder, or beside the run if that is in it."""
    here = Path(_DEFAULT_OUT, run.name)
    return run.parent / here if here.resolve().is_relative_to(run.resolve()) else here


class WatchedRun:
    """A folder, or one file in it, that training writes and that we only read.

    Attributes:
        path: The path that was given. It may not exist yet.
        out: The folder that the watch writes to.
        models: What loads its checkpoints.
        episodes_in_memory: Any episodes that were passed in Python, and so need no copy.
    """

    def __init__(self, given: Checkpoints, out: StrPath | None, options: Options) -> None:
        paths = [given] if is_path(given) else given
        if not isinstance(paths, list | tuple) or len(paths) != 1 or not is_path(paths[0]):
            raise InputError("--watch follows one run; give its folder alone.")
        if os.fspath(paths[0]).startswith(PREFIX) or "*" in os.fspath(paths[0]):
            raise InputError(f"{paths[0]}: --watch needs the folder that training writes to.")
        self.path = Path(os.path.abspath(Path(paths[0]).expanduser()))
        self.out = out = output_path(_default_out(self.path) if out is None else out).absolute()
        if out.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{out}: a watch never writes into its run; put --out beside it.")
        if self.path.resolve().is_relative_to((out / KEPT).resolve()):
            raise InputError(f"{self.path}: these are a watch's own copies; drop --watch.")
        self.models = Models(options)
        adapter = self.models.adapter
        self._kind = of_own_model(adapter.pattern) if adapter else BUILT_IN
        self._options = options
        self._skip = [path for path in (out, options.episodes) if is_path(path)]
        self._log_folder: Path | None = None
        self.episodes_in_memory: Recording | None = None
        if not (options.episodes is None or is_path(options.episodes)):
            self.episodes_in_memory = read_recording(options.episodes, options.selection())

    def settings(self) -> Json:
        """Return what must stay the same for the scores of one curve to compare."""
        options = self._options
        settings = options.settings() | options.settings("metric")
        del settings["chunk"]
        episodes = self.episodes_in_memory and self.episodes_in_memory.digest
        if is_path(options.episodes):
            episodes = str(Path(options.episodes).expanduser().resolve())
        return plain(settings | {"run": str(self.path.resolve()), "episodes": episodes})

    def find(self) -> dict[Path | Save, str]:
        """Name the checkpoints that are there now, as a sweep of the run would."""
        found = found_at(self.path, self._kind, skip=self._skip)
        runs = {save.run for save in found if isinstance(save, Save) and save.is_finished}
        if len(runs) > 1:
            raise InputError(f"{self.path}: it holds {len(runs)} runs; watch each by itself.")
        self._log_folder = runs.pop() if runs else self._log_folder
        return {checkpoint: self._name_of(checkpoint) for checkpoint in found}

    def _name_of(self, found: Path | Save) -> str:
        if isinstance(found, Save) or found == self.path:
            return found.name
        return found.relative_to(self.path).as_posix()

    def log(self) -> Path | None:
        """Return the log that was given, or else the run's own, if it has one by now."""
        if given := self._options.returns:
            return Path(given).expanduser()
        folder = self.path.parent if self.path.is_file() else self.path
        return runs_log(self._log_folder or folder, self.out)

    def step_of(self, sighting: Sighting) -> tuple[int | None, bool]:
        """Return a save's step, and whether that is from the log.

        A number in a name may yet turn out to be the step, so the log does not speak for it.
        """
        if sighting.save and sighting.save.step is not None:
            return sighting.save.step, False
        try:
            step = steps_of([self.models.one(sighting.source, sighting.name)])[sighting.name]
        except InputError:  # Its turn will say what is wrong with it.
            return None, False
        if step is not None or sighting.has_numbered_name or (log := self.log()) is None:
            return step, False
        step = logged_step(sighting, log, self._options.returns_step_column)
        return step, step is not None

    def has_final_episodes(self) -> bool:
        """Say whether episodes were given that nothing is writing any more."""
        episodes = self._options.episodes
        if not is_path(episodes) or os.fspath(episodes).startswith(PREFIX):
            return episodes is not None
        file = Path(episodes).expanduser()
        return file.is_file() and abs(time.time() - file.stat().st_mtime) > _FRESH_SECONDS

    def episodes(self, sighting: Sighting | None) -> Recording:
        """Read the episodes that were given, or a sample of a save's run's, once they suffice."""
        options = self._options
        if options.episodes is None and not (sighting and sighting.save):
            raise InputError(f"{self.path}: it is no run with a replay; give --episodes FILE.")
        try:
            if sighting and options.episodes is None:
                options = with_runs_replay(options, [self.models.one(sighting.source)])
            if options.episodes is None:
                raise NotYet("The run has no replay so far; --episodes gives other episodes.")
            recording = read_recording(options.episodes, options.selection())
            count = scoring_on(recording, options).design.usable_episodes
        except InputError as error:
            if self.has_final_episodes():
                raise
            raise NotYet(str(error)) from None
        may_grow = not (self.has_final_episodes() or Path(recording.name).is_file())
        if may_grow and count < min(MIN_EPISODES, options.max_episodes or MIN_EPISODES):
            raise NotYet(
                f"{recording.name} has {counted(count, 'episode')} so far, and an interval needs "
                f"{MIN_EPISODES}."
            )
        return recording
