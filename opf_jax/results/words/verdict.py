"""A sweep's verdict in plain words: what to keep, how sure that is, and what would settle it.

Each checkpoint also gets a few words on why it trails the best.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from opf_jax.errors import joined, listed
from opf_jax.results.records.checkpoint import CheckpointResult, has_interval
from opf_jax.results.records.conclusions import Comparison, Ranking, Ratio, Tracking, Verdict
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.words.correlations import ceiling_sentences, correlation_sentences
from opf_jax.results.words.faults import FAULTS_OF_SPREAD, Fault, faults_of, flagged_faults
from opf_jax.results.words.flags import skill_flags
from opf_jax.results.words.numbers import shown, shown_return

ENOUGH_EPISODES = 32
SCALE = "lower is better and 1 is no better than guessing the average"
_LENGTH = 5  # Further next steps go into the details once the verdict has so many sentences.
_MOST_GROWTH = 16  # Nobody is advised to record more than this many times their episodes.
_REASONS = {
    "collapsed": "collapsed encoder",
    "non_finite": "NaN or inf",
    "worse_than_mean": "no better than the mean",
    "no_better_than_persistence": "no better than no change",
}
_PARTS_OF_FULL_F = {
    "reward_slice": "reward",
    "value_slice": "reward and value",
    "geometry": "the latent state",
}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """All that a verdict rests on. `units` counts the resampled episodes, if there are any.

    If the sweep `was_raced`, the race says what to keep, and the predictions are only described.
    """

    checkpoints: Sequence[CheckpointResult]
    ranking: Ranking
    tracking: Mapping[str, Tracking]
    comparison: Comparison | None
    units: int | None
    rho_ceiling: float
    was_raced: bool
    share_episodes: bool

    @property
    def metric(self) -> str:
        return self.ranking.metric

    @property
    def is_on_a_bank(self) -> bool:
        return "bank" in METRICS[self.metric].needs

    @property
    def best_score(self) -> str:
        """Describe the best checkpoint's score, as in "the lowest error"."""
        return f"highest {self.metric}" if METRICS[self.metric].higher_is_better else "lowest error"

    @property
    def scored(self) -> list[int]:
        """List the positions of the checkpoints that have a score, best first."""
        values = [checkpoint.value(self.metric) for checkpoint in self.checkpoints]
        return [index for index in self.ranking.order if not math.isnan(values[index])]

    @property
    def best(self) -> CheckpointResult:
        return self.checkpoints[self.ranking.order[0]]

    @property
    def episodes(self) -> int:
        """Count the episodes of both halves. A stored sweep may know only those of one."""
        if self.is_on_a_bank:
            return self.units or 0
        total = self.best.scored.total_episodes if self.best.scored else None
        return total or 2 * (self.units or 0)

    @property
    def kept(self) -> list[int]:
        """List the positions of the shortlist, best first. Without one, nothing is ruled out."""
        members = self.ranking.shortlist
        return [index for index in self.scored if members is None or index in members]

    @property
    def returns(self) -> dict[str, float]:
        """Return the known mean returns, by the checkpoints' names."""
        return {x.name: x.known_return.mean for x in self.checkpoints if x.known_return}

    @property
    def best_plays_best(self) -> bool:
        returns = self.returns
        return len(returns) > 1 and returns.get(self.best.name) == max(returns.values())

    @cached_property
    def faults(self) -> dict[int, list[Fault]]:
        """Return the faults of the kept checkpoints that have any, by position and best first."""
        found = {index: faults_of(self.checkpoints[index], self.checkpoints) for index in self.kept}
        return {index: faults for index, faults in found.items() if faults}

    @cached_property
    def fallback(self) -> CheckpointResult | None:
        """Return the best checkpoint that is skilled and has no fault, if a kept one has any.

        Real returns outweigh a fault, so there is none to fall back on after they have spoken.
        """
        is_vindicated = self.best_plays_best and self.ranking.order[0] in self.faults
        is_by_play = "play" in METRICS[self.metric].needs  # Playing has shown what a fault costs.
        if self.was_raced or is_vindicated or is_by_play or not self.faults:
            return None
        candidates = (self.checkpoints[index] for index in self.scored)
        return next(filter(self._can_stand_in, candidates), None)

    def _can_stand_in(self, candidate: CheckpointResult) -> bool:
        """Screening skips the checks for faults, and `crps_f` already counts a wrong spread."""
        is_outdone = any(
            set(faults) <= FAULTS_OF_SPREAD
            and self.checkpoints[index].value("crps_f") < candidate.value("crps_f")
            for index, faults in self.faults.items()
        )
        if candidate.screened or is_outdone:
            return False
        return self.is_skilled(candidate) and not faults_of(candidate, self.checkpoints)

    @property
    def is_on_one_sample(self) -> bool:
        codes = {flag.code for checkpoint in self.checkpoints for flag in checkpoint.flags}
        return "one_sample" in codes and not self.is_on_a_bank

    @property
    def advised(self) -> list[int]:
        """List the kept checkpoints, less those with a fault if there is a sound one to take."""
        return [index for index in self.kept if not (self.fallback and index in self.faults)]

    @property
    def has_skill(self) -> bool:
        return self.is_skilled(self.best)

    def is_skilled(self, checkpoint: CheckpointResult) -> bool:
        """Return whether a checkpoint beats the trivial predictors on the metric's F."""
        if self.is_on_a_bank:
            estimate = checkpoint.estimate(self.metric)
            return bool((estimate.low if has_interval(estimate) else estimate.value) > 0)
        is_an_f_itself = {"probe", "functionals"} & set(METRICS[self.metric].needs)
        name, samples = self.metric if is_an_f_itself else "full_f", None
        if checkpoint.scored and "crps_f" in checkpoint.metrics:
            samples = checkpoint.scored.settings.get("samples")
        return not skill_flags(checkpoint.metrics, name, samples)


