"""Score checkpoints on shared episodes, anchors, split and resamples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.architectures.refs import CheckpointRef
from opf_jax.data.checks import for_scoring
from opf_jax.data.episodes import read_recording
from opf_jax.data.recording import Recording
from opf_jax.errors import Flag, InputError
from opf_jax.files.arrays import under_prefix, with_prefix
from opf_jax.files.paths import StrPath
from opf_jax.jobs.cache import Cache, CachedResult, begin_turn, recording_key
from opf_jax.jobs.cluster import read_again
from opf_jax.jobs.devices import Job, SharedDevice
from opf_jax.jobs.failures import errors_naming
from opf_jax.jobs.running import (
    device_name,
    frames_setting,
    precision_flags,
    scores_of,
    screening_plan,
)
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.plan import Plan, host_plan, paired_with
from opf_jax.kernel.scores import Design
from opf_jax.models.sampling import can_sample, sampler_of
from opf_jax.options import Options, unused
from opf_jax.results.records.checkpoint import ProbeSamples, Scored
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.records.summarise import summarise
from opf_jax.results.store.folder import ALL_EPISODES
from opf_jax.results.store.from_json import read_scored
from opf_jax.results.store.to_json import Json, scored_json
from opf_jax.results.words.flags import Described, design_flags, resample_flags
from opf_jax.version import __version__

SCORING = "scoring"
SCREENING = "screening"
_NO_KEY = "the model's `step` has no parameter named `key`, and so does not sample"
_FLAGS_WITHOUT_SAMPLES = ("latent_probabilities", "not_deterministic")
_PROBE_R2 = "probes/r2"
_PROBE_ERRORS = "probes/squared/"
_ALL_EPISODES_PROBE_ERRORS = "probes/all_episodes/"


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What all the checkpoints of a run are scored on: episodes, or the anchors of latents files.

    Attributes:
        recording: The episodes, or None for latents files.
        design: The sizes of the split.
        described: The names of the episodes and the observables.
        flags: The caveats on the data.
        settings: The options and the description of the data.
        data_key: All of the data that decides a score.
        read: A function that makes this record again from the files, under any options.
        thinning: For a round of screening, which takes one in so many anchors; otherwise 1.
    """

    options: Options
    recording: Recording | None
    plan: Plan
    design: Design
    described: Described
    flags: list[Flag]
    settings: Json
    data_key: Json
    read: Callable[[Options], "Scoring"]
    thinning: int = 1

    @property
    def kind(self) -> str:
        return SCORING if self.thinning == 1 else SCREENING

    @property
    def key(self) -> Json:
        # The chunk is left out, so that lowering it after a lack of memory resumes a sweep.
        plan = self.options.plan_keywords() | {"chunk": None, "thinning": self.thinning}
        return {"plan": plan, "data": self.data_key}

    def __reduce__(self) -> tuple[Any, ...]:
        return read_again, (partial(self.read, self.options), self.key)


def scoring_on(episodes: StrPath | Episodes | Recording, options: Options) -> Scoring:
    """Read and check the episodes, and place the anchors."""
    if isinstance(episodes, Recording):
        recording = episodes
    else:
        recording = read_recording(episodes, options.selection())
    return _with_anchors(for_scoring(recording), options, partial(scoring_on, episodes))


def thinned(scoring: Scoring, thinning: int) -> Scoring:
    """Return a round of screening: one in `thinning` anchors, and no needless controls."""
    assert scoring.recording is not None
    needs_controls = "controls" in METRICS[scoring.options.metric].needs
    options = replace(scoring.options, controls=needs_controls, curve=False)
    read = partial(_read_thinned, scoring.read, thinning)
    this_round = _with_anchors(scoring.recording, options, read, thinning)
    return replace(this_round, plan=paired_with(this_round.plan, scoring.plan))


def _read_thinned(read: Callable[[Options], Scoring], thinning: int, options: Options) -> Scoring:
    return thinned(read(options), thinning)


