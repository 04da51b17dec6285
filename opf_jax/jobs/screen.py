"""Score all of a sweep's checkpoints on thinned anchors, and then only the leaders in full."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.jobs.cache import Cache
from opf_jax.jobs.cluster import run_job
from opf_jax.jobs.score import SCREENING, Scoring, score_job, with_anchors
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


def _thinning(scoring: Scoring) -> int:
    anchors = scoring.design.evaluated_anchors
    per_episode = anchors // scoring.design.num_units
    return min(_MOST_THINNING, anchors // _SCREENED_ANCHORS, per_episode // _FEWEST_PER_EPISODE)


def why_not_screened(scoring: Scoring, count: int) -> str | None:
    """Say why screening `count` checkpoints would save nothing, or could not be trusted."""
    metric = scoring.options.metric
    if scoring.recording is None:
        return "latents files hold finished predictions"
    if "bank" in METRICS[metric].needs:
        return f"{metric} is measured on the bank"
    if scoring.plan.all_episodes is None or scoring.options.resamples < FEW_RESAMPLES:
        return "it needs intervals under the episode protocol"
    if _thinning(scoring) < 2:
        return "there are too few anchors to thin"
    return "there is only one checkpoint" if count == 1 else None


class Screening(NamedTuple):
    """Each checkpoint's outcome, and whether it was only screened."""

    outcomes: Outcomes
    screened: Sequence[Screened | None]


def _shortlist(outcomes: Outcomes, thinned: Scoring) -> tuple[np.ndarray, set[int]]:
    """Return the thinned values [C], and the positions of those that they cannot rule out."""
    checkpoints: Sequence[CheckpointResult] = [
        CheckpointResult(name=str(index), scored=outcome if isinstance(outcome, Scored) else None)
        for index, outcome in enumerate(outcomes)
    ]
    units = thinned.design.units
    if thinned.options.probe:
        checkpoints, _ = restrict(checkpoints, thinned.described.observables, units)
    table = stack_samples(checkpoints).get(thinned.options.metric)
    all_episodes = stack_all_episodes(checkpoints).get(thinned.options.metric)
    if table is None or all_episodes is None:
        return np.full(len(outcomes), np.nan), set()

    def spread_out(samples: np.ndarray) -> np.ndarray:
        value = np.maximum(samples[:, :1], np.float32(1e-30))
        return value * (samples / value) ** _CAUTION

    return table[:, 0], members_of(spread_out(table), units, spread_out(all_episodes))


def screen(scoring: Scoring, refs: Sequence[CheckpointRef], cache: Cache) -> Screening:
    """Screen the checkpoints, and score the best `--leaders` of their shortlist in full."""
    assert scoring.recording is not None
    options = scoring.options
    cheaper = replace(
        options,
        stride=options.stride * _thinning(scoring),
        controls="controls" in METRICS[options.metric].needs,
        curve=False,
    )
    thinned = with_anchors(scoring.recording, cheaper, scoring.read)
    outcomes = run_job(score_job(thinned, SCREENING), refs, cache, options)
    values, members = _shortlist(outcomes, thinned)
    # Copies have equal values, and must get the same treatment to be recognised afterwards.
    best_values = np.unique(values[sorted(members)])[: options.leaders]
    leaders = [index for index in sorted(members) if values[index] in best_values]
    in_full = run_job(score_job(scoring), [refs[index] for index in leaders], cache, options)
    for index, outcome in zip(leaders, in_full, strict=True):
        outcomes[index] = outcome

    def how_screened(index: int) -> Screened | None:
        if index in leaders or isinstance(outcomes[index], Failed):
            return None
        return "kept" if index in members else "dropped"

    return Screening(outcomes, [how_screened(index) for index in range(len(refs))])
