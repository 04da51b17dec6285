"""Score a sweep's checkpoints in rounds on ever more anchors, and only the last few in full.

docs/method.md, "Screening", has the rule and its reasons.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.jobs.cache import Cache
from opf_jax.jobs.cluster import run_job
from opf_jax.jobs.score import Scoring, score_job, thinned
from opf_jax.kernel.statistics.bootstrap import sd_of_known
from opf_jax.results.across.comparison import restrict
from opf_jax.results.across.ranking import members_of, stack_all_episodes, stack_samples
from opf_jax.results.records.checkpoint import CheckpointResult, Failed, Scored, Screened
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.words.flags import FEW_RESAMPLES

_FIRST_ANCHORS = 100  # The first round evaluates at least so many anchors,
_FEWEST_PER_EPISODE = 2  # and so many in an average episode.
_GROWTH = 4  # Each round has so many times the anchors of the one before.
_CAUTION = 0.5  # The first round's shortlist widens the resamples by this share.
_REACH = 3  # More anchors may close a gap of so many SDs of its error from thinning.
_ROUNDING = 0.01  # bfloat16 moves a score by up to 0.5%, and so a gap by up to this.
_FRONT = 3  # The best so many go on at any gap: a score jumps when two directions swap places.
_SHOWN = 5

Outcomes = Sequence[Scored | Failed]
ScoreSome = Callable[[Scoring, Sequence[int]], Outcomes]  # takes the positions of checkpoints


class Screening(NamedTuple):
    """Each checkpoint's last outcome, and whether it was only screened."""

    outcomes: Outcomes
    screened: Sequence[Screened | None]


def _thinnings(scoring: Scoring) -> list[int]:
    """Return each round's thinning, without the full score's. There are at least two, or none."""
    anchors, episodes = scoring.design.evaluated_anchors, scoring.design.num_units
    most = anchors // max(_FIRST_ANCHORS, _FEWEST_PER_EPISODE * episodes)
    thinning = 2 ** max(0, most.bit_length() - 1)
    thinnings = []
    while thinning > 1:
        thinnings.append(thinning)
        thinning //= _GROWTH
    return thinnings if len(thinnings) > 1 else []


def why_not_screened(scoring: Scoring, count: int) -> str | None:
    """Say why screening `count` checkpoints would save nothing, or could not be trusted."""
    metric = scoring.options.metric
    if scoring.recording is None:
        return "latents files hold finished predictions"
    if "bank" in METRICS[metric].needs:
        return f"{metric} is measured on the bank"
    if "play" in METRICS[metric].needs:
        return f"{metric} does not use the anchors that screening thins"
    if scoring.plan.all_episodes is None or scoring.options.resamples < FEW_RESAMPLES:
        return "it needs intervals under the episode protocol"
    if not _thinnings(scoring):
        return "there are too few anchors to thin"
    return "there is only one checkpoint" if count == 1 else None


class _Standing(NamedTuple):
    """The ranking metric in one round. A checkpoint that has no value in it has NaN."""

    samples: np.ndarray  # [C, 1+R]
    all_episodes: np.ndarray  # [C, 1+R′]

    @property
    def values(self) -> np.ndarray:
        return self.samples[:, 0]

    def shortlist(self, units: int | None, spread: float) -> set[int]:
        """Return the positions of the checkpoints that the episodes cannot rule out.

        Each resample's log deviation is multiplied by `spread`.
        """

        def spread_out(samples: np.ndarray) -> np.ndarray:
            value = np.maximum(samples[:, :1], np.float32(1e-30))
            return value * (samples / value) ** spread

        known = np.flatnonzero(~np.isnan(self.values))
        samples = spread_out(self.samples[known])
        all_episodes = spread_out(self.all_episodes[known])
        return {int(known[member]) for member in members_of(samples, units, all_episodes)}

    def gaps_to(self, leader: int) -> np.ndarray:
        """Return the log ratios [C, 1+R] to the leader's error."""
        logarithms = np.log(np.maximum(self.samples, 1e-30))
        return logarithms - logarithms[leader]


