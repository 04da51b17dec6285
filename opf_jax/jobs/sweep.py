"""A sweep: find the checkpoints, let them play, score them, race the leaders, and conclude."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from opf_jax.architectures.refs import CheckpointRef, LatentsRef
from opf_jax.architectures.steps import steps_of
from opf_jax.data.episodes import stored_arrays
from opf_jax.data.logs.dreamerv3_torch import returns_log
from opf_jax.data.recording import Recording
from opf_jax.data.returns.rows import ReturnsQuery
from opf_jax.data.tasks import is_same_task
from opf_jax.errors import Flag, InputError
from opf_jax.files.arrays import write_npz
from opf_jax.files.paths import is_path
from opf_jax.jobs.advice import scoring_advice
from opf_jax.jobs.cache import Cache
from opf_jax.jobs.cluster import run_job
from opf_jax.jobs.devices import Job
from opf_jax.jobs.explain import keep_worst_moment
from opf_jax.jobs.failures import as_error, as_failure, first_that_fits, require_a_success
from opf_jax.jobs.fixed_episodes import are_fixed, fixed_episodes_of, scoring_on_fixed
from opf_jax.jobs.goals import GoalEnv
from opf_jax.jobs.groups import copy_flags, group_members, without_copies
from opf_jax.jobs.latents import most_typical, score_latents, scoring_like
from opf_jax.jobs.models import (
    Checkpoints,
    Models,
    built_in_loader,
    common_run,
    option_files,
    with_runs_replay,
)
from opf_jax.jobs.offline_play import USED_OPTIONS, check_offline_play, play_offline
from opf_jax.jobs.outputs import (
    SWEEP_FILES,
    input_files,
    lock_output,
    refuse_to_lose_scores,
    replacing,
    skipped_flags,
)
from opf_jax.jobs.own_race import own_race
from opf_jax.jobs.play import (
    PlayedEpisodes,
    PlayEnv,
    largest_frame_size,
    play_job,
    random_episodes,
    returns_of,
    sample_of,
)
from opf_jax.jobs.race import Entrant, race_leaders
from opf_jax.jobs.regret import OnBank, regret_job
from opf_jax.jobs.resizing import for_frames
from opf_jax.jobs.returns import KnownReturns, known_returns, length_flags, missing_flags
from opf_jax.jobs.score import SCORING, SCREENING, Scoring, score_job, scoring_on
from opf_jax.jobs.screen import Screening, screen, why_not_screened
from opf_jax.jobs.unused import unused_by_agent, unused_by_models, unused_discount
from opf_jax.options import Options, names_for, unused
from opf_jax.progress import as_one
from opf_jax.results.across.comparison import restrict
from opf_jax.results.across.conclude import Run, check_ranking_metric, conclude
from opf_jax.results.across.race import Race, check_budget
from opf_jax.results.across.ranking import order_by
from opf_jax.results.records.checkpoint import (
    CheckpointResult,
    Failed,
    RegretScores,
    Return,
    Scored,
    Screened,
)
from opf_jax.results.records.conclusions import SweepResult
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.records.regret import find_reversals
from opf_jax.results.store.folder import PLAYED, RESAMPLES, RESULTS
from opf_jax.results.store.to_json import Json


@contextmanager
def run_sweep(
    given: Checkpoints, out: Path, options: Options
) -> Iterator[tuple[SweepResult, Callable[[Json], None]]]:
    """Run a sweep, and keep other runs out of its folder until its result has been written.

    Every input is read before any long work, so that a bad one is refused at once. A race that
    fails is raised only after the block, which writes the result without it. With the result
    comes a function of its JSON that finds the best checkpoint's worst moment.
    """
    users_race = options.race if isinstance(options.race, Mapping) else None
    options = options if users_race is None else replace(options, race=None)
    models = Models(options)
    check_options(options, models)
    refs = _find(given, out, models, options)
    race = None if users_race is None else own_race(users_race, refs)
    options = _with_episodes(options, refs)
    steps = steps_of(refs)
    queries = [ReturnsQuery(ref.name, ref.location, steps[ref.name]) for ref in refs]
    group_of = _group_of(queries, options)
    options, known = _with_returns(options, refs, queries)
    scoring = _scoring(refs, options)
    if scoring and (options.bank or _plays(options)):
        models.observe_as_in(scoring.recording)
    if options.play_offline and scoring and scoring.recording:
        check_offline_play(refs, scoring.recording, options)
    on_bank = OnBank.of(options.bank, options) if options.bank else None
    play_env, flags = _play_env(refs, models, scoring, options) if _plays(options) else (None, [])
    inputs = input_files(refs, *option_files(options))
    flags += [*known.flags, *skipped_flags(given, refs, inputs, out)]

    outputs = [*SWEEP_FILES, *([PLAYED] if scoring is None else [])]
    with lock_output(out, outputs, inputs) as lock_flags:
        cache = Cache(out / "parts")
        played: Sequence[PlayedEpisodes | Failed | None] = [None] * len(refs)
        if play_env and options.plan_episodes:
            played = run_job(play_job(play_env, options.plan_episodes), refs, cache, options)
        if scoring is None:
            assert play_env is not None
            scoring, episode_flags = _scoring_on_played(refs, play_env, played, out / PLAYED)
            flags += episode_flags
        scored, screened = _score(scoring, refs, cache)
        require_a_success(scored)
        regrets: Sequence[RegretScores | Failed | None] = [None] * len(refs)
        if on_bank:
            regrets = run_job(regret_job(on_bank), refs, cache, options)

        returns = _played_returns(played) or [known.by_name.get(ref.name) for ref in refs]
        results = list(map(_result, queries, scored, regrets, played, returns, screened))
        offline = play_offline(results, refs, scoring, cache) if options.play_offline else None
        results = offline.checkpoints if offline else results
        results = without_copies(results, group_of, built_in_loader(options), cache)
        flags += lock_flags + _played_flags(played, play_env) + copy_flags(results)
        flags += missing_flags(results) if options.returns else []
        flags += unused_flags(options, scoring, results, refs)
        results, run = run_of(results, scoring, on_bank, options)
        settings = {**run.settings, **known.settings(options)}
        run = replace(run, flags=[*run.flags, *flags], settings=settings, race=race)
        run = offline.added_to(run, options) if offline else run

        failure = None
        if play_env:
            run = replace(run, settings={**run.settings, **play_env.settings()})
        if play_env and (random := play_env.random_returns(options.plan_episodes or 0)):
            run = replace(run, random=Return.of_successes(random))
        if play_env and options.race:
            try:
                race, flags = _race(results, run.metric, refs, play_env, scoring, cache)
            except InputError as error:
                failure = as_failure("the race", error)
                race, flags = None, [Flag("race_failed", f"The race has no result. {error}")]
            run = replace(run, race=race, flags=[*run.flags, *flags])
        if not run.race and all(math.isnan(result.value(run.metric)) for result in results):
            refuse_to_lose_scores(out / RESULTS, "checkpoints", run.metric)
        yield conclude(results, run), partial(keep_worst_moment, refs, scoring, out)
    if failure:
        raise as_error(failure, "The scores are in the report, but the race failed. ")


def _plays(options: Options) -> bool:
    return bool(options.plan_episodes or options.race)


def _scores_own_play(options: Options) -> bool:
    """Say whether the checkpoints' episodes serve to score on. Attempts at goals are too short."""
    return bool(options.plan_episodes) and not options.goal_offset


