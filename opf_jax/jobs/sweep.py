"""Run a sweep's stages over its checkpoints, and draw the conclusions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from opf_jax.architectures.entries import Entry
from opf_jax.architectures.steps import steps_of
from opf_jax.data.episodes import stored_arrays
from opf_jax.data.returns.rows import Wanted
from opf_jax.data.tasks import canonical
from opf_jax.errors import Flag, InputError, check_at_least
from opf_jax.files.arrays import write_npz
from opf_jax.files.paths import StrPath
from opf_jax.jobs.blame import require_a_success
from opf_jax.jobs.cluster import ArrayJob, run_stage
from opf_jax.jobs.copies import copy_flags, without_copies
from opf_jax.jobs.costing import Costing
from opf_jax.jobs.groups import Groups, group_members
from opf_jax.jobs.latents import LatentsScoring
from opf_jax.jobs.models import Checkpoints, Models
from opf_jax.jobs.options import Options
from opf_jax.jobs.outputs import SWEEP_FILES, claimed, input_files
from opf_jax.jobs.playing import Playing, returns_of
from opf_jax.jobs.rehearsal import made_up_episode, require_one_that_fits
from opf_jax.jobs.returns import ReturnsTable, known_returns, missing_flags, settings_of
from opf_jax.jobs.score_stage import ScoreStage
from opf_jax.jobs.scoring import Scoring
from opf_jax.jobs.screening import Screening, screen, why_not_screened
from opf_jax.jobs.skipped import skipped_flags
from opf_jax.jobs.stage import Result, Stage
from opf_jax.jobs.unused import READING_OPTIONS, unused, unused_by_models, unused_discount
from opf_jax.kernel.episodes import Episodes
from opf_jax.results.comparison import restrict
from opf_jax.results.conclude import Run, check_ranking_metric, conclude
from opf_jax.results.conclusions import SweepResult
from opf_jax.results.folder import PLAYED, RESAMPLES
from opf_jax.results.metrics import METRICS
from opf_jax.results.records import Costed, Failed, Measured, Return, Scored, Screened
from opf_jax.results.regret import find_reversals
from opf_jax.simulation.registry import open_task

_ADVICE = (
    "With --screen, all are first scored on fewer anchors and only the leaders in full, which is "
    "several times as fast."
)


@dataclass(frozen=True, kw_only=True)
class SweepRequest:
    """What a sweep is to do. `opf.sweep` describes the fields."""

    options: Options
    models: Models
    episodes: StrPath | Episodes | None
    out: Path
    returns: ReturnsTable | None
    plan_episodes: int | None
    bank: StrPath | None
    metric: str
    screen: bool
    leaders: int
    groups: Groups | None
    job: ArrayJob | None
    flags: Sequence[Flag]

    def __post_init__(self) -> None:
        check_at_least(1, plan_episodes=self.plan_episodes, leaders=self.leaders)
        check_ranking_metric(self.metric)
        needs = METRICS[self.metric].needs
        if "controls" in needs and not self.options.controls:
            raise InputError(f"Ranking by {self.metric} needs the controls; drop --no-controls.")
        if ("probe" in needs or self.groups is not None) and not self.options.probe:
            raise InputError(f"Ranking by {self.metric}, or grouping, needs --probe.")
        if "functionals" in needs and not self.models.functionals:
            raise InputError(f"Ranking by {self.metric} needs functionals of your own.")
        if self.plan_episodes and (self.returns or not self.options.task):
            raise InputError("--plan-episodes needs --task, and takes the place of --returns.")


def _measured(
    wanted: Wanted,
    scored: Scored | Failed | None,
    costed: Costed | Failed | None,
    played: Episodes | Failed | None,
    known_return: Return | None,
    screened: Screened | None,
) -> Measured:
    """Gather one checkpoint's outcomes. A failure in one stage leaves the others their results."""
    failures = [outcome for outcome in (scored, costed, played) if isinstance(outcome, Failed)]
    if isinstance(played, Episodes):
        known_return = Return.of_episodes(returns_of(played))
    return Measured(
        name=wanted.name,
        location=wanted.location,
        step=wanted.step,
        scored=scored if isinstance(scored, Scored) else None,
        costed=costed if isinstance(costed, Costed) else None,
        known_return=known_return,
        failed=failures[0] if failures else None,
        screened=screened,
    )


def _bank_flags(scoring: ScoreStage, costing: Costing) -> list[Flag]:
    """Flag the ways in which the bank differs from the rest of the sweep."""
    flags = []
    task = scoring.recording.task if scoring.recording else None
    bank = costing.bank
    if task and canonical(task) != bank.recording.task:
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


def _unused_flags(request: SweepRequest, checkpoints: Sequence[Measured]) -> list[Flag]:
    options = request.options
    scored = [checkpoint.scored for checkpoint in checkpoints if checkpoint.scored]
    flags = [] if request.plan_episodes else unused_discount(options, scored)
    if request.episodes is None and not request.plan_episodes:
        return flags  # The stage of latents files flags the rest itself.
    flags += unused_by_models(options, [own.settings["architecture"] for own in scored])
    if request.episodes is None:
        about_files = [name for name in READING_OPTIONS if name != "max_episodes"]
        flags += unused(options.changed(*about_files), "no episode file is read")
    return flags


