"""Rank correlations across checkpoints, and how well each metric tracks known returns."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from opf_jax.kernel.statistics.bootstrap import TAIL
from opf_jax.kernel.statistics.ranks import centred_ranks, cosine
from opf_jax.results.across.correlation_test import (
    CorrelationTest,
    RunOrder,
    correlation_test,
    holm_corrected,
    within_groups,
)
from opf_jax.results.records.checkpoint import as_estimate, as_float, as_floats
from opf_jax.results.records.conclusions import Correlation, Finding, Matrix, Samples, Tracking
from opf_jax.results.records.metrics import METRICS

_BLOCK = 1 << 20


def _row_ranks(table: np.ndarray) -> np.ndarray:
    """Return each row's average ranks less their mean, and 0 for NaN."""
    order = np.argsort(table, axis=1)
    ordered = np.take_along_axis(table, order, axis=1)
    places = np.arange(table.shape[1])
    differs = ordered[:, 1:] != ordered[:, :-1]
    begins = np.pad(differs, [(0, 0), (1, 0)], constant_values=True)
    ends = np.pad(differs, [(0, 0), (0, 1)], constant_values=True)
    first = np.maximum.accumulate(np.where(begins, places, 0), axis=1)
    last = np.minimum.accumulate(np.where(ends, places, len(places))[:, ::-1], axis=1)[:, ::-1]
    is_known = ~np.isnan(ordered)
    centred = (first + last + 1 - is_known.sum(1, keepdims=True)) / 2 * is_known
    ranks = np.empty(table.shape)
    np.put_along_axis(ranks, order, centred, axis=1)
    return ranks


def _rho_of_rows(table: np.ndarray, against: np.ndarray) -> np.ndarray:
    """Correlate each row [N, C] with `against` [C]. NumPy need not compile for each C."""
    is_missing = np.isnan(table) | np.isnan(against)
    x = _row_ranks(np.where(is_missing, np.nan, table))
    patterns = is_missing[:1] if (is_missing == is_missing[:1]).all() else is_missing
    y = _row_ranks(np.where(patterns, np.nan, against))
    with np.errstate(invalid="ignore"):
        return ((x * y).sum(1) / np.sqrt((x * x).sum(1) * (y * y).sum(1))).astype(np.float32)


def _left_out(values: np.ndarray, against: np.ndarray) -> np.ndarray:
    models = np.arange(len(values))
    blocks = np.array_split(models, math.ceil(len(values) ** 2 / _BLOCK))
    tables = (np.where(block[:, None] == models, np.nan, values) for block in blocks)
    return np.concatenate([_rho_of_rows(table, against) for table in tables])


def _correlation(table: np.ndarray, against: np.ndarray, run_order: RunOrder) -> Correlation:
    values = table[:, 0]
    rhos = _rho_of_rows(np.where(np.isnan(values), np.nan, table.T), against)
    draws = rhos[1:][~np.isnan(rhos[1:])]
    ends = np.quantile(draws, [TAIL, 1 - TAIL]).astype(np.float32) if len(draws) else ()
    return Correlation(
        correlation_test=None
        if run_order.group.any()
        else correlation_test(values, against, run_order),
        rho=as_estimate(rhos[0], *ends),
        p_negative=as_float(np.float32((draws < 0).mean())) if len(draws) else math.nan,
        leave_one_out=as_floats(_left_out(values, against)),
        count=int((~np.isnan(values) & ~np.isnan(against)).sum()),
    )


def _can_be_judged(name: str) -> bool:
    return name in METRICS and METRICS[name].describes_model and METRICS[name].has_direction


def corrected(tests: Mapping[str, CorrelationTest]) -> dict[str, CorrelationTest]:
    """Allow for testing many columns. Controls and the like are only context, and do not count."""
    family = {
        name: test
        for name, test in tests.items()
        if _can_be_judged(name) or name.rpartition(".")[2] not in METRICS
    }
    return {**tests, **holm_corrected(family)}