def check_options(options: Options, models: Models) -> None:
    """Refuse options that do not go together."""
    metric = options.metric
    check_budget("--race", options.race)
    check_ranking_metric(metric)
    needs = METRICS[metric].needs
    if "controls" in needs and not options.controls:
        raise InputError(f"Ranking by {metric} needs the controls; drop --no-controls.")
    if "probe" in needs and not options.probe:
        raise InputError(f"Ranking by {metric} needs a probe; add --probe ridge.")
    if options.groups is not None and not options.probe:
        raise InputError("--group compares models through a probe; add --probe ridge.")
    if "samples" in needs and not options.samples:
        raise InputError(f"Ranking by {metric} needs samples; add --samples 32.")
    if "play" in needs and not options.play_offline:
        raise InputError(f"Ranking by {metric} needs offline play; add --play-offline.")
    if "functionals" in needs and not models.functionals:
        raise InputError(f"Ranking by {metric} needs functionals of your own.")
    if "bank" in needs and not options.bank:
        raise InputError(f"Ranking by {metric} needs --bank, which `opf regret` makes.")
    if options.plan_episodes and options.returns:
        raise InputError("--plan-episodes takes the place of --returns; give one of them.")


def _find(given: Checkpoints, out: Path, models: Models, options: Options) -> list[CheckpointRef]:
    skip = [options.episodes, options.bank, out / PLAYED, out / RESAMPLES]
    needs_models = options.episodes is not None or _plays(options)
    latents = None if needs_models else models.latents(given, skip=skip)
    if latents is None:
        return models.many(given, skip=skip, mixed=options.groups is not None)
    if options.bank or models.functionals:
        raise InputError("Latents files hold no model, which --bank and functionals need.")
    if options.play_offline:
        raise InputError("Latents files hold no model, which --play-offline needs.")
    return latents


