"""What is concluded across checkpoints. A number that does not exist is NaN."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opf_jax.errors import Flag
from opf_jax.kernel.statistics.bootstrap import Estimate
from opf_jax.results.across.correlation_test import CorrelationTest
from opf_jax.results.across.race import Race
from opf_jax.results.across.seeds import RunLabel
from opf_jax.results.records.checkpoint import CheckpointResult, Return

Samples = Mapping[str, np.ndarray]  # each metric's values [C, 1+R]
Matrix = Mapping[str, Mapping[str, float]]
Finding = Literal["tracks", "misleads", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """The order of the checkpoints by one metric. Each is named by its position in the run.

    Attributes:
        order: The checkpoints from best to worst. Those without a score come last.
        shortlist: The checkpoints that the data cannot tell from the best; None without resamples.
        gaps: Each checkpoint's paired difference to the best, in the run's order.
    """

    metric: str
    order: Sequence[int]
    shortlist: frozenset[int] | None
    gaps: Sequence[Estimate]


@dataclass(frozen=True, kw_only=True)
class Correlation:
    """Spearman's ρ of one metric with another quantity, over `count` checkpoints.

    The interval of `rho` resamples the episodes. `correlation_test` has the interval for the
    choice of checkpoints, unless they are of several tasks.
    """

    correlation_test: CorrelationTest | None
    rho: Estimate
    p_negative: float
    leave_one_out: Sequence[float]
    count: int


@dataclass(frozen=True, kw_only=True)
class Tracking:
    """How well one metric tracks the return, and how much return trusting its picks would lose.

    The loss is NaN if the return of a pick is not known.
    """

    correlation: Correlation
    lost_by_top_1: float
    lost_by_top_3: float
    finding: Finding

    @property
    def correlation_test(self) -> CorrelationTest:
        assert self.correlation.correlation_test is not None  # A sweep is of one task.
        return self.correlation.correlation_test


@dataclass(frozen=True)
class SeedSpread:
    """The mean of a metric over a group's seeds, and its SD with the divisor n-1."""

    mean: float
    sd: float


@dataclass(frozen=True, kw_only=True)
class Group:
    """The checkpoints that are seeds of one model."""

    name: str
    members: Sequence[str]
    metrics: Mapping[str, SeedSpread]


@dataclass(frozen=True, kw_only=True)
class Ratio:
    """The paired ratio of the better group's error to the worse group's mean.

    `members` has each seed's own ratio. `disjoint` says whether the groups' intervals lie apart.
    `differs` says whether the methods do, which takes several seeds on both sides.
    """

    better: str
    worse: str
    ratio: Estimate
    differs: bool
    sd: float
    members: Mapping[str, Estimate]
    disjoint: bool | None


@dataclass(frozen=True)
class Comparison:
    """The groups in the order of their `shared_f`, and their ratios on that and `restricted_f`.

    It `is_of_methods` if the user has formed any group. `saves` names all of each group's
    checkpoints, and `unscored` the last saves that have no score.
    """

    groups: Sequence[Group]
    ratios: Sequence[Ratio]
    restricted_ratios: Sequence[Ratio]
    is_of_methods: bool
    saves: Mapping[str, Sequence[str]]
    unscored: Sequence[str]
    repeats_seeds: bool


@dataclass(frozen=True, kw_only=True)
class Reversal:
    """Two models of which the one with the lower MSE has the higher regret."""

    lower_mse: str
    lower_regret: str
    regret_difference: Estimate


@dataclass(frozen=True)
class Reversals:
    """How many pairs of models MSE and regret order differently, and the widest of them."""

    count: int
    widest: Sequence[Reversal]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Sentences on which checkpoints to keep, how sure that is, and what would settle it.

    They are about five. Whatever else there is to say is in `details`.
    """

    conclusive: bool
    keep: Sequence[str]
    certainty: Sequence[str]
    next_steps: Sequence[str]
    details: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    """The whole result of a sweep.

    Attributes:
        all_episodes: The samples on both halves, of the metrics whose intervals use them.
        diagnoses: A few words for each checkpoint on why it trails the best.
        tracking: How each metric tracks the return; empty if no returns are known.
        rho_ceiling: The strongest correlation that the noise in the returns would let one see.
        between_metrics: Spearman's ρ of every two metrics.
        given_reward_error: Each metric's partial correlation with return, given `reward_error`.
        runs: The method and the seed of each checkpoint.
        race: The race between the leaders, if there was one.
        random: The success rate of random actions, on problems that all checkpoints have played.
        restricted_to: The observables of `restricted_f`, if there are probes.
    """

    checkpoints: Sequence[CheckpointResult]
    samples: Samples
    all_episodes: Samples
    ranking: Ranking
    diagnoses: Sequence[str]
    verdict: Verdict
    tracking: Mapping[str, Tracking]
    rho_ceiling: float
    between_metrics: Matrix
    given_reward_error: Mapping[str, float] | None
    restricted_to: Sequence[str] | None
    comparison: Comparison | None
    runs: Sequence[RunLabel]
    reversals: Reversals | None
    race: Race | None
    random: Return | None = None
    flags: tuple[Flag, ...]
    settings: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class RegretResult:
    """The whole result of `opf regret`. `tracking` is empty if no returns are known."""

    models: Sequence[CheckpointResult]
    reversals: Reversals
    tracking: Mapping[str, Tracking]
    rho_ceiling: float
    flags: tuple[Flag, ...]
    settings: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class StatsResult:
    """The whole result of `opf stats`. `within_groups` has the correlations within tasks."""

    against: str
    given: str | None
    group: str | None
    correlations: Mapping[str, Correlation]
    partial: Mapping[str, float]
    within_groups: Mapping[str, CorrelationTest]
    between_metrics: Matrix
    rho_ceiling: float
    sentences: Sequence[str]
    flags: tuple[Flag, ...]
