"""Rank correlations across checkpoints, and how well each metric tracks known returns."""

import math
from typing import Any

import jax
import numpy as np

from opf_jax.kernel.statistics.ranks import (
    RankInterval,
    centred_ranks,
    leave_one_out,
    partial_spearman,
    spearman_interval,
)
from opf_jax.kernel.statistics.selection import LEVEL
from opf_jax.results.conclusions import Correlation, Finding, Samples, Tracking
from opf_jax.results.metrics import METRICS
from opf_jax.results.records import as_estimate, as_float, as_floats, has_interval

_PERMUTATIONS = 9999


def exact_order(values: np.ndarray) -> np.ndarray:
    """Replace values by small whole numbers in the same order, so that float32 makes no ties."""
    _, places = np.unique(values, return_inverse=True)
    return np.where(np.isnan(values), np.nan, places).astype(np.float32)


@jax.jit
def _correlate(samples: jax.Array, against: jax.Array) -> tuple[RankInterval, jax.Array]:
    def of_one_metric(own: jax.Array) -> tuple[RankInterval, jax.Array]:
        values, resampled = own[:, 0], own[:, 1:]
        return spearman_interval(values, resampled, against), leave_one_out(values, against)

    return jax.lax.map(of_one_metric, samples)


def correlations(samples: Samples, against: np.ndarray) -> dict[str, Correlation]:
    """Correlate each metric with `against` [C]."""
    width = max(table.shape[1] for table in samples.values())
    padded = [
        np.pad(table, [(0, 0), (0, width - table.shape[1])], constant_values=np.nan)
        for table in samples.values()
    ]
    rho, left_out = jax.device_get(_correlate(np.stack(padded), exact_order(against)))
    return {
        name: Correlation(
            rho=as_estimate(rho.value[index], rho.low[index], rho.high[index]),
            p_negative=as_float(rho.p_negative[index]),
            leave_one_out=as_floats(left_out[index]),
            count=int((~np.isnan(table[:, 0]) & ~np.isnan(against)).sum()),
        )
        for index, (name, table) in enumerate(samples.items())
    }


def partial_correlations(
    samples: Samples, against: np.ndarray, given: Any = None, group: Any = None
) -> dict[str, float]:
    """Correlate each metric with `against`, after removing what `given` and `group` explain."""
    if not samples:
        return {}
    of_each_metric = jax.vmap(partial_spearman, in_axes=(0, None, None, None))
    values = np.stack([table[:, 0] for table in samples.values()])
    found = of_each_metric(values, exact_order(against), given, group)
    return dict(zip(samples, as_floats(found), strict=True))


def _permutation_p(values: np.ndarray, returns: np.ndarray) -> float:
    """Find how often shuffled returns correlate as strongly. This is the doubt from few models."""
    known = ~np.isnan(values) & ~np.isnan(returns)
    value_ranks, return_ranks = centred_ranks(np, values[known], returns[known])
    shuffled = np.random.default_rng(0).permuted(np.tile(return_ranks, (_PERMUTATIONS, 1)), axis=1)
    as_strong = np.abs(shuffled @ value_ranks) >= abs(return_ranks @ value_ranks) - 1e-9
    return as_float((1 + as_strong.sum()) / (1 + _PERMUTATIONS))


def _return_lost(errors: np.ndarray, returns: np.ndarray, top: int) -> float:
    """Give the best return, less the best among the `top` checkpoints with the lowest error."""
    scored = np.flatnonzero(~np.isnan(errors))
    picks = scored[np.argsort(errors[scored], kind="stable")[:top]]
    return as_float(np.nanmax(returns) - returns[picks].max()) if len(picks) else math.nan


def _finding(name: str, correlation: Correlation, p_permutation: float) -> Finding:
    rho = correlation.rho
    could_be_zero = has_interval(rho) and rho.low <= 0 <= rho.high
    if could_be_zero or not p_permutation < LEVEL:
        return "inconclusive"
    rises_with_return = rho.value > 0
    return "tracks" if rises_with_return == METRICS[name].higher_is_better else "misleads"


def judged_metrics(samples: Samples) -> dict[str, np.ndarray]:
    """Keep the models' own metrics that differ between them."""

    def varies(table: np.ndarray) -> bool:
        return len(np.unique(table[np.isfinite(table[:, 0]), 0])) > 1

    return {
        name: table
        for name, table in samples.items()
        if name in METRICS and METRICS[name].describes_model and varies(table)
    }


def track_returns(samples: Samples, returns: np.ndarray, can_find: bool) -> dict[str, Tracking]:
    """Judge how well each of these metrics tracks the returns [C], if a finding can be made."""
    if not samples or np.isnan(returns).all():
        return {}
    tracking = {}
    for name, correlation in correlations(samples, returns).items():
        values = samples[name][:, 0]
        errors = -values if METRICS[name].higher_is_better else values
        has_rho = not math.isnan(correlation.rho.value)
        p_permutation = _permutation_p(errors, returns) if has_rho else math.nan
        tracking[name] = Tracking(
            correlation=correlation,
            p_permutation=p_permutation,
            lost_by_top_1=_return_lost(errors, returns, 1),
            lost_by_top_3=_return_lost(errors, returns, 3),
            finding=_finding(name, correlation, p_permutation) if can_find else "inconclusive",
        )
    return tracking
