"""Every result as JSON. The keys here are a stored format, and this is their only definition."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opf_jax.errors import Flag
from opf_jax.kernel.statistics.bootstrap import Estimate
from opf_jax.results.across.correlation_test import CorrelationTest
from opf_jax.results.across.race import Race
from opf_jax.results.records.checkpoint import (
    CheckpointResult,
    Curve,
    RegretScores,
    Return,
    Scored,
    are_successes,
    as_float,
    has_interval,
)
from opf_jax.results.records.conclusions import (
    Comparison,
    Correlation,
    Ratio,
    RegretResult,
    Reversals,
    StatsResult,
    SweepResult,
    Tracking,
    Verdict,
)
from opf_jax.results.records.regret import NamedChoice

FORMAT = 1
Json = dict[str, Any]
RELATIVE = "Regret is relative to these candidates only; another bank gives other numbers."


def as_text(result: Json) -> str:
    return json.dumps(result, indent=2, allow_nan=False)


def plain(value: Any) -> Any:
    """Return numbers, arrays and containers of them in JSON's own types, with None for NaN."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, np.floating):
        value = as_float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value


def flags_json(flags: Iterable[Flag]) -> list[Json]:
    return [{"code": flag.code, "message": flag.message} for flag in dict.fromkeys(flags)]


def _estimate(estimate: Estimate) -> Json:
    interval = [estimate.low, estimate.high] if has_interval(estimate) else None
    return {"value": plain(estimate.value), "ci": interval}


def _estimates(estimates: Mapping[str, Estimate]) -> Json:
    return {name: _estimate(estimate) for name, estimate in estimates.items()}


def _curve(curve: Curve) -> Json:
    return plain({"horizon": curve.horizons, **curve.values})


def scored_json(scored: Scored) -> Json:
    result: Json = {
        "format": FORMAT,
        "metrics": _estimates(scored.metrics),
        "functionals": plain(scored.functionals),
        "directions": scored.directions,
        "anchors": {"fit": scored.fit_anchors, "evaluated": scored.evaluated_anchors},
        "episodes": plain({"number": scored.episode_numbers, **scored.episode_errors}),
    }
    if scored.total_episodes is not None:
        result["total_episodes"] = scored.total_episodes
    if scored.control_anchors is not None:
        result["anchors"]["controls"] = scored.control_anchors
    if scored.curve is not None:
        result["curve"] = _curve(scored.curve)
    if scored.probes is not None:
        result["probes"] = {
            name: plain({"r2": fit.r2, "lambda": fit.strength, "error": fit.error})
            for name, fit in scored.probes.items()
        }
    if scored.reward_spread:
        result["reward_spread"] = scored.reward_spread
    if scored.parameters is not None:
        result["parameters"] = scored.parameters
    return result | {"flags": flags_json(scored.flags), "settings": plain(scored.settings)}


def score_json(name: str, scored: Scored) -> Json:
    """Return the result of `opf score`."""
    return {"name": name} | scored_json(scored)


def regret_scores_json(regret: RegretScores) -> Json:
    result: Json = {"metrics": _estimates(regret.metrics)}
    if regret.elites is not None:
        result["elites"] = regret.elites
    if regret.curve is not None:
        result["curve"] = _curve(regret.curve)
    if regret.chosen is not None:
        result["chosen"] = dict(regret.chosen)
    return result | {"flags": flags_json(regret.flags), "settings": plain(regret.settings)}


def _failure(checkpoint: CheckpointResult) -> Json:
    if checkpoint.failed is None:
        return {"error": None}
    return {"error": checkpoint.failed.cause, "traceback": checkpoint.failed.traceback}


def _rate(summary: Return) -> Json:
    """Return what a success rate has beyond its mean."""
    if not summary.successes:
        return {}
    return plain({"return_ci": summary.interval, "successes": summary.successes})


def _random(summary: Return | None) -> Json:
    """Return the success rate of random actions, if it was measured."""
    if summary is None or not summary.successes:
        return {}
    return {"random": {"return": summary.mean, **_rate(summary)}}


def _known_return(checkpoint: CheckpointResult) -> Json:
    known = checkpoint.known_return
    if known is None:
        return {}
    error = {} if known.standard_error is None else {"return_error": known.standard_error}
    if known.paired_error is not None:
        error["paired_return_error"] = known.paired_error
    return plain({"return": known.mean, **error}) | _rate(known)


def _checkpoint(checkpoint: CheckpointResult) -> Json:
    result: Json = {"name": checkpoint.name, "step": checkpoint.step, "format": FORMAT}
    if checkpoint.scored is not None:
        result |= scored_json(checkpoint.scored)
    result["metrics"] = _estimates(checkpoint.metrics)
    result["flags"] = flags_json(checkpoint.flags)
    result["settings"] = result.get("settings", {}) | {"checkpoint": checkpoint.location}
    if checkpoint.regret is not None and checkpoint.regret.curve is not None:
        result["regret_curve"] = _curve(checkpoint.regret.curve)
    if checkpoint.regret is not None and checkpoint.regret.elites is not None:
        result["elites"] = checkpoint.regret.elites
    if checkpoint.copies:
        result["copies"] = list(checkpoint.copies)
    return result | _known_return(checkpoint) | _failure(checkpoint)


