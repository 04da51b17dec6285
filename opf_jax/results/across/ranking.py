"""Put the checkpoints in order, and find those that the data cannot tell from the best."""

import math
from collections.abc import Sequence

import numpy as np

from opf_jax.kernel.statistics.selection import gaps_to, shortlist
from opf_jax.results.records.checkpoint import CheckpointResult, as_estimate
from opf_jax.results.records.conclusions import Ranking, Samples
from opf_jax.results.records.metrics import METRICS, in_order


def stack_samples(checkpoints: Sequence[CheckpointResult]) -> dict[str, np.ndarray]:
    """Stack every metric's samples [C, 1+R], with NaN for a checkpoint that lacks the metric."""
    samples = [checkpoint.samples for checkpoint in checkpoints]
    stacked = {}
    for name in in_order({name for checkpoint in checkpoints for name in checkpoint.metrics}):
        width = max((len(by_metric[name]) for by_metric in samples if name in by_metric), default=1)
        table = np.empty((len(checkpoints), width), np.float32)
        for index, checkpoint in enumerate(checkpoints):
            table[index] = samples[index].get(name, checkpoint.value(name))
        stacked[name] = table
    return stacked


def stack_all_episodes(checkpoints: Sequence[CheckpointResult]) -> dict[str, np.ndarray]:
    """Stack the samples [C, 1+R′] on all the episodes, of the metrics that have them."""
    samples = [
        checkpoint.scored.all_episodes if checkpoint.scored else {} for checkpoint in checkpoints
    ]
    examples = {name: row for by_metric in samples for name, row in by_metric.items()}
    stacked = {}
    for name, example in examples.items():
        missing = np.full_like(example, np.nan)
        stacked[name] = np.stack([by_metric.get(name, missing) for by_metric in samples])
    return stacked


def members_of(table: np.ndarray, units: int | None, all_episodes: np.ndarray | None) -> set[int]:
    """Return the positions of the shortlist, from a metric's samples [C, 1+R]."""
    return set(np.flatnonzero(shortlist(table[:, 0], table[:, 1:], units, all_episodes)).tolist())


def _leading_group(table: np.ndarray, order: Sequence[int], units: int | None) -> set[int]:
    """Return the shortlist of negated play scores [C, 1+R], widened to a group worth racing.

    Their resamples leave out the simulator's error, so the best tenth stay in any case, and three
    unless that is over half of those with a score. The shortlist compares logarithms, so it gets
    exponentials.
    """
    lowest, highest = np.nanmin(table), np.nanmax(table)
    positive = np.exp((table - lowest) / (highest - lowest or 1))
    scored = [index for index in order if not np.isnan(table[index, 0])]
    leaders = scored[: max(math.ceil(len(order) / 10), min(3, len(scored) // 2))]
    return members_of(positive, units, None) | set(leaders)


def order_by(checkpoints: Sequence[CheckpointResult], metric: str) -> list[int]:
    """Order the checkpoints from best to worst, with those that were only screened behind.

    Scores on different anchors do not compare well, so a later round of screening goes first.
    Play scores tie where several never fail before a time limit, and `full_f` then decides.
    """
    values = np.array([checkpoint.value(metric) for checkpoint in checkpoints])
    errors = METRICS[metric].as_error(values)
    anchors = np.full(len(checkpoints), np.inf)
    for index, checkpoint in enumerate(checkpoints):
        if checkpoint.screened and checkpoint.scored:
            anchors[index] = checkpoint.scored.evaluated_anchors
    among_ties = "full_f" if metric == "play_score" else metric
    second = np.array([checkpoint.value(among_ties) for checkpoint in checkpoints])
    return np.lexsort((second, errors, -anchors, np.isnan(errors))).tolist()


def rank(
    checkpoints: Sequence[CheckpointResult],
    samples: Samples,
    all_episodes: Samples,
    metric: str,
    units: int | None,
) -> Ranking:
    """Rank the checkpoints by a metric, which perhaps none of them has."""
    table = METRICS[metric].as_error(samples.get(metric, np.full((len(checkpoints), 1), np.nan)))
    on_all = all_episodes.get(metric)
    values, resampled = table[:, 0], table[:, 1:]
    is_screened = np.array([checkpoint.screened is not None for checkpoint in checkpoints])
    order = order_by(checkpoints, metric)
    members = None
    has_resamples = not np.isnan(values).all() and resampled.shape[1] > 1
    if has_resamples and "play" in METRICS[metric].needs:
        members = frozenset(_leading_group(table, order, units))
    elif has_resamples:
        kept = {
            index for index, checkpoint in enumerate(checkpoints) if checkpoint.screened == "kept"
        }
        in_full = np.where(is_screened[:, None], np.float32(np.nan), table)
        members = frozenset(members_of(in_full, units, on_all) | kept)
    gaps = gaps_to(order[0], values, resampled, units, on_all)
    return Ranking(
        metric=metric,
        order=order,
        shortlist=members,
        gaps=list(map(as_estimate, gaps.value, gaps.low, gaps.high)),
    )
