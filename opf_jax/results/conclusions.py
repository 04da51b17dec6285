"""What is concluded across checkpoints. A number that does not exist is NaN."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opf_jax.errors import Flag
from opf_jax.kernel.statistics.bootstrap import Estimate
from opf_jax.results.records import Measured

Samples = Mapping[str, np.ndarray]  # It holds each metric's values [C, 1+R].
Finding = Literal["tracks", "misleads", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """The order of the checkpoints by one metric. They are given by their positions in the run.

    Attributes:
        order: The checkpoints from best to worst. Those without a score come last.
        shortlist: Those that the data cannot tell from the best, or None without resamples.
        gaps: Each checkpoint's paired difference to the best, in the run's order.
    """

    metric: str
    order: Sequence[int]
    shortlist: frozenset[int] | None
    gaps: Sequence[Estimate]


@dataclass(frozen=True, kw_only=True)
class Correlation:
    """Spearman's ρ of one metric with another quantity, over `count` checkpoints."""

    rho: Estimate
    p_negative: float
    leave_one_out: Sequence[float]
    count: int


@dataclass(frozen=True, kw_only=True)
class Tracking:
    """How well one metric tracks the return. What is lost is return, by trusting its picks.

    The loss is NaN if the return of a pick is not known.
    """

    correlation: Correlation
    p_permutation: float
    lost_by_top_1: float
    lost_by_top_3: float
    finding: Finding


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
    """The paired ratio of the better group's `shared_f` to the worse group's mean.

    `members` has each seed's own ratio. `disjoint` says whether the groups' intervals are.
    """

    better: str
    worse: str
    ratio: Estimate
    sd: float
    members: Mapping[str, Estimate]
    disjoint: bool | None


@dataclass(frozen=True)
class Comparison:
    groups: Sequence[Group]
    ratios: Sequence[Ratio]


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


@dataclass(frozen=True)
class Verdict:
    conclusive: bool
    sentences: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    """The whole result of a sweep.

    Attributes:
        diagnoses: A few words for each checkpoint on why it trails the best.
        tracking: How each metric tracks the return. It is empty if no returns are known.
        given_reward_error: Each metric's partial correlation with return, given `reward_error`.
        restricted_to: The observables of `restricted_f`, if there are probes.
    """

    checkpoints: Sequence[Measured]
    samples: Samples
    ranking: Ranking
    diagnoses: Sequence[str]
    verdict: Verdict
    tracking: Mapping[str, Tracking]
    given_reward_error: Mapping[str, float] | None
    restricted_to: Sequence[str] | None
    comparison: Comparison | None
    reversals: Reversals | None
    flags: tuple[Flag, ...]
    settings: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class RegretResult:
    """The whole result of `opf regret`."""

    models: Sequence[Measured]
    reversals: Reversals
    flags: tuple[Flag, ...]
    settings: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class StatsResult:
    """The whole result of `opf stats`."""

    against: str
    given: str | None
    group: str | None
    correlations: Mapping[str, Correlation]
    partial: Mapping[str, float]
    flags: tuple[Flag, ...]
