"""Rank correlations across checkpoints, and how well each metric tracks known returns."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from opf_jax.kernel.statistics.ranks import (
    RankInterval,
    centred_ranks,
    cosine,
    leave_one_out,
    partial_spearman,
    spearman_interval,
)
from opf_jax.results.conclusions import Correlation, Finding, Matrix, Samples, Tracking
from opf_jax.results.links import Link, Series, link
from opf_jax.results.metrics import METRICS
from opf_jax.results.records import as_estimate, as_float, as_floats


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


def correlations(samples: Samples, against: np.ndarray, series: Series) -> dict[str, Correlation]:
    """Correlate each metric with `against` [C]."""
    width = max(table.shape[1] for table in samples.values())
    tables = [
        own if own.shape[1] > 1 else exact_order(own[:, 0])[:, None] for own in samples.values()
    ]
    padded = [
        np.pad(table, [(0, 0), (0, width - table.shape[1])], constant_values=np.nan)
        for table in tables
    ]
    rho, left_out = jax.device_get(_correlate(np.stack(padded), exact_order(against)))
    return {
        name: Correlation(
            link=None if series.group.any() else link(table[:, 0], against, series),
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
    values = np.stack([exact_order(table[:, 0]) for table in samples.values()])
    given = None if given is None else exact_order(given)
    found = of_each_metric(values, exact_order(against), given, group)
    return dict(zip(samples, as_floats(found), strict=True))


def between_metrics(samples: Samples) -> Matrix:
    """Correlate every two metrics, over the checkpoints that have both."""
    matrix = {name: dict.fromkeys(samples, 1.0) for name in samples}
    for first, second in itertools.combinations(samples, 2):
        ranks = centred_ranks(np, samples[first][:, 0], samples[second][:, 0])
        with np.errstate(invalid="ignore"):
            matrix[first][second] = matrix[second][first] = as_float(np.float32(cosine(np, *ranks)))
    return matrix


def _return_lost(
    errors: np.ndarray, comes_last: np.ndarray, returns: np.ndarray, top: int
) -> float:
    """Give the best return, less the best among the `top` checkpoints with the lowest error."""
    scored = np.flatnonzero(~np.isnan(errors))
    picks = scored[np.lexsort((errors[scored], comes_last[scored]))[:top]]
    return as_float(np.nanmax(returns) - returns[picks].max()) if len(picks) else math.nan


def _finding(name: str, found: Link) -> Finding:
    if found.doubt:
        return "inconclusive"
    rises_with_return = found.rho.value > 0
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


def track_returns(
    samples: Samples,
    returns: np.ndarray,
    series: Series,
    screened: Mapping[str, np.ndarray],
    can_find: bool,
) -> dict[str, Tracking]:
    """Judge how well each of these metrics tracks the returns [C], if a finding can be made.

    `screened` marks the checkpoints [C] that a screening's metric cannot pick, by that metric.
    """
    if not samples or np.isnan(returns).all():
        return {}
    tracking = {}
    for name, correlation in correlations(samples, returns, series).items():
        values = samples[name][:, 0]
        errors = -values if METRICS[name].higher_is_better else values
        comes_last = screened.get(name, np.zeros(len(values), bool))
        found = correlation.link
        assert found is not None
        if not can_find and not found.doubt:
            found = replace(found, doubt="untrusted", follows_neighbours=None)
        tracking[name] = Tracking(
            correlation=correlation,
            link=found,
            lost_by_top_1=_return_lost(errors, comes_last, returns, 1),
            lost_by_top_3=_return_lost(errors, comes_last, returns, 3),
            finding=_finding(name, found),
        )
    return tracking