def _with_anchors(
    recording: Recording, options: Options, read: Callable[[Options], Scoring], thinning: int = 1
) -> Scoring:
    """Place the anchors in episodes that have been read and checked."""
    with errors_naming(recording.name):
        plan = host_plan(recording.episodes, **options.plan_keywords(), thinning=thinning)
    design = plan.design
    flags = [*recording.flags, *design_flags(design, len(plan.episodes))]
    flags += resample_flags(options.resamples)
    if too_short := len(recording.numbers) - design.usable_episodes:
        message = f"{too_short} episodes are shorter than the horizon and unused."
        flags.append(Flag("short_episodes", message))
    described = Described(
        episodes=recording.numbers,
        observables=recording.observable_names,
        alignment=recording.alignment,
    )
    about = {"version": __version__, "episodes": recording.name}
    spacing = {"stride": options.stride * thinning}
    return Scoring(
        options=options,
        recording=recording,
        plan=plan,
        design=design,
        described=described,
        flags=flags,
        settings=options.settings() | spacing | about | {"episodes_digest": recording.digest},
        data_key=recording_key(recording),
        read=read,
        thinning=thinning,
    )


def to_cached(scored: Scored) -> CachedResult:
    arrays = {**scored.samples, **with_prefix(ALL_EPISODES, scored.all_episodes)}
    if scored.probe_samples is not None:
        arrays[_PROBE_R2] = scored.probe_samples.r2
        arrays |= with_prefix(_PROBE_ERRORS, scored.probe_samples.squared_errors)
        arrays |= with_prefix(_ALL_EPISODES_PROBE_ERRORS, scored.probe_samples.all_episodes_errors)
    return CachedResult(scored_json(scored), arrays)


def from_cached(result: CachedResult, scoring: Scoring, settings: Json) -> Scored:
    """Read a score that an earlier run may have saved, and add the description of this run."""
    arrays = result.arrays
    samples = {name: array for name, array in arrays.items() if name in result.json["metrics"]}
    probes = None
    if _PROBE_R2 in arrays:
        probes = ProbeSamples(
            r2=arrays[_PROBE_R2],
            squared_errors=under_prefix(_PROBE_ERRORS, arrays),
            all_episodes_errors=under_prefix(_ALL_EPISODES_PROBE_ERRORS, arrays),
        )
    scored = read_scored(result.json, samples, under_prefix(ALL_EPISODES, arrays), probes)
    return replace(
        scored,
        flags=(*scored.flags, *scoring.flags),
        settings={**scoring.settings, **scored.settings, **settings},
    )


def _for_samples(checkpoint: Checkpoint, options: Options) -> Checkpoint:
    """Let a checkpoint sample for `--samples`, or say that it cannot."""
    model = sampler_of(checkpoint.model)
    if not can_sample(model):
        if "samples" in METRICS[options.metric].needs:
            raise InputError(f"There is no {options.metric}, because {_NO_KEY}.")
        return replace(checkpoint, flags=(*checkpoint.flags, *unused(["samples"], _NO_KEY)))
    flags = tuple(flag for flag in checkpoint.flags if flag.code not in _FLAGS_WITHOUT_SAMPLES)
    latent = {"latent": "samples"} if "latent" in checkpoint.settings else {}
    return replace(checkpoint, model=model, flags=flags, settings={**checkpoint.settings, **latent})


def score_checkpoint(
    scoring: Scoring, ref: CheckpointRef, cache: Cache, device: SharedDevice
) -> Scored:
    """Score one checkpoint on the episodes, unless the cache has its score."""
    recording = scoring.recording
    assert recording is not None
    turn = begin_turn(ref, cache, partial(ref.open, recording))

    def compute() -> CachedResult:
        with turn.loaded() as loaded, device.running_model(ref, loaded.model):
            plan = scoring.plan
            checkpoint = _for_samples(loaded, scoring.options) if plan.samples else loaded
            if scoring.kind == SCREENING:
                plan = screening_plan(checkpoint, plan)
            scores = scores_of(checkpoint, recording, plan, show_progress=cache.folder is None)
            hardware = device_name(checkpoint)
        scored = summarise(scores, scoring.described)
        settings = {
            **checkpoint.settings,
            "discount": checkpoint.discount,
            "checkpoint_digest": turn.digest,
            "precision": plan.precision,
            "device": hardware,
            **frames_setting(checkpoint, recording),
        }
        flags = (*scored.flags, *checkpoint.flags, *precision_flags(checkpoint, plan.precision))
        parameters = checkpoint.num_parameters
        return to_cached(replace(scored, parameters=parameters, flags=flags, settings=settings))

    result = cache.cached(scoring.kind, scoring.key | turn.key, compute, recording)
    return from_cached(result, scoring, turn.settings | {"checkpoint": ref.location})


def score_job(scoring: Scoring) -> Job[Scored]:
    return Job(scoring.kind, partial(score_checkpoint, scoring))