def _why_inconclusive(evidence: Evidence) -> str | None:
    count, best = len(evidence.scored), evidence.best.name
    if count == 1:
        return f"{best} is the only checkpoint with a score, so there is nothing to choose between"
    if evidence.is_on_one_sample:
        return (
            f"{best} has the lowest error on one sample of each rollout, but that favours an "
            "overconfident model"
        )
    if not evidence.has_skill and evidence.is_on_a_bank:
        return f"even the best checkpoint, {best}, may order plans no better than chance"
    if not evidence.has_skill:
        return (
            f"even the best checkpoint, {best}, predicts no better than guessing the average or "
            "that nothing changes, so the order means nothing"
        )
    if evidence.ranking.shortlist is None:
        return f"{best} has the {evidence.best_score}, but with no interval its lead may be chance"
    if not evidence.advised:
        return f"{best} has the {evidence.best_score}, but other evidence speaks against it"
    if len(evidence.advised) == count:
        everyone = "both checkpoints" if count == 2 else f"all {count} checkpoints"
        if evidence.was_raced:
            return f"these episodes cannot separate the {count} checkpoints"
        return f"keep {everyone} for now, because these episodes cannot separate them"
    return None


def _choice(evidence: Evidence) -> str:
    names = [evidence.checkpoints[index].name for index in evidence.advised]
    count = len(evidence.scored)
    dropped = count - len(evidence.kept)
    subject = "Another" if evidence.fallback else "The other"
    others = f" {subject} one predicts" if dropped == 1 else f" {subject} {dropped} predict"
    others = f"{others} clearly worse." if dropped else ""
    if evidence.was_raced:
        return f"The best predictions come from {listed(names)}.{others}"
    if len(names) == 1:
        return f"Keep {names[0]}.{others}"
    return f"Keep {len(names)} of the {count} checkpoints: {listed(names)}.{others}"


def _objections(evidence: Evidence) -> list[str]:
    """Name the faults of the best checkpoint that has any, and what to keep in its place."""
    if not evidence.faults or not evidence.has_skill:
        return []
    (first, faults), *others = evidence.faults.items()
    clauses = joined([fault.clause for fault in faults])
    sentences = [f"Beware of {evidence.checkpoints[first].name}: {clauses}."]
    if others:
        names = [evidence.checkpoints[index].name for index, _ in others]
        sentences.append(f"The ranking also names faults of {listed(names, 3)}.")
    if evidence.fallback and not evidence.advised:
        sentences.append(
            f"Keep {evidence.fallback.name}, the best checkpoint without such a fault."
        )
    return sentences


