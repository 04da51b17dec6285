"""The stage that scores checkpoints on shared episodes, anchors, split and resamples."""

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import Field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.architectures.entries import Entry, FileEntry
from opf_jax.data.checks import for_scoring
from opf_jax.data.episodes import read_recording
from opf_jax.data.recording import Recording
from opf_jax.errors import Flag
from opf_jax.files.arrays import under_prefix, with_prefix
from opf_jax.files.paths import StrPath
from opf_jax.jobs.blame import blamed_on
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.inputs import frames_setting, kernel_inputs
from opf_jax.jobs.options import Options
from opf_jax.jobs.parts import Part
from opf_jax.jobs.programs import run_program
from opf_jax.jobs.progress import progress_of
from opf_jax.jobs.stage import Stage, recording_key
from opf_jax.kernel.dry_run import program_text
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.evaluate import evaluate
from opf_jax.kernel.measure import design_of
from opf_jax.kernel.model import TorchWorldModel, WorldModel
from opf_jax.kernel.params import Params
from opf_jax.kernel.plan import Plan, make_plan
from opf_jax.kernel.scores import Design, Scores
from opf_jax.kernel.streaming import is_on_disk
from opf_jax.results.flags import Described, design_flags, resample_flags
from opf_jax.results.from_json import read_scored
from opf_jax.results.records import ProbeSamples, Scored
from opf_jax.results.summarise import summarise
from opf_jax.results.to_json import Json, scored_json
from opf_jax.version import __version__

_PROBE_R2 = "probes/r2"
_PROBE_ERRORS = "probes/squared/"
_POOLED_PROBE_ERRORS = "probes/pooled/"
_ALL_EPISODES = "all_episodes/"


def _evaluate(
    model: WorldModel, params: Params, episodes: Episodes, plan: Plan, keywords: dict[str, Any]
) -> Scores:
    return evaluate(model, params.join(), episodes, plan, **keywords)


def _plain_fields(record: Any, wanted: Callable[[Field[Any]], object]) -> Json:
    values = {own.name: getattr(record, own.name) for own in fields(record) if wanted(own)}
    return {name: callable(own) or own for name, own in values.items()}


class ScoreStage(Stage[Scored]):
    """A stage whose results are scores. What all checkpoints share is added by `complete`.

    Attributes:
        flags: The caveats on the data.
        settings: The options and the description of the data.
        design: The sizes of the split.
    """

    label = "scoring"
    flags: list[Flag]
    settings: Json
    design: Design
    observable_names: list[str]

    def complete(self, entry: Entry, scored: Scored) -> Scored:
        """Add the description of this run to a result, which an earlier run may have saved."""
        return replace(
            scored,
            flags=(*scored.flags, *self.flags),
            settings={**self.settings, **scored.settings, "checkpoint": entry.location},
        )

    def to_part(self, result: Scored) -> Part:
        arrays = {**result.samples, **with_prefix(_ALL_EPISODES, result.all_episodes)}
        if result.probe_samples is not None:
            arrays[_PROBE_R2] = result.probe_samples.r2
            arrays |= with_prefix(_PROBE_ERRORS, result.probe_samples.squared_errors)
            arrays |= with_prefix(_POOLED_PROBE_ERRORS, result.probe_samples.pooled_errors)
        return Part(scored_json(result), arrays)

    def from_part(self, part: Part) -> Scored:
        samples = {name: own for name, own in part.arrays.items() if name in part.result["metrics"]}
        probes = None
        if _PROBE_R2 in part.arrays:
            probes = ProbeSamples(
                r2=part.arrays[_PROBE_R2],
                squared_errors=under_prefix(_PROBE_ERRORS, part.arrays),
                pooled_errors=under_prefix(_POOLED_PROBE_ERRORS, part.arrays),
            )
        return read_scored(part.result, samples, under_prefix(_ALL_EPISODES, part.arrays), probes)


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
        key = (device.device, checkpoint.reads_vectors, checkpoint.model.reads_pixels)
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
        return plan

    def _program_name(self, entry: Entry, checkpoint: Checkpoint, plan: Plan) -> Json:
        """Give all that decides the program for a checkpoint, besides the shapes of its arrays."""
        name: Json = {
            "plan": _plain_fields(plan, lambda own: own.metadata),
            "batches": str(jax.tree.structure(plan.frames)),
            "model": _plain_fields(checkpoint.model, bool),
            "settings": checkpoint.settings,
            "identity": entry.identity(self.recording),
        }
        if checkpoint.is_users_code:
            episodes = checkpoint.episodes_of(self.recording)
            functionals = checkpoint.functionals
            name["text"] = program_text(checkpoint.model, checkpoint.params, episodes, functionals)
            name["dependencies"] = entry.dependencies()
        return name

    def evaluate(self, entry: Entry, checkpoint: Checkpoint, device: SharedDevice) -> Scores:
        """Run the kernel on one checkpoint, and bring its scores to the host."""
        episodes, plan = self._on_device(checkpoint, device)
        plan = self.plan_for(checkpoint, plan)
        keywords: dict[str, Any] = {
            "functionals": checkpoint.functionals,
            "discount": np.float32(checkpoint.discount),
            "observables": self.recording.observables if plan.probe else None,
        }
        is_alone = self.folder is None  # A sweep counts its checkpoints instead.
        with device.running(checkpoint.model):
            model, params, episodes = kernel_inputs(
                checkpoint, episodes, plan.frames, self.options, device.device
            )
            with progress_of(checkpoint, plan) if is_alone else nullcontext() as progress:
                plan = replace(plan, progress=progress)
                if isinstance(model, TorchWorldModel):
                    return jax.device_get(evaluate(model, params, episodes, plan, **keywords))
                name = partial(self._program_name, entry, checkpoint, plan)
                can_be_kept = isinstance(entry, FileEntry) and progress is None
                arguments = (model, Params.split(params), episodes, plan, keywords)
                with jax.debug_nans(False):
                    scores = run_program(
                        _evaluate, arguments, device.device, name if can_be_kept else None
                    )
                return jax.device_get(scores)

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
