"""A sweep's conclusions in plain words, which say "inconclusive" whenever the data do."""

import math
from collections.abc import Mapping, Sequence

from opf_jax.errors import listed
from opf_jax.results.conclusions import Comparison, Ranking, Ratio, Tracking, Verdict
from opf_jax.results.flags import skill_flags
from opf_jax.results.metrics import METRICS
from opf_jax.results.records import Measured, has_interval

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
    "geometry": "latent geometry",
}


def _has_skill(checkpoint: Measured, metric: str) -> bool:
    """Say whether a checkpoint beats the trivial predictors on the F that the metric belongs to."""
    has_own_f = {"probe", "functionals"} & set(METRICS[metric].needs)
    return not skill_flags(checkpoint.metrics, metric if has_own_f else "full_f")


def _choice(checkpoints: Sequence[Measured], ranking: Ranking) -> Verdict:
    """Say whether the data single out some checkpoints, in one sentence."""
    metric, members = ranking.metric, ranking.shortlist
    scored = [index for index in ranking.order if not math.isnan(checkpoints[index].value(metric))]
    if not scored:
        return Verdict(False, [f"Inconclusive: no checkpoint has a {metric} score."])
    best = checkpoints[scored[0]]
    estimate = best.estimate(metric)
    figures = f"{estimate.value:.3g}"
    if has_interval(estimate):
        figures += f", 95% interval {estimate.low:.3g} to {estimate.high:.3g}"
    lead = f"{best.name} has the lowest {metric} ({figures})"

    def inconclusive(reason: str) -> Verdict:
        return Verdict(False, [f"Inconclusive: {lead}, but {reason}."])

    if len(scored) == 1:
        return inconclusive("it is the only checkpoint with a score")
    if not _has_skill(best, metric):
        return inconclusive("even it is no better than a trivial predictor")
    if members is None:
        return inconclusive("with no interval to rely on, it may be chance")
    if len(members) == len(scored):
        return inconclusive("the data cannot tell the checkpoints apart")
    others = [checkpoints[index].name for index in scored[1:] if index in members]
    if not others:
        return Verdict(True, [f"{lead}, and the data tell it from every other checkpoint."])
    ruled_out = f"{len(scored) - len(members)} of {len(scored)}"
    sentence = f"{lead}. The data cannot tell it from {listed(others)}. Ruled out: {ruled_out}."
    return Verdict(True, [sentence])


def _ratio_sentence(pair: Ratio) -> str:
    ratio = pair.ratio
    lead = f"{pair.better} has {ratio.value:.2f} times the shared_f of {pair.worse}"
    if not has_interval(ratio):
        return f"{lead}; without an interval, that is inconclusive."
    doubt = ", which is inconclusive" if ratio.high >= 1 else ""
    overlap = "are disjoint" if pair.disjoint else "overlap"
    return (
        f"{lead} (paired 95% interval {ratio.low:.2f} to {ratio.high:.2f}{doubt}); their own "
        f"intervals {overlap}."
    )


def _tracking_sentence(name: str, tracking: Tracking) -> str:
    rho = tracking.correlation.rho.value
    if math.isnan(rho):
        return f"Whether {name} tracks return is inconclusive: nothing varies to compare."
    figures = f"Spearman {rho:+.2f} over {tracking.correlation.count} checkpoints"
    is_known = not math.isnan(tracking.lost_by_top_1)
    lost = "its top pick has no known return"
    if tracking.finding == "inconclusive":
        doubt = f"Whether {name} tracks return is inconclusive: {figures} could be chance"
        return f"{doubt}." if is_known else f"{doubt}, and {lost}."
    finding = "tracks return" if tracking.finding == "tracks" else "points the wrong way"
    if is_known:
        lost = f"its top pick loses {tracking.lost_by_top_1:.4g} of return"
    return f"{name} {finding} here: {figures}, and {lost}."


def _tracking_sentences(metric: str, tracking: Mapping[str, Tracking]) -> list[str]:
    """Report on the ranking metric and on regret, and warn of customary metrics that mislead."""
    if not tracking:
        return ["No returns are known, so this says nothing yet about which plans best."]
    sentences = []
    for name in sorted(tracking, key=lambda name: name != metric):
        deserves_warning = METRICS[name].is_customary and tracking[name].finding == "misleads"
        if name in (metric, "regret") or deserves_warning:
            sentences.append(_tracking_sentence(name, tracking[name]))
    return sentences


def make_verdict(
    checkpoints: Sequence[Measured],
    ranking: Ranking,
    tracking: Mapping[str, Tracking],
    comparison: Comparison | None,
) -> Verdict:
    choice = _choice(checkpoints, ranking)
    sentences = list(choice.sentences)
    if comparison and comparison.ratios:
        sentences.append(_ratio_sentence(comparison.ratios[0]))
    sentences += _tracking_sentences(ranking.metric, tracking)
    unscored = [own.name for own in checkpoints if math.isnan(own.value(ranking.metric))]
    if unscored:
        sentences.append(f"Without a score, and so ranked last: {listed(unscored)}.")
    return Verdict(choice.conclusive, sentences)


def _worst_part(checkpoint: Measured, best: Measured) -> str:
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


def diagnose(checkpoints: Sequence[Measured], ranking: Ranking, index: int) -> str:
    """Say in a few words why one checkpoint trails the best."""
    checkpoint, best, metric = checkpoints[index], checkpoints[ranking.order[0]], ranking.metric
    if checkpoint.failed:
        return "not scored"
    codes = {flag.code for flag in checkpoint.flags}
    reasons = [reason for code, reason in _REASONS.items() if code in codes]
    is_a_leader = checkpoint is best or index in (ranking.shortlist or ())
    if reasons or is_a_leader or best.value(metric) == 0:
        return "; ".join(reasons)
    ratio = checkpoint.value(metric) / best.value(metric)
    if math.isnan(ratio):
        return ""
    detail = _worst_part(checkpoint, best) if metric == "full_f" else ""
    return f"{ratio:.2f}× the best{detail}"
