"""The stage that scores checkpoints on shared episodes, anchors, split and resamples."""

from collections.abc import Hashable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import cast

import jax

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.architectures.entries import Entry
from opf_jax.data.checks import for_scoring
from opf_jax.data.episodes import read_recording
from opf_jax.data.recording import Recording
from opf_jax.errors import Flag
from opf_jax.files.paths import StrPath
from opf_jax.jobs.blame import blamed_on
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.evaluating import Prepared, scores_of
from opf_jax.jobs.inputs import frames_setting, kernel_inputs
from opf_jax.jobs.options import Options
from opf_jax.jobs.progress import progress_of
from opf_jax.jobs.score_stage import ScoreStage
from opf_jax.jobs.stage import recording_key
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.measure import design_of
from opf_jax.kernel.model import TorchWorldModel
from opf_jax.kernel.plan import Plan, make_plan
from opf_jax.kernel.scores import Scores
from opf_jax.kernel.streaming import is_on_disk
from opf_jax.results.flags import Described, design_flags, resample_flags
from opf_jax.results.records import Scored
from opf_jax.results.summarise import summarise
from opf_jax.results.to_json import Json
from opf_jax.version import __version__


class Scoring(ScoreStage):
    """Scores models on the episodes of a file, or on a recording."""

    recording: Recording

    def __init__(
        self,
        folder: Path | None,
        options: Options,
        episodes: StrPath | Episodes | Recording,
        recording: Recording | None = None,
    ) -> None:
        """`recording` is what another stage has made of these episodes already."""
        super().__init__(folder, options, episodes)
        self.options = options
        self.source = episodes
        if recording is None and not isinstance(episodes, Recording):
            episodes = read_recording(episodes, options.selection())
        self.recording = recording or for_scoring(cast(Recording, episodes))
        with blamed_on(self.recording.name):
            self.plan = make_plan(self.recording.episodes, **options.plan_keywords())
        self.design = design_of(self.plan)
        self.observable_names = self.recording.observable_names
        self.flags = [*self.recording.flags, *design_flags(self.design, len(self.plan.episodes))]
        self.flags += resample_flags(options.resamples)
        self._described = Described(
            episodes=self.recording.numbers,
            observables=self.observable_names,
            alignment=self.recording.alignment,
        )
        too_short = len(self.recording.numbers) - self.design.usable_episodes
        if too_short:
            message = f"{too_short} episodes are shorter than the horizon and unused."
            self.flags.append(Flag("short_episodes", message))
        self.settings = options.settings() | {
            "version": __version__,
            "episodes": self.recording.name,
            "episodes_digest": self.recording.digest,
        }
        self._placed: dict[Hashable, tuple[Episodes, Plan]] = {}

    def key(self) -> Json:
        # The chunk is left out, so that lowering it after a lack of memory resumes a sweep.
        plan = {**self.options.plan_keywords(), "chunk": None}
        return {"plan": plan, "episodes": recording_key(self.recording)}

    def _on_device(self, checkpoint: Checkpoint, device: SharedDevice) -> tuple[Episodes, Plan]:
        """Give the episodes that a checkpoint reads and the plan, which are transferred once."""
        if isinstance(checkpoint.model, TorchWorldModel):
            return checkpoint.episodes_of(self.recording), self.plan
        form = (checkpoint.reads_vectors, checkpoint.takes_unit_actions)
        key = (device.device, *form, checkpoint.model.reads_pixels)
        if key not in self._placed:
            episodes = checkpoint.episodes_of(self.recording)
            if not checkpoint.model.reads_pixels:
                episodes = episodes._replace(pixels=None)
            self._placed[key] = jax.tree.map(
                lambda leaf: leaf if is_on_disk(leaf) else jax.device_put(leaf, device.device),
                (episodes, self.plan),
            )
        return self._placed[key]

    def plan_for(self, checkpoint: Checkpoint, plan: Plan) -> Plan:
        """Give the plan for one checkpoint. A screening may lower its precision."""
        return plan

    def evaluate(self, entry: Entry, checkpoint: Checkpoint, device: SharedDevice) -> Scores:
        episodes, plan = self._on_device(checkpoint, device)
        plan = self.plan_for(checkpoint, plan)
        is_alone = self.folder is None  # A sweep counts its checkpoints instead.
        with device.running(checkpoint.model):
            inputs = kernel_inputs(checkpoint, episodes, plan.frames, self.options, device.device)
            with progress_of(checkpoint, plan) if is_alone else nullcontext() as progress:
                prepared = Prepared(
                    entry, checkpoint, self.recording, replace(plan, progress=progress)
                )
                return scores_of(prepared, inputs, device.device)

    def compute(self, entry: Entry, digest: str, device: SharedDevice) -> Scored:
        checkpoint = entry.load(self.recording)
        with blamed_on(entry.location):
            scores = self.evaluate(entry, checkpoint, device)
        scored = summarise(scores, self._described)
        return replace(
            scored,
            parameters=checkpoint.num_parameters,
            flags=(*scored.flags, *checkpoint.flags),
            settings={
                **checkpoint.settings,
                "discount": checkpoint.discount,
                "checkpoint_digest": digest,
                "precision": self.plan_for(checkpoint, self.plan).precision,
                "device": device.name_for(checkpoint),
                **frames_setting(checkpoint, self.recording),
            },
        )
