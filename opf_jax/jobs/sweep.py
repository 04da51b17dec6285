"""Run a sweep's stages over its checkpoints, and draw the conclusions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opf_jax.architectures.entries import Entry
from opf_jax.data.episodes import stored_arrays
from opf_jax.data.returns import read_returns
from opf_jax.data.tasks import canonical
from opf_jax.errors import Flag, InputError, check_at_least
from opf_jax.files.arrays import write_npz
from opf_jax.files.names import step_in_name
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import writable_folder
from opf_jax.jobs.cluster import ArrayJob, run_stage
from opf_jax.jobs.costing import Costing
from opf_jax.jobs.groups import Groups, group_members
from opf_jax.jobs.options import Options
from opf_jax.jobs.playing import Playing, returns_of
from opf_jax.jobs.scoring import Scoring
from opf_jax.jobs.unused import READING_OPTIONS, unused, unused_by_models, unused_discount
from opf_jax.kernel.episodes import Episodes
from opf_jax.results.comparison import restrict
from opf_jax.results.conclude import Run, check_ranking_metric, conclude
from opf_jax.results.conclusions import SweepResult
from opf_jax.results.metrics import METRICS
from opf_jax.results.records import Costed, Failed, Measured, Return, Scored
from opf_jax.simulation.registry import open_task


@dataclass(frozen=True, kw_only=True)
class SweepRequest:
    """What a sweep is to do. `opf.sweep` describes the fields."""

    options: Options
    episodes: StrPath | None
    out: Path
    returns: StrPath | None
    plan_episodes: int | None
    bank: StrPath | None
    metric: str
    groups: Groups | None
    job: ArrayJob | None
    flags: Sequence[Flag]

    def __post_init__(self) -> None:
        check_at_least(1, plan_episodes=self.plan_episodes)
        check_ranking_metric(self.metric)
        needs = METRICS[self.metric].needs
        if "controls" in needs and not self.options.controls:
            raise InputError(f"Ranking by {self.metric} needs the controls; drop --no-controls.")
        if ("probe" in needs or self.groups is not None) and not self.options.probe:
            raise InputError(f"Ranking by {self.metric}, or grouping, needs --probe.")
        if "functionals" in needs:
            raise InputError(f"Ranking by {self.metric} needs functionals of your own.")
        if self.plan_episodes and (self.returns or not self.options.task):
            raise InputError("--plan-episodes needs --task, and takes the place of --returns.")
        if self.episodes is None and not self.plan_episodes:
            raise InputError("Give --episodes FILE, or --task NAME with --plan-episodes N.")


def _measured(
    entry: Entry,
    scored: Scored | Failed,
    costed: Costed | Failed | None,
    played: Episodes | Failed | None,
    known_return: Return | None,
) -> Measured:
    """Gather one checkpoint's outcomes. A failure in one stage leaves the others their results."""
    failures = [outcome for outcome in (scored, costed, played) if isinstance(outcome, Failed)]
    if isinstance(played, Episodes):
        known_return = Return.of_episodes(returns_of(played))
    return Measured(
        name=entry.name,
        location=entry.location,
        step=step_in_name(entry.name),
        scored=scored if isinstance(scored, Scored) else None,
        costed=costed if isinstance(costed, Costed) else None,
        known_return=known_return,
        failed=failures[0] if failures else None,
    )


def _bank_flags(scoring: Scoring, costing: Costing) -> list[Flag]:
    """Flag the ways in which the bank differs from the rest of the sweep."""
    flags = []
    task, bank = scoring.recording.task, costing.bank
    if task and canonical(task) != bank.recording.task:
        message = f"The episodes are of {task}, but the bank of {bank.recording.task}."
        flags.append(Flag("task_mismatch", message))
    discount = scoring.options.discount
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
    flags = unused_by_models(options, [own.settings.get("architecture") for own in scored])
    if not request.plan_episodes:
        flags += unused_discount(options, scored)
    if request.episodes is None:
        about_files = [name for name in READING_OPTIONS if name != "max_episodes"]
        flags += unused(options.changed(*about_files), "no episode file is read")
    return flags


def run_sweep(entries: Sequence[Entry], request: SweepRequest) -> SweepResult:
    options, job = request.options, request.job
    parts = request.out / "parts"

    # Every input is read before any work starts, so that a bad one is refused at once.
    groups = None
    if request.groups is not None:
        groups = group_members({entry.name: entry.location for entry in entries}, request.groups)
    known: dict[str, Return] = {}
    flags = list(request.flags)
    if request.returns:
        means, return_flags = read_returns(request.returns, [entry.name for entry in entries])
        known = {name: Return(mean) for name, mean in means.items()}
        flags += return_flags
    scoring = Scoring(parts, options, request.episodes) if request.episodes else None
    costing = Costing(parts, options, request.bank) if request.bank else None
    playing = None
    if request.plan_episodes:
        playing = Playing(parts, options, open_task(str(options.task)), request.plan_episodes)
    writable_folder(request.out)

    played = run_stage(playing, entries, job) if playing else []
    if scoring is None:
        assert playing is not None
        pooled = request.out / "played.npz"
        write_npz(pooled, stored_arrays(playing.pool(played)))
        scoring = Scoring(parts, options.without_reading(), pooled)
    scored = [
        outcome if isinstance(outcome, Failed) else scoring.complete(entry, outcome)
        for entry, outcome in zip(entries, run_stage(scoring, entries, job), strict=True)
    ]
    costed = run_stage(costing, entries, job) if costing else []

    checkpoints: Sequence[Measured] = [
        _measured(
            entry,
            scored[index],
            costed[index] if costed else None,
            played[index] if played else None,
            known.get(entry.name),
        )
        for index, entry in enumerate(entries)
    ]
    restricted_to = None
    if options.probe:
        names = scoring.recording.observable_names
        checkpoints, restricted_to = restrict(checkpoints, names, scoring.design.units)
    settings = scoring.settings | {
        "returns": str(request.returns) if request.returns else None,
        "plan_episodes": request.plan_episodes,
    }
    if costing:
        settings["bank"] = costing.settings
        flags += _bank_flags(scoring, costing)
    run = Run(
        metric=request.metric,
        units=scoring.design.units,
        bank_units=costing.resampling.num_units if costing else None,
        groups=groups,
        restricted_to=restricted_to,
        flags=[*scoring.flags, *flags, *_unused_flags(request, checkpoints)],
        settings=settings,
    )
    return conclude(checkpoints, run)
