"""Turn the kernel's arrays into the record of one model's scores."""

from collections.abc import Sequence

import numpy as np

from opf_jax.kernel.choices import HEADS
from opf_jax.kernel.scores import Scores, actual_design
from opf_jax.results.records.checkpoint import (
    Curve,
    ProbeFit,
    ProbeSamples,
    Scored,
    as_estimate,
    as_float,
    as_floats,
)
from opf_jax.results.records.metrics import METRICS, in_order
from opf_jax.results.words.flags import Described, score_flags

_BY_EPISODE = ("full_f", "shared_f", "custom_f")


def _functional_errors(scores: Scores) -> dict[str, float]:
    """Name the error of every head, direction and user's functional that is not constant."""
    groups = scores.functionals
    errors = {head: groups[head][0] for head in HEADS if head in groups}
    errors |= {f"pc_{number}": error for number, error in enumerate(groups["geometry"], 1)}
    for name in sorted(groups.keys() - {*HEADS, "geometry", "probes"}):
        if len(groups[name]) == 1:
            errors[name] = groups[name][0]
        else:
            errors |= {f"{name}[{index}]": error for index, error in enumerate(groups[name])}
    return {name: as_float(error) for name, error in errors.items() if np.isfinite(error)}


def _curve(scores: Scores, horizon: int) -> Curve | None:
    if not scores.curve:
        return None
    rows_per_step = horizon // len(scores.curve["full_f"])
    horizons = tuple(range(rows_per_step, horizon + 1, rows_per_step))
    return Curve(horizons, {name: as_floats(scores.curve[name]) for name in in_order(scores.curve)})


def _probe_fits(scores: Scores, names: Sequence[str]) -> dict[str, ProbeFit] | None:
    if scores.probes is None:
        return None
    errors = scores.functionals["probes"]
    columns = zip(names, scores.probes.r2, scores.probes.strength, errors, strict=True)
    return {
        name: ProbeFit(r2=as_float(r2), strength=as_float(strength), error=as_float(error))
        for name, r2, strength, error in columns
        if np.isfinite(error)
    }


def _probe_samples(scores: Scores) -> ProbeSamples | None:
    if scores.probes is None:
        return None
    squared = {
        prefix: np.asarray(errors) for prefix, errors in scores.probes.squared_errors.items()
    }
    on_all = {prefix: np.asarray(errors) for prefix, errors in scores.pooled_probe_errors.items()}
    return ProbeSamples(
        r2=np.asarray(scores.probes.r2), squared_errors=squared, all_episodes_errors=on_all
    )


def summarise(scores: Scores, data: Described) -> Scored:
    """Return the record of scores that are on the host."""
    design = actual_design(scores)
    labels = data.labels(scores)
    by_episode = [name for name in _BY_EPISODE if name in scores.episode_errors]
    return Scored(
        metrics={name: as_estimate(*scores.metrics[name]) for name in in_order(scores.metrics)},
        samples={
            name: np.r_[scores.metrics[name].value, draws]
            for name, draws in scores.resampled.items()
        },
        all_episodes={
            name: np.asarray(scores.all_episodes[name])
            for name in METRICS
            if name in scores.all_episodes
        },
        functionals=_functional_errors(scores),
        directions=int(np.isfinite(scores.functionals["geometry"]).sum()),
        fit_anchors=design.fit_anchors,
        evaluated_anchors=design.evaluated_anchors,
        control_anchors=design.control_anchors or None,
        total_episodes=design.usable_episodes,
        episode_numbers=labels,
        episode_errors={
            name: as_floats(scores.episode_errors[name][: len(labels)]) for name in by_episode
        },
        curve=_curve(scores, design.horizon),
        probes=_probe_fits(scores, data.observables),
        probe_samples=_probe_samples(scores),
        reward_spread=as_float(scores.sample.reward_spread) if scores.sample else 0,
        flags=tuple(score_flags(scores, data)),
    )
