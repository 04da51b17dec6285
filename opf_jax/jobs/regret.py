"""Judge models by their regret: checkpoints on a bank of candidates, or the models of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.agents.player import goal_memory_flags
from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.architectures.refs import CheckpointRef
from opf_jax.architectures.registry import architecture_options
from opf_jax.architectures.steps import steps_of
from opf_jax.data.bank import Bank, read_bank, write_bank
from opf_jax.data.cost_table import Choice, read_costs
from opf_jax.data.returns.rows import ReturnsQuery
from opf_jax.data.tasks import is_same_task
from opf_jax.errors import Flag, InputError, counted
from opf_jax.files.names import natural, steps_in_names
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import writable_file
from opf_jax.goals.banks import build_goal_bank
from opf_jax.jobs.advice import advice_on, bfloat16_helps
from opf_jax.jobs.cache import Cache, CachedResult, begin_turn, recording_key
from opf_jax.jobs.cluster import read_again
from opf_jax.jobs.devices import Job, SharedDevice, run_here
from opf_jax.jobs.failures import first_that_fits, require_a_success
from opf_jax.jobs.goals import SourceEnv, check_bank_goals, goal_settings, truth_of
from opf_jax.jobs.models import Checkpoints, Models
from opf_jax.jobs.play import PlayEnv, largest_frame_size
from opf_jax.jobs.resizing import for_frames
from opf_jax.jobs.returns import known_returns, missing_flags
from opf_jax.jobs.running import device_name, frames_setting, predicted_costs
from opf_jax.jobs.unused import unused_by_agent, unused_by_models, unused_without_frames
from opf_jax.options import Options, names_for, spelled, unused
from opf_jax.results.across.conclude import conclude_regret
from opf_jax.results.records.checkpoint import CheckpointResult, Failed, RegretScores
from opf_jax.results.records.conclusions import RegretResult
from opf_jax.results.records.regret import (
    NamedChoice,
    Resampling,
    choose,
    regret_on_bank,
    regret_on_table,
)
from opf_jax.results.store.from_json import read_regret_scores
from opf_jax.results.store.to_json import Json, regret_scores_json
from opf_jax.simulation.banks import BankShape, build_bank

REGRET = "regret"
_OPTIONS = ("horizon", "seed", "resamples", "precision")  # Those that decide a regret.


@dataclass(frozen=True)
class OnBank:
    """What all the checkpoints of a run are judged on: one bank, horizon and set of resamples.

    `source` is the bank's file, or else the bank itself.
    """

    source: StrPath | Bank
    options: Options
    bank: Bank
    resampling: Resampling

    @classmethod
    def of(cls, source: StrPath | Bank, options: Options) -> "OnBank":
        bank = source if isinstance(source, Bank) else read_bank(source)
        check_bank_goals(bank, options)
        if options.horizon > bank.horizon:
            raise InputError(
                f"{bank.recording.name}: it holds costs up to horizon {bank.horizon}; "
                "lower --horizon."
            )
        resampling = Resampling.of(bank.starts.episode, options.resamples, options.seed)
        return cls(source, options, bank, resampling)

    def __reduce__(self) -> tuple[Any, ...]:
        return read_again, (partial(OnBank.of, self.source, self.options), self.key)

    @property
    def key(self) -> Json:
        data = {"bank": self.bank.digest, "episodes": recording_key(self.bank.recording)}
        return data | self.options.settings(*_OPTIONS)

    @property
    def settings(self) -> Json:
        """Describe the bank, and the options that it is used with."""
        bank = self.bank
        starts, candidates, _ = bank.costs.shape
        return {
            "bank": bank.recording.name,
            "bank_digest": bank.digest,
            "task": bank.recording.task,
            "policy": bank.recording.policy,
            "proposal": bank.proposal,
            "starts": starts,
            "dropped_starts": bank.dropped_starts,
            "source_episodes": self.resampling.num_units,
            "candidates": candidates,
            "discount": bank.discount,
            **(bank.goal or {}),
            **self.options.settings(*_OPTIONS, *architecture_options()),
        }

    @property
    def flags(self) -> list[Flag]:
        """Return the flags on the bank itself."""
        dropped = self.bank.dropped_starts
        message = (
            f"{dropped} of {dropped + len(self.bank.costs)} starts were dropped, because the "
            "simulator did not reproduce them from their seed and actions."
        )
        flags = [Flag("dropped_starts", message)] if dropped else []
        constant = _why_no_regret(self.bank, self.options.horizon)
        return [*flags, Flag("constant_true_costs", constant)] if constant else flags


def _why_no_regret(bank: Bank, horizon: int) -> str | None:
    """Say so if no choice among a bank's candidates can be wrong."""
    if np.ptp(bank.costs[..., :horizon], axis=1).any():
        return None
    remedy = "If the task has no rewards, or rare ones, make a new bank with --goal-offset N"
    if bank.goal:
        remedy = "Check that the actions move what --goal-entries counts, or raise --goal-offset"
    return (
        f"At each start in {bank.recording.task}, all candidates have the same true cost over "
        f"{counted(horizon, 'step')}, so every model has a regret of 0. {remedy}. A longer "
        "--horizon may also help."
    )


