"""The play score's record, and the checks that decide whether a checkpoint gets one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opf_jax.errors import Flag, counted
from opf_jax.kernel.statistics.bootstrap import draw_counts, sd_of_known, small_sample_factor
from opf_jax.results.records.checkpoint import MISSING, CheckpointResult, Failed, as_estimate

POOR_OBS_ERROR = 0.6  # Guessing the mean of pure noise already gives 1/√2.
POOR_REWARD_ERROR = 0.8
POOR_COPY_R2 = 0.1
_IF_CUT = "If they were merely cut short, the ranking can be wrong; cut all to one length"
_INSTEAD = "So there is no play_score."


class CopyPlayed(NamedTuple):
    """What a checkpoint's copy earned from each start [N], and its held-out R²."""

    totals: np.ndarray
    r2: np.ndarray
    is_planned: bool


class SimulatorCheck(NamedTuple):
    """How far the simulator can be trusted.

    Attributes:
        errors: Its held-out errors on "obs", "reward" and "ends", or None for what has none.
        short_episodes: The number of episodes that are shorter than the longest.
        ends_count: Whether it takes those to have terminated.
        reward_varies: Whether the reward differs between steps that do not terminate.
    """

    errors: Mapping[str, float | None]
    short_episodes: int
    ends_count: bool
    reward_varies: bool

    @property
    def faults(self) -> list[str]:
        """List the reasons for which it cannot rank checkpoints."""
        obs, reward, faults = self.errors["obs"], self.errors["reward"], []
        if obs is None:
            faults.append("it predicts no change that could be checked")
        elif obs > POOR_OBS_ERROR:
            faults.append(
                f"it has {obs:.2f} of the error of predicting no change, where the limit is "
                f"{POOR_OBS_ERROR}"
            )
        if reward is not None and reward > POOR_REWARD_ERROR:
            faults.append(
                f"it has {reward:.2f} of the error of guessing the median reward, where the limit "
                f"is {POOR_REWARD_ERROR}"
            )
        if not (self.reward_varies or self.ends_count):
            faults.append("it cannot foresee the ends, which alone decide the return")
        return faults

    @property
    def flags(self) -> list[Flag]:
        flags = []
        if self.short_episodes:
            count = counted(self.short_episodes, "episode")
            reading = "be merely cut short, since the simulator cannot foresee their ends"
            if self.ends_count:
                doubt = ", with too few held out to check" if self.errors["ends"] is None else ""
                reading = f"have terminated{doubt}. {_IF_CUT}"
            message = f"play_score takes the {count} shorter than the longest to {reading}."
            flags.append(Flag("inferred_ends", message))
        if self.faults:
            message = (
                f"The simulator fails on held-out episodes: {'; '.join(self.faults)}. {_INSTEAD} "
                "More episodes may help, if the observation holds the task's whole state."
            )
            flags.append(Flag("poor_simulator", message))
        return flags


def _withheld(played: CopyPlayed) -> Flag | None:
    if not (np.isfinite(played.totals).all() and np.isfinite(played.r2)):
        return Flag("non_finite", "Its actions or their values hold NaN or inf in offline play.")
    if played.r2 >= POOR_COPY_R2:
        return None
    message = (
        f"Its copy explains less than {POOR_COPY_R2:.0%} of what its "
        f"{'planner' if played.is_planned else 'policy'} does, so it has no play_score. Its "
        "actions are mostly noise, or depend on more than the observation."
    )
    return Flag("poor_copy", message)


def _with_score(
    result: CheckpointResult, played: CopyPlayed, counts: np.ndarray | None
) -> CheckpointResult:
    """Add the copy's R². Given the resamples' `counts` [R, N] of the starts, add its score too."""
    scored, flag = result.scored, _withheld(played)
    assert scored is not None
    metrics, samples = {"copy_r2": as_estimate(played.r2)}, {}
    if counts is not None and flag:
        metrics["play_score"] = MISSING
    elif counts is not None:
        totals = played.totals.astype(float)
        resampled = np.einsum("rn,n->r", counts, totals) / len(totals)
        means = np.r_[totals.mean(), resampled].astype(np.float32)
        with np.errstate(all="ignore"):
            reach = np.float32(small_sample_factor(len(totals)) * sd_of_known(means[1:]))
        metrics["play_score"] = as_estimate(means[0], means[0] - reach, means[0] + reach)
        samples["play_score"] = means
    scored = replace(
        scored,
        metrics={**scored.metrics, **metrics},
        samples={**scored.samples, **samples},
        flags=(*scored.flags, *filter(None, [flag])),
    )
    return replace(result, scored=scored)


def with_play_scores(
    results: Sequence[CheckpointResult],
    played: Sequence[CopyPlayed | Failed | None],
    resamples: int,
    seed: int,
) -> tuple[list[CheckpointResult], list[Flag]]:
    """Add the play scores, on shared resamples of the starts, unless most would be missing.

    The few that could be copied would then lead, however well the others play.
    """
    finished = [outcome for outcome in played if isinstance(outcome, CopyPlayed)]
    poor = sum(bool(np.isfinite(x.r2) and x.r2 < POOR_COPY_R2) for x in finished)
    counts, flags = None, []
    if 2 * poor > len(finished):
        message = (
            f"{poor} of {counted(len(finished), 'checkpoint')} could not be copied. {_INSTEAD}"
        )
        flags.append(Flag("poor_copies", message))
    elif finished:
        counts = draw_counts(np.random.default_rng(seed), len(finished[0].totals), resamples)

    def added(result: CheckpointResult, outcome: CopyPlayed | Failed | None) -> CheckpointResult:
        if isinstance(outcome, CopyPlayed):
            return _with_score(result, outcome, counts)
        return replace(result, failed=result.failed or outcome)

    return list(map(added, results, played)), flags
