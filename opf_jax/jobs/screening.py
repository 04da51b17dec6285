"""Score all of a sweep's checkpoints on thinned anchors, and then only the leaders in full."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.architectures.refs import CheckpointRef
from opf_jax.jobs.score_stage import ScoreStage
from opf_jax.jobs.scoring import Scoring
from opf_jax.kernel.plan import Plan
from opf_jax.models.precision import gains_from
from opf_jax.results.across.comparison import restrict
from opf_jax.results.across.ranking import members_of, stack_all_episodes, stack_samples
from opf_jax.results.records.checkpoint import CheckpointResult, Failed, Scored, Screened
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.words.flags import FEW_RESAMPLES

_SCREENED_ANCHORS = 400  # Thinning leaves at least so many evaluated anchors,
_FEWEST_PER_EPISODE = 8  # and so many in an average episode.
_MOST_THINNING = 20
_CAUTION = 1.5  # The screening's resamples are spread out by this factor.
Outcomes = Sequence[Scored | Failed]


class Thinned(Scoring):
    """Scores on fewer anchors, and in bfloat16 where that is known to keep the order."""

    label = "screening"

    def plan_for(self, checkpoint: Checkpoint, plan: Plan) -> Plan:
        narrows = checkpoint.screens_in_bfloat16 and gains_from("bfloat16")
        return replace(plan, precision="bfloat16") if narrows else plan


def _thinning(scoring: ScoreStage) -> int:
    anchors = scoring.design.evaluated_anchors
    per_episode = anchors // scoring.design.num_units
    return min(_MOST_THINNING, anchors // _SCREENED_ANCHORS, per_episode // _FEWEST_PER_EPISODE)


def why_not_screened(scoring: ScoreStage, count: int, metric: str) -> str | None:
    """Say why screening `count` checkpoints would save nothing, or could not be trusted."""
    if not isinstance(scoring, Scoring):
        return "latents files hold finished predictions"
    if "bank" in METRICS[metric].needs:
        return f"{metric} is measured on the bank"
    if scoring.plan.pooling is None or scoring.options.resamples < FEW_RESAMPLES:
        return "it needs intervals under the episode protocol"
    if _thinning(scoring) < 2:
        return "there are too few anchors to thin"
    return "there is only one checkpoint" if count == 1 else None


class Screening(NamedTuple):
    """Each checkpoint's outcome, and whether it was only screened."""

    outcomes: Outcomes
    screened: Sequence[Screened | None]


def _shortlist(thinned: Outcomes, stage: Thinned, metric: str) -> tuple[np.ndarray, set[int]]:
    """Give the thinned values [C], and the positions of those that they cannot rule out."""
    checkpoints: Sequence[CheckpointResult] = [
        CheckpointResult(name=str(index), scored=own if isinstance(own, Scored) else None)
        for index, own in enumerate(thinned)
    ]
    if stage.options.probe:
        checkpoints, _ = restrict(checkpoints, stage.observable_names, stage.design.units)
    table, pooled = (
        stack(checkpoints).get(metric) for stack in (stack_samples, stack_all_episodes)
    )
    if table is None or pooled is None:
        return np.full(len(thinned), np.nan), set()

    def spread_out(samples: np.ndarray) -> np.ndarray:
        value = np.maximum(samples[:, :1], np.float32(1e-30))
        return value * (samples / value) ** _CAUTION

    return table[:, 0], members_of(spread_out(table), stage.design.units, spread_out(pooled))


def screen(
    scoring: Scoring,
    entries: Sequence[CheckpointRef],
    metric: str,
    leaders: int,
    run: Callable[[Scoring, Sequence[CheckpointRef]], Outcomes],
) -> Screening:
    """Screen the checkpoints, and score the best `leaders` of their shortlist in full."""
    options = replace(
        scoring.options,
        stride=scoring.options.stride * _thinning(scoring),
        controls="controls" in METRICS[metric].needs,
        curve=False,
    )
    stage = Thinned(scoring.folder, options, scoring.source, scoring.recording)
    thinned = run(stage, entries)
    values, members = _shortlist(thinned, stage, metric)
    # Copies have equal values, and must get the same treatment to be recognised afterwards.
    best_values = np.unique(values[sorted(members)])[:leaders]
    chosen = [index for index in sorted(members) if values[index] in best_values]
    in_full = dict(zip(chosen, run(scoring, [entries[index] for index in chosen]), strict=True))
    outcomes: list[Scored | Failed] = []
    screened: list[Screened | None] = []
    for index, entry in enumerate(entries):
        own = in_full.get(index, thinned[index])
        if isinstance(own, Scored):
            own = (scoring if index in in_full else stage).complete(entry, own)
        outcomes.append(own)
        was_screened = isinstance(own, Scored) and index not in in_full
        screened.append(("kept" if index in members else "dropped") if was_screened else None)
    return Screening(outcomes, screened)