def _correlation_test(test: CorrelationTest) -> Json:
    return {
        "ci_checkpoints": _estimate(test.rho)["ci"],
        "independent_n": plain(test.independent),
        "p_permutation": plain(test.p_permutation),
        "doubt": test.doubt,
        "follows_neighbours": test.follows_neighbours,
    }


def _correlation(correlation: Correlation) -> Json:
    return _estimate(correlation.rho) | {
        "p_negative": plain(correlation.p_negative),
        "leave_one_out": plain(correlation.leave_one_out),
        "n": correlation.count,
        **(_correlation_test(correlation.correlation_test) if correlation.correlation_test else {}),
    }


def _tracking(tracking: Tracking) -> Json:
    return _correlation(tracking.correlation) | {
        "return_lost": plain({"top_1": tracking.lost_by_top_1, "top_3": tracking.lost_by_top_3}),
        "finding": tracking.finding,
    }


def _against_returns(tracking: Mapping[str, Tracking], rho_ceiling: float) -> Json:
    if not tracking:
        return {}
    by_metric = {name: _tracking(of_metric) for name, of_metric in tracking.items()}
    return {"spearman": by_metric, "rho_ceiling": plain(rho_ceiling)}


def race_json(race: Race) -> Json:
    def interval(summary: Return) -> Json:
        return {"return_ci": summary.interval} if summary.successes else {}

    def entrant(name: str, returns: Sequence[float]) -> Json:
        summary = race.summary(returns)
        return {
            "name": name,
            "returns": returns,
            "mean": summary.mean,
            "standard_error": summary.standard_error,
            **interval(summary),
        }

    return plain(
        {
            "pick": race.pick,
            "return": race.estimate.mean,
            "standard_error": race.estimate.standard_error,
            **interval(race.estimate),
            **_random(race.summary(race.random)),
            "optimistic": not race.confirming,
            "confirming_returns": race.confirming,
            "budget": race.budget,
            "episodes": race.episodes,
            "candidates": race.candidates,
            "entrants": [entrant(name, returns) for name, returns in race.returns.items()],
            "settings": race.settings,
        }
    )


def _verdict(verdict: Verdict) -> Json:
    return {
        "conclusive": verdict.conclusive,
        "sentences": [*verdict.keep, *verdict.certainty, *verdict.next_steps],
        "keep": list(verdict.keep),
        "certainty": list(verdict.certainty),
        "next_steps": list(verdict.next_steps),
        "details": list(verdict.details),
    }


def _ratio(pair: Ratio) -> Json:
    return {
        "better": pair.better,
        "worse": pair.worse,
        "ratio": _estimate(pair.ratio),
        "differs": pair.differs,
        "sd": plain(pair.sd),
        "members": _estimates(pair.members),
        "disjoint": pair.disjoint,
    }


def _partial(values: Mapping[str, float]) -> Json:
    return {name: {"value": plain(value)} for name, value in values.items()}


def _comparison(comparison: Comparison) -> Json:
    groups = []
    for group in comparison.groups:
        spreads = {
            name: {"mean": spread.mean, "sd": spread.sd} for name, spread in group.metrics.items()
        }
        groups.append(plain({"name": group.name, "members": group.members, **spreads}))
    return {
        "groups": groups,
        "saves": plain(comparison.saves),
        "ratios": list(map(_ratio, comparison.ratios)),
        "restricted_ratios": list(map(_ratio, comparison.restricted_ratios)),
    }


def _reversals(reversals: Reversals) -> Json:
    pairs = [
        {
            "lower_mse": pair.lower_mse,
            "lower_regret": pair.lower_regret,
            "regret_difference": _estimate(pair.regret_difference),
        }
        for pair in reversals.widest
    ]
    return {"note": RELATIVE, "reversal_count": reversals.count, "reversals": pairs}


def _ranked_checkpoints(sweep: SweepResult) -> list[Json]:
    ranking = sweep.ranking
    ranks = {index: rank for rank, index in enumerate(ranking.order, 1)}

    def scoring_of(checkpoint: CheckpointResult) -> Json:
        if not sweep.settings.get("screen"):
            return {}
        if checkpoint.scored is None:
            return {"scoring": None}
        return {"scoring": "screened" if checkpoint.screened else "full"}

    return [
        _checkpoint(checkpoint)
        | {
            "rank": ranks[index],
            "shortlist": None if ranking.shortlist is None else index in ranking.shortlist,
            "difference_to_best": _estimate(ranking.gaps[index]),
            "diagnosis": sweep.diagnoses[index],
            "method": sweep.runs[index].method,
            "seed": sweep.runs[index].seed or None,
            "task": sweep.settings.get("task"),
        }
        | scoring_of(checkpoint)
        for index, checkpoint in enumerate(sweep.checkpoints)
    ]


