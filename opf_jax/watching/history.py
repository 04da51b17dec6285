"""All that a watch has scored, on the disk, and the copies that it keeps.

Each save has one file, which is written whole before its copy is moved into `kept`. So a watch that
is killed at any point finds, when it starts again, what it had left to do.
"""

import json
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opf_jax.errors import InputError, listed
from opf_jax.files.names import steps_in_names
from opf_jax.files.writing import write_text
from opf_jax.jobs.cache import CachedResult, read_result, write_result
from opf_jax.jobs.fixed_episodes import KEPT, STATE
from opf_jax.jobs.score import to_cached
from opf_jax.options import Options, spelled
from opf_jax.results.records.checkpoint import Scored
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.store.to_json import Json
from opf_jax.watching.copies import Stamps, delete_copy

FORMAT = 1
_INCOMING = "incoming"


class Entry(NamedTuple):
    """The little of a scored save that stays in memory. Its fields are also keys on the disk.

    Attributes:
        number: Its place in the order of scoring, from 1.
        name: Its name in the report.
        step: Its training step, if it or the run's log has told it.
        is_step_logged: Whether that step is the log's.
        time: When it was scored, in seconds since 1970.
        value: Its value of the ranking metric, if that is finite.
        found_as: Its path within the run.
        place: The file or folder that held it in the run.
        source: What would have been loaded there.
        revision: The lookout's revision of it.
        digests: The digests of its files and of its scores, by which a repeat is told.
        copy: The file or folder of its copy, within `kept`.
        loaded: What is loaded of that copy, within `kept`.
    """

    number: int
    name: str
    step: int | None
    is_step_logged: bool
    time: float
    value: float | None
    found_as: str
    place: str
    source: str
    revision: str
    digests: Sequence[str]
    copy: str
    loaded: str


class History:
    """The entries of the watch in an output folder.

    Attributes:
        kept: The folder of the best saves' copies.
        missed: The labels of the saves that went before their turn.
    """

    def __init__(self, out: Path, settings: Json, options: Options) -> None:
        self.kept = out / KEPT
        self._folder = out / STATE
        self._options = options
        self._settings = settings
        self._about = self._folder / "watch.json"
        files = sorted(self._folder.glob("save-*.npz"))
        self.missed: list[str] = self._resume() if files else []
        self.entries = [Entry(**self._read(file).json["entry"]) for file in files]
        self._with_copies = list(self.entries)  # Any copy may have been left to delete.
        self.write_about()

    def _resume(self) -> list[str]:
        about = json.loads(self._about.read_bytes())
        out = self._folder.parent
        if about["format"] != FORMAT:
            raise InputError(f"{out}: a later release has watched into it; upgrade opf-jax.")
        before, now = about["settings"], self._settings
        if before["run"] != now["run"]:
            raise InputError(f"{out}: it holds the watch of {before['run']}; change --out.")
        if changed := [name for name in now if before.get(name, now[name]) != now[name]]:
            were = [f"{spelled([name])} ({before[name]})" for name in changed]
            raise InputError(
                f"{out}: its watch began with another {listed(were)}, so new scores would not "
                "compare. Give the same options, or change --out."
            )
        return about["missed"]

    def write_about(self) -> None:
        about = {"format": FORMAT, "settings": self._settings, "missed": self.missed}
        write_text(self._about, json.dumps(about, indent=2))

    def _file(self, entry: Entry) -> Path:
        return self._folder / f"save-{entry.number:08}.npz"

    def _read(self, file: Path) -> CachedResult:
        if result := read_result(file):
            return result
        raise InputError(f"{file}: it cannot be read. If it is damaged, delete it and start again.")

    def result_of(self, entry: Entry) -> CachedResult:
        return self._read(self._file(entry))

    @property
    def next_number(self) -> int:
        return self.entries[-1].number + 1 if self.entries else 1

    @property
    def incoming(self) -> Path:
        """Return the folder for the copy of the next save."""
        return self._folder / _INCOMING / str(self.next_number)

    def add(self, entry: Entry, scored: Scored, stamps: Stamps) -> None:
        result = to_cached(scored)
        about = {"entry": entry._asdict(), "stamps": stamps}
        write_result(self._file(entry), result._replace(json=result.json | about))
        self.entries.append(entry)
        self._with_copies.append(entry)

    def best(self) -> list[Entry]:
        """List the saves to keep, best first. Of equals, the later one is better."""
        as_error = METRICS[self._options.metric].as_error

        def order(entry: Entry) -> tuple[float, int]:
            return math.inf if entry.value is None else as_error(entry.value), -entry.number

        return sorted(self.entries, key=order)[: self._options.keep]

    def tidy(self) -> None:
        """Move the last copy into `kept` if it is among the best, and delete those that are not."""
        incoming = self._folder / _INCOMING
        if len(self._with_copies) <= self._options.keep and not incoming.exists():
            return
        best = self.best()
        for entry in self.entries[-1:]:
            scored, kept = incoming / str(entry.number) / entry.copy, self.kept / entry.copy
            if entry in best and scored.exists() and not kept.exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                scored.rename(kept)
        for entry in self._with_copies:
            if entry not in best and (self.kept / entry.copy).exists():
                delete_copy(self.result_of(entry).json["stamps"], self.kept)
        self._with_copies = best
        shutil.rmtree(incoming, ignore_errors=True)

    def without_own_step(self) -> list[str]:
        """Name the saves of which the log's row at their step may describe other weights.

        A run that goes back writes a file anew, and the log then speaks of the later save. Saves
        between which the log has not moved cannot be told apart in it at all.
        """
        steps, names = self.steps(), set()
        lowest_later: dict[str, tuple[int, Entry]] = {}  # By the place in the run.
        for entry in reversed(self.entries):
            if (step := steps[entry.number]) is None:
                continue
            later_step, later = lowest_later.get(entry.place, (math.inf, entry))
            if step < later_step:
                lowest_later[entry.place] = step, entry
                continue
            names.add(entry.name)
            if step == later_step and later.is_step_logged:
                names.add(later.name)
        return [entry.name for entry in self.entries if entry.name in names]

    def steps(self) -> dict[int, int | None]:
        """Return each entry's step by its number. That of model_10.pt shows beside model_20.pt."""
        names = [entry.name for entry in self.entries if entry.name == entry.found_as]
        needs_names = any(entry.step is None for entry in self.entries)
        of_names = steps_in_names(names) if needs_names else {}
        return {
            entry.number: of_names.get(entry.name) if entry.step is None else entry.step
            for entry in self.entries
        }