def _with_episodes(options: Options, refs: Sequence[CheckpointRef]) -> Options:
    """Without episodes, take the run's own replay, or those of the watch that kept the saves."""
    if options.plan_episodes or isinstance(refs[0], LatentsRef):
        return options
    if options.episodes is None and (fixed := fixed_episodes_of(refs)):
        return replace(options.without_reading(), episodes=fixed)
    options = with_runs_replay(options, refs)
    if options.episodes is None and not options.race:
        raise InputError(
            "Give --episodes FILE, or --task NAME with --race N or --plan-episodes N. Only a sweep "
            "over latents files, or over one run that has its replay, needs neither."
        )
    return options


def _with_returns(
    options: Options, refs: Sequence[CheckpointRef], queries: Sequence[ReturnsQuery]
) -> tuple[Options, KnownReturns]:
    """Fall back on the evaluations in the run's own log. One that does not serve stops nothing."""
    run = common_run(refs)
    log = returns_log(run) if run else None
    if log is None or options.returns is not None or options.plan_episodes:
        return options, known_returns(options, queries)
    with_log = replace(options, returns=log)
    try:
        return with_log, known_returns(with_log, queries)
    except InputError as error:
        flag = Flag("missing_returns", f"The run's log gives no returns. {error}")
        return options, known_returns(options, queries)._replace(flags=[flag])


def _members(
    checkpoints: Sequence[ReturnsQuery | CheckpointResult], options: Options
) -> dict[str, list[int]]:
    locations = {row.name: row.location or row.name for row in checkpoints}
    return group_members(locations, options.groups or {})


def _group_of(checkpoints: Sequence[ReturnsQuery], options: Options) -> dict[str, str]:
    """Name the group of each checkpoint that the user has put into one."""
    members = _members(checkpoints, options)
    groups = options.groups or ()
    return {checkpoints[index].name: group for group in groups for index in members[group]}


def _scoring(refs: Sequence[CheckpointRef], options: Options) -> Scoring | None:
    """Read what the checkpoints are scored on, unless the sweep has to play that first."""
    if is_path(options.episodes) and are_fixed(Path(options.episodes)):
        return scoring_on_fixed(Path(options.episodes), options)
    if options.episodes is not None:
        return scoring_on(options.episodes, options)
    if _plays(options):
        return None
    return scoring_like(most_typical([Path(ref.location) for ref in refs], options), options)


def _play_env(
    refs: Sequence[CheckpointRef], models: Models, scoring: Scoring | None, options: Options
) -> tuple[PlayEnv, list[Flag]]:
    """Open the task, and make sure that some checkpoint can be scored and can act in it."""
    recording = scoring.recording if scoring else None
    # In a race on given episodes, each checkpoint can keep its own action repeat.
    share_episodes = recording is None or bool(options.plan_episodes or options.goal_offset)
    play_env = PlayEnv.of(refs, options, "to play in", recording, share_episodes=share_episodes)
    if options.goal_offset:
        policy = None if options.policy is None else models.one(options.policy, mixed=True)
        play_env = GoalEnv.on(play_env, policy)
    if recording is None:
        frame_size = None if _scores_own_play(options) else largest_frame_size(refs)
        recording = play_env.dummy_episode(frame_size)
    first_that_fits(refs, lambda ref: ref.load(recording))
    agent = first_that_fits(refs, play_env.agent)
    size = largest_frame_size(refs) or agent.frame_size
    play_env, flags = for_frames(play_env, size, scoring.recording if scoring else None)
    return play_env, unused_by_agent(options, agent) + flags


