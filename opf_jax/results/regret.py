"""From true and predicted costs to the record of a model's regret."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.errors import Flag, InputError
from opf_jax.files.names import natural
from opf_jax.kernel.plan import MIN_EPISODES
from opf_jax.kernel.statistics.bootstrap import TAIL, Estimate, draw_counts
from opf_jax.kernel.statistics.regret import (
    ELITES,
    one_choice,
    planning_regret,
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


class Resampling(NamedTuple):
    """The resamples of the starts, which every model of a run shares."""

    unit: np.ndarray  # [B]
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


@jax.jit
def _average(values: jax.Array, resampling: Resampling) -> tuple[jax.Array, Estimate]:
    """Average `values` [B, ...] over the starts, to get samples [..., 1+R] and their estimates."""
    samples = resampled_means(values, *jax.tree.map(jnp.asarray, resampling))
    return samples, regret_interval(samples, resampling.num_units)


@jax.jit
def _metrics_by_step(true: jax.Array, predicted: jax.Array) -> jax.Array:
    """Compute each metric [B, S, M] from costs [B, Q, S]."""
    regret = planning_regret(true.swapaxes(1, 2), predicted.swapaxes(1, 2))
    return jnp.stack([getattr(regret, name) for name in REGRET_METRICS], axis=-1)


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


def regret_on_bank(true: np.ndarray, predicted: np.ndarray, resampling: Resampling) -> RegretScores:
    """Judge predicted costs [B, Q, S] by the true ones [B, Q, H], at every step of the model."""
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
    values = _metrics_by_step(true[..., horizons - 1], predicted)
    samples, estimates = jax.device_get(_average(values, resampling))
    at_horizon = zip(estimates.value[-1], estimates.low[-1], estimates.high[-1], strict=True)
    metrics = {
        name: as_estimate(*own) for name, own in zip(REGRET_METRICS, at_horizon, strict=True)
    }
    flags += _interval_flags(metrics["regret"].value, resampling.num_units, "source episodes")
    by_step = dict(zip(REGRET_METRICS, map(as_floats, estimates.value.T), strict=True))
    return RegretScores(
        metrics=metrics,
        samples=dict(zip(REGRET_METRICS, samples[-1], strict=True)),
        curve=Curve(horizons.tolist(), by_step),
        flags=tuple(flags),
    )


class NamedChoice(NamedTuple):
    """One choice among named candidates."""

    chosen: str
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
    costs: dict[str, Any] = {}
    for side, given in {"true": true, "predicted": predicted}.items():
        costs[side] = np.array([given[name] for name in names], float)
        not_finite = ~np.isfinite(costs[side])
        if not_finite.any():
            raise InputError(f"The {side} cost of {names[not_finite.argmax()]!r} is not finite.")
    with np.errstate(invalid="ignore", over="ignore"):
        regret = one_choice(np, ELITES, costs["true"], costs["predicted"])
    metrics = {name: as_float(getattr(regret, name)) for name in REGRET_METRICS}
    return NamedChoice(names[regret.chosen], metrics)


def regret_on_table(choices: Mapping[str, NamedChoice], resampling: Resampling) -> RegretScores:
    """Average one model's choices, which are given by the names of their starts."""
    starts = sorted(choices, key=natural)
    values = np.array([list(choices[start].metrics.values()) for start in starts])
    samples, estimates = jax.device_get(_average(values, resampling))
    in_float64 = np.ma.masked_invalid(values).mean(0).filled(math.nan)
    found = map(as_estimate, in_float64, estimates.low, estimates.high)
    metrics = dict(zip(REGRET_METRICS, found, strict=True))
    return RegretScores(
        metrics=metrics,
        samples=dict(zip(REGRET_METRICS, samples, strict=True)),
        chosen={start: choices[start].chosen for start in starts},
        flags=tuple(_interval_flags(metrics["regret"].value, len(starts), "starts")),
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
    sampled_gaps = samples[lower_mse[shown]] - samples[lower_regret[shown]]
    intervals = jax.device_get(regret_interval(sampled_gaps, units))
    widest = [
        Reversal(
            lower_mse=models[lower_mse[pair]].name,
            lower_regret=models[lower_regret[pair]].name,
            regret_difference=as_estimate(gaps[pair], low, high),
        )
        for pair, low, high in zip(shown, intervals.low, intervals.high, strict=True)
    ]
    return Reversals(count=len(gaps), widest=widest)