def _standing(scoring: Scoring, outcomes: Outcomes, field: Sequence[int]) -> _Standing:
    """Return the standing of the `field`, from the latest outcomes of all the checkpoints."""
    checkpoints: Sequence[CheckpointResult] = [
        CheckpointResult(name=str(index), scored=outcome if isinstance(outcome, Scored) else None)
        for index, outcome in enumerate(outcomes)
    ]
    if scoring.options.probe:
        checkpoints, _ = restrict(checkpoints, scoring.described.observables, scoring.design.units)
    in_field = np.isin(np.arange(len(outcomes)), field)[:, None]
    metric, missing = scoring.options.metric, np.full((len(outcomes), 1), np.nan)
    tables = stack_samples(checkpoints), stack_all_episodes(checkpoints)
    return _Standing(*(np.where(in_field, table.get(metric, missing), np.nan) for table in tables))


def _within_reach(
    standing: _Standing, first: _Standing, shrinkage: float, rounding: float
) -> set[int]:
    """Return the positions of the checkpoints that all the anchors could put ahead of the leader.

    The `first` round's resamples vary with the choice of anchors as well as that of episodes, so
    their SD bounds its error from thinning. This round's error is `shrinkage` times that. The
    resamples do not show what the `rounding` of a lower precision may add to a gap.
    """
    leader = int(np.nanargmin(standing.values))
    with np.errstate(all="ignore"):
        error = shrinkage * sd_of_known(first.gaps_to(leader)[:, 1:])
    gaps = standing.gaps_to(leader)[:, 0]
    is_behind = np.isnan(gaps) | (gaps > _REACH * error + rounding)
    return set(np.flatnonzero(~is_behind).tolist())


def _flattered(in_full: _Standing, rounds: Sequence[_Standing]) -> set[int]:
    """Return those whose full score is far worse than a round's, if the winner is among them.

    Thinned anchors can miss rare, large errors altogether, and their resamples then miss them too.
    """
    is_flattered = np.zeros(len(in_full.values), bool)
    for standing in rounds:
        with np.errstate(all="ignore"):
            error = sd_of_known(np.log(standing.samples[:, 1:]))
        is_flattered |= in_full.values > standing.values * np.exp(_REACH * error + _ROUNDING)
    winner = np.nanargmin(in_full.values)
    return set(np.flatnonzero(is_flattered).tolist()) if is_flattered[winner] else set()


def _best_of(candidates: set[int], values: np.ndarray, most: int) -> list[int]:
    """Copies have equal values, and count once: only equal treatment shows them to be copies."""
    positions = sorted(candidates)
    best_values = np.unique(values[positions])[:most]
    return [index for index in positions if values[index] in best_values]


