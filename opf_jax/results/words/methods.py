"""The verdict of a sweep whose checkpoints are grouped: it is about methods, not about one seed."""

from opf_jax.errors import counted, listed
from opf_jax.results.records.checkpoint import has_interval
from opf_jax.results.records.conclusions import Comparison, Ratio, Verdict
from opf_jax.results.words.numbers import shown


def _figures(pair: Ratio) -> str:
    lead = f"{pair.better} has {shown(pair.ratio.value)} times the shared_f of {pair.worse}"
    if not has_interval(pair.ratio):
        return f"{lead}, without an interval."
    return f"{lead} (95% interval {shown(pair.ratio.low)} to {shown(pair.ratio.high)})."


def _what_varies(comparison: Comparison, single: list[str]) -> list[str]:
    """Say what the intervals allow for, given the methods that have a `single` seed."""
    if len(single) == len(comparison.groups):
        return ["With one seed each, the intervals allow only for the choice of episodes."]
    seeds = [f"{len(group.members)} of {group.name}" for group in comparison.groups]
    sentences = [f"The intervals allow for the episodes and for the seeds: {listed(seeds)}."]
    if single:
        sentences.append(
            "A method with one seed is assumed to vary as much as the one that it is compared "
            "with. Between two such methods, only the episodes are allowed for."
        )
    if len(comparison.ratios) > 1:
        sentences.append(f"They are widened for the {len(comparison.ratios)} pairs.")
    return sentences


def method_verdict(comparison: Comparison, has_episodes: bool) -> Verdict:
    """Say whether the method with the lowest mean `shared_f` is ahead of all the others.

    It `has_episodes` unless the resamples are of anchors.
    """
    best = comparison.groups[0].name
    pairs = [pair for pair in comparison.ratios if pair.better == best]
    beaten = [pair.worse for pair in pairs if pair.differs]
    close = [pair.worse for pair in pairs if not pair.differs]
    single = [group.name for group in comparison.groups if len(group.members) == 1]
    lacking = [name for name in (best, *close) if name in single]
    keep = []
    if beaten:
        keep.append(f"{best} predicts better than {listed(beaten)}, across seeds.")
    if close and lacking:
        keep.append(
            f"Inconclusive: one seed of {listed(lacking)} cannot show whether {best} differs from "
            f"{listed(close)} as a method."
        )
    elif close:
        keep.append(
            f"Inconclusive: these seeds and episodes cannot tell {best} from {listed(close)}."
        )
    unscored = comparison.unscored
    if unscored:
        keep.append(
            f"The comparison leaves out {counted(len(unscored), 'seed')} without a score, "
            f"which may flatter a method: {listed(unscored)}."
        )
    certainty = [*map(_figures, pairs[:3]), *_what_varies(comparison, single)]
    if not has_episodes:
        certainty.append("The paper protocol allows far too little for the episodes.")
    next_steps = []
    if not has_interval(pairs[0].ratio):
        next_steps.append("Score at least 32 episodes, with the default --resamples.")
    elif close:
        next_steps.append("Train more seeds of each method, at least three and better five.")
    return Verdict(
        conclusive=not close and not unscored,
        keep=keep,
        certainty=certainty,
        next_steps=next_steps,
    )
