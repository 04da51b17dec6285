"""Give a sweep's checkpoints their play scores, in one simulator that is fitted once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from opf_jax.architectures.loading import discount_for
from opf_jax.architectures.refs import CheckpointRef
from opf_jax.data.recording import Recording
from opf_jax.errors import Flag
from opf_jax.files.arrays import under_prefix, with_prefix
from opf_jax.files.digests import array_digest
from opf_jax.jobs.cache import Cache, CachedResult, begin_turn
from opf_jax.jobs.cluster import run_job
from opf_jax.jobs.devices import Job, SharedDevice
from opf_jax.jobs.failures import errors_naming, first_that_fits
from opf_jax.jobs.score import Scoring
from opf_jax.kernel.choices import GENERAL_PLANNER
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.models.running import host_loop
from opf_jax.offline_play.fitting import fit_simulator
from opf_jax.offline_play.labels import Labelling, labeller_of
from opf_jax.offline_play.logs import ActionSpace, Transitions, steps_to_play, transitions_of
from opf_jax.offline_play.score import OfflineTask
from opf_jax.offline_play.simulator import Scales, Simulator
from opf_jax.options import Options, unused
from opf_jax.results.across.conclude import Run
from opf_jax.results.records.checkpoint import CheckpointResult, Failed
from opf_jax.results.records.offline_play import CopyPlayed, SimulatorCheck, with_play_scores
from opf_jax.results.store.to_json import Json, plain

SIMULATOR = "simulator"
PLANS = "plans"
PLAYING_OFFLINE = "playing-offline"
_SEARCH = ("plan_candidates", "plan_iterations")
USED_OPTIONS = ("planner", "plan_horizon", *_SEARCH, "steps")
_ADVICE = "To shorten it, lower --plan-horizon, --plan-candidates or --plan-iterations."


def _labelling(options: Options, space: ActionSpace, frames: FrameIndex, seed: int) -> Labelling:
    return Labelling(
        space=space,
        frames=frames,
        plans=None,
        planner=options.planner,
        sizes=options.plan_sizes,
        seed=seed,
        precision=options.precision,
        chunk=options.chunk,
    )


def check_offline_play(
    refs: Sequence[CheckpointRef], recording: Recording, options: Options
) -> None:
    """Refuse episodes that no simulator can be fitted to, or a sweep in which nobody can play."""
    with errors_naming(recording.name):
        logged, space = transitions_of(recording)
    how = _labelling(options, space, logged.frames, options.seed)
    first_that_fits(refs, lambda ref: labeller_of(ref, ref.load(recording), recording, how))


def _simulator(
    logged: Transitions, key: Json, seed: int, cache: Cache
) -> tuple[Simulator, SimulatorCheck]:
    def compute() -> CachedResult:
        with host_loop():
            simulator, errors = fit_simulator(logged, seed)
        arrays = with_prefix("members/", simulator.members)
        arrays |= with_prefix("scales/", simulator.scales._asdict())
        return CachedResult(plain(errors._asdict()), arrays)

    errors, arrays = cache.cached(SIMULATOR, key, compute)
    scales = Scales(**under_prefix("scales/", arrays))
    check = SimulatorCheck(
        errors=errors,
        short_episodes=int(logged.terminates.sum()),
        ends_count=bool(scales.can_end),
        reward_varies=bool(scales.spread[-1]),
    )
    return Simulator(under_prefix("members/", arrays), scales), check


def _plans(task: OfflineTask, scoring: Scoring, key: Json, cache: Cache) -> np.ndarray | None:
    """Return the plans that a user's model values, if it plans with discrete actions."""
    options = scoring.options
    if not (task.space.is_discrete and options.planner and options.model is not None):
        return None
    horizon = options.plan_sizes.over(GENERAL_PLANNER).horizon
    assert horizon is not None
    discount = discount_for(options.discount, options.task, scoring.recording)

    def compute() -> CachedResult:
        with host_loop():
            return CachedResult({}, {PLANS: task.plans(horizon, discount)})

    key = key | {"horizon": horizon, "discount": discount}
    return cache.cached(PLANS, key, compute).arrays[PLANS]


