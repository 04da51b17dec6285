"""From true and predicted costs to the record of a model's regret.

A bank has a few hundred choices, which NumPy judges in less time than JAX needs to compile.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opf_jax.errors import Flag, InputError
from opf_jax.files.names import natural
from opf_jax.kernel.plan import MIN_EPISODES
from opf_jax.kernel.statistics.bootstrap import TAIL, draw_counts
from opf_jax.kernel.statistics.regret import (
    ELITES,
    Regret,
    one_choice,
    regret_interval,
    resampled_means,
)
from opf_jax.results.across.ranking import stack_samples
from opf_jax.results.records.checkpoint import (
    CheckpointResult,
    Curve,
    RegretScores,
    as_estimate,
    as_float,
    as_floats,
)
from opf_jax.results.records.conclusions import Reversal, Reversals
from opf_jax.results.records.metrics import REGRET_METRICS

MAX_REVERSALS = 1000
_COMPARE_SIZES = ("mse", "certified")  # These subtract a predicted cost from a true one.


class Resampling(NamedTuple):
    """The resamples of the starts, which every model of a run shares."""

    unit: np.ndarray  # [B], each start's column of `counts`
    counts: np.ndarray  # [R, U]

    @classmethod
    def of(cls, labels: np.ndarray, resamples: int, seed: int) -> "Resampling":
        """Resample the starts, of which those with the same label move together."""
        distinct, unit = np.unique(labels, return_inverse=True)
        drawn = resamples if len(distinct) >= MIN_EPISODES else 0
        return cls(unit, draw_counts(np.random.default_rng(seed), len(distinct), drawn))

    @property
    def num_units(self) -> int:
        return self.counts.shape[1]


def _num_elites(candidates: int) -> int:
    """Return how many candidates `elite_regret` averages over.

    If the elites are more than half of the candidates, any model shares some with the true best,
    and if they are all of them, every model is perfect. So of few candidates, a tenth are elites.
    """
    return ELITES if candidates >= 2 * ELITES else max(1, candidates // 10)


def _judge(true: np.ndarray, predicted: np.ndarray) -> Regret:
    with np.errstate(invalid="ignore", over="ignore"):
        return one_choice(np, _num_elites(len(true)), true, predicted)


def _interval_flags(regret: float, units: int, unit_name: str) -> list[Flag]:
    if units < MIN_EPISODES:
        message = f"With fewer than {MIN_EPISODES} {unit_name} there is no interval."
        return [Flag("no_interval", message)]
    if regret == 0:
        message = (
            f"No regret was seen in {units} {unit_name}, so the interval is [0, 0]; the data still "
            f"allow regret in up to {1 - TAIL ** (1 / units):.0%} of them."
        )
        return [Flag("zero_regret", message)]
    return []


def regret_on_bank(
    true: np.ndarray, predicted: np.ndarray, resampling: Resampling, *, same_units: bool = True
) -> RegretScores:
    """Judge predicted costs [B, Q, S] by the true ones [B, Q, H], at every step of the model.

    Costs that are not in the `same_units` are judged only by their order.
    """
    names = [name for name in REGRET_METRICS if same_units or name not in _COMPARE_SIZES]
    horizon = true.shape[-1]
    rows_per_step = horizon // predicted.shape[-1]
    horizons = np.arange(rows_per_step, horizon + 1, rows_per_step)
    flags = []
    if not np.isfinite(predicted).all():
        predicted = np.full_like(predicted, np.nan)
        flags.append(Flag("non_finite", "No regret: the model's predicted costs hold NaN or inf."))
    elif not np.ptp(predicted[..., -1], axis=1).any():
        message = "The model gives all candidates one cost, so it chooses the first: at random."
        flags.append(Flag("constant_costs", message))
    true = true[..., horizons - 1].astype(np.float32)
    starts, candidates, steps = true.shape
    values = np.empty((starts, len(names), steps), np.float32)
    for start, step in np.ndindex(starts, steps):
        choice = _judge(true[start, :, step], predicted[start, :, step])
        values[start, :, step] = [getattr(choice, name) for name in names]
    means = resampled_means(values, resampling.unit, resampling.counts)
    by_step = dict(zip(names, means, strict=True))
    samples = {name: table[-1] for name, table in by_step.items()}
    units = resampling.num_units
    metrics = {name: as_estimate(*regret_interval(row, units)) for name, row in samples.items()}
    flags += _interval_flags(metrics["regret"].value, units, "source episodes")
    curve = {name: as_floats(table[:, 0]) for name, table in by_step.items()}
    return RegretScores(
        metrics=metrics,
        samples=samples,
        elites=_num_elites(candidates),
        curve=Curve(horizons.tolist(), curve),
        flags=tuple(flags),
    )


class NamedChoice(NamedTuple):
    """One choice among named candidates, of which `elites` count towards `elite_regret`."""

    chosen: str
    elites: int
    metrics: dict[str, float]


def choose(true: Mapping[str, float], predicted: Mapping[str, float]) -> NamedChoice:
    """Judge one choice in float64. A tie goes to the first name in sorted order."""
    unmatched = sorted(true.keys() ^ predicted.keys())
    if unmatched:
        raise InputError(
            f"The candidates must match, but {unmatched[0]!r} has only one of its two costs."
        )
    if not true:
        raise InputError("There are no candidates; give at least one.")
    names = sorted(true)
    costs = {}
    for side, given in {"true": true, "predicted": predicted}.items():
        costs[side] = np.array([given[name] for name in names], float)
        not_finite = ~np.isfinite(costs[side])
        if not_finite.any():
            raise InputError(f"The {side} cost of {names[not_finite.argmax()]!r} is not finite.")
    regret = _judge(costs["true"], costs["predicted"])
    metrics = {name: as_float(getattr(regret, name)) for name in REGRET_METRICS}
    return NamedChoice(names[regret.chosen], _num_elites(len(names)), metrics)


def regret_on_table(choices: Mapping[str, NamedChoice], resampling: Resampling) -> RegretScores:
    """Average one model's choices, which are given by the names of their starts."""
    starts = sorted(choices, key=natural)
    values = np.array([list(choices[start].metrics.values()) for start in starts])
    samples = resampled_means(values, resampling.unit, resampling.counts)
    intervals = regret_interval(samples, resampling.num_units)
    in_float64 = np.ma.masked_invalid(values).mean(0).filled(math.nan)
    estimates = map(as_estimate, in_float64, intervals.low, intervals.high)
    metrics = dict(zip(REGRET_METRICS, estimates, strict=True))
    flags = _interval_flags(metrics["regret"].value, len(starts), "starts")
    return RegretScores(
        metrics=metrics,
        samples=dict(zip(REGRET_METRICS, samples, strict=True)),
        elites=min(choice.elites for choice in choices.values()),
        chosen={start: choices[start].chosen for start in starts},
        flags=tuple(flags),
    )


def find_reversals(models: Sequence[CheckpointResult], units: int) -> Reversals:
    """Find the pairs of models in which the lower MSE has the higher regret, widest gap first."""
    mse = np.array([model.value("mse") for model in models])
    regret = np.array([model.value("regret") for model in models])
    lower_mse, lower_regret = np.nonzero((mse[:, None] < mse) & (regret[:, None] > regret))
    if not len(lower_mse):
        return Reversals(count=0, widest=())
    gaps = regret[lower_mse] - regret[lower_regret]
    shown = np.argsort(-gaps, kind="stable")[:MAX_REVERSALS]
    samples = stack_samples(models)["regret"]

    def reversal(pair: int) -> Reversal:
        first, second = lower_mse[pair], lower_regret[pair]
        _, low, high = regret_interval(samples[first] - samples[second], units)
        return Reversal(
            lower_mse=models[first].name,
            lower_regret=models[second].name,
            regret_difference=as_estimate(gaps[pair], low, high),
        )

    return Reversals(count=len(gaps), widest=[reversal(pair) for pair in shown])
