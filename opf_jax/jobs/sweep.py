"""Find a sweep's checkpoints, have them measured, and draw the conclusions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from opf_jax.architectures.refs import CheckpointRef, LatentsRef
from opf_jax.architectures.steps import steps_of
from opf_jax.data.returns.rows import ReturnsQuery
from opf_jax.data.tasks import is_same_task
from opf_jax.errors import Flag, InputError
from opf_jax.jobs.copies import copy_flags, without_copies
from opf_jax.jobs.costing import Costing
from opf_jax.jobs.groups import Groups, group_members
from opf_jax.jobs.models import Checkpoints
from opf_jax.jobs.outputs import SWEEP_FILES, input_files, lock_output
from opf_jax.jobs.own_replay import own_replay, sampling
from opf_jax.jobs.returns import known_returns, missing_flags, settings_of
from opf_jax.jobs.score_stage import ScoreStage
from opf_jax.jobs.skipped import skipped_flags
from opf_jax.jobs.sweep_request import SweepRequest
from opf_jax.jobs.sweep_stages import Stages
from opf_jax.jobs.unused import READING_OPTIONS, unused, unused_by_models, unused_discount
from opf_jax.results.across.comparison import restrict
from opf_jax.results.across.ranking import order_by
from opf_jax.results.conclude import Run, conclude
from opf_jax.results.records.checkpoint import CheckpointResult
from opf_jax.results.records.conclusions import SweepResult
from opf_jax.results.regret import find_reversals
from opf_jax.results.store.folder import PLAYED, RESAMPLES


def _bank_flags(scoring: ScoreStage, costing: Costing) -> list[Flag]:
    """Flag the ways in which the bank differs from the rest of the sweep."""
    flags = costing.flags
    task = scoring.recording.task if scoring.recording else None
    bank = costing.bank
    if task and not is_same_task(task, str(bank.recording.task)):
        message = f"The episodes are of {task}, but the bank of {bank.recording.task}."
        flags.append(Flag("task_mismatch", message))
    discount = costing.options.discount
    if discount not in (None, bank.discount):
        message = (
            f"--discount {discount} does not apply to regret, because the bank's costs were "
            f"simulated with the discount {bank.discount}."
        )
        flags.append(Flag("discount_mismatch", message))
    return flags


def _unused_flags(request: SweepRequest, checkpoints: Sequence[CheckpointResult]) -> list[Flag]:
    options = request.options
    scored = [checkpoint.scored for checkpoint in checkpoints if checkpoint.scored]
    flags = [] if request.plays else unused_discount(options, scored)
    if not request.plays:
        flags += unused(options.playing.changed(), "no episodes are played")
    if request.episodes is None and not request.plays:
        return flags  # The stage of latents files flags the rest itself.
    flags += unused_by_models(options, [own.settings["architecture"] for own in scored])
    if request.episodes is None:
        about_files = [name for name in READING_OPTIONS if name != "max_episodes"]
        flags += unused(options.changed(*about_files), "no episode file is read")
    return flags


def _find_entries(checkpoints: Checkpoints, request: SweepRequest) -> list[CheckpointRef]:
    outputs = [request.out / name for name in ("parts", "logs", PLAYED, RESAMPLES)]
    skip = [request.episodes, request.bank, *outputs]
    models = request.models
    needs_models = request.episodes is not None or request.plays
    latents = None if needs_models else models.latents(checkpoints, skip=skip)
    if latents is None:
        return models.many(checkpoints, skip=skip, mixed=request.groups is not None)
    if request.bank or models.functionals:
        raise InputError("Latents files hold no model, which --bank and functionals need.")
    return latents


def _with_episodes(request: SweepRequest, entries: Sequence[CheckpointRef]) -> SweepRequest:
    """Fall back on the run's own replay, if there are no other episodes to score on."""
    are_latents = isinstance(entries[0], LatentsRef)
    if request.episodes is not None or request.plan_episodes or are_latents:
        return request
    if replay := own_replay(entries):
        return replace(request, episodes=replay, options=sampling(request.options))
    if not request.race:
        raise InputError(
            "Give --episodes FILE, or --task NAME with --race N or --plan-episodes N. Only a sweep "
            "over latents files, or over one run that has its replay, needs neither."
        )
    return request


def _members(
    checkpoints: Sequence[ReturnsQuery | CheckpointResult], groups: Groups
) -> dict[str, list[int]]:
    return group_members({own.name: own.location or own.name for own in checkpoints}, groups)


def _group_of(checkpoints: Sequence[ReturnsQuery], groups: Groups | None) -> dict[str, str]:
    """Name the group of each checkpoint that the user has put into one."""
    members = _members(checkpoints, groups or {})
    return {checkpoints[index].name: group for group in groups or () for index in members[group]}


@contextmanager
def run_sweep(given: Checkpoints, request: SweepRequest) -> Iterator[SweepResult]:
    """Run a sweep, and keep other runs out of its folder until its result has been written."""
    entries = _find_entries(given, request)
    request = _with_episodes(request, entries)
    steps = steps_of(entries)
    wanted = [ReturnsQuery(entry.name, entry.location, steps[entry.name]) for entry in entries]
    group_of = _group_of(wanted, request.groups)
    returns = known_returns(request.returns, wanted)
    stages = Stages(entries, request)
    table = request.returns.path if request.returns else None
    inputs = input_files(entries, request.episodes, request.bank, table, *request.models.files)
    outputs = [*SWEEP_FILES, *([PLAYED] if stages.scoring is None else [])]
    flags = [*request.flags, *returns.flags, *skipped_flags(given, entries, inputs, request.out)]
    with lock_output(request.out, outputs, inputs):
        checkpoints, scoring = stages.measure(wanted, returns.by_name)
        checkpoints = without_copies(checkpoints, group_of)
        flags += copy_flags(checkpoints)
        flags += missing_flags(checkpoints) if request.returns else []
        yield _concluded(checkpoints, stages, scoring, replace(request, flags=flags))


def _concluded(
    checkpoints: Sequence[CheckpointResult],
    stages: Stages,
    scoring: ScoreStage,
    request: SweepRequest,
) -> SweepResult:
    groups = None if request.groups is None else _members(checkpoints, request.groups)
    restricted_to = None
    if request.options.probe:
        checkpoints, restricted_to = restrict(
            checkpoints, scoring.observable_names, scoring.design.units
        )
    flags = [*scoring.flags, *stages.flags, *request.flags, *_unused_flags(request, checkpoints)]
    settings = scoring.settings | settings_of(request.returns)
    settings["plan_episodes"] = request.plan_episodes
    settings["race"] = request.race
    settings |= request.options.playing.settings() if request.plays else {}
    settings["screen"] = request.screen
    settings["leaders"] = request.leaders if request.screen else None
    reversals = None
    if stages.costing is not None:
        settings["bank"] = stages.costing.settings
        flags += _bank_flags(scoring, stages.costing)
        reversals = find_reversals(checkpoints, stages.costing.resampling.num_units)
    race = None
    if stages.racing is not None and request.race:
        order = order_by(checkpoints, request.metric)
        names = [checkpoints[index].name for index in order if checkpoints[index].scored]
        race = stages.racing.race(names, request.race)
        flags += stages.racing.flags()
    run = Run(
        race=race,
        metric=request.metric,
        units=scoring.design.units,
        reversals=reversals,
        groups=groups,
        restricted_to=restricted_to,
        flags=flags,
        settings=settings,
    )
    return conclude(checkpoints, run)