def _find_entries(checkpoints: Checkpoints, request: SweepRequest) -> list[Entry]:
    outputs = [request.out / name for name in ("parts", "logs", PLAYED, RESAMPLES)]
    skip = [request.episodes, request.bank, *outputs]
    if request.episodes is not None or request.plan_episodes:
        is_comparison = request.groups is not None
        return request.models.many(checkpoints, skip=skip, mixed=is_comparison)
    entries = request.models.latents(checkpoints, skip=skip)
    if entries is None:
        raise InputError(
            "Give --episodes FILE, or --task NAME with --plan-episodes N. Only a sweep over "
            "latents files needs neither."
        )
    if request.bank or request.models.functionals:
        raise InputError("Latents files hold no model, which --bank and functionals need.")
    return entries


class _Stages:
    """The stages of one sweep. Making them reads every input, so a bad one is refused at once."""

    def __init__(self, entries: Sequence[Entry], request: SweepRequest) -> None:
        self._entries = entries
        self._request = request
        self._parts = request.out / "parts"
        self.flags: list[Flag] = []
        options = request.options
        self.scoring: ScoreStage | None = None
        if request.episodes is not None:
            self.scoring = Scoring(self._parts, options, request.episodes)
        elif not request.plan_episodes:
            self.scoring = LatentsScoring.of(self._parts, options, entries)
        self.costing = Costing(self._parts, options, request.bank) if request.bank else None
        self.playing = None
        if request.plan_episodes:
            task = open_task(str(options.task))
            self.playing = Playing(self._parts, options, task, request.plan_episodes)
            recording = self.scoring.recording if self.scoring else None
            require_one_that_fits(entries, recording or made_up_episode(task, None))

    def _run(self, stage: Stage[Result] | None) -> Sequence[Result | Failed | None]:
        if stage is None:
            return [None] * len(self._entries)
        return run_stage(stage, self._entries, self._request.job)

    def _score_on_own_episodes(self, played: Sequence[Episodes | Failed | None]) -> ScoreStage:
        assert self.playing is not None
        pooled = self._request.out / PLAYED
        write_npz(pooled, stored_arrays(self.playing.pool(played)))
        return Scoring(self._parts, self._request.options.without_reading(), pooled)

    def _score(self, scoring: ScoreStage) -> Screening:
        """Score every checkpoint in full, or screen them if that was asked for and can be done."""
        request, entries = self._request, self._entries
        obstacle = why_not_screened(scoring, len(entries))
        if request.screen and obstacle is None:
            assert isinstance(scoring, Scoring)
            run = partial(run_stage, job=request.job)
            return screen(scoring, entries, request.metric, request.leaders, run)
        if request.screen:
            self.flags += unused(["screen"], str(obstacle))
        elif obstacle is None and len(entries) > 2 * request.leaders:
            scoring.advice = _ADVICE
        outcomes = [
            scoring.complete(entry, own) if isinstance(own, Scored) else own
            for entry, own in zip(entries, run_stage(scoring, entries, request.job), strict=True)
        ]
        return Screening(outcomes, [None] * len(entries))

    def measure(
        self, wanted: Sequence[Wanted], known: Mapping[str, Return]
    ) -> tuple[list[Measured], ScoreStage]:
        """Run every stage over the checkpoints, and give the stage that scored them too."""
        played = self._run(self.playing)
        scoring = self.scoring or self._score_on_own_episodes(played)
        scored, screened = self._score(scoring)
        require_a_success(scored)
        costed = self._run(self.costing)
        checkpoints = [
            _measured(own, scored[i], costed[i], played[i], known.get(own.name), screened[i])
            for i, own in enumerate(wanted)
        ]
        return checkpoints, scoring


def _members(checkpoints: Sequence[Wanted | Measured], groups: Groups) -> dict[str, list[int]]:
    return group_members({own.name: own.location or own.name for own in checkpoints}, groups)


def _group_of(checkpoints: Sequence[Wanted], groups: Groups | None) -> dict[str, str]:
    """Name the group of each checkpoint that the user has put into one."""
    members = _members(checkpoints, groups or {})
    return {checkpoints[index].name: group for group in groups or () for index in members[group]}


@contextmanager
def swept(given: Checkpoints, request: SweepRequest) -> Iterator[SweepResult]:
    """Run a sweep, and keep other runs out of its folder until its result has been written."""
    entries = _find_entries(given, request)
    steps = steps_of(entries)
    wanted = [Wanted(entry.name, entry.location, steps[entry.name]) for entry in entries]
    group_of = _group_of(wanted, request.groups)
    returns = known_returns(request.returns, wanted)
    stages = _Stages(entries, request)
    table = request.returns.path if request.returns else None
    inputs = input_files(entries, request.episodes, request.bank, table, *request.models.files)
    outputs = [*SWEEP_FILES, *([PLAYED] if stages.scoring is None else [])]
    flags = [*request.flags, *returns.flags, *skipped_flags(given, inputs, request.out)]
    with claimed(request.out, outputs, inputs):
        checkpoints, scoring = stages.measure(wanted, returns.by_name)
        checkpoints = without_copies(checkpoints, group_of)
        flags += copy_flags(checkpoints)
        flags += missing_flags(checkpoints) if request.returns else []
        yield _concluded(checkpoints, stages, scoring, replace(request, flags=flags))


def _concluded(
    checkpoints: Sequence[Measured], stages: _Stages, scoring: ScoreStage, request: SweepRequest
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
    settings["screen"] = request.screen
    settings["leaders"] = request.leaders if request.screen else None
    reversals = None
    if stages.costing is not None:
        settings["bank"] = stages.costing.settings
        flags += _bank_flags(scoring, stages.costing)
        reversals = find_reversals(checkpoints, stages.costing.resampling.num_units)
    run = Run(
        metric=request.metric,
        units=scoring.design.units,
        reversals=reversals,
        groups=groups,
        restricted_to=restricted_to,
        flags=flags,
        settings=settings,
    )
    return conclude(checkpoints, run)