def _scoring_on_played(
    refs: Sequence[CheckpointRef],
    play_env: PlayEnv,
    played: Sequence[PlayedEpisodes | Failed | None],
    file: Path,
) -> tuple[Scoring, list[Flag]]:
    """Save some of the checkpoints' episodes to score on, or else episodes of random actions."""
    recording: Recording
    if _scores_own_play(play_env.options):
        recording, flags = sample_of(played, play_env), []
    else:
        recording, flag = random_episodes(play_env, largest_frame_size(refs))
        flags = [flag]
    with replacing(file):
        write_npz(file, stored_arrays(recording))
    return scoring_on(file, play_env.options.without_reading()), flags


def _score(scoring: Scoring, refs: Sequence[CheckpointRef], cache: Cache) -> Screening:
    """Score every checkpoint in full, or screen them if that was asked for and can be done."""
    options = scoring.options
    can_screen = why_not_screened(scoring, len(refs)) is None
    if scoring.recording is None:
        job = Job(SCORING, partial(score_latents, scoring))
    elif options.screen and can_screen:
        advice = scoring_advice(options, scoring.recording)
        with as_one(SCREENING, advice, bound="at least"):  # The later rounds are not known yet.
            return screen(scoring, refs, cache)
    else:
        gains = can_screen and len(refs) > 2 * options.leaders
        advice = scoring_advice(options, scoring.recording, can_screen=gains)
        job = score_job(scoring)._replace(advice=advice)
    return Screening(run_job(job, refs, cache, options), [None] * len(refs))


def _result(
    query: ReturnsQuery,
    scored: Scored | Failed,
    regret: RegretScores | Failed | None,
    played: PlayedEpisodes | Failed | None,
    known_return: Return | None,
    screened: Screened | None,
) -> CheckpointResult:
    """Gather one checkpoint's outcomes. A failure in one job leaves the others their results."""
    failures = [outcome for outcome in (scored, regret, played) if isinstance(outcome, Failed)]
    return CheckpointResult(
        name=query.name,
        location=query.location,
        step=query.step,
        scored=scored if isinstance(scored, Scored) else None,
        regret=regret if isinstance(regret, RegretScores) else None,
        known_return=known_return,
        failed=failures[0] if failures else None,
        screened=screened,
    )


def run_of(
    results: list[CheckpointResult], scoring: Scoring, on_bank: OnBank | None, options: Options
) -> tuple[list[CheckpointResult], Run]:
    """Describe what the checkpoints have in common, and add the metric that depends on them all."""
    restricted_to = None
    if options.probe:
        restricted, restricted_to = restrict(
            results, scoring.described.observables, scoring.design.units
        )
        results = list(restricted)
    settings: Json = scoring.settings | options.settings("plan_episodes", "race", "screen")
    settings["leaders"] = options.leaders if options.screen else None
    if on_bank:
        settings["bank"] = on_bank.settings
    return results, Run(
        metric=options.metric,
        units=scoring.design.units,
        reversals=find_reversals(results, on_bank.resampling.num_units) if on_bank else None,
        groups=None if options.groups is None else _members(results, options),
        restricted_to=restricted_to,
        flags=[*scoring.flags, *(_bank_flags(scoring, on_bank) if on_bank else [])],
        settings=settings,
    )


