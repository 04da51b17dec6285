"""The stage that scores the predictions which are stored in latents files."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.architectures.registry import architecture_options
from opf_jax.data.latents import Latents, read_latents
from opf_jax.data.tasks import DISCOUNT
from opf_jax.errors import Flag, InputError
from opf_jax.files.digests import text_digest
from opf_jax.jobs.blame import errors_naming
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.options import Options
from opf_jax.jobs.running import design_of, device_name, latents_plan, latents_scores
from opf_jax.jobs.score_stage import ScoreStage
from opf_jax.jobs.unused import READING_OPTIONS, unused
from opf_jax.kernel.plan import MIN_ANCHORS
from opf_jax.results.records.checkpoint import Scored
from opf_jax.results.store.to_json import Json
from opf_jax.results.summarise import summarise
from opf_jax.results.words.flags import Described, design_flags, resample_flags
from opf_jax.version import __version__


class _Anchors(NamedTuple):
    """What two files must have in common for their scores to be paired."""

    size: int
    horizon: int | None
    episodes: str | None
    observables: tuple[str, ...]

    @classmethod
    def of(cls, latents: Latents, options: Options) -> "_Anchors":
        episodes = None if latents.episode is None else text_digest(str(latents.episode.tolist()))
        observables = tuple(latents.observable_names) if options.probe else ()
        return cls(latents.num_anchors, latents.horizon, episodes, observables)

    def __str__(self) -> str:
        return f"{self.size:,} anchors" + (f" at horizon {self.horizon}" if self.horizon else "")


def _most_typical(paths: Sequence[Path], options: Options) -> Path:
    """Find a file with the anchors that most files have. Each is read again when its turn comes."""
    anchors = {}
    for path in paths if len(paths) > 1 else ():
        with suppress(InputError):
            anchors[path] = _Anchors.of(read_latents(path), options)
    counts = Counter(anchors.values())
    return max(anchors, key=lambda path: counts[anchors[path]], default=paths[0])


class LatentsScoring(ScoreStage):
    """Scores files that hold the same anchors, on one split and with the same resamples."""

    def __init__(self, folder: Path | None, options: Options, typical: Path) -> None:
        super().__init__(folder, options, typical)
        latents = read_latents(typical)
        if latents.num_anchors < MIN_ANCHORS:
            raise InputError(
                f"{typical}: it has {latents.num_anchors} anchors, and a split needs {MIN_ANCHORS}."
            )
        if options.stride != 1:
            raise InputError("--stride thins the anchors of episodes; give it to `opf export`.")
        if options.probe and latents.observables is None:
            raise InputError(f"{typical}: --probe needs `observables` (anchors, K) in the file.")
        self._anchors = _Anchors.of(latents, options)
        no_labels = np.zeros(latents.num_anchors, int)
        self._labels = no_labels if latents.episode is None else latents.episode
        if latents.episode is None:
            options = replace(options, protocol="paper")
        self.options = options
        with errors_naming(typical):
            self._plan = latents_plan(latents, self._labels, **options.plan_keywords())
        self.design = design_of(self._plan)
        self.observable_names = latents.observable_names
        self.flags = design_flags(self.design, len(self._plan.episodes))
        if latents.episode is None:
            message = (
                "The file has no `episode`, so the protocol is `paper`, whose intervals are far "
                "too narrow when anchors come from the same episodes."
            )
            self.flags = [Flag("paper_protocol", message)]
        self.flags += resample_flags(options.resamples) + self._unused_flags(latents)
        self.settings = options.plan_keywords() | {
            "horizon": latents.horizon,
            "version": __version__,
        }

    @classmethod
    def of(
        cls, folder: Path | None, options: Options, entries: Sequence[CheckpointRef]
    ) -> "LatentsScoring":
        paths = [Path(entry.location) for entry in entries]
        return cls(folder, options, _most_typical(paths, options))

    def _unused_flags(self, latents: Latents) -> list[Flag]:
        idle = self.options.changed("task", "precision", "control_anchors", "curve")
        idle += self.options.changed(*READING_OPTIONS, *architecture_options())
        if self.options.horizon != latents.horizon:
            idle += self.options.changed("horizon")
        return unused(idle, "a latents file holds finished predictions")

    def key(self) -> Json:
        plan = {**self.options.plan_keywords(), "chunk": None}
        return {"plan": plan, "latents": self._anchors}

    def complete(self, entry: CheckpointRef, scored: Scored) -> Scored:
        scored = super().complete(entry, scored)
        return replace(scored, settings={**scored.settings, "latents": entry.location})

    def compute(self, entry: CheckpointRef, digest: str, device: SharedDevice) -> Scored:
        latents = read_latents(entry.location)
        anchors = _Anchors.of(latents, self.options)
        if anchors != self._anchors:
            raise InputError(
                f"{entry.location}: its {anchors} are not the {self._anchors} of the other files, "
                "or their `episode` or observables differ. Scores compare only on the same anchors."
            )
        discounts = (self.options.discount, latents.discount, DISCOUNT)
        discount = next(own for own in discounts if own is not None)
        with errors_naming(entry.location), device.running(self.label):
            scores = latents_scores(latents, self._plan, discount)
        labels = np.unique(self._labels).tolist()
        scored = summarise(scores, Described(episodes=labels, observables=self.observable_names))
        settings = {
            "controls": "persistence.full_f" in scores.metrics,
            "discount": discount,
            "latents_digest": digest,
        }
        settings["device"] = device_name()
        return replace(scored, settings=settings)
