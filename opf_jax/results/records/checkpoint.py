"""What was measured of one checkpoint. A number that does not exist is NaN."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from opf_jax.errors import Flag
from opf_jax.kernel.statistics.binomial import binomial_interval
from opf_jax.kernel.statistics.bootstrap import Estimate

Screened = Literal["kept", "dropped"]
MISSING = Estimate(math.nan, math.nan, math.nan)


def as_float(value: Any) -> float:
    """Return a scalar as the float that JSON will hold, so that a stored result equals a fresh one.

    A float32 keeps its own shortest digits, -0.0 becomes 0.0, and an infinity becomes NaN.
    """
    scalar = np.asarray(value)
    return float(str(scalar)) + 0.0 if math.isfinite(scalar) else math.nan


def as_floats(values: Any) -> tuple[float, ...]:
    return tuple(as_float(value) for value in np.asarray(values))


def as_estimate(value: Any, low: Any = math.nan, high: Any = math.nan) -> Estimate:
    return Estimate(as_float(value), as_float(low), as_float(high))


def has_interval(estimate: Estimate) -> bool:
    return not (math.isnan(estimate.low) or math.isnan(estimate.high))


@dataclass(frozen=True)
class Curve:
    """Some metrics at each of several horizons."""

    horizons: Sequence[int]
    values: Mapping[str, Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class ProbeFit:
    """The probe of one observable: its R², its penalty, and the model's error through it."""

    r2: float
    strength: float
    error: float


@dataclass(frozen=True, kw_only=True)
class ProbeSamples:
    """What `restricted_f` is recomputed from, once every model's R² [O] is known."""

    r2: np.ndarray
    squared_errors: Mapping[str, np.ndarray]  # [1+R, O], by the prefix of the metrics
    all_episodes_errors: Mapping[str, np.ndarray]  # [1+R′, O], the same on all episodes


@dataclass(frozen=True, kw_only=True)
class Scored:
    """A model's scores on some episodes.

    Attributes:
        metrics: Each metric's estimate.
        samples: Each metric's values [1+R]. A metric without resamples is absent.
        all_episodes: Each of the model's own metrics [1+R′] on both halves, if intervals use them.
        functionals: The error of each member of `full_f` that is not constant.
        directions: The number of principal directions among those members.
        control_anchors: The number of evaluated anchors that the controls ran the model on again.
        total_episodes: The number of episodes in both halves.
        episode_numbers: The labels of the episodes that were evaluated on.
        episode_errors: The headline metrics within each of those episodes.
        reward_spread: The SD of the logged rewards, or 0 if that is not known.
        settings: All that a rerun needs.
    """

    metrics: Mapping[str, Estimate]
    samples: Mapping[str, np.ndarray]
    all_episodes: Mapping[str, np.ndarray]
    functionals: Mapping[str, float]
    directions: int
    fit_anchors: int
    evaluated_anchors: int
    control_anchors: int | None
    total_episodes: int | None
    episode_numbers: Sequence[Any]
    episode_errors: Mapping[str, Sequence[float]]
    curve: Curve | None = None
    probes: Mapping[str, ProbeFit] | None = None
    probe_samples: ProbeSamples | None = None
    reward_spread: float = 0
    parameters: int | None = None
    flags: tuple[Flag, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class RegretScores:
    """A model's regret on some candidates.

    Attributes:
        elites: The number of candidates behind `elite_regret`, or the fewest if the starts differ.
        chosen: The model's pick at each start of a table.
    """

    metrics: Mapping[str, Estimate]
    samples: Mapping[str, np.ndarray]
    elites: int | None = None
    curve: Curve | None = None
    chosen: Mapping[str, str] | None = None
    flags: tuple[Flag, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)


def are_successes(returns: Sequence[float]) -> bool:
    """Say whether each return is 1 or 0, so that their mean is a success rate."""
    return set(returns) <= {0, 1}


@dataclass(frozen=True)
class Return:
    """A checkpoint's mean return, with its standard error if that is known.

    A success rate also has the outcome of each episode, as `successes`. Where several checkpoints
    have played the same starts, `paired_error` leaves out the luck that they share.
    """

    mean: float
    standard_error: float | None = None
    successes: tuple[int, ...] = ()
    paired_error: float | None = None

    @classmethod
    def of_episodes(cls, returns: Sequence[float] | np.ndarray) -> "Return":
        error = math.nan
        if len(returns) > 1:
            error = np.std(returns, ddof=1) / math.sqrt(len(returns))
        return cls(as_float(np.mean(returns)), as_float(error))

    @classmethod
    def of_successes(cls, outcomes: Sequence[float]) -> "Return":
        return replace(cls.of_episodes(outcomes), successes=tuple(map(int, outcomes)))

    @classmethod
    def on_shared_starts(cls, returns: Sequence[Sequence[float]]) -> list["Return"]:
        """Summarise the returns [C, E] of checkpoints that have all played the same E starts."""
        summary = cls.of_successes if all(map(are_successes, returns)) else cls.of_episodes
        count = len(returns)
        if count < 2:
            return list(map(summary, returns))
        leads = np.subtract(returns, np.mean(returns, axis=0)) * math.sqrt(count / (count - 1))
        return [
            replace(summary(earned), paired_error=cls.of_episodes(lead).standard_error)
            for earned, lead in zip(returns, leads, strict=True)
        ]

    @property
    def interval(self) -> tuple[float, float] | None:
        """Return the binomial interval of a success rate."""
        outcomes = self.successes
        return binomial_interval(sum(outcomes), len(outcomes)) if outcomes else None


@dataclass(frozen=True)
class Failed:
    """Why a piece of work has no result. A fault in code comes with its traceback."""

    cause: str
    traceback: str | None = None


@dataclass(frozen=True, kw_only=True)
class CheckpointResult:
    """All that a run found out about one checkpoint. Its scores or its regret may fail alone.

    `copies` names the checkpoints that are the same model, and so have no row of their own.
    `screened` is set if it was scored only on thinned anchors, and says whether it was kept.
    """

    name: str
    location: str | None = None
    step: int | None = None
    scored: Scored | None = None
    regret: RegretScores | None = None
    known_return: Return | None = None
    failed: Failed | None = None
    copies: tuple[str, ...] = ()
    screened: Screened | None = None

    @property
    def _results(self) -> list[Scored | RegretScores]:
        return [result for result in (self.scored, self.regret) if result is not None]

    @property
    def metrics(self) -> dict[str, Estimate]:
        return {
            name: estimate for result in self._results for name, estimate in result.metrics.items()
        }

    @property
    def samples(self) -> dict[str, np.ndarray]:
        return {
            name: samples for result in self._results for name, samples in result.samples.items()
        }

    @property
    def flags(self) -> tuple[Flag, ...]:
        flags = [Flag("failed", self.failed.cause)] if self.failed else []
        for result in self._results:
            flags += result.flags
        return tuple(dict.fromkeys(flags))

    def return_and_error(self) -> tuple[float, float]:
        """Return the mean return and its noise against the others, or NaN for what is unknown."""
        known = self.known_return or Return(math.nan)
        error = known.standard_error if known.paired_error is None else known.paired_error
        return known.mean, math.nan if error is None else error

    def estimate(self, metric: str) -> Estimate:
        for result in self._results:
            if metric in result.metrics:
                return result.metrics[metric]
        return MISSING

    def value(self, metric: str) -> float:
        return self.estimate(metric).value