@dataclass(frozen=True)
class OfflinePlay:
    """What all the checkpoints of a sweep play in. An array job pickles it."""

    scoring: Scoring
    task: OfflineTask
    check: SimulatorCheck
    labelling: Labelling
    key: Json

    @classmethod
    def of(cls, scoring: Scoring, cache: Cache) -> "OfflinePlay":
        """Fit the simulator to the episodes of a sweep, unless the cache has it."""
        recording, options = scoring.recording, scoring.options
        assert recording is not None
        with errors_naming(recording.name):
            logged, space = transitions_of(recording)
        key = {"data": scoring.data_key, "seed": options.seed}
        simulator, check = _simulator(logged, key, options.seed, cache)
        key["simulator"] = array_digest(map(np.asarray, jax.tree.leaves(simulator)))
        steps = options.steps or steps_to_play(recording.episodes.lengths())
        task = OfflineTask.of(simulator, logged, space, steps, options.seed)
        plans = None if check.faults else _plans(task, scoring, key, cache)
        labelling = _labelling(options, space, task.frames, task.seeds["labels"])
        key["plans"] = None if plans is None else array_digest([plans])
        key |= options.settings("precision", *USED_OPTIONS)
        return cls(scoring, task, check, labelling._replace(plans=plans), key)

    @property
    def settings(self) -> Json:
        return self.scoring.options.settings("discount", *USED_OPTIONS) | {
            "steps": self.task.steps,
            "starts": len(self.task.starts),
            "states": len(self.task.states),
            "actions": "discrete" if self.task.space.is_discrete else "continuous",
            "held_out_errors": self.check.errors,
        }

    def play(self, ref: CheckpointRef, cache: Cache, device: SharedDevice) -> CopyPlayed:
        """Copy one checkpoint and let the copy play, unless the cache has the result."""
        recording = self.scoring.recording
        assert recording is not None
        turn = begin_turn(ref, cache, partial(ref.open, recording))

        def compute() -> CachedResult:
            with turn.loaded() as checkpoint:
                label = labeller_of(ref, checkpoint, recording, self.labelling)
                with device.running_model(ref, checkpoint.model), host_loop():
                    labels = label()
                    totals, r2 = self.task.play_copy(labels.values)
            return CachedResult({"is_planned": labels.are_planned}, {"totals": totals, "r2": r2})

        about, arrays = cache.cached(PLAYING_OFFLINE, self.key | turn.key, compute)
        return CopyPlayed(arrays["totals"], arrays["r2"], about["is_planned"])


class OfflineOutcome(NamedTuple):
    """The checkpoints with any play scores, and the flags and settings that they share."""

    checkpoints: list[CheckpointResult]
    flags: list[Flag]
    settings: Json

    def added_to(self, run: Run, options: Options) -> Run:
        """Describe the play in a run. Without any play score, its usual metric ranks instead."""
        metric, flags = run.metric, [*run.flags, *self.flags]
        if metric == "play_score" and all(math.isnan(x.value(metric)) for x in self.checkpoints):
            metric = Options.of(options.command).metric
            message = f"No checkpoint has a play_score, so the sweep ranked by {metric} instead."
            flags.append(Flag("other_metric", message))
        settings = {**run.settings, "offline_play": self.settings}
        return replace(run, metric=metric, flags=flags, settings=settings)


def _unused_flags(
    options: Options, is_discrete: bool, played: Sequence[CopyPlayed | Failed | None]
) -> list[Flag]:
    finished = [outcome for outcome in played if isinstance(outcome, CopyPlayed)]
    if options.race or options.plan_episodes or not finished:
        return []
    if not any(outcome.is_planned for outcome in finished):
        return unused(options.changed("plan_horizon", *_SEARCH), "no checkpoint plans")
    reason = "--play-offline tries every discrete action, and does not search"
    return unused(options.changed(*_SEARCH), reason) if is_discrete else []


def play_offline(
    results: list[CheckpointResult], refs: Sequence[CheckpointRef], scoring: Scoring, cache: Cache
) -> OfflineOutcome:
    """Add `play_score` to the results of the checkpoints `refs`, unless the simulator is poor."""
    options, shared = scoring.options, OfflinePlay.of(scoring, cache)
    flags, is_discrete = shared.check.flags, shared.task.space.is_discrete
    if shared.check.faults:
        return OfflineOutcome(results, flags, shared.settings)
    job = Job(PLAYING_OFFLINE, shared.play, advice="" if is_discrete else _ADVICE)
    players = [ref for ref, result in zip(refs, results, strict=True) if result.scored]
    by_ref = dict(zip(players, run_job(job, players, cache, options), strict=True))
    played = [by_ref.get(ref) for ref in refs]
    results, of_copies = with_play_scores(results, played, options.resamples, options.seed)
    flags += of_copies + _unused_flags(options, is_discrete, played)
    return OfflineOutcome(results, flags, shared.settings)