def _on_samples(evidence: Evidence) -> list[str]:
    """Warn that any error but `crps_f` favours a model whose samples spread too little."""
    if evidence.metric == "crps_f" or evidence.is_on_a_bank or len(evidence.scored) == 1:
        return []
    sampled = [x for x in evidence.checkpoints if not math.isnan(x.value("crps_f"))]
    best = min(sampled, key=lambda checkpoint: checkpoint.value("crps_f"), default=evidence.best)
    if best is evidence.best:
        return []
    return [f"Counting the samples' spread too, {best.name} is best; rank with --metric crps_f."]


def best_player(evidence: Evidence) -> list[str]:
    """Name the checkpoint with the highest known return, which outweighs any prediction error."""
    returns = evidence.returns
    if len(returns) < 2:
        return []
    player, best = max(returns, key=lambda name: returns[name]), evidence.best.name
    if evidence.best_plays_best:
        return [f"{best} has the {evidence.best_score}, and also the highest known return."]
    against = "has no known return"
    if best in returns:
        against = f"earned {shown_return(returns[best])}"
    is_kept = any(evidence.checkpoints[index].name == player for index in evidence.kept)
    is_kept |= evidence.fallback is not None and evidence.fallback.name == player
    advice = ""
    if not (is_kept or evidence.was_raced):
        advice = f" Keep {player} too, since return is what counts."
    return [
        f"{player} has the highest known return, {shown_return(returns[player])}, while {best}, "
        f"with the {evidence.best_score}, {against}.{advice}"
    ]


def _best_figures(evidence: Evidence) -> str:
    estimate = evidence.best.estimate(evidence.metric)
    figures = shown(estimate.value)
    if has_interval(estimate):
        figures += f" (95% interval {shown(estimate.low)} to {shown(estimate.high)})"
    if evidence.is_on_a_bank:
        scale = "where 1 is the true order of the plans and 0 is a random one"
        return f"The {evidence.metric} of {evidence.best.name} is {figures}, {scale}."
    scale = ""
    if METRICS[evidence.metric].is_operator_error:
        scale = f", where {SCALE}"
    elif evidence.metric == "crps_f":
        coverage = evidence.best.value("coverage")
        scale = f", and the central 90% of its samples hold {coverage:.0%} of the true values"
    return f"The error {evidence.metric} of {evidence.best.name} is {figures}{scale}."


def sample_sentences(episodes: int) -> list[str]:
    """Say what an interval from so many episodes cannot allow for."""
    too_few = (
        f"With only {episodes} episodes the interval is often too narrow; use at least "
        f"{ENOUGH_EPISODES}, or {2 * ENOUGH_EPISODES} if some episodes fail."
    )
    rare = (
        f"Kinds of episode rarer than about 1 in {max(2, round(episodes / 3))} may be missing from "
        f"these {episodes}, and the interval cannot allow for them."
    )
    return [too_few, rare] if episodes < ENOUGH_EPISODES else [rare]


def _reliability(evidence: Evidence, is_conclusive: bool) -> list[str]:
    """Say how far the intervals and the shortlist hold, with what matters most first."""
    if evidence.ranking.shortlist is None:
        return []
    if evidence.units is None:
        return [
            "The paper protocol treats the steps of an episode as independent, so its intervals "
            "are far too narrow and it rules out too many checkpoints."
        ]
    sentences = sample_sentences(evidence.episodes)
    if METRICS[evidence.metric].has_fragile_interval:
        doubt = (
            f"The intervals of {evidence.metric} are often too narrow, unlike those of full_f, so "
            "the best checkpoint may be ruled out wrongly."
        )
        sentences.insert(0, doubt)
    elif is_conclusive and len(evidence.kept) < len(evidence.scored):
        odds = (
            f"The risk of having dropped the checkpoint with the truly {evidence.best_score} is "
            "usually below 5%."
        )
        sentences.insert(int(evidence.episodes < ENOUGH_EPISODES), odds)
    return sentences