def _end_flags(on_bank: OnBank, checkpoint: Checkpoint, predicted: np.ndarray) -> list[Flag]:
    """Say how much of the error is due to the candidates that end their episode."""
    last = on_bank.options.horizon - 1
    has_ended = on_bank.bank.has_ended[..., last]
    if not has_ended.any():
        return []
    message = f"{has_ended.mean():.0%} of the candidates end their episode"
    if on_bank.bank.goal:
        return [Flag("episode_ends", f"{message}, and keep the distance that they had then.")]
    squared = (predicted[..., -1] - on_bank.bank.costs[..., last]) ** 2
    if 0 < squared.sum() < np.inf:
        message += f", and carry {squared[has_ended].sum() / squared.sum():.0%} of the mse"
    message += ". They earn nothing after that."
    if checkpoint.model.terminal is None:
        message += " The model has no `terminal`, so it cannot foresee an end."
    return [Flag("episode_ends", message)]


def _regret_of(
    on_bank: OnBank, ref: CheckpointRef, cache: Cache, device: SharedDevice
) -> RegretScores:
    bank, options = on_bank.bank, on_bank.options
    turn = begin_turn(ref, cache, partial(ref.open, bank.recording))

    def compute() -> CachedResult:
        with turn.loaded() as checkpoint, device.running_model(ref, checkpoint.model):
            predicted = predicted_costs(
                checkpoint,
                bank,
                horizon=options.horizon,
                seed=options.seed,
                chunk=options.chunk,
                precision=options.precision,
            )
            hardware = device_name(checkpoint)
        true = bank.costs[..., : options.horizon]
        regret = regret_on_bank(true, predicted, on_bank.resampling, same_units=not bank.goal)
        flags = [*checkpoint.flags, *regret.flags, *_end_flags(on_bank, checkpoint, predicted)]
        if bank.goal:
            flags += goal_memory_flags(checkpoint.model)
        elif checkpoint.model.reward is None:
            message = "It has no reward head, so a probe fitted on the bank's episodes gives costs."
            flags.append(Flag("reward_probe", message))
        settings = {
            "architecture": checkpoint.settings["architecture"],
            "checkpoint_digest": turn.digest,
            "device": hardware,
            **frames_setting(checkpoint, bank.recording),
        }
        regret = replace(regret, flags=tuple(flags), settings=settings)
        return CachedResult(regret_scores_json(regret), regret.samples)

    return read_regret_scores(
        *cache.cached(REGRET, on_bank.key | turn.key, compute, bank.recording)
    )


def regret_job(on_bank: OnBank) -> Job[RegretScores]:
    """Make the job in which each checkpoint predicts the costs of the bank's candidates."""
    advice = advice_on(on_bank.options, precision=bfloat16_helps(on_bank.options))
    return Job(REGRET, partial(_regret_of, on_bank), advice=advice)


def _simulate_bank(
    refs: Sequence[CheckpointRef], policy: CheckpointRef | None, options: Options
) -> tuple[Bank, list[Flag]]:
    """Play episodes, and simulate candidates along them."""
    purpose = "to simulate candidates, or --bank FILE with an existing bank"
    play_env = PlayEnv.of([*refs, *filter(None, [policy])], options, purpose)
    task, truth = play_env.task, None
    if options.goal_offset:
        truth = truth_of(options, task.spec, tests_success=False)
        play_env = SourceEnv(task, options, has_policy=policy is not None)
    shape = BankShape(
        starts=options.starts,
        candidates=options.candidates,
        horizon=options.horizon,
        steps=play_env.steps,
        proposal=options.proposal or ("perturbed" if policy else "uniform"),
        discount=task.discount if options.discount is None else options.discount,
    )
    frame_size = options.pixels or largest_frame_size(refs)
    dummy = play_env.dummy_episode(frame_size)
    first_that_fits(refs, lambda ref: ref.load(dummy))
    agent = play_env.agent(policy) if policy else None
    _, of_frames = for_frames(play_env, frame_size or (agent.frame_size if agent else None))
    recording = play_env.record(agent, min(options.num_episodes, options.starts), frame_size)
    flags = unused_by_agent(options, agent) + ([] if frame_size else unused_without_frames(options))
    flags += of_frames
    advice = advice_on(options, starts=True, candidates=True)
    if truth is None:
        return build_bank(task, recording, options.seed, shape, advice), flags
    bank = build_goal_bank(task, recording, options.seed, shape, truth, advice)
    flags += unused(options.changed("discount"), "the distance to a goal is not discounted")
    return replace(bank, goal=goal_settings(options)), flags


