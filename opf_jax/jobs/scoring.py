"""The stage that scores checkpoints on shared episodes, anchors, split and resamples."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.architectures.refs import CheckpointRef
from opf_jax.data.checks import for_scoring
from opf_jax.data.episodes import read_recording
from opf_jax.data.recording import Recording
from opf_jax.errors import Flag
from opf_jax.files.paths import StrPath
from opf_jax.jobs.blame import errors_naming
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.options import Options
from opf_jax.jobs.running import design_of, device_name, frames_setting, host_plan, scores_of
from opf_jax.jobs.score_stage import ScoreStage
from opf_jax.jobs.stage import recording_key
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.plan import Plan
from opf_jax.results.records.checkpoint import Scored
from opf_jax.results.store.to_json import Json
from opf_jax.results.summarise import summarise
from opf_jax.results.words.flags import Described, design_flags, resample_flags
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
        with errors_naming(self.recording.name):
            self.plan = host_plan(self.recording.episodes, **options.plan_keywords())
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

    def key(self) -> Json:
        # The chunk is left out, so that lowering it after a lack of memory resumes a sweep.
        plan = {**self.options.plan_keywords(), "chunk": None}
        return {"plan": plan, "episodes": recording_key(self.recording)}

    def plan_for(self, checkpoint: Checkpoint, plan: Plan) -> Plan:
        """Give the plan for one checkpoint. A screening may lower its precision."""
        return plan

    def compute(self, entry: CheckpointRef, digest: str, device: SharedDevice) -> Scored:
        checkpoint = entry.load(self.recording)
        plan = self.plan_for(checkpoint, self.plan)
        with errors_naming(entry.location), device.running(checkpoint.model):
            scores = scores_of(checkpoint, self.recording, plan, show_progress=self.folder is None)
            hardware = device_name(checkpoint)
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
                "device": hardware,
                **frames_setting(checkpoint, self.recording),
            },
        )