def _screening(evidence: Evidence) -> list[str]:
    scored = (evidence.checkpoints[index] for index in evidence.scored)
    screened = [checkpoint.screened for checkpoint in scored if checkpoint.screened]
    if not screened:
        return []
    subject, kept = "One checkpoint was", ""
    if len(screened) > 1:
        subject, kept = f"{len(screened)} checkpoints were", f"{screened.count('kept')} of them "
    ending = f", and {kept}could not be ruled out" if "kept" in screened else ""
    return [f"{subject} only screened, on fewer starting points{ending}."]


def _ratio_sentence(pair: Ratio) -> str:
    ratio = pair.ratio
    lead = f"{pair.better} has {shown(ratio.value)} times the shared_f of {pair.worse}"
    if not has_interval(ratio):
        return f"{lead}; without an interval, that is inconclusive."
    doubt = ", which is inconclusive" if ratio.high >= 1 else ""
    return f"{lead} (95% interval {shown(ratio.low)} to {shown(ratio.high)}{doubt})."


def tracking_sentences(evidence: Evidence) -> list[str]:
    """Report on the ranking and regret metrics, and warn of customary metrics that went wrong.

    The first sentence is on the ranking metric, if that varies.
    """
    if not evidence.tracking:
        return []
    sentences = []
    for name in sorted(evidence.tracking, key=lambda name: name != evidence.metric):
        metric, tracking = METRICS[name], evidence.tracking[name]
        test = tracking.correlation_test
        went_wrong = (test.rho.value > 0) != metric.higher_is_better
        is_no_fluke = test.doubt in (None, "dependent")
        described = correlation_sentences(name, test, "return", metric.higher_is_better)
        if name == evidence.metric:
            sentences += described
        elif name in ("regret", "rank_agreement", "play_score") and test.doubt is None:
            sentences.append(described[0])
        elif metric.is_customary and went_wrong and is_no_fluke and tracking.lost_by_top_1 > 0:
            sentences.append(
                f"Choosing by {name} instead would have picked a checkpoint whose return is "
                f"{shown_return(tracking.lost_by_top_1)} below the highest."
            )
    return sentences + ceiling_sentences(evidence.rho_ceiling)


def _more_episodes(evidence: Evidence) -> list[str]:
    """Estimate the episodes that would separate the two leaders, if their gap stays as it is."""
    if evidence.ranking.shortlist is None:
        return [
            f"Score at least {ENOUGH_EPISODES} episodes, with the default --resamples, to get "
            "intervals."
        ]
    if len(evidence.kept) < 2 or evidence.units is None or evidence.fallback:
        return []
    runner_up = evidence.kept[1]
    if evidence.checkpoints[runner_up].screened:
        return []  # Its gap may be mostly the error of thinning.
    gap = evidence.ranking.gaps[runner_up]
    pair = f"{evidence.best.name} from {evidence.checkpoints[runner_up].name}"
    growth = ((gap.value - gap.low) / gap.value) ** 2 if gap.value > 0 else math.inf
    if not growth <= _MOST_GROWTH:
        return [f"Recording more episodes is unlikely to separate {pair}; they are too close."]
    needed = evidence.episodes * 2 ** max(1, math.ceil(math.log2(max(growth, 1))))
    if evidence.is_on_a_bank:
        return [
            f"A bank along {needed} episodes in place of {evidence.episodes} may separate {pair}."
        ]
    return [f"Scoring about {needed} episodes in place of {evidence.episodes} may separate {pair}."]


def _next_steps(evidence: Evidence) -> list[str]:
    if evidence.is_on_one_sample:
        return ["Add --samples 32, and if all the models sample, --metric crps_f."]
    if not evidence.has_skill:
        return ["Check that the episodes are of the model's own task, and read the caveats."]
    if len(evidence.scored) == 1:
        return ["Sweep several checkpoints on these episodes."]
    sentences = _more_episodes(evidence)
    kept = [evidence.checkpoints[index] for index in evidence.advised or evidence.kept]
    if any(checkpoint.screened for checkpoint in kept):
        sentences.append("Without --screen, full scores may rule out more of the kept checkpoints.")
    tracking = evidence.tracking.get(evidence.metric)
    if not all(checkpoint.known_return for checkpoint in kept):
        sentences.append(
            "Good predictions do not promise a high return, so let the leaders play real episodes, "
            "with --race 100 or through opf.race."
        )
    elif len(kept) > 1:
        sentences.append(
            "Choose among the kept checkpoints by return, and add --race if the returns are close."
        )
    if tracking and tracking.correlation_test.doubt in ("too_few", "chance", "dependent"):
        sentences.append(
            f"Returns of checkpoints from more training runs would show whether {evidence.metric} "
            "can stand in for playing."
        )
    return sentences


