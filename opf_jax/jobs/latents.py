"""Export a model's predictions as latents, and score the predictions in latents files."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opf_jax.architectures.checkpoint import Checkpoint, Opened
from opf_jax.architectures.refs import CheckpointRef
from opf_jax.architectures.registry import architecture_options
from opf_jax.data.latents import Latents, read_latents
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import DISCOUNT
from opf_jax.errors import Flag, InputError
from opf_jax.files.digests import text_digest
from opf_jax.jobs.cache import Cache, CachedResult, begin_turn
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.failures import errors_naming
from opf_jax.jobs.running import (
    anchor_latents,
    device_name,
    latents_plan,
    latents_scores,
)
from opf_jax.jobs.score import SCORING, Scoring, from_cached, to_cached
from opf_jax.kernel.anchors import anchor_starts
from opf_jax.kernel.plan import MIN_ANCHORS
from opf_jax.options import Options, names_for, unused
from opf_jax.results.records.checkpoint import Scored
from opf_jax.results.records.summarise import summarise
from opf_jax.results.words.flags import Described, design_flags, resample_flags
from opf_jax.version import __version__


def latents_of(
    ref: CheckpointRef, checkpoint: Checkpoint, recording: Recording, options: Options
) -> Latents:
    """Run a loaded checkpoint from every anchor of some episodes."""
    horizon = options.horizon
    with errors_naming(recording.name):
        starts = anchor_starts(recording.episodes, horizon, options.stride)
    with SharedDevice().running_model(ref, checkpoint.model):
        arrays = anchor_latents(
            checkpoint,
            recording,
            starts,
            horizon=horizon,
            seed=options.seed,
            chunk=options.chunk,
            precision=options.precision,
        )
    observables = recording.observables
    return Latents(
        arrays=arrays,
        episode=np.asarray(recording.numbers)[starts.episode],
        observables=None if observables is None else observables[starts.later(horizon)],
        observable_names=recording.observable_names,
        discount=checkpoint.discount,
        horizon=horizon,
    )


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


def most_typical(paths: Sequence[Path], options: Options) -> Path:
    """Find a file with the anchors that most files have. Each is read again when its turn comes."""
    anchors = {}
    for path in paths if len(paths) > 1 else ():
        with suppress(InputError):
            anchors[path] = _Anchors.of(read_latents(path), options)
    counts = Counter(anchors.values())
    return max(anchors, key=lambda path: counts[anchors[path]], default=paths[0])


def _unused_flags(latents: Latents, options: Options) -> list[Flag]:
    names = ["task", "precision", "control_anchors", "curve", "samples"]
    names += [*names_for("reading"), *architecture_options()]
    if options.horizon != latents.horizon:
        names.append("horizon")
    return unused(options.changed(*names), "a latents file holds finished predictions")


def scoring_like(typical: Path, options: Options) -> Scoring:
    """Make the split and the resamples for all files that have the anchors of this one."""
    latents = read_latents(typical)
    if latents.num_anchors < MIN_ANCHORS:
        raise InputError(
            f"{typical}: it has {latents.num_anchors} anchors, and a split needs {MIN_ANCHORS}."
        )
    if options.stride != 1:
        raise InputError("--stride thins the anchors of episodes; give it to `opf export`.")
    if options.probe and latents.observables is None:
        raise InputError(f"{typical}: --probe needs `observables` (anchors, K) in the file.")
    labels = latents.episode
    if labels is None:
        labels = np.zeros(latents.num_anchors, int)
        options = replace(options, protocol="paper")
    with errors_naming(typical):
        plan = latents_plan(latents, labels, **options.plan_keywords())
    design = plan.design
    flags = design_flags(design, len(plan.episodes))
    if latents.episode is None:
        message = (
            "The file has no `episode`, so the protocol is `paper`, whose intervals are far "
            "too narrow when anchors come from the same episodes."
        )
        flags = [Flag("paper_protocol", message)]
    episodes = np.unique(labels).tolist()
    return Scoring(
        options=options,
        recording=None,
        plan=plan,
        design=design,
        described=Described(episodes=episodes, observables=latents.observable_names),
        flags=[*flags, *resample_flags(options.resamples), *_unused_flags(latents, options)],
        settings=options.plan_keywords() | {"horizon": latents.horizon, "version": __version__},
        data_key={"anchors": _Anchors.of(latents, options), "discount": options.discount},
        read=partial(scoring_like, typical),
    )


def score_latents(
    scoring: Scoring, ref: CheckpointRef, cache: Cache, device: SharedDevice
) -> Scored:
    """Score one file, unless the cache has its score."""
    turn = begin_turn(ref, cache, lambda: Opened({}, partial(read_latents, ref.location)))

    def compute() -> CachedResult:
        with turn.loaded() as latents:
            anchors, expected = _Anchors.of(latents, scoring.options), scoring.data_key["anchors"]
            if anchors != expected:
                raise InputError(
                    f"{ref.location}: its {anchors} are not the {expected} of the other files, "
                    "or their `episode` or observables differ. Scores compare only on the same "
                    "anchors."
                )
            discounts = (scoring.options.discount, latents.discount, DISCOUNT)
            discount = next(discount for discount in discounts if discount is not None)
            with device.running_model(ref, "latents"):
                scores = latents_scores(latents, scoring.plan, discount)
                hardware = device_name()
        settings = {
            "controls": "persistence.full_f" in scores.metrics,
            "discount": discount,
            "latents_digest": turn.digest,
            "device": hardware,
        }
        return to_cached(replace(summarise(scores, scoring.described), settings=settings))

    result = cache.cached(SCORING, scoring.key | turn.key, compute)
    return from_cached(result, scoring, {"checkpoint": ref.location, "latents": ref.location})
