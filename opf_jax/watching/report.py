"""Conclude a watch's history as a sweep, and write its report whenever there is news."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic

import numpy as np

from opf_jax.data.returns.rows import ReturnsQuery
from opf_jax.errors import Flag, InputError, counted, listed
from opf_jax.jobs.explain import keep_worst_moment
from opf_jax.jobs.returns import KnownReturns, missing_flags
from opf_jax.jobs.score import Scoring, from_cached
from opf_jax.jobs.startup import BEFORE_DRAWING
from opf_jax.jobs.sweep import run_of, unused_flags
from opf_jax.options import Options
from opf_jax.results.across.conclude import conclude
from opf_jax.results.records.checkpoint import CheckpointResult, Failed
from opf_jax.results.records.conclusions import SweepResult
from opf_jax.results.store.to_json import Json
from opf_jax.watching.history import Entry, History
from opf_jax.watching.logs import log_revision, returns_so_far
from opf_jax.watching.run import NotYet, WatchedRun

Publish = Callable[[Path, SweepResult, Callable[[Json], None]], Json]
_REST = 4  # If there is no hurry, a report or a log waits so many times as long as the last took.
MOST_ROWS = 200  # Each row's resamples take memory, and each is held against all the others.


def _shown(history: History, steps: Mapping[int, int | None]) -> list[Entry]:
    """Choose the report's rows: the best saves, and others evenly from the first to the last."""
    entries = sorted(history.entries, key=lambda x: (steps[x.number] is None, steps[x.number] or 0))
    if len(entries) <= MOST_ROWS:
        return entries
    best = history.best()
    spread = np.linspace(0, len(entries) - 1, max(2, MOST_ROWS - len(best))).round()
    numbers = {entry.number for entry in (*best, *(entries[int(index)] for index in spread))}
    return [entry for entry in entries if entry.number in numbers]


def _history_flags(history: History, rows: Sequence[CheckpointResult]) -> list[Flag]:
    flags = []
    if history.missed:
        count, names = counted(len(history.missed), "save"), listed(history.missed, 20)
        message = f"The watch missed {count}, which training replaced or deleted first: {names}."
        flags.append(Flag("missed_saves", message))
    if logged := [entry.name for entry in history.entries if entry.is_step_logged]:
        message = f"These saves hold no step, so each has the log's at its time: {listed(logged)}."
        flags.append(Flag("logged_steps", message))
    if len(rows) < len(history.entries):
        message = (
            f"The report has {len(rows)} of the {len(history.entries)} saves: the best, and others "
            "evenly spaced. TensorBoard's events have them all."
        )
        flags.append(Flag("some_saves", message))
    settings = [row.scored.settings for row in rows if row.scored]
    if len({(of_row["version"], of_row.get("model_digest")) for of_row in settings}) > 1:
        message = (
            "opf-jax or the adapter has changed during the watch, so earlier and later scores may "
            "not compare. A sweep of the kept saves scores those alike."
        )
        flags.append(Flag("changed_during_watch", message))
    return flags


def _without(names: Sequence[str], known: KnownReturns) -> KnownReturns:
    if not (doubtful := [name for name in names if name in known.by_name]):
        return known
    message = (
        f"The log's returns may be those of other weights for {listed(doubtful)}, since training "
        "wrote the same file again without a higher step. So they are left out."
    )
    by_name = {name: value for name, value in known.by_name.items() if name not in doubtful}
    return known._replace(by_name=by_name, flags=[*known.flags, Flag("inexact_steps", message)])


def _not_kept_flags(known: KnownReturns, kept: Sequence[str]) -> list[Flag]:
    means = {name: known_return.mean for name, known_return in known.by_name.items()}
    highest = max(means, key=lambda name: (means[name], name in kept), default=None)
    if highest is None or highest in kept:
        return []
    message = (
        f"{highest} has the highest known return, but the watch has no copy of it, since it keeps "
        "saves by their scores. A larger --keep keeps more from now on."
    )
    return [Flag("not_kept", message)]