def make_verdict(evidence: Evidence) -> Verdict:
    if not evidence.scored:
        return Verdict(
            conclusive=False,
            keep=[f"Inconclusive: no checkpoint has a {evidence.metric} score."],
            certainty=[],
            next_steps=["The caveats give the causes."],
        )
    if not evidence.share_episodes:
        return Verdict(
            conclusive=False,
            keep=["Inconclusive: the scores are from different episodes, and cannot be compared."],
            certainty=[],
            next_steps=["Score all checkpoints on one held-out set."],
        )
    reason = _why_inconclusive(evidence)
    keep = [f"Inconclusive: {reason}." if reason else _choice(evidence)]
    player, details = best_player(evidence), []
    if evidence.best_plays_best and not evidence.faults:  # The returns only confirm the choice.
        player, details = [], player
    keep += _objections(evidence) + player + _on_samples(evidence)
    unscored = [
        checkpoint.name
        for checkpoint in evidence.checkpoints
        if math.isnan(checkpoint.value(evidence.metric))
    ]
    if unscored:
        keep.append(f"Ranked last, without a score: {listed(unscored)}.")
    certainty = [_best_figures(evidence)]
    if evidence.comparison and evidence.comparison.ratios:
        certainty.append(_ratio_sentence(evidence.comparison.ratios[0]))
    reliability = _reliability(evidence, is_conclusive=reason is None)
    tracking = tracking_sentences(evidence)
    certainty += reliability[:1] + tracking[:1]
    next_steps = _next_steps(evidence)
    room = max(1, _LENGTH - len(keep) - len(certainty))
    details += reliability[1:] + _screening(evidence) + tracking[1:]
    return Verdict(
        conclusive=reason is None,
        keep=keep,
        certainty=certainty,
        next_steps=next_steps[:room],
        details=details + next_steps[room:],
    )


def _furthest_behind(checkpoint: CheckpointResult, best: CheckpointResult) -> str:
    """Name the part of `full_f` on which a checkpoint is furthest behind, if there are several."""
    has_reward = best.value("reward_slice") >= 0
    parts = _PARTS_OF_FULL_F | ({} if has_reward else {"value_slice": "value"})
    ratios = {
        label: checkpoint.value(name) / best.value(name)
        for name, label in parts.items()
        if best.value(name) > 0 and checkpoint.value(name) > 0
    }
    if len(ratios) < 2:
        return ""
    worst = max(ratios, key=lambda label: ratios[label])
    return f", most on {worst} ({shown(ratios[worst])}×)"


def diagnose(checkpoints: Sequence[CheckpointResult], ranking: Ranking, index: int) -> str:
    """Say in a few words why one checkpoint trails the best, or what faults a leader has."""
    checkpoint, best, metric = checkpoints[index], checkpoints[ranking.order[0]], ranking.metric
    if checkpoint.failed:
        return "not scored"
    codes = {flag.code for flag in checkpoint.flags}
    reasons = [reason for code, reason in _REASONS.items() if code in codes]
    is_a_leader = checkpoint is best or index in (ranking.shortlist or ())
    faults = faults_of(checkpoint, checkpoints) if is_a_leader else flagged_faults(checkpoint)
    reasons += dict.fromkeys(fault.label for fault in faults)
    if reasons or is_a_leader or best.value(metric) == 0:
        return "; ".join(reasons)
    if checkpoint.screened:  # Its error is on other anchors than the best one's.
        return "ruled out by screening"
    if METRICS[metric].higher_is_better:
        gap = best.value(metric) - checkpoint.value(metric)
        return "" if math.isnan(gap) else f"{shown(gap, '.2g')} below the best {metric}"
    ratio = checkpoint.value(metric) / best.value(metric)
    if math.isnan(ratio):
        return ""
    detail = _furthest_behind(checkpoint, best) if metric == "full_f" else ""
    return f"{shown(ratio)}× the best error{detail}"