def sweep_json(sweep: SweepResult) -> Json:
    """Return a sweep's `results.json`."""
    ranking = sweep.ranking
    names = [checkpoint.name for checkpoint in sweep.checkpoints]
    best = sweep.checkpoints[ranking.order[0]]
    shortlist = None
    if ranking.shortlist is not None:
        shortlist = [names[index] for index in ranking.order if index in ranking.shortlist]
    result: Json = {
        "format": FORMAT,
        "metric": ranking.metric,
        "best": None if math.isnan(best.value(ranking.metric)) else best.name,
        "ranking": [names[index] for index in ranking.order],
        "shortlist": shortlist,
        "verdict": _verdict(sweep.verdict),
        "between_metrics": plain(sweep.between_metrics),
    }
    if sweep.restricted_to is not None:
        result["restricted_to"] = list(sweep.restricted_to)
    if sweep.race is not None:
        result |= {"pick": sweep.race.pick, "race": race_json(sweep.race)}
    result |= _random(sweep.random)
    result |= _against_returns(sweep.tracking, sweep.rho_ceiling)
    if sweep.given_reward_error is not None:
        result["partial"] = _partial(sweep.given_reward_error)
        result["given"] = "reward_error"
    if sweep.comparison is not None:
        result["comparison"] = _comparison(sweep.comparison)
    if sweep.reversals is not None:
        result["regret"] = _reversals(sweep.reversals)
    return result | {
        "flags": flags_json(sweep.flags),
        "settings": plain(sweep.settings),
        "checkpoints": _ranked_checkpoints(sweep),
    }


def regret_json(regret: RegretResult) -> Json:
    """Return the result of `opf regret`. Each model carries the flags of the whole run too."""
    models = []
    for model in regret.models:
        result = regret_scores_json(model.regret) if model.regret else {"metrics": {}}
        flags = flags_json([*model.flags, *regret.flags])
        result |= {"step": model.step, "flags": flags} | _known_return(model) | _failure(model)
        models.append({"name": model.name} | result)
    return {
        "format": FORMAT,
        "models": models,
        **_reversals(regret.reversals),
        **_against_returns(regret.tracking, regret.rho_ceiling),
        "flags": flags_json(regret.flags),
        "settings": plain(regret.settings),
    }


def choice_json(choice: NamedChoice) -> Json:
    """Return the result of `regret_from_costs`."""
    certified = bool(choice.metrics["certified"])
    metrics = plain(choice.metrics) | {"certified": certified}
    return {"chosen": choice.chosen, **metrics, "elites": choice.elites}


def stats_json(stats: StatsResult) -> Json:
    """Return the result of `opf stats`."""
    return {
        "format": FORMAT,
        "against": stats.against,
        "given": stats.given,
        "group": stats.group,
        "spearman": {
            name: _correlation(correlation) for name, correlation in stats.correlations.items()
        },
        "partial": _partial(stats.partial),
        "within_groups": {
            name: {"value": plain(test.rho.value), "n": test.count, **_correlation_test(test)}
            for name, test in stats.within_groups.items()
        },
        "between_metrics": plain(stats.between_metrics),
        "rho_ceiling": plain(stats.rho_ceiling),
        "sentences": list(stats.sentences),
        "flags": flags_json(stats.flags),
    }


def _written(out: object, flags: Iterable[Flag], details: Json) -> Json:
    return {"format": FORMAT, "out": str(out), **plain(details), "flags": flags_json(flags)}


def collect_json(
    out: object,
    task: str,
    policy: str | None,
    returns: Sequence[float],
    flags: Iterable[Flag],
    random: Sequence[float] = (),
) -> Json:
    """Return the result of `opf collect`. `random` has random actions' outcomes at its goals."""
    summary = (Return.of_successes if are_successes(returns) else Return.of_episodes)(returns)
    details = {
        "task": task,
        "policy": policy,
        "return": summary.mean,
        "standard_error": summary.standard_error,
        "returns": returns,
        **_rate(summary),
        **_random(Return.of_successes(random) if random else None),
    }
    return _written(out, flags, details)


def export_json(out: object, anchors: int, flags: Iterable[Flag]) -> Json:
    """Return the result of `opf export`."""
    return _written(out, flags, {"anchors": anchors})


def convert_json(
    out: object, architecture: str, config: Json, source_digest: str, flags: Iterable[Flag]
) -> Json:
    """Return the result of `opf convert`."""
    details = {"architecture": architecture, "config": config, "source_digest": source_digest}
    return _written(out, flags, details)