def _conclude(
    history: History, scoring: Scoring, known: KnownReturns, flags: Sequence[Flag]
) -> SweepResult:
    options, steps = scoring.options, history.steps()
    kept = [entry.name for entry in history.best() if (history.kept / entry.loaded).exists()]
    rows = []
    for entry in _shown(history, steps):
        location = str(history.kept / entry.loaded)  # Its place in the run may hold a later save.
        settings = {"checkpoint": location, "episodes": scoring.settings["episodes"]}
        rows.append(
            CheckpointResult(
                name=entry.name,
                location=location,
                step=steps[entry.number],
                scored=from_cached(history.result_of(entry), scoring, settings),
                known_return=known.by_name.get(entry.name),
            )
        )
    flags = [*flags, *known.flags, *_history_flags(history, rows), *_not_kept_flags(known, kept)]
    flags += missing_flags(rows) if known.by_name else []
    flags += unused_flags(options, scoring, rows, [])
    rows, run = run_of(rows, scoring, None, options)
    watched = {
        "out": str(history.kept.parent),
        "scored": len(history.entries),
        "kept": kept,
        "missed": list(history.missed),
    }
    settings = {**run.settings, **known.settings(options), "watch": watched}
    return conclude(rows, replace(run, flags=[*run.flags, *flags], settings=settings))


class Reporter:
    """Writes the report of a watch.

    Attributes:
        is_stale: Whether the report lacks news of a save.
        flags: The flags that hold throughout.
        failures: Why each save that was passed over has no score, by its name in the run.
    """

    def __init__(
        self, run: WatchedRun, history: History, options: Options, publish: Publish
    ) -> None:
        self.is_stale = True
        self.flags: list[Flag] = []
        self.failures: dict[str, Failed] = {}
        self._run = run
        self._history = history
        self._options = options
        self._publish = publish
        self._known = KnownReturns({}, ())
        self._read_for: object = None
        self._rests_until = 0.0

    def _has_new_returns(self) -> bool:
        entries, log = self._history.entries, self._run.log()
        read_for = log, log_revision(log), len(entries)
        if read_for == self._read_for:
            return False
        steps = self._history.steps()
        saves = [ReturnsQuery(entry.name, entry.source, steps[entry.number]) for entry in entries]
        known = _without(
            self._history.without_own_step(), returns_so_far(log, saves, self._options)
        )
        before, self._known = self._known, known
        self._read_for = read_for
        return self._known.by_name != before.by_name

    def _explain_best(self, scoring: Scoring, results: Json) -> None:
        for entry in self._history.best():
            copy = self._history.kept / entry.loaded
            if entry.name == results["best"] and copy.exists():
                ref = self._run.models.one(copy, entry.name)
                keep_worst_moment([ref], scoring, self._run.out, results)

    def _failure_flags(self) -> list[Flag]:
        if not self.failures:
            return []
        names, first = listed(list(self.failures)), next(iter(self.failures.values()))
        message = f"The watch passed over {names}, which it could not score. {first.cause}"
        return [Flag("skipped_files", message)]

    def write(self, scoring: Scoring) -> Json:
        """Write the report, and return its `results.json`."""
        self.is_stale = True
        self._has_new_returns()
        self._history.write_about()
        flags = [*self.flags, *self._failure_flags()]
        result = _conclude(self._history, scoring, self._known, flags)
        results = self._publish(self._run.out, result, partial(self._explain_best, scoring))
        self.is_stale = False
        return results

    def keep_up(self, scoring: Scoring, *, is_busy: bool) -> bool:
        """Write the report if it is due, without printing it, and say whether it was written.

        It is due after each save. While more saves wait, and for new returns, it takes its time.
        """
        began_at = monotonic()
        if began_at < self._rests_until and (is_busy or not self.is_stale):
            return False
        is_due = self.is_stale or self._has_new_returns()
        if is_due:
            quietly = copy_context()
            quietly.run(BEFORE_DRAWING.set, None)
            try:
                quietly.run(self.write, scoring)
            except InputError as error:  # Somebody has edited one of its files.
                raise NotYet(str(error)) from None
        self._rests_until = monotonic() + _REST * (monotonic() - began_at)
        return is_due
