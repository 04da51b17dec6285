"""From the grid of runs to a study's JSON. The keys here are a stored format."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from opf_jax.errors import Flag, InputError
from opf_jax.kernel.statistics import seeds as kernel
from opf_jax.kernel.statistics.bootstrap import MAX_RESAMPLES, TAIL, Estimate
from opf_jax.kernel.statistics.seeds import Spread, count_seeds, t_interval
from opf_jax.options import Options
from opf_jax.results.store.to_json import Json, flags_json, plain
from opf_jax.studies.scores import Grid, bounds, direction, make_grid, task_scales
from opf_jax.studies.verdict import make_verdict
from opf_jax.version import __version__

FORMAT = 1
MIN_RESAMPLES = 100
_CURVE_STEPS = 50
_CURVE_RESAMPLES = 2000
_THRESHOLDS = 101
_UNLIMITED = (-np.inf, np.inf)
Limits = tuple[float, float]


def _estimate(estimate: Estimate, limits: Limits = _UNLIMITED) -> Json:
    """Return a value and its interval. Equal seeds give one without width, which is dropped."""
    value, *ends = estimate
    has_interval = np.isfinite(ends).all() and ends[0] < ends[1]
    ci = np.clip(ends, *limits).tolist() if has_interval else None
    return {"value": plain(float(value)), "ci": ci}


def _interquartile_means(scores: np.ndarray, resamples: int, seed: int) -> list[Spread]:
    """Return each method's IQM from scores [M, T, S]. Those with equal seeds share resamples."""
    _, designs = np.unique(count_seeds(scores), axis=0, return_inverse=True)
    found: dict[int, Spread] = {}
    for design in np.unique(designs):
        methods = np.flatnonzero(designs == design)
        spread = kernel.interquartile_mean(scores[methods], resamples, seed)
        found |= zip(methods.tolist(), map(Spread, *spread), strict=True)
    return [found[method] for method in range(len(scores))]


def _along_training(rows: pd.DataFrame, tasks: list[str]) -> tuple[np.ndarray, np.ndarray] | None:
    """Return steps [K] that all of a method's runs span, and their values [K, T, S] there."""
    rows = rows[rows["task"].isin(tasks)]
    stepped = rows.dropna(subset="step")
    spans = stepped.groupby("run")["step"]
    steps = np.unique(stepped["step"])
    steps = steps[(steps >= spans.min().max()) & (steps <= spans.max().min())]
    if len(steps) < 2 or spans.ngroups < rows["run"].nunique():
        return None
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _CURVE_STEPS).round().astype(int))]
    values = np.full((len(steps), len(tasks), rows["place"].max() + 1), np.nan)
    for (task, place), run in stepped.groupby(["task", "place"]):
        values[:, tasks.index(task), place] = np.interp(steps, run["step"], run["value"])
    return steps, values


def _by_task(grid: Grid, method: int, limits: Limits) -> Json:
    values = grid.values[method]
    means = zip(*t_interval(kernel.mean_over_tasks(values[:, None])), strict=True)
    return {
        task: {"seeds": int(seeds), "mean": _estimate(Estimate(*mean), limits)}
        for task, seeds, mean in zip(grid.tasks, count_seeds(values), means, strict=True)
        if seeds
    }


def _pairs(
    names: Sequence[str], iqms: Sequence[Spread], gains: np.ndarray, order: Sequence[int]
) -> list[Json]:
    """Compare every two methods, with Bonferroni's correction. Higher `gains` are better."""
    pairs = list(itertools.combinations(order, 2))
    are_alike = kernel.mean_over_tasks(gains).variance == 0  # All seeds agree, on every task.

    def compare(better: int, worse: int) -> Json:
        gap = kernel.difference(iqms[better], iqms[worse])
        p_value = float(kernel.p_value(gap))
        if are_alike[better] and are_alike[worse] and gap.value != 0:
            p_value = kernel.p_value_without_spread(gains[better], gains[worse])
        p_value = np.minimum(len(pairs) * p_value, 1)
        improvement = kernel.probability_of_improvement(gains[better], gains[worse])
        return {
            "better": names[better],
            "worse": names[worse],
            "difference": _estimate(t_interval(gap, TAIL / len(pairs))),
            "probability_of_improvement": _estimate(improvement),
            "p_value": plain(float(p_value)),
            "differs": bool(p_value < 2 * TAIL),
        }

    return [compare(*pair) for pair in pairs]


def summarise(rows: pd.DataFrame, metric: str, options: Options, flags: Sequence[Flag]) -> Json:
    """Return the result of `opf study`, with the methods from best to worst."""
    resamples, seed = options.resamples, options.seed
    if not MIN_RESAMPLES <= resamples <= MAX_RESAMPLES:
        raise InputError(f"--resamples must lie between {MIN_RESAMPLES} and {MAX_RESAMPLES:,}.")
    grid, grid_flags = make_grid(rows, metric)
    higher_is_better, direction_flags = direction(metric, options.better)
    offsets, units, scale_flags = task_scales(grid, options.scale)
    tasks = list(itertools.compress(grid.tasks, grid.is_shared))
    limits_by_task = bounds(metric, grid.rows["value"])
    limits = limits_by_task if options.scale is None else _UNLIMITED

    def on_scale(values: np.ndarray) -> np.ndarray:
        return (values - offsets[:, None]) / units[:, None]

    scores = on_scale(grid.values[:, grid.is_shared])
    sign = 1 if higher_is_better else -1
    iqms = _interquartile_means(scores, resamples, seed)
    order = sorted(range(len(iqms)), key=lambda method: -sign * iqms[method].value)
    thresholds = np.linspace(np.nanmin(scores), np.nanmax(scores), _THRESHOLDS)

    def curve(name: str) -> Json | None:
        if not (found := _along_training(grid.rows[grid.rows["method"] == name], tasks)):
            return None
        steps, values = found
        iqm = kernel.interquartile_mean(on_scale(values), min(resamples, _CURVE_RESAMPLES), seed)
        value, low, high = np.clip(t_interval(iqm), *limits)
        return plain({"step": steps, "value": value, "low": low, "high": high})

    def describe(method: int) -> Json:
        shares = kernel.profile(sign * scores[method], sign * thresholds)
        return {
            "name": grid.methods[method],
            "runs": int(count_seeds(scores[method]).sum()),
            "iqm": _estimate(t_interval(iqms[method]), limits),
            "mean": _estimate(t_interval(kernel.mean_over_tasks(scores[method])), limits),
            "tasks": _by_task(grid, method, limits_by_task),
            "curve": curve(grid.methods[method]),
            "profile": plain({"threshold": thresholds, "value": shares}),
        }

    result = {
        "format": FORMAT,
        "metric": metric,
        "higher_is_better": higher_is_better,
        "tasks": tasks,
        "methods": [describe(method) for method in order],
        "pairs": _pairs(grid.methods, iqms, sign * scores, order),
        "flags": flags_json([*flags, *grid_flags, *direction_flags, *scale_flags]),
        "settings": {
            "scale": None if options.scale is None else str(options.scale),
            "resamples": resamples,
            "seed": seed,
            "version": __version__,
        },
    }
    has_steps = len(grid.rows) > grid.rows["run"].nunique()
    return result | {"verdict": make_verdict(result, has_steps)}
