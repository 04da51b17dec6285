"""Models on shared observables: the probes that all of them pass, groups of seeds, and ratios."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opf_jax.errors import Flag
from opf_jax.kernel.functionals import GOOD_R2
from opf_jax.kernel.statistics.bootstrap import TAIL, Estimate, interval, small_sample_factor
from opf_jax.kernel.statistics.seeds import difference, mean_over_tasks, t_interval
from opf_jax.results.across.seeds import Members, formed_by_user, last_saves
from opf_jax.results.records.checkpoint import (
    CheckpointResult,
    Curve,
    Scored,
    as_estimate,
    as_float,
    has_interval,
)
from opf_jax.results.records.conclusions import Comparison, Group, Ratio, Samples, SeedSpread

_ALL_PAIRS_UP_TO = 12  # With more groups than this, each is compared with the best alone.
_MANY = 1000  # Under the paper's protocol the units are anchors, of which there are many.
_SHOWN = ("shared_f", "persistence.shared_f", "restricted_f", "full_f")


def _estimates(
    samples: np.ndarray, units: int | None, all_episodes: np.ndarray | None
) -> list[Estimate]:
    """Return the protocol's estimate for each row of positive samples [N, 1+R]."""
    found = interval(samples, "paper" if units is None else "episode", units or 0, all_episodes)
    return list(map(as_estimate, found.value, found.low, found.high))


