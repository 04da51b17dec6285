"""The verdict of a sweep whose checkpoints are grouped: it is about methods, not about one seed."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from opf_jax.errors import counted, joined, listed
from opf_jax.results.records.checkpoint import has_interval
from opf_jax.results.records.conclusions import Comparison, Ratio, Verdict
from opf_jax.results.words.faults import faults_of
from opf_jax.results.words.flags import skill_flags
from opf_jax.results.words.numbers import shown, shown_return
from opf_jax.results.words.verdict import Evidence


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


def _findings(best: str, pairs: Sequence[Ratio], single: list[str]) -> list[str]:
    beaten = [pair.worse for pair in pairs if pair.differs]
    close = [pair.worse for pair in pairs if not pair.differs]
    lacking = [name for name in (best, *close) if name in single]
    sentences = [f"{best} predicts better than {listed(beaten)}, across seeds."] if beaten else []
    if close and lacking:
        sentences.append(
            f"Inconclusive: one seed of {listed(lacking)} cannot show whether {best} differs from "
            f"{listed(close)} as a method."
        )
    elif close:
        sentences.append(
            f"Inconclusive: these seeds and episodes cannot tell {best} from {listed(close)}."
        )
    return sentences


def _objections(comparison: Comparison, evidence: Evidence) -> list[str]:
    """Say what speaks against the best method, whatever its lead."""
    best, sentences = comparison.groups[0], []
    compared = {name for group in comparison.groups for name in group.members}
    rivals = [checkpoint for checkpoint in evidence.checkpoints if checkpoint.name in compared]
    seeds = [checkpoint for checkpoint in rivals if checkpoint.name in best.members]
    if all(skill_flags(seed.metrics, "shared_f") for seed in seeds):
        sentences.append(
            f"Even {best.name} predicts no better than guessing the average or that nothing "
            "changes, so the order means nothing."
        )
    elif faulty := {seed.name: faults for seed in seeds if (faults := faults_of(seed, rivals))}:
        name, faults = next(iter(faulty.items()))
        sentences.append(
            f"Beware of {best.name}, which has a fault in {len(faulty)} of "
            f"{counted(len(seeds), 'seed')}. In {name}, {joined([x.clause for x in faults])}."
        )
    if comparison.repeats_seeds:
        sentences.append("That may be wrong; see the caveat repeated_seeds.")
    if unscored := comparison.unscored:
        sentences.append(
            f"The comparison leaves out {counted(len(unscored), 'seed')} without a score, "
            f"which may flatter a method: {listed(unscored)}."
        )
    return sentences


def _best_player(comparison: Comparison, returns: Mapping[str, float]) -> list[str]:
    """Name another method if it has a higher mean return than the one that predicts best."""
    means = {
        group.name: fmean(returns[name] for name in group.members)
        for group in comparison.groups
        if returns.keys() >= set(group.members)
    }
    best, player = comparison.groups[0].name, max(means, key=means.__getitem__, default="")
    if best not in means or means[best] == means[player]:
        return []
    return [
        f"{player} has the highest mean return, {shown_return(means[player])}, while {best} earned "
        f"{shown_return(means[best])}; test that with opf study --metric return."
    ]


def method_verdict(comparison: Comparison, evidence: Evidence) -> Verdict:
    """Say whether the method with the lowest mean `shared_f` is ahead of all the others."""
    best = comparison.groups[0].name
    pairs = [pair for pair in comparison.ratios if pair.better == best]
    single = [group.name for group in comparison.groups if len(group.members) == 1]
    is_ahead = all(pair.differs for pair in pairs)
    objections = _objections(comparison, evidence)
    certainty = [*map(_figures, pairs[:3]), *_what_varies(comparison, single)]
    if evidence.units is None:
        certainty.append("The paper protocol allows far too little for the episodes.")
    next_steps = []
    if not has_interval(pairs[0].ratio):
        next_steps.append("Score at least 32 episodes, with the default --resamples.")
    elif not is_ahead:
        next_steps.append("Train more seeds of each method, at least three and better five.")
    keep = _findings(best, pairs, single) + objections + _best_player(comparison, evidence.returns)
    return Verdict(
        conclusive=is_ahead and not objections,
        keep=keep,
        certainty=certainty,
        next_steps=next_steps,
    )
