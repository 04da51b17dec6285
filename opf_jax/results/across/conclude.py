"""From what was measured of each checkpoint to all that can be said across them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opf_jax.errors import Flag, InputError
from opf_jax.kernel.functionals import GOOD_R2
from opf_jax.kernel.plan import MIN_EPISODES
from opf_jax.results.across.comparison import compare_groups
from opf_jax.results.across.correlation_test import RunOrder, rho_ceiling
from opf_jax.results.across.correlations import (
    between_metrics,
    judged_metrics,
    partial_correlations,
    track_returns,
)
from opf_jax.results.across.race import Race
from opf_jax.results.across.ranking import rank, stack_all_episodes, stack_samples
from opf_jax.results.across.seeds import label_runs
from opf_jax.results.records.checkpoint import CheckpointResult
from opf_jax.results.records.conclusions import (
    Ranking,
    RegretResult,
    Reversals,
    Samples,
    SweepResult,
)
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.records.regret import find_reversals
from opf_jax.results.words.flags import resample_flags
from opf_jax.results.words.methods import method_verdict
from opf_jax.results.words.offline_play import play_verdict
from opf_jax.results.words.race import with_race
from opf_jax.results.words.verdict import Evidence, diagnose, make_verdict

# These flags are raised anew each time that a sweep is concluded and written.
DERIVED_FLAGS = (
    "no_restricted_f",
    "mixed_architectures",
    "kept_files",
    "leaders_only",
    "last_saves",
)


@dataclass(frozen=True, kw_only=True)
class Run:
    """What the checkpoints of a sweep have in common.

    Attributes:
        metric: The metric to rank by.
        units: The number of episodes that were resampled, or None under the "paper" protocol.
        reversals: The pairs of checkpoints that MSE and regret order differently, on a bank.
        groups: The positions of the checkpoints that are seeds of each model, for a comparison.
        race: The race between the leaders. Only they have its returns, so those judge no metric.
        restricted_to: The observables of `restricted_f`, if there are probes.
    """

    metric: str
    units: int | None
    reversals: Reversals | None = None
    groups: Mapping[str, Sequence[int]] | None = None
    restricted_to: Sequence[str] | None = None
    race: Race | None = None
    flags: Sequence[Flag] = ()
    settings: Mapping[str, Any]


def check_ranking_metric(
    metric: str, checkpoints: Sequence[CheckpointResult] | None = None
) -> None:
    """Refuse a name that no sweep can be ranked by, or that none of these checkpoints has."""
    allowed = [name for name in METRICS if METRICS[name].ranks]
    if checkpoints is not None:
        measured = {name for checkpoint in checkpoints for name in checkpoint.metrics}
        allowed = [name for name in allowed if name in measured]
    if metric not in allowed:
        raise InputError(f"--metric must be one of {', '.join(allowed)}, not {metric!r}.")


def _run_flags(checkpoints: Sequence[CheckpointResult], run: Run) -> list[Flag]:
    flags = list(run.flags)
    if run.restricted_to is not None and not run.restricted_to:
        message = f"No probe reaches R² ≥ {GOOD_R2} in every model, so there is no restricted_f."
        flags.append(Flag("no_restricted_f", message))
    settings = [checkpoint.scored.settings for checkpoint in checkpoints if checkpoint.scored]
    architectures = {of_model.get("architecture") for of_model in settings}
    if len(architectures) > 1 and METRICS[run.metric].lies_in_latent_space:
        message = (
            f"{run.metric} lies in each model's own latent space; use `opf compare` across them."
        )
        flags.append(Flag("mixed_architectures", message))
    return flags


def _given_reward_error(samples: Samples, returns: np.ndarray) -> dict[str, float] | None:
    if "reward_error" not in samples or np.isnan(returns).all():
        return None
    others = {name: table for name, table in samples.items() if name != "reward_error"}
    return partial_correlations(others, returns, given=samples["reward_error"][:, 0])


def _judged(checkpoints: Sequence[CheckpointResult], samples: Samples) -> Samples:
    """Keep the metrics to judge. Those that only a screening's leaders have are a biased few."""
    judged = judged_metrics(samples)
    screened = [checkpoint for checkpoint in checkpoints if checkpoint.screened]
    return {
        name: table
        for name, table in judged.items()
        if not screened or any(name in checkpoint.metrics for checkpoint in screened)
    }


def _units(run: Run) -> int | None:
    """Count the episodes that the ranking metric's resamples draw from."""
    if "play" in METRICS[run.metric].needs:
        return run.settings["offline_play"]["starts"]
    if "bank" not in METRICS[run.metric].needs:
        return run.units
    # If a stored result lacks the count, the fewest that give an interval are the cautious guess.
    return run.settings["bank"].get("source_episodes", MIN_EPISODES)


