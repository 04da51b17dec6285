"""Put the checkpoints in order, and find those that the data cannot tell from the best."""

from collections.abc import Sequence

import jax
import numpy as np

from opf_jax.kernel.statistics.selection import paired_difference, shortlist
from opf_jax.results.conclusions import Ranking, Samples
from opf_jax.results.metrics import in_order
from opf_jax.results.records import Measured, as_estimate


def stack_samples(checkpoints: Sequence[Measured]) -> dict[str, np.ndarray]:
    """Stack every metric's samples [C, 1+R], with NaN for a checkpoint that lacks the metric."""
    samples = [checkpoint.samples for checkpoint in checkpoints]
    stacked = {}
    for name in in_order({name for checkpoint in checkpoints for name in checkpoint.metrics}):
        width = max((len(own[name]) for own in samples if name in own), default=1)
        table = np.empty((len(checkpoints), width), np.float32)
        for index, checkpoint in enumerate(checkpoints):
            table[index] = samples[index].get(name, checkpoint.value(name))
        stacked[name] = table
    return stacked


def rank(samples: Samples, metric: str, count: int, units: int | None) -> Ranking:
    """Rank `count` checkpoints by a metric, which perhaps none of them has."""
    table = samples.get(metric, np.full((count, 1), np.nan))
    values, resampled = table[:, 0], table[:, 1:]
    members = None
    if not np.isnan(values).all() and resampled.shape[1] > 1:
        members = frozenset(np.flatnonzero(shortlist(values, resampled, units)).tolist())
    gaps = jax.device_get(paired_difference(values, resampled, units))
    return Ranking(
        metric=metric,
        order=np.argsort(values, kind="stable").tolist(),
        shortlist=members,
        gaps=list(map(as_estimate, gaps.value, gaps.low, gaps.high)),
    )
