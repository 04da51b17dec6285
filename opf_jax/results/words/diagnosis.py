"""A few words on why a checkpoint trails the best."""

import math
from collections.abc import Sequence

from opf_jax.results.records.checkpoint import CheckpointResult
from opf_jax.results.records.conclusions import Ranking
from opf_jax.results.records.metrics import METRICS

_REASONS = {
    "collapsed": "collapsed encoder",
    "non_finite": "NaN or inf",
    "worse_than_mean": "no better than the mean",
    "no_better_than_persistence": "no better than no change",
    "ignores_actions": "ignores actions",
}
_PARTS_OF_FULL_F = {
    "reward_slice": "reward",
    "value_slice": "reward and value",
    "geometry": "the latent state",
}


def _worst_part(checkpoint: CheckpointResult, best: CheckpointResult) -> str:
    """Name the part of `full_f` on which a checkpoint is furthest behind, if there are several."""
    ratios = {
        label: checkpoint.value(name) / best.value(name)
        for name, label in _PARTS_OF_FULL_F.items()
        if best.value(name) > 0 and checkpoint.value(name) > 0
    }
    if len(ratios) < 2:
        return ""
    worst = max(ratios, key=lambda label: ratios[label])
    return f", most on {worst} ({ratios[worst]:.2f}×)"


def diagnose(checkpoints: Sequence[CheckpointResult], ranking: Ranking, index: int) -> str:
    """Say in a few words why one checkpoint trails the best."""
    checkpoint, best, metric = checkpoints[index], checkpoints[ranking.order[0]], ranking.metric
    if checkpoint.failed:
        return "not scored"
    codes = {flag.code for flag in checkpoint.flags}
    reasons = [reason for code, reason in _REASONS.items() if code in codes]
    is_a_leader = checkpoint is best or index in (ranking.shortlist or ())
    if reasons or is_a_leader or best.value(metric) == 0:
        return "; ".join(reasons)
    if METRICS[metric].higher_is_better:
        gap = best.value(metric) - checkpoint.value(metric)
        return "" if math.isnan(gap) else f"{gap:.2f} below the best {metric}"
    ratio = checkpoint.value(metric) / best.value(metric)
    if math.isnan(ratio):
        return ""
    detail = _worst_part(checkpoint, best) if metric == "full_f" else ""
    return f"{ratio:.2f}× the best error{detail}"
