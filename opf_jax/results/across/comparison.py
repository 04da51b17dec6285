"""Models on shared observables: the probes that all of them pass, groups of seeds, and ratios."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opf_jax.kernel.functionals import GOOD_R2
from opf_jax.kernel.statistics.bootstrap import Estimate, interval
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


def compare_groups(
    checkpoints: Sequence[CheckpointResult],
    samples: Samples,
    all_episodes: Samples,
    groups: Mapping[str, Sequence[int]],
    units: int | None,
) -> Comparison:
    """Return each group's mean ± SD, and for pairs of groups the paired ratios of their errors."""
    shared = samples.get("shared_f", np.full((len(checkpoints), 1), np.nan))
    scored = {
        name: [index for index in members if shared[index, 0] > 0]
        for name, members in groups.items()
    }
    order = sorted(filter(scored.get, scored), key=lambda name: shared[scored[name], 0].mean())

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
        mean, *seeds = _estimates(found, units, on_all)
        return Ratio(
            better=better,
            worse=worse,
            ratio=mean,
            sd=_spread(found[1:, 0]).sd,
            members=dict(zip(names_in(better), seeds, strict=True)),
            disjoint=_disjoint(estimates_in(better, metric), estimates_in(worse, metric)),
        )

    pairs = list(itertools.combinations(order, 2))
    if len(order) > _ALL_PAIRS_UP_TO:
        pairs = [(order[0], other) for other in order[1:]]
    has_restricted = "restricted_f" in samples and not np.isnan(samples["restricted_f"]).all()
    return Comparison(
        groups=[describe(group) for group in order],
        ratios=[ratio(*pair, "shared_f") for pair in pairs],
        restricted_ratios=[ratio(*pair, "restricted_f") for pair in pairs if has_restricted],
    )
