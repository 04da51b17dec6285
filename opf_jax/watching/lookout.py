"""Look at a run again and again, on a thread, so that no save goes unseen while one is scored."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from opf_jax.architectures.interface import Save
from opf_jax.files.digests import text_digest

POLL_SECONDS = 0.25
SETTLE_SECONDS = 1.0  # A save that has not changed for so long is taken to be written.
_LONGEST_POLL_SECONDS = 30
_REST = 5  # The lookout rests so many times as long as a look has taken, to spare a file server.
_TEMPORARY = re.compile(r"(?<![a-z])(tmp|partial)(?![a-z])")


def place_of(found: Path | Save) -> Path:
    return found.place if isinstance(found, Save) else found


def own_files(found: Path | Save) -> list[Path]:
    """List the files of this checkpoint alone, and so not its run's settings."""
    if isinstance(found, Save):
        return [file for file in found.files if file.is_relative_to(found.place)]
    return sorted(filter(Path.is_file, found.rglob("*"))) if found.is_dir() else [found]


def revision_of(found: Path | Save) -> str | None:
    """Return a text that changes when a checkpoint is rewritten, or None if it is gone."""
    try:
        stats = [file.stat() for file in own_files(found)]
    except FileNotFoundError:
        return None
    return text_digest(str([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]))


def _is_finished(found: Path | Save, name: str) -> bool:
    return found.is_finished if isinstance(found, Save) else not _TEMPORARY.search(name)


@dataclass(eq=False)
class Sighting:
    """One revision of a checkpoint in the run. Its times are on this host's monotonic clock.

    Attributes:
        name: Its name in a sweep of the run.
        is_new: Whether it came while the run was being watched.
        is_replacement: Whether an earlier save has had its place.
        seen_at: When it was first seen.
        is_settled: Whether it has stopped changing. Its step is known only then.
        size: Its bytes, once it has settled.
        is_step_logged: Whether that step is from the run's log.
        failures: How often it could not be scored.
        due_at: When it may be tried again.
    """

    found: Path | Save
    name: str
    revision: str
    is_new: bool
    is_replacement: bool
    seen_at: float
    is_settled: bool = False
    step: int | None = None
    size: int = 0
    is_step_logged: bool = False
    failures: int = 0
    due_at: float = 0.0

    @property
    def has_numbered_name(self) -> bool:
        """Say whether a number in its name tells it from the run's other saves."""
        return not (self.save or self.is_replacement) and any(map(str.isdigit, self.name))

    @property
    def label(self) -> str:
        is_in_name = self.step is None or str(self.step) in self.name
        return self.name if is_in_name else f"{self.name} at step {self.step}"

    @property
    def place(self) -> Path:
        return place_of(self.found)

    @property
    def save(self) -> Save | None:
        return self.found if isinstance(self.found, Save) else None

    @property
    def source(self) -> Path:
        return self.save.source if self.save else self.place

    def is_beginning_of(self, later: "Sighting") -> bool:
        """Say whether this only seemed to be a save, during a pause in the writing of another."""
        return (
            self.place == later.place and self.step in (None, later.step) and self.size < later.size
        )


class Lookout:
    """Keeps the list of the saves that await their turn, and of those that did not live to it.

    Attributes:
        changed_at: When a save was last seen to come or to change.
    """

    def __init__(
        self,
        find: Callable[[], Mapping[Path | Save, str]],
        step_of: Callable[[Sighting], tuple[int | None, bool]],
        done: Mapping[Path, str],
    ) -> None:
        """`find` names the run's checkpoints. `done` has the revisions that need no turn."""
        self.changed_at = monotonic()
        self._find = find
        self._step_of = step_of
        self._done = dict(done)
        self._pending: dict[Path, Sighting] = {}
        self._gone: list[Sighting] = []
        self._has_looked = False
        self._fault: Exception | None = None
        self._lock = threading.Lock()

    def look(self) -> None:
        """Compare the run with the last look. A look that fails changes nothing."""
        began_at = monotonic()
        there = {
            place_of(found): (found, name, revision)
            for found, name in self._find().items()
            if _is_finished(found, name) and (revision := revision_of(found))
        }
        with self._lock:
            for place in self._pending.keys() - there.keys():
                self._gone.append(self._pending.pop(place))
            for found, name, revision in there.values():
                self._sight(found, name, revision)
            unsettled = [save for save in self._pending.values() if not save.is_settled]
        self._has_looked = True
        for sighting in unsettled:
            if began_at - sighting.seen_at >= SETTLE_SECONDS:
                self._settle(sighting)

    def _settle(self, sighting: Sighting) -> None:
        sighting.size = sum(file.stat().st_size for file in own_files(sighting.found))
        sighting.step, sighting.is_step_logged = self._step_of(sighting)
        with self._lock:
            self._gone = [other for other in self._gone if not other.is_beginning_of(sighting)]
            sighting.is_settled = True

    def _sight(self, found: Path | Save, name: str, revision: str) -> None:
        place = place_of(found)
        before = self._pending.get(place)
        if revision in (self._done.get(place), before and before.revision):
            return
        if before and before.is_settled:  # An unsettled one was only still being written.
            self._gone.append(before)
        self.changed_at = monotonic()
        self._pending[place] = Sighting(
            found=found,
            name=name,
            revision=revision,
            is_new=self._has_looked,
            is_replacement=place in self._done,
            seen_at=self.changed_at,
        )

    def check(self) -> None:
        """Raise whatever has kept the last look from succeeding."""
        if self._fault:
            raise self._fault

    def pending(self) -> list[Sighting]:
        with self._lock:
            return list(self._pending.values())

    def finish(self, sighting: Sighting) -> None:
        """Say that a save has had its turn, during which it may have gone."""
        with self._lock:
            self._done[sighting.place] = sighting.revision
            if self._pending.get(sighting.place) is sighting:
                del self._pending[sighting.place]
            elif later := self._pending.get(sighting.place):
                later.is_replacement = True
            self._gone = [other for other in self._gone if other is not sighting]

    def take_gone(self) -> list[Sighting]:
        """Return the saves that went before their turn, each only once.

        One whose place is being written may yet turn out to be the beginning of what is there.
        """
        with self._lock:
            busy = {save.place for save in self._pending.values() if not save.is_settled}
            gone = [save for save in self._gone if save.place not in busy]
            self._gone = [save for save in self._gone if save.place in busy]
        return gone

    def _look_until(self, stop: threading.Event) -> None:
        rest = POLL_SECONDS
        while not stop.wait(rest):
            began_at = monotonic()
            try:
                with suppress(FileNotFoundError):  # Training has deleted a save under the look.
                    self.look()
                self._fault = None
            except Exception as fault:
                self._fault = fault
            rest = min(max(POLL_SECONDS, _REST * (monotonic() - began_at)), _LONGEST_POLL_SECONDS)

    @contextmanager
    def looking(self) -> Iterator[None]:
        """Look once now, and then on a thread until the block ends."""
        with suppress(FileNotFoundError):
            self.look()
        stop = threading.Event()
        threading.Thread(target=self._look_until, args=(stop,), daemon=True).start()
        try:
            yield
        finally:
            stop.set()