class Rounds:
    """The rounds of one sweep, which remember every outcome.

    Args:
        score: A function that scores some of the checkpoints with these `names` in one round.
    """

    def __init__(self, scoring: Scoring, names: Sequence[str], score: ScoreSome) -> None:
        thinnings = _thinnings(scoring)
        if scoring.options.probe:  # A probe cannot be fitted on the first round's few anchors.
            thinnings = thinnings[1:]
        self._thinned = [thinned(scoring, thinning) for thinning in thinnings]
        self._full = scoring
        self._names = names
        self._score = score
        self._scored: dict[tuple[int, int], Scored | Failed] = {}  # by thinning and position
        self._latest = list(self._outcomes(self._thinned[0], range(len(names))))
        self._first = _standing(scoring, self._latest, range(len(names)))
        self._screened: list[Screened | None] = ["dropped"] * len(names)

    def provisional_ranking(self) -> str:
        """Describe the best few of the first round."""
        values = self._first.values
        best = np.argsort(values, kind="stable")[: min(_SHOWN, np.isfinite(values).sum())]
        title = (
            f"Provisional ranking by {self._full.options.metric}, on "
            f"{self._thinned[0].design.evaluated_anchors:,} of "
            f"{self._full.design.evaluated_anchors:,} starting points:"
        )
        rows = [f"  {values[index]:#.3g}  {self._names[index]}" for index in best]
        return "\n".join([title, *(rows or ["  no checkpoint has a value"])])

    def finish(self) -> Screening:
        """Run the other rounds.

        More anchors can show that a checkpoint has no score after all, or a far worse one. Others
        may have stopped because of it, so the rounds are then decided again without it.
        """
        entrants = set(np.flatnonzero(~np.isnan(self._first.values)).tolist())
        while entrants and (misjudged := self._narrow_down(sorted(entrants))):
            entrants -= misjudged
        screened = [
            None if isinstance(outcome, Failed) else how
            for outcome, how in zip(self._latest, self._screened, strict=True)
        ]
        return Screening(self._latest, screened)

    def _outcomes(self, scoring: Scoring, field: Sequence[int]) -> Outcomes:
        if new := [index for index in field if (scoring.thinning, index) not in self._scored]:
            for index, outcome in zip(new, self._score(scoring, new), strict=True):
                self._scored[scoring.thinning, index] = outcome
        return [self._scored[scoring.thinning, index] for index in field]

    def _enter(self, scoring: Scoring, field: Sequence[int]) -> tuple[_Standing, set[int]]:
        """Score the field in a round. Return its standing, and those that have no value in it."""
        for index, outcome in zip(field, self._outcomes(scoring, field), strict=True):
            self._latest[index] = outcome
            self._screened[index] = None if scoring is self._full else "dropped"
        standing = _standing(scoring, self._latest, field)
        return standing, {index for index in field if np.isnan(standing.values[index])}

    def _narrow_down(self, field: Sequence[int]) -> set[int]:
        """Take the field through the rounds, and return any whose early scores have misled."""
        standings = []
        for number, scoring in enumerate(self._thinned):
            standing, lost = self._enter(scoring, field)
            if lost:
                return lost
            standings.append(standing)
            kept, contenders = self._judge(scoring, standing, field)
            for index in kept:
                self._screened[index] = "kept"
            field = _best_of(contenders, standing.values, self._places_after(number, len(field)))
            if len(np.unique(standing.values[field])) == 1:
                break
        in_full, lost = self._enter(self._full, field)
        return lost or _flattered(in_full, standings)

    def _judge(
        self, scoring: Scoring, standing: _Standing, field: Sequence[int]
    ) -> tuple[set[int], set[int]]:
        """Return those that may be the best, and those of them that should go on."""
        # Sampling one in k anchors without replacement adds a variance in proportion to k - 1.
        shrinkage = math.sqrt((scoring.thinning - 1) / (self._thinned[0].thinning - 1))
        rounding = _ROUNDING if any(map(self._was_rounded, field)) else 0
        kept = standing.shortlist(scoring.design.units, spread=1 + _CAUTION * shrinkage)
        contenders = _within_reach(standing, self._first, shrinkage, rounding)
        contenders.update(_best_of(kept, standing.values, _FRONT))
        if scoring is not self._thinned[-1]:  # Those kept only by caution get another round too.
            contenders |= kept - standing.shortlist(scoring.design.units, spread=1)
        return kept, kept & contenders

    def _was_rounded(self, index: int) -> bool:
        """Return whether a checkpoint's last round had a lower precision than a full score has."""
        outcome = self._latest[index]
        assert isinstance(outcome, Scored)
        return bool(outcome.settings["precision"] != self._full.options.precision)

    def _places_after(self, number: int, count: int) -> int:
        """Return how many of the `count` checkpoints in a round may go on, at most."""
        leaders, rounds_left = self._full.options.leaders, len(self._thinned) - 1 - number
        return max(leaders * 2**rounds_left, count // _GROWTH) if rounds_left else leaders


def screen(scoring: Scoring, refs: Sequence[CheckpointRef], cache: Cache) -> Screening:
    """Screen the checkpoints, and show a provisional ranking after the first round."""

    def score(this_round: Scoring, field: Sequence[int]) -> Outcomes:
        job = score_job(this_round)
        return run_job(job, [refs[index] for index in field], cache, scoring.options)

    rounds = Rounds(scoring, [ref.name for ref in refs], score)
    tqdm.write(rounds.provisional_ranking(), file=sys.stderr)
    return rounds.finish()
