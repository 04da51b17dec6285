"""Let a sweep's leaders race in a simulator, and save each episode's return as it ends."""

import math
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.errors import Flag, InputError
from opf_jax.jobs.blame import as_failure, require_a_success
from opf_jax.jobs.digests import remembered_digest
from opf_jax.jobs.parts import Part
from opf_jax.jobs.play_env import PlayEnv
from opf_jax.jobs.stage import Saving, unchanged
from opf_jax.results.across.race import Race, run_race
from opf_jax.results.records.checkpoint import Failed
from opf_jax.results.store.to_json import Json
from opf_jax.simulation.play import play
from opf_jax.simulation.simulator import episode_seeds

Returns = dict[int, float]  # It holds one checkpoint's returns by their starts.


class Racing(Saving[Returns]):
    """Plays the episodes that a race asks for, unless they are saved.

    Attributes:
        failures: Why some checkpoints could not play, by their names.
    """

    label = "racing"

    def __init__(self, folder: Path, play_env: PlayEnv, entries: Sequence[CheckpointRef]) -> None:
        super().__init__(folder, play_env, entries)
        self.play_env = play_env
        self.failures: dict[str, Failed] = {}
        self._entries = {entry.name: entry for entry in entries}
        self._key = play_env.key()
        self._known: dict[str, Returns] = {}

    def key(self) -> Json:
        return self._key

    def to_part(self, result: Returns) -> Part:
        return Part({"starts": list(result), "returns": list(result.values())}, {})

    def from_part(self, part: Part) -> Returns:
        return dict(zip(part.result["starts"], part.result["returns"], strict=True))

    def _play(self, entry: CheckpointRef, starts: range) -> list[float]:
        """Play the missing starts side by side, at the checkpoint's own action repeat."""
        if entry.name not in self._known:
            self._known[entry.name] = self.saved(entry) or {}
        known = self._known[entry.name]
        missing = [start for start in starts if start not in known]
        if missing:
            with unchanged(entry):
                digest = remembered_digest(entry, self.folder)
                play_env = self.play_env.at_own_repeat(entry)
                behaviour = play_env.behaviour(entry)
            seeds = episode_seeds(play_env.options.seed, starts.stop)
            for index, episode in play(play_env.task, [seeds[own] for own in missing], behaviour):
                total = float(episode.reward.sum(dtype=float))
                if not math.isfinite(total):
                    raise InputError(f"{entry.location}: an episode's return is {total}.")
                known[missing[index]] = total
                self.keep(entry, digest, known)
        return [known[start] for start in starts]

    def race(self, names: Sequence[str], budget: int) -> Race:
        """Race the checkpoints of these names, which come best first."""
        settings = {"task": self.play_env.task.name, **self.play_env.options.playing.settings()}
        bar = tqdm(desc=self.label, total=budget, unit="episode", disable=None)

        def play_or_fail(name: str, starts: range) -> list[float] | None:
            try:
                returns = self._play(self._entries[name], starts)
            except OSError:
                raise  # The other checkpoints would meet a full disk too.
            except Exception as error:
                self.failures[name] = as_failure(self._entries[name].location, error)
                return None
            bar.update(len(starts))
            return returns

        try:
            with bar:
                return run_race(names, play_or_fail, budget, settings)
        except InputError:
            require_a_success(list(self.failures.values()))  # This gives the first cause.
            raise

    def flags(self) -> list[Flag]:
        return [
            Flag("did_not_race", f"{name} could not play, and dropped out of the race. {own.cause}")
            for name, own in self.failures.items()
        ]