def _leaders_only_flags(ranking: Ranking, returns: np.ndarray) -> list[Flag]:
    """Flag returns that were measured only for the checkpoints that the metric has chosen."""
    is_known = ~np.isnan(returns[list(ranking.order)])
    count = int(is_known.sum())
    if not 1 < count <= len(returns) / 2 or not is_known[:count].all():
        return []
    message = (
        f"Only the {count} leaders by {ranking.metric} have a return. They are no fair sample, so "
        "no metric is judged on them."
    )
    return [Flag("leaders_only", message)]


def _returns_and_errors(checkpoints: Sequence[CheckpointResult]) -> np.ndarray:
    return np.array([checkpoint.return_and_error() for checkpoint in checkpoints]).T


def _run_order(checkpoints: Sequence[CheckpointResult]) -> RunOrder:
    return RunOrder.of(
        [checkpoint.name for checkpoint in checkpoints],
        [checkpoint.step for checkpoint in checkpoints],
    )


def conclude_regret(
    models: Sequence[CheckpointResult],
    units: int,
    flags: Sequence[Flag],
    settings: Mapping[str, Any],
) -> RegretResult:
    """Find where MSE and regret disagree, and hold each metric against any known returns."""
    too_few = resample_flags(settings["resamples"])
    returns, return_errors = _returns_and_errors(models)
    judged = judged_metrics(stack_samples(models))
    return RegretResult(
        models=models,
        reversals=find_reversals(models, units),
        tracking=track_returns(judged, returns, _run_order(models), {}, can_find=not too_few),
        rho_ceiling=rho_ceiling(returns, return_errors),
        flags=(*flags, *too_few),
        settings=settings,
    )


def conclude(checkpoints: Sequence[CheckpointResult], run: Run) -> SweepResult:
    """Rank the checkpoints, hold each metric against the returns, and word the verdict."""
    samples = stack_samples(checkpoints)
    resamples = max((table.shape[1] - 1 for table in samples.values()), default=0)
    flags = [*_run_flags(checkpoints, run), *resample_flags(resamples)]
    codes = {flag.code for flag in flags}
    share_episodes = "different_episodes" not in codes
    can_conclude = share_episodes and "few_resamples" not in codes
    trusted = samples if can_conclude else {name: table[:, :1] for name, table in samples.items()}
    all_episodes = stack_all_episodes(checkpoints)
    ranking = rank(checkpoints, samples, all_episodes, run.metric, _units(run))
    if not can_conclude:
        ranking = replace(ranking, shortlist=None)
    returns, return_errors = _returns_and_errors(checkpoints)
    judged = _judged(checkpoints, trusted)
    leaders_only = _leaders_only_flags(ranking, returns)
    flags += leaders_only
    can_judge = can_conclude and not leaders_only
    is_screened = np.array([checkpoint.screened is not None for checkpoint in checkpoints])
    screened = {run.metric: is_screened}
    tracking = track_returns(judged, returns, _run_order(checkpoints), screened, can_find=can_judge)
    comparison = None
    if run.groups is not None:
        on_all = all_episodes if can_conclude else {}
        comparison, of_saves = compare_groups(checkpoints, trusted, on_all, run.groups, run.units)
        flags += of_saves
    evidence = Evidence(
        checkpoints=checkpoints,
        ranking=ranking,
        tracking=tracking,
        comparison=comparison,
        units=_units(run),
        rho_ceiling=rho_ceiling(returns, return_errors),
        was_raced=run.race is not None,
        share_episodes=share_episodes,
    )
    is_by_play = "play" in METRICS[run.metric].needs and evidence.scored
    verdict = play_verdict(evidence) if is_by_play else make_verdict(evidence)
    if comparison and comparison.is_of_methods and comparison.ratios and share_episodes:
        verdict = method_verdict(comparison, evidence)
    return SweepResult(
        checkpoints=checkpoints,
        samples=samples,
        all_episodes=all_episodes,
        ranking=ranking,
        diagnoses=[diagnose(checkpoints, ranking, index) for index in range(len(checkpoints))],
        verdict=with_race(verdict, run.race) if run.race else verdict,
        tracking=evidence.tracking,
        rho_ceiling=evidence.rho_ceiling,
        between_metrics=between_metrics(judged if len(checkpoints) > 2 else {}),
        given_reward_error=_given_reward_error(judged, returns),
        restricted_to=run.restricted_to,
        comparison=comparison,
        runs=label_runs(checkpoints, run.groups),
        reversals=run.reversals,
        race=run.race,
        flags=tuple(dict.fromkeys(flags)),
        settings=run.settings,
    )
