"""The loop of a watch: give each save its turn, say what happens, and outlast what goes wrong."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic

from opf_jax.errors import Flag, InputError, counted, listed
from opf_jax.files.names import natural
from opf_jax.files.paths import StrPath, is_path
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.failures import as_error
from opf_jax.jobs.fixed_episodes import EPISODES, KEPT, are_fixed, fix_episodes, scoring_on_fixed
from opf_jax.jobs.models import Checkpoints, option_files
from opf_jax.jobs.outputs import SWEEP_FILES, check_replaceable, input_files, lock_output
from opf_jax.jobs.score import Scoring, scoring_on
from opf_jax.jobs.sweep import check_options
from opf_jax.options import Options, spelled
from opf_jax.render.text import printable
from opf_jax.results.records.checkpoint import Failed
from opf_jax.results.store.to_json import FORMAT, Json, flags_json
from opf_jax.results.words.numbers import with_interval
from opf_jax.watching import lookout
from opf_jax.watching.events import Events
from opf_jax.watching.history import Entry, History
from opf_jax.watching.lookout import Lookout, Sighting
from opf_jax.watching.report import Publish, Reporter
from opf_jax.watching.run import NotYet, WatchedRun
from opf_jax.watching.turn import take_turn

RETRY_SECONDS = 2.0
_FOR_LATER = ("race", "plan_episodes", "play_offline", "screen", "bank", "groups", "array")


def _say(line: str) -> None:
    with suppress(OSError):  # The output may go to the disk that is full.
        print(time.strftime("%H:%M:%S"), printable(line), flush=True)


def _order(sighting: Sighting) -> tuple[object, ...]:
    """Take saves in the order of training, and a latest.pt after the save that it may repeat."""
    has_own_step = sighting.step is not None and not sighting.is_step_logged
    is_placed = has_own_step or sighting.has_numbered_name
    return sighting.failures, not is_placed, sighting.step or 0, natural(sighting.name)


def _waiting_line(error: Exception) -> str:
    cause = f"{error.strerror or error}." if isinstance(error, OSError) else error
    return f"Waiting, and trying again. {cause}"


class _Watch:
    """A watch whose folder has been locked.

    Attributes:
        scoring: The fixed episodes, once there are some.
        waits_for: What went wrong in the last round, if anything.
        is_blocked: Whether that keeps saves from being scored, and not only from being reported.
        worked_at: When it last had something to do. Only the time since then counts as idle.
    """

    def __init__(self, run: WatchedRun, options: Options, publish: Publish) -> None:
        self.run = run
        self.options = options
        self.history = History(run.out, run.settings(), options)
        done = {Path(entry.place): entry.revision for entry in self.history.entries}
        self.lookout = Lookout(run.find, run.step_of, done)
        self.events = Events(run.out)
        self.reporter = Reporter(run, self.history, options, publish)
        self.device = SharedDevice()
        are_fixed_already = self.history.entries or run.episodes_in_memory
        self.scoring = self._read_fixed() if are_fixed_already else None
        self.waits_for: Exception | None = None
        self.is_blocked = False
        self.worked_at = monotonic()

    def _read_fixed(self) -> Scoring:
        if self.run.episodes_in_memory:
            return scoring_on(self.run.episodes_in_memory, self.options)
        file = self.run.out / EPISODES
        options = replace(self.options.without_reading(), episodes=file, max_episodes=None)
        return scoring_on_fixed(file, options)

    def _fix_episodes(self, sighting: Sighting | None) -> Scoring:
        recording = self.run.episodes(sighting)
        fix_episodes(self.run.out / EPISODES, recording)
        count = counted(len(recording.numbers), "episode")
        _say(f"Every save is scored on {count} from {recording.name}, copied to {EPISODES}.")
        return self._read_fixed()

    def _announce(self, entry: Entry) -> None:
        metric, best = self.options.metric, self.history.best()
        score = with_interval(self.history.result_of(entry).json["metrics"][metric])
        standing = "the best so far" if entry == best[0] else f"the best is {best[0].name}"
        if best[0].value is None:
            standing = "no save has a score so far"
        _say(f"{entry.name}: {metric} {score}; {standing}; {'' if entry in best else 'not '}kept.")

    def _give_turn(self, sighting: Sighting) -> None:
        # A run's own episodes are fixed at its first save, since by then it has played some.
        self.scoring = self.scoring or self._fix_episodes(sighting)
        number = self.history.next_number
        outcome = take_turn(sighting, self.history, self.run.models, self.scoring, self.device)
        if outcome is None:
            sighting.due_at = monotonic() + lookout.SETTLE_SECONDS
            return
        if not sighting.failures or isinstance(outcome, Entry):
            self.worked_at = monotonic()
            self.reporter.is_stale = True
        if isinstance(outcome, Failed):  # It may be half-written, or training has filled the GPU.
            if not sighting.failures:
                _say(f"{sighting.label}: passed over until it can be scored. {outcome.cause}")
            self.reporter.failures[sighting.name] = outcome
            sighting.due_at = monotonic() + RETRY_SECONDS * 2**sighting.failures
            sighting.failures += 1
            return
        self.lookout.finish(sighting)
        self.reporter.failures.pop(sighting.name, None)
        self.history.tidy()
        if outcome.number == number:
            self._announce(outcome)
        elif outcome.place != str(sighting.place):
            _say(f"{sighting.label}: the same model as {outcome.name}.")

    def _note_missed(self) -> None:
        gone = self.lookout.take_gone()
        if missed := [sighting.label for sighting in gone if not sighting.failures]:
            self.history.missed += missed
            self.reporter.is_stale = True
            _say(f"Missed {listed(missed, 20)}, which training replaced or deleted first.")

    def _due(self) -> list[Sighting]:
        now = monotonic()
        return [save for save in self.lookout.pending() if save.is_settled and save.due_at <= now]

    def _round(self) -> None:
        """Do the next thing. Whatever a failure leaves undone is found again in the next round."""
        self._note_missed()
        self.is_blocked = True
        try:
            self.history.tidy()
            if due := self._due():
                self._give_turn(min(due, key=_order))
        finally:
            self.history.tidy()  # A copy that was cut short gives its room back.
        self.lookout.check()
        self.is_blocked = False
        if self.scoring and self.history.entries:
            has_news = self.reporter.is_stale
            if has_news:
                self.events.catch_up(self.history, self.options.metric)
            if self.reporter.keep_up(self.scoring, is_busy=bool(self._due())) and has_news:
                self.worked_at = monotonic()

    def _is_idle(self) -> bool:
        if self.options.idle is None:
            return False
        has_work = not self.is_blocked and any(not x.failures for x in self.lookout.pending())
        since = max(self.worked_at, self.lookout.changed_at)
        return not has_work and monotonic() - since >= self.options.idle

    def follow(self) -> None:
        """Go on until the run is idle. A full disk, or a server that is away, is waited for."""
        if self.scoring is None and self.run.has_final_episodes():
            self.scoring = self._fix_episodes(None)
        while True:
            try:
                self._round()
                self.waits_for = None
            except (NotYet, OSError) as error:
                if not self.waits_for or _waiting_line(error) != _waiting_line(self.waits_for):
                    _say(_waiting_line(error))
                self.waits_for = error.with_traceback(None)
            if self._is_idle():
                return
            if self.waits_for:
                time.sleep(RETRY_SECONDS)
            elif not self._due():
                time.sleep(lookout.POLL_SECONDS)

    def finish(self) -> Json:
        """Write the last report, and return its results."""
        self._note_missed()
        self.history.tidy()
        if isinstance(self.waits_for, OSError):
            raise self.waits_for
        if self.scoring and self.history.entries:
            self.events.catch_up(self.history, self.options.metric, is_last=True)
            results = self.reporter.write(self.scoring)
            kept = results["settings"]["watch"]["kept"]
            share = f"{len(kept)} of {counted(len(self.history.entries), 'save')}"
            _say(f"Kept {share} in {self.history.kept}: {listed(kept)}.")
            return results
        for failure in self.reporter.failures.values():
            raise as_error(failure, "No save could be scored. ")
        if self.waits_for and self.options.episodes is not None:
            raise InputError(f"No save could be scored. {self.waits_for}")
        cause = self.waits_for or f"{self.run.path} has no finished save."
        flag = Flag("no_saves", f"Nothing was scored, so there is no report. {cause}")
        _say(flag.message)
        return {"format": FORMAT, "best": None, "checkpoints": [], "flags": flags_json([flag])}


def watch(given: Checkpoints, out: StrPath | None, options: Options, publish: Publish) -> Json:
    """Follow a run until it is idle or until Ctrl-C, and return the last `results.json`."""
    run = WatchedRun(given, out, options)
    if later := options.changed(*_FOR_LATER):
        raise InputError(
            f"--watch only scores; drop {spelled(later)}. A sweep of {run.out / KEPT} can use it."
        )
    if not (options.returns is None or is_path(options.returns)):
        raise InputError("--watch takes returns from a table or a log; give its path.")
    check_options(options, run.models)
    inputs = input_files([], *option_files(options))
    check_replaceable(run.out / EPISODES, inputs, is_ours=are_fixed)
    with lock_output(run.out, SWEEP_FILES, inputs) as lock_flags:
        state = _Watch(run, options, publish)
        state.reporter.flags += lock_flags
        with state.lookout.looking(), suppress(KeyboardInterrupt):
            done = len(state.history.entries)
            resumed = f", after {counted(done, 'save')} scored before" if done else ""
            missing = "" if run.path.exists() else ", which does not exist yet"
            _say(f"Watching {run.path}{missing}{resumed}.")
            _say(f"The report and the best saves, up to {options.keep}, go to {run.out}.")
            state.follow()
        return state.finish()
