"""Read stored results back into records. This undoes `to_json.py`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opf_jax.errors import Flag
from opf_jax.kernel.statistics.bootstrap import Estimate
from opf_jax.results.across.race import Race
from opf_jax.results.records.checkpoint import Curve, ProbeFit, ProbeSamples, RegretScores, Scored
from opf_jax.results.records.conclusions import Reversal, Reversals
from opf_jax.results.store.to_json import Json

Arrays = Mapping[str, np.ndarray]


def _float(value: float | None) -> float:
    return math.nan if value is None else value


def _columns(named: Mapping[str, Sequence[Any]], without: str) -> dict[str, tuple[float, ...]]:
    return {name: tuple(map(_float, values)) for name, values in named.items() if name != without}


def _estimate(stored: Json) -> Estimate:
    return Estimate(_float(stored["value"]), *(stored["ci"] or (math.nan, math.nan)))


def _estimates(metrics: Json) -> dict[str, Estimate]:
    return {name: _estimate(stored) for name, stored in metrics.items()}


def _curve(curve: Json | None) -> Curve | None:
    return None if curve is None else Curve(curve["horizon"], _columns(curve, without="horizon"))


def read_flags(flags: Sequence[Json]) -> tuple[Flag, ...]:
    return tuple(Flag(flag["code"], flag["message"]) for flag in flags)


def _probe_fits(probes: Json | None) -> dict[str, ProbeFit] | None:
    if probes is None:
        return None
    return {
        name: ProbeFit(r2=_float(probe["r2"]), strength=probe["lambda"], error=probe["error"])
        for name, probe in probes.items()
    }


def read_scored(
    result: Json, samples: Arrays, all_episodes: Arrays, probe_samples: ProbeSamples | None = None
) -> Scored:
    return Scored(
        metrics=_estimates(result["metrics"]),
        samples=samples,
        all_episodes=all_episodes,
        functionals=result["functionals"],
        directions=result["directions"],
        fit_anchors=result["anchors"]["fit"],
        evaluated_anchors=result["anchors"]["evaluated"],
        control_anchors=result["anchors"].get("controls"),
        total_episodes=result.get("total_episodes"),
        episode_numbers=result["episodes"]["number"],
        episode_errors=_columns(result["episodes"], without="number"),
        curve=_curve(result.get("curve")),
        probes=_probe_fits(result.get("probes")),
        probe_samples=probe_samples,
        reward_spread=result.get("reward_spread", 0),
        parameters=result.get("parameters"),
        flags=read_flags(result["flags"]),
        settings=result["settings"],
    )


def read_regret_scores(result: Json, samples: Arrays) -> RegretScores:
    return RegretScores(
        metrics=_estimates(result["metrics"]),
        samples=samples,
        elites=result.get("elites"),
        curve=_curve(result.get("curve")),
        chosen=result.get("chosen"),
        flags=read_flags(result["flags"]),
        settings=result["settings"],
    )


def read_reversals(regret: Json) -> Reversals:
    widest = [
        Reversal(
            lower_mse=pair["lower_mse"],
            lower_regret=pair["lower_regret"],
            regret_difference=_estimate(pair["regret_difference"]),
        )
        for pair in regret["reversals"]
    ]
    return Reversals(regret["reversal_count"], widest)


def read_race(race: Json) -> Race:
    return Race(
        budget=race["budget"],
        candidates=race["candidates"],
        returns={entrant["name"]: entrant["returns"] for entrant in race["entrants"]},
        confirming=race["confirming_returns"],
        settings=race["settings"],
        random=race.get("random", {}).get("successes", ()),
    )


def value_of(checkpoint: Json, metric: str) -> float:
    """Return a metric or the "return" in a checkpoint's JSON, or NaN if it has none."""
    if metric == "return":
        return _float(checkpoint.get("return"))
    return _float(checkpoint["metrics"].get(metric, {}).get("value"))
