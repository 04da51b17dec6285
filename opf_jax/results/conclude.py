"""From what was measured of each checkpoint to all that can be said across them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opf_jax.errors import Flag, InputError
from opf_jax.kernel.functionals import GOOD_R2
from opf_jax.results.comparison import compare_groups
from opf_jax.results.conclusions import Reversals, Samples, SweepResult
from opf_jax.results.correlations import judged_metrics, partial_correlations, track_returns
from opf_jax.results.flags import resample_flags
from opf_jax.results.metrics import METRICS
from opf_jax.results.ranking import rank, stack_samples
from opf_jax.results.records import Measured
from opf_jax.results.verdict import diagnose, make_verdict

# These flags are raised anew each time that a sweep is concluded and written.
DERIVED_FLAGS = ("no_restricted_f", "mixed_architectures", "kept_files")


@dataclass(frozen=True, kw_only=True)
class Run:
    """What the checkpoints of a sweep have in common.

    Attributes:
        metric: The metric to rank by.
        units: The number of episodes that were resampled, or None under the "paper" protocol.
        reversals: The pairs of checkpoints that MSE and regret order differently, on a bank.
        groups: The positions of the checkpoints that are seeds of each model, for a comparison.
        restricted_to: The observables of `restricted_f`, if there are probes.
    """

    metric: str
    units: int | None
    reversals: Reversals | None = None
    groups: Mapping[str, Sequence[int]] | None = None
    restricted_to: Sequence[str] | None = None
    flags: Sequence[Flag] = ()
    settings: Mapping[str, Any]


def check_ranking_metric(metric: str, checkpoints: Sequence[Measured] | None = None) -> None:
    """Refuse a name that no sweep can be ranked by, or that none of these checkpoints has."""
    allowed = [name for name, own in METRICS.items() if own.ranks]
    if checkpoints is not None:
        allowed = [name for name in allowed if any(name in own.metrics for own in checkpoints)]
    if metric not in allowed:
        raise InputError(f"--metric must be one of {', '.join(allowed)}, not {metric!r}.")


def _run_flags(checkpoints: Sequence[Measured], run: Run) -> list[Flag]:
    flags = list(run.flags)
    if run.restricted_to is not None and not run.restricted_to:
        message = f"No probe reaches R² ≥ {GOOD_R2} in every model, so there is no restricted_f."
        flags.append(Flag("no_restricted_f", message))
    architectures = {own.scored.settings.get("architecture") for own in checkpoints if own.scored}
    if len(architectures) > 1 and not METRICS[run.metric].compares_architectures:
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


def conclude(checkpoints: Sequence[Measured], run: Run) -> SweepResult:
    """Rank the checkpoints, hold each metric against the returns, and word the verdict."""
    samples = stack_samples(checkpoints)
    resamples = max((table.shape[1] - 1 for table in samples.values()), default=0)
    flags = [*_run_flags(checkpoints, run), *resample_flags(resamples)]
    can_conclude = not {flag.code for flag in flags} & {"few_resamples", "different_episodes"}
    trusted = samples if can_conclude else {name: own[:, :1] for name, own in samples.items()}
    ranking = rank(samples, run.metric, len(checkpoints), run.units)
    if not can_conclude:
        ranking = replace(ranking, shortlist=None)
    returns = np.array(
        [own.known_return.mean if own.known_return else math.nan for own in checkpoints]
    )
    judged = judged_metrics(trusted)
    tracking = track_returns(judged, returns, can_find=can_conclude)
    comparison = None
    if run.groups is not None:
        comparison = compare_groups(checkpoints, trusted, run.groups, run.units)
    return SweepResult(
        checkpoints=checkpoints,
        samples=samples,
        ranking=ranking,
        diagnoses=[diagnose(checkpoints, ranking, index) for index in range(len(checkpoints))],
        verdict=make_verdict(checkpoints, ranking, tracking, comparison),
        tracking=tracking,
        given_reward_error=_given_reward_error(judged, returns),
        restricted_to=run.restricted_to,
        comparison=comparison,
        reversals=run.reversals,
        flags=tuple(dict.fromkeys(flags)),
        settings=run.settings,
    )