def _fitted_to(bank: Bank, options: Options) -> Options:
    """Take the task and the horizon from an existing bank, unless the user has given them."""
    task = options.task or bank.recording.task
    other_task = not is_same_task(str(task), str(bank.recording.task))
    if other_task or options.discount not in (None, bank.discount):
        raise InputError(
            f"{bank.recording.name}: this bank is of {bank.recording.task} with discount "
            f"{bank.discount}; drop --task and --discount, or name a new --bank."
        )
    horizon = options.horizon if "horizon" in options.passed else bank.horizon
    return replace(options, task=task, horizon=horizon)


def _reuse_flags(file: Path, bank: Bank, options: Options) -> list[Flag]:
    changed = options.changed(*names_for("bank"), *names_for("agent"))
    if bank.goal and options.goal_radius not in (None, bank.goal["goal_radius"]):
        changed.append("goal_radius")
    is_own_task = "task" in options.passed and (
        options.environment is not None or ".py:" in str(options.task)
    )
    code = ["the environment"] * is_own_task + ["--goal-distance"] * bool(options.goal_distance)
    message = f"{file.name} exists and is reused as it is"
    message += f", so these had no effect: {spelled(changed)}." if changed else "."
    if code:
        message += f" If {' or '.join(code)} has changed since it was made, name a new --bank."
    return [Flag("bank_reused", message)] if changed or code else []


def _concluded(
    models: Sequence[CheckpointResult],
    resampling: Resampling,
    flags: Sequence[Flag],
    settings: Json,
    options: Options,
) -> RegretResult:
    flags = [*flags, *(missing_flags(models) if options.returns else [])]
    return conclude_regret(models, resampling.num_units, flags, settings)


def regret_of_checkpoints(checkpoints: Checkpoints, options: Options) -> RegretResult:
    """Judge checkpoints on `--bank`, which is simulated first if it is missing."""
    file = Path(options.bank).expanduser() if options.bank else None
    bank = read_bank(file) if file and file.exists() else None
    options = options if bank is None else _fitted_to(bank, options)
    models = Models(options)
    refs = models.many(checkpoints, skip=[file])
    steps = steps_of(refs)
    queries = [ReturnsQuery(ref.name, ref.location, steps[ref.name]) for ref in refs]
    known = known_returns(options, queries)
    is_new = bank is None
    if file and bank is not None:
        flags = _reuse_flags(file, bank, options)
    else:
        file = writable_file(file) if file else None
        policy = None if options.policy is None else models.one(options.policy, mixed=True)
        bank, flags = _simulate_bank(refs, policy, options)
    on_bank = OnBank.of(bank, options)
    if refusal := _why_no_regret(bank, options.horizon):
        raise InputError(refusal)
    if file and is_new:
        write_bank(file, bank)

    outcomes = run_here(regret_job(on_bank), refs, Cache())
    require_a_success(outcomes)
    results = [
        CheckpointResult(
            name=ref.name,
            step=steps[ref.name],
            known_return=known.by_name.get(ref.name),
            regret=outcome if isinstance(outcome, RegretScores) else None,
            failed=outcome if isinstance(outcome, Failed) else None,
        )
        for ref, outcome in zip(refs, outcomes, strict=True)
    ]
    architectures = [result.regret.settings["architecture"] for result in results if result.regret]
    flags += [*on_bank.flags, *known.flags, *unused_by_models(options, architectures)]
    settings = on_bank.settings | options.settings("bank") | known.settings(options)
    return _concluded(results, on_bank.resampling, flags, settings, options)


def _choose(costs: Choice) -> NamedChoice:
    true = {name: cost.true for name, cost in costs.items()}
    predicted = {name: cost.predicted for name, cost in costs.items()}
    return choose(true, predicted)


def regret_of_table(path: StrPath, options: Options) -> RegretResult:
    """Judge the models in a table of true and predicted costs."""
    table = read_costs(path)
    steps = steps_in_names(list(table))
    known = known_returns(options, [ReturnsQuery(name, step=steps[name]) for name in table])
    num_starts = len(next(iter(table.values())))
    resampling = Resampling.of(np.arange(num_starts), options.resamples, options.seed)
    results = []
    for name in sorted(table, key=natural):
        choices = {start: _choose(costs) for start, costs in table[name].items()}
        result = CheckpointResult(
            name=name,
            step=steps[name],
            regret=regret_on_table(choices, resampling),
            known_return=known.by_name.get(name),
        )
        results.append(result)
    settings = {"costs": str(path), "starts": num_starts, **options.settings("seed", "resamples")}
    settings |= known.settings(options)
    flags = unused(options.changed("renderer"), "nothing is simulated for a table")
    return _concluded(results, resampling, [*flags, *known.flags], settings, options)