def _restricted_to(scored: Scored, good: np.ndarray, units: int | None) -> Scored:
    """Recompute one model's `restricted_f` on the `good` observables [O]."""
    assert scored.probe_samples is not None

    def restricted(squared_errors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        found = {}
        for prefix, squared in squared_errors.items():
            kept = squared[:, good]
            with np.errstate(invalid="ignore"):
                mean = np.nansum(kept, axis=1) / np.isfinite(kept).sum(axis=1)
            found[f"{prefix}restricted_f"] = np.sqrt(mean).astype(np.float32)
        return found

    samples = restricted(scored.probe_samples.squared_errors)
    on_all = restricted(scored.probe_samples.all_episodes_errors)
    stacked = np.stack([on_all[name] for name in samples]) if on_all else None
    estimates = _estimates(np.stack(list(samples.values())), units, stacked)
    all_episodes = dict(scored.all_episodes)
    if on_all:
        all_episodes["restricted_f"] = on_all["restricted_f"]
    curve = scored.curve
    if curve is not None:  # Its restricted_f was on the model's own good probes.
        others = {name: values for name, values in curve.values.items() if name not in samples}
        curve = Curve(curve.horizons, others)
    return replace(
        scored,
        metrics={**scored.metrics, **dict(zip(samples, estimates, strict=True))},
        samples={**scored.samples, **samples},
        all_episodes=all_episodes,
        curve=curve,
    )


class Restriction(NamedTuple):
    checkpoints: Sequence[CheckpointResult]
    observables: Sequence[str]


def restrict(
    checkpoints: Sequence[CheckpointResult], names: Sequence[str], units: int | None
) -> Restriction:
    """Redo `restricted_f` on the probes that are good in every model, and name those probes."""
    probed = {
        index: checkpoint.scored
        for index, checkpoint in enumerate(checkpoints)
        if checkpoint.scored and checkpoint.scored.probes
    }
    r2 = [scored.probe_samples.r2 for scored in probed.values() if scored.probe_samples]
    if not r2:
        return Restriction(checkpoints, [])
    good = np.min(r2, axis=0) >= GOOD_R2
    restricted = list(checkpoints)
    for index, scored in probed.items():
        restricted[index] = replace(checkpoints[index], scored=_restricted_to(scored, good, units))
    return Restriction(restricted, [name for name, kept in zip(names, good, strict=True) if kept])


def _spread(values: np.ndarray) -> SeedSpread:
    sd = values.std(ddof=1) if len(values) > 1 else math.nan
    return SeedSpread(as_float(values.mean()), as_float(sd))


def _disjoint(better: Sequence[Estimate], worse: Sequence[Estimate]) -> bool | None:
    if not all(map(has_interval, (*better, *worse))):
        return None
    lower, higher = sorted([better, worse], key=lambda group: group[0].value)
    return max(estimate.high for estimate in lower) < min(estimate.low for estimate in higher)


def _over_seeds(better: np.ndarray, worse: np.ndarray, tail: float) -> float:
    """Return how far the seeds alone move the logarithm of a ratio of two groups' means.

    A single seed is assumed to vary as those of the other group do.
    """
    first, second = (mean_over_tasks(x[None] / x.mean(dtype=float)) for x in (better, worse))
    if len(better) == 1 and len(worse) == 1:
        return 0.0
    if len(better) == 1 or len(worse) == 1:
        known, count = (second, len(worse)) if len(better) == 1 else (first, len(better))
        spread = known._replace(variance=(1 + count) * known.variance, skewness=np.zeros(()))
    else:
        spread = difference(first, second)
    return float(t_interval(spread, tail).high - spread.value)


def _with_seeds(over_episodes: Estimate, stretch: float, over_seeds: float) -> Estimate:
    """Add the seeds' reach to that of the episodes, in squares and on a logarithmic scale."""
    value, low, high = over_episodes
    with np.errstate(all="ignore"):
        below, above = np.hypot(stretch * np.log(np.divide([low, high], value)), over_seeds)
        return as_estimate(value, value * np.exp(-below), value * np.exp(above))


def compare_groups(
    checkpoints: Sequence[CheckpointResult],
    samples: Samples,
    all_episodes: Samples,
    groups: Members,
    units: int | None,
) -> tuple[Comparison, list[Flag]]:
    """Return each group's mean ± SD, and for pairs of groups the ratios of their errors.

    Where the user has formed groups, the intervals allow for seeds and for the number of pairs.
    """
    seeds, flags = last_saves(checkpoints, groups)
    is_of_methods = bool(formed_by_user(checkpoints, groups))
    shared = samples.get("shared_f", np.full((len(checkpoints), 1), np.nan))
    scored = {
        name: [index for index in members if shared[index, 0] > 0]
        for name, members in seeds.items()
    }
    order = sorted(filter(scored.get, scored), key=lambda name: shared[scored[name], 0].mean())
    pairs = list(itertools.combinations(order, 2))
    tail = TAIL / len(pairs) if is_of_methods and pairs else TAIL
    stretch = small_sample_factor(units or _MANY, tail) / small_sample_factor(units or _MANY)
    if len(order) > _ALL_PAIRS_UP_TO:
        pairs = [(order[0], other) for other in order[1:]]

    def names_in(group: str) -> list[str]:
        return [checkpoints[index].name for index in scored[group]]

    def estimates_in(group: str, metric: str) -> list[Estimate]:
        return [checkpoints[index].estimate(metric) for index in scored[group]]

    def describe(group: str) -> Group:
        shown = [metric for metric in _SHOWN if metric in samples]
        spreads = {metric: _spread(samples[metric][scored[group], 0]) for metric in shown}
        return Group(name=group, members=names_in(group), metrics=spreads)

    def ratio(better: str, worse: str, metric: str) -> Ratio:
        def ratios(table: np.ndarray) -> np.ndarray:
            """Return the mean ratio over the seeds, and then that of each seed."""
            with np.errstate(invalid="ignore", divide="ignore"):
                of_each_seed = table[scored[better]] / table[scored[worse]].mean(0)
            return np.vstack([of_each_seed.mean(0), of_each_seed])

        found = ratios(samples[metric])
        on_all = ratios(all_episodes[metric]) if metric in all_episodes else None
        mean, *of_seeds = _estimates(found, units, on_all)
        sides = [samples[metric][scored[group], 0] for group in (better, worse)]
        if is_of_methods:
            mean = _with_seeds(mean, stretch, _over_seeds(sides[0], sides[1], tail))
        return Ratio(
            better=better,
            worse=worse,
            ratio=mean,
            differs=min(map(len, sides)) > 1 and (mean.high < 1 or mean.low > 1),
            sd=_spread(found[1:, 0]).sd,
            members=dict(zip(names_in(better), of_seeds, strict=True)),
            disjoint=_disjoint(estimates_in(better, metric), estimates_in(worse, metric)),
        )

    has_restricted = "restricted_f" in samples and not np.isnan(samples["restricted_f"]).all()
    last = [index for members in seeds.values() for index in members]
    comparison = Comparison(
        groups=[describe(group) for group in order],
        ratios=[ratio(*pair, "shared_f") for pair in pairs],
        restricted_ratios=[ratio(*pair, "restricted_f") for pair in pairs if has_restricted],
        is_of_methods=is_of_methods,
        saves={name: [checkpoints[index].name for index in groups[name]] for name in groups},
        unscored=[checkpoints[index].name for index in last if not shared[index, 0] > 0],
        repeats_seeds=any(flag.code == "repeated_seeds" for flag in flags),
    )
    return comparison, flags