def correlations(
    samples: Samples, against: np.ndarray, run_order: RunOrder
) -> dict[str, Correlation]:
    """Correlate each metric with `against` [C]. The findings allow for the number of metrics."""
    found = {name: _correlation(table, against, run_order) for name, table in samples.items()}
    tests = corrected({name: x.correlation_test for name, x in found.items() if x.correlation_test})
    return {name: replace(x, correlation_test=tests.get(name)) for name, x in found.items()}


def _partial_rho(
    values: np.ndarray, against: np.ndarray, given: np.ndarray | None, group: np.ndarray | None
) -> float:
    """Correlate what is left of two columns' ranks [C] after regressing on `given` and `group`."""
    columns = np.stack([values, against] if given is None else [values, against, given])
    known = ~np.isnan(columns).any(0)
    if not known.any():
        return math.nan
    ranks = residuals = _row_ranks(columns[:, known])
    if group is not None:
        _, numbers = np.unique(group[known], return_inverse=True)
        residuals = np.stack([within_groups(row, numbers) for row in ranks])
    if given is not None:
        slopes = residuals @ residuals[2] / max(residuals[2] @ residuals[2], 1e-6)
        residuals = residuals - np.outer(slopes, residuals[2])
    # Where the ranks are explained completely, only rounding is left, which has no correlation.
    if ((residuals[:2] ** 2).sum(1) <= 1e-9 * (ranks[:2] ** 2).sum(1)).any():
        return math.nan
    return as_float(np.float32(cosine(np, *residuals[:2])))


def partial_correlations(
    samples: Samples,
    against: np.ndarray,
    given: np.ndarray | None = None,
    group: np.ndarray | None = None,
) -> dict[str, float]:
    """Correlate each metric with `against`, after removing what `given` and `group` explain."""
    return {
        name: _partial_rho(table[:, 0], against, given, group) for name, table in samples.items()
    }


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
    """Return the best return, less the best among the `top` checkpoints with the lowest error."""
    scored = np.flatnonzero(~np.isnan(errors))
    picks = scored[np.lexsort((errors[scored], comes_last[scored]))[:top]]
    return as_float(np.nanmax(returns) - returns[picks].max()) if len(picks) else math.nan


def _finding(name: str, test: CorrelationTest) -> Finding:
    if test.doubt:
        return "inconclusive"
    rises_with_return = test.rho.value > 0
    return "tracks" if rises_with_return == METRICS[name].higher_is_better else "misleads"


def judged_metrics(samples: Samples) -> dict[str, np.ndarray]:
    """Keep the models' own metrics that differ between them."""

    def varies(table: np.ndarray) -> bool:
        return len(np.unique(table[np.isfinite(table[:, 0]), 0])) > 1

    return {
        name: table for name, table in samples.items() if _can_be_judged(name) and varies(table)
    }


def track_returns(
    samples: Samples,
    returns: np.ndarray,
    run_order: RunOrder,
    screened: Mapping[str, np.ndarray],
    can_find: bool,
) -> dict[str, Tracking]:
    """Judge how well each metric tracks the returns [C]. Unless `can_find`, none gets a finding.

    `screened` marks, under the metric that screened them, the checkpoints [C] that it cannot pick.
    """
    if not samples or np.isnan(returns).all():
        return {}
    tracking = {}
    for name, correlation in correlations(samples, returns, run_order).items():
        values = samples[name][:, 0]
        errors = -values if METRICS[name].higher_is_better else values
        comes_last = screened.get(name, np.zeros(len(values), bool))
        test = correlation.correlation_test
        assert test is not None
        if not can_find and not test.doubt:
            test = replace(test, doubt="untrusted", follows_neighbours=None)
        tracking[name] = Tracking(
            correlation=replace(correlation, correlation_test=test),
            lost_by_top_1=_return_lost(errors, comes_last, returns, 1),
            lost_by_top_3=_return_lost(errors, comes_last, returns, 3),
            finding=_finding(name, test),
        )
    return tracking
