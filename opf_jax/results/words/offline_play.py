"""The verdict of a sweep that is ranked by `play_score`, which narrows the field for a race."""

import math

from opf_jax.errors import listed
from opf_jax.results.records.checkpoint import has_interval
from opf_jax.results.records.conclusions import Verdict
from opf_jax.results.words.numbers import shown
from opf_jax.results.words.verdict import Evidence, best_player, tracking_sentences

_RACE = (
    "play_score finds a good group rather than the best checkpoint, so let the leaders play real "
    "episodes, with --race 100 or through opf.race."
)
_INTERVAL = (
    "The interval covers the choice of starts, but not the errors of the simulator or of the copy."
)


def _why_inconclusive(evidence: Evidence) -> str | None:
    count, best = len(evidence.scored), evidence.best.name
    if count == 1:
        return f"{best} is the only checkpoint with a play_score"
    if evidence.ranking.shortlist is None:
        return f"{best} has the highest play_score, but with no interval its lead may be chance"
    if len(evidence.kept) == count:
        return f"play_score cannot separate the {count} checkpoints"
    return None


def _choice(evidence: Evidence) -> str:
    names = [evidence.checkpoints[index].name for index in evidence.kept]
    share = f"{len(names)} of the {len(evidence.checkpoints)} checkpoints"
    if evidence.was_raced:
        return f"In the simulator that was fitted to the episodes, {listed(names)} played best."
    return (
        f"Keep {share}, which played best in a simulator that was fitted to the episodes: "
        f"{listed(names)}."
    )


def _best_figures(evidence: Evidence) -> str:
    estimate = evidence.best.estimate(evidence.metric)
    figures = shown(estimate.value)
    if has_interval(estimate):
        figures += f" (95% interval {shown(estimate.low)} to {shown(estimate.high)})"
    return (
        f"The play_score of {evidence.best.name} is {figures}. Higher is better, but the score "
        "only ranks, and is no estimate of the return."
    )


def _ties(evidence: Evidence) -> list[str]:
    """Name those that share the best score, as all do that never fail before a time limit."""
    highest = evidence.best.value(evidence.metric)
    ranked = [evidence.checkpoints[index] for index in evidence.ranking.order]
    tied = [x.name for x in ranked if x.value(evidence.metric) == highest]
    if len(tied) < 2:
        return []
    return [f"These share the highest play_score, and are ordered by full_f: {listed(tied)}."]


def play_verdict(evidence: Evidence) -> Verdict:
    """Word the verdict, given that some checkpoint has a play score."""
    reason = _why_inconclusive(evidence)
    keep = [f"Inconclusive: {reason}." if reason else _choice(evidence)]
    keep += _ties(evidence) + best_player(evidence)
    if unscored := [x.name for x in evidence.checkpoints if math.isnan(x.value(evidence.metric))]:
        keep.append(f"Ranked last for lack of a play_score, not for poor play: {listed(unscored)}.")
    tracking = tracking_sentences(evidence)
    return Verdict(
        conclusive=reason is None,
        keep=keep,
        certainty=[_best_figures(evidence), _INTERVAL, *tracking[:1]],
        next_steps=[_RACE],
        details=tracking[1:],
    )