def _race(
    results: Sequence[CheckpointResult],
    metric: str,
    refs: Sequence[CheckpointRef],
    play_env: PlayEnv,
    scoring: Scoring,
    cache: Cache,
) -> tuple[Race, list[Flag]]:
    options = play_env.options
    assert options.race and scoring.recording
    by_name = {ref.name: ref for ref in refs}
    entrants = {
        result.name: Entrant(by_name[result.name], result.scored.settings["checkpoint_digest"])
        for result in (results[index] for index in order_by(results, metric))
        if result.scored
    }
    race, lengths, flags = race_leaders(play_env, entrants, options.race, cache)
    if options.returns and not options.goal_offset:
        task = play_env.task
        longest = max(int(scoring.recording.episodes.lengths().max()), task.time_limit or 0)
        repeat = task.spec.action_repeat
        flags += length_flags(options.returns, lengths, play_env.steps, repeat, longest)
    return race, flags


def _played_returns(played: Sequence[PlayedEpisodes | Failed | None]) -> list[Return | None]:
    """Summarise each checkpoint's episodes, unless none has played."""
    returns = [returns_of(x.episodes) if isinstance(x, PlayedEpisodes) else [] for x in played]
    summaries = iter(Return.on_shared_starts(list(filter(None, returns))))
    return [next(summaries) if each else None for each in returns] if any(returns) else []


def _played_flags(
    played: Sequence[PlayedEpisodes | Failed | None], play_env: PlayEnv | None
) -> list[Flag]:
    finished = [outcome for outcome in played if isinstance(outcome, PlayedEpisodes)]
    flags = [flag for outcome in finished for flag in outcome.flags]
    returns = [total for outcome in finished for total in returns_of(outcome.episodes)]
    lengths = [length for outcome in finished for length in outcome.episodes.length]
    return flags + (play_env.ending_flags(returns, lengths) if play_env else [])


def _bank_flags(scoring: Scoring, on_bank: OnBank) -> list[Flag]:
    """Flag the ways in which the bank differs from the rest of the sweep."""
    flags = on_bank.flags
    task = scoring.recording.task if scoring.recording else None
    bank = on_bank.bank
    if task and not is_same_task(task, str(bank.recording.task)):
        message = f"The episodes are of {task}, but the bank of {bank.recording.task}."
        flags.append(Flag("task_mismatch", message))
    discount = on_bank.options.discount
    if discount not in (None, bank.discount):
        message = (
            f"--discount {discount} does not apply to regret, because the bank's costs were "
            f"simulated with the discount {bank.discount}."
        )
        flags.append(Flag("discount_mismatch", message))
    if on_bank.options.goal_distance:
        message = (
            "Regret uses the distances that the bank holds. If --goal-distance has changed since "
            "it was made, make a new bank with `opf regret`."
        )
        flags.append(Flag("bank_reused", message))
    return flags


def unused_flags(
    options: Options,
    scoring: Scoring,
    results: Sequence[CheckpointResult],
    refs: Sequence[CheckpointRef],
) -> list[Flag]:
    """Flag the options that were given and had no effect."""
    changed = options.changed
    scored = [result.scored for result in results if result.scored]
    flags = [] if options.watch else unused(changed("idle", "keep"), "there is no --watch")
    if options.array is None:
        flags += unused(changed("cluster", "slurm"), "there is no array job without --array")
    elif options.cluster != "slurm":
        flags += unused(changed("slurm"), "the job does not run on Slurm")
    if not options.screen:
        flags += unused(changed("leaders"), "there is no --screen")
    elif obstacle := why_not_screened(scoring, len(refs)):
        flags += unused(["screen"], obstacle)
    if not _plays(options):
        flags += [] if options.play_offline else unused_discount(options, scored)
        idle = changed(*names_for("agent"), "steps")
        idle = [name for name in idle if not (options.play_offline and name in USED_OPTIONS)]
        flags += unused(idle, "no episodes are played")
        flags += unused(
            [] if options.bank else changed(*names_for("goal")),
            "there is no --race, --plan-episodes or --bank",
        )
    if not (_plays(options) and options.goal_offset):
        flags += unused(changed("policy"), "no episodes are played towards goals")
    if scoring.recording is None:
        return flags  # The scoring of latents files flags the rest itself.
    flags += unused_by_models(options, [scores.settings["architecture"] for scores in scored])
    if options.episodes is None:
        about_files = [name for name in names_for("reading") if name != "max_episodes"]
        flags += unused(changed(*about_files), "no episode file is read")
    return flags
