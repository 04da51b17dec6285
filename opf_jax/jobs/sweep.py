"""Run a sweep's stages over its checkpoints, and draw the conclusions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from opf_jax.architectures.entries import Entry, LatentsEntry
from opf_jax.architectures.steps import steps_of
from opf_jax.data.episodes import stored_arrays
from opf_jax.data.recording import Recording
from opf_jax.data.returns.rows import Wanted
from opf_jax.data.tasks import is_same_task
from opf_jax.errors import Flag, InputError, check_at_least
from opf_jax.files.arrays import write_npz
from opf_jax.files.paths import StrPath
from opf_jax.jobs.arena import Arena, habitats_of, unused_by_agents
from opf_jax.jobs.blame import require_a_success
from opf_jax.jobs.cluster import ArrayJob, run_stage
from opf_jax.jobs.copies import copy_flags, without_copies
from opf_jax.jobs.costing import Costing
from opf_jax.jobs.groups import Groups, group_members
from opf_jax.jobs.latents import LatentsScoring
from opf_jax.jobs.models import Checkpoints, Models
from opf_jax.jobs.options import Options
from opf_jax.jobs.outputs import SWEEP_FILES, claimed, input_files
from opf_jax.jobs.own_replay import own_replay, sampling
from opf_jax.jobs.playing import Playing, returns_of
from opf_jax.jobs.racing import Racing
from opf_jax.jobs.rehearsal import first_that_fits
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
from opf_jax.results.folder import PLAYED, RANDOM_POLICY, RESAMPLES
from opf_jax.results.metrics import METRICS
from opf_jax.results.race import check_budget
from opf_jax.results.ranking import order_by
from opf_jax.results.records import Costed, Failed, Measured, Return, Scored, Screened
from opf_jax.results.regret import find_reversals
from opf_jax.simulation.defaults import SAMPLED_EPISODES
from opf_jax.simulation.play import record
from opf_jax.simulation.simulator import Camera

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
    race: int | None
    bank: StrPath | None
    metric: str
    screen: bool
    leaders: int
    groups: Groups | None
    job: ArrayJob | None
    flags: Sequence[Flag]

    def __post_init__(self) -> None:
        check_at_least(1, plan_episodes=self.plan_episodes, leaders=self.leaders)
        check_budget("--race", self.race)
        check_ranking_metric(self.metric)
        needs = METRICS[self.metric].needs
        if "controls" in needs and not self.options.controls:
            raise InputError(f"Ranking by {self.metric} needs the controls; drop --no-controls.")
        if ("probe" in needs or self.groups is not None) and not self.options.probe:
            raise InputError(f"Ranking by {self.metric}, or grouping, needs --probe.")
        if "functionals" in needs and not self.models.functionals:
            raise InputError(f"Ranking by {self.metric} needs functionals of your own.")
        if "bank" in needs and not self.bank:
            raise InputError(f"Ranking by {self.metric} needs --bank, which `opf regret` makes.")
        if self.plan_episodes and self.returns:
            raise InputError("--plan-episodes takes the place of --returns; give one of them.")

    @property
    def plays(self) -> bool:
        return bool(self.plan_episodes or self.race)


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


def _unused_flags(request: SweepRequest, checkpoints: Sequence[Measured]) -> list[Flag]:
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


def _find_entries(checkpoints: Checkpoints, request: SweepRequest) -> list[Entry]:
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


def _with_episodes(request: SweepRequest, entries: Sequence[Entry]) -> SweepRequest:
    """Fall back on the run's own replay, if there are no other episodes to score on."""
    are_latents = isinstance(entries[0], LatentsEntry)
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
        elif not request.plays:
            self.scoring = LatentsScoring.of(self._parts, options, entries)
        self.costing = Costing(self._parts, options, request.bank) if request.bank else None
        self.playing: Playing | None = None
        self.racing: Racing | None = None
        if request.plays:
            self._prepare_playing()

    def _prepare_playing(self) -> None:
        entries, request = self._entries, self._request
        recording = self.scoring.recording if self.scoring else None
        habitats = habitats_of(entries)
        self._frame_size = max(filter(None, (own.frame_size for own in habitats)), default=None)
        if recording is not None and not request.plan_episodes:
            # In a race they share no episodes, so each can keep its own action repeat.
            habitats = [own._replace(action_repeat=None) for own in habitats]
        arena = Arena.of(habitats, request.options, "to play in", recording)
        made_up = arena.made_up_episode(None if request.plan_episodes else self._frame_size)
        first_that_fits(entries, lambda entry: entry.load(recording or made_up))
        agent = first_that_fits(entries, arena.agent)
        self.flags += unused_by_agents(request.options, [agent])
        if request.plan_episodes:
            self.playing = Playing(self._parts, arena, request.plan_episodes)
        if request.race:
            self.racing = Racing(self._parts, arena, entries)

    def _run(self, stage: Stage[Result] | None) -> Sequence[Result | Failed | None]:
        if stage is None:
            return [None] * len(self._entries)
        return run_stage(stage, self._entries, self._request.job)

    def _at_random(self, arena: Arena) -> Recording:
        """Record episodes that cost no planning, to order the checkpoints for a race."""
        count = arena.options.max_episodes or SAMPLED_EPISODES
        camera = Camera(self._frame_size) if self._frame_size else None
        recording = record(arena.task, count, arena.options.seed, arena.behaviour(None), camera)
        message = (
            f"With no --episodes, the checkpoints were scored on {count} episodes of random "
            "actions, which --race does not count. A good policy visits other states."
        )
        self.flags.append(Flag("random_episodes", message))
        return replace(recording, policy=RANDOM_POLICY)

    def _score_on_own_episodes(self, played: Sequence[Episodes | Failed | None]) -> ScoreStage:
        if self.playing is not None:
            recording = self.playing.pool(played)
        else:
            assert self.racing is not None
            recording = self._at_random(self.racing.arena)
        pooled = self._request.out / PLAYED
        write_npz(pooled, stored_arrays(recording))
        return Scoring(self._parts, self._request.options.without_reading(), pooled)

    def _score(self, scoring: ScoreStage) -> Screening:
        """Score every checkpoint in full, or screen them if that was asked for and can be done."""
        request, entries = self._request, self._entries
        obstacle = why_not_screened(scoring, len(entries), request.metric)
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
    request = _with_episodes(request, entries)
    steps = steps_of(entries)
    wanted = [Wanted(entry.name, entry.location, steps[entry.name]) for entry in entries]
    group_of = _group_of(wanted, request.groups)
    returns = known_returns(request.returns, wanted)
    stages = _Stages(entries, request)
    table = request.returns.path if request.returns else None
    inputs = input_files(entries, request.episodes, request.bank, table, *request.models.files)
    outputs = [*SWEEP_FILES, *([PLAYED] if stages.scoring is None else [])]
    flags = [*request.flags, *returns.flags, *skipped_flags(given, entries, inputs, request.out)]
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
