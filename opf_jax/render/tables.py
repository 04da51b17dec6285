"""Results as tables of text, which the terminal and the HTML page both show."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from opf_jax.render.text import NOTHING, printable, shown, span, with_interval
from opf_jax.results.metrics import METRICS
from opf_jax.results.to_json import Json

Line = dict[str, str]  # It holds one line of a table, by the columns' headings.
_EACH_LEFT_OUT_UP_TO = 6  # For more checkpoints, only the range of those values is shown.
_REGRET_HEADINGS = {
    "random_regret": "random choice",
    "mse": "mse",
    "normalised_regret": "normalised",
    "elite_regret": "elite",
    "rank_agreement": "rank agreement",
    "certified": "certified",
}


class Table(NamedTuple):
    header: list[str]
    lines: list[list[str]]


def _table(lines: Sequence[Line]) -> Table:
    """Make a table without the columns that are empty on every line."""
    headings = lines[0] if lines else {}
    header = [name for name in headings if any(own[name] not in ("", NOTHING) for own in lines)]
    return Table(header, [[printable(line[name]) for name in header] for line in lines])


def _value(checkpoint: Json, metric: str) -> str:
    return shown(checkpoint["metrics"].get(metric, {}).get("value"))


def score_table(result: Json) -> Table:
    def line(name: str, estimate: Json) -> Line:
        return {
            "metric": name,
            "value": shown(estimate["value"]),
            "95% interval": span(estimate["ci"]),
            "persistence": _value(result, f"persistence.{name}"),
            "shuffled": _value(result, f"shuffled_actions.{name}"),
            "meaning": METRICS[name].meaning,
        }

    return _table([line(name, own) for name, own in result["metrics"].items() if name in METRICS])


def probe_table(result: Json) -> Table:
    def line(name: str, probe: Json) -> Line:
        return {
            "observable": name,
            "R²": shown(probe["r2"], ".2f"),
            "λ": shown(probe["lambda"], "g"),
            "error": shown(probe["error"]),
        }

    return _table([line(name, probe) for name, probe in result.get("probes", {}).items()])


def ranked(results: Json) -> list[Json]:
    return sorted(results["checkpoints"], key=lambda checkpoint: checkpoint["rank"])


def _median_r2(checkpoint: Json) -> str:
    values = [own["r2"] for own in checkpoint.get("probes", {}).values() if own["r2"] is not None]
    return shown(statistics.median(values) if values else None, ".2f")


def ranking_table(results: Json, *, wide: bool = False) -> Table:
    """List the checkpoints from best to worst. The `wide` table is for the page."""
    metric = results["metric"]
    beside = ["restricted_f"] if metric == "shared_f" else ["reward_error", "bellman_residual"]

    def line(checkpoint: Json) -> Line:
        star = "*" if checkpoint["shortlist"] else ""
        shows_gap = wide and checkpoint["rank"] > 1
        return {
            "#": f"{checkpoint['rank']}{star}",
            "checkpoint": checkpoint["name"],
            metric: with_interval(checkpoint["metrics"].get(metric)),
            "gap to best": with_interval(checkpoint["difference_to_best"]) if shows_gap else "",
            "persistence": _value(checkpoint, f"persistence.{metric}"),
            **{name: _value(checkpoint, name) for name in (*beside, "regret") if name != metric},
            "median R²": _median_r2(checkpoint),
            "return": shown(checkpoint.get("return")),
            "why it trails": checkpoint["diagnosis"] if wide else "",
        }

    return _table([line(checkpoint) for checkpoint in ranked(results)])


def _left_out(values: Sequence[float | None]) -> str:
    if len(values) <= _EACH_LEFT_OUT_UP_TO:
        return " ".join(shown(value, "+.2f") for value in values)
    known = [value for value in values if value is not None]
    return f"{min(known):+.2f} to {max(known):+.2f}" if known else ""


def correlation_table(result: Json, *, wide: bool = False) -> Table:
    """Hold each metric against return, or against the column that `opf stats` was given."""
    given = " and ".join(filter(None, [result.get("given"), result.get("group")]))

    def line(name: str, correlation: Json) -> Line:
        lost = correlation.get("return_lost", {})
        partial = result.get("partial", {}).get(name, {}).get("value")
        return {
            "metric": name,
            "Spearman": with_interval(correlation, "+.2f"),
            "P(ρ<0)": shown(correlation["p_negative"], ".2f"),
            "leave one out": _left_out(correlation["leave_one_out"]) if wide else "",
            f"given {given}": shown(partial, "+.3f") if wide else "",
            "lost by top 1": shown(lost.get("top_1")),
            "by top 3": shown(lost.get("top_3")),
            "finding": correlation.get("finding", ""),
        }

    return _table([line(name, own) for name, own in result.get("spearman", {}).items()])


def _plus_minus(spread: Json | None) -> str:
    if spread is None:
        return NOTHING
    mean = shown(spread["mean"])
    return mean if spread["sd"] is None else f"{mean} ± {spread['sd']:.2g}"


def group_table(comparison: Json) -> Table:
    """Give the mean ± SD over seeds, if any group has several."""

    def line(group: Json) -> Line:
        metrics = ("shared_f", "persistence.shared_f", "restricted_f")
        spreads = {name: _plus_minus(group.get(name)) for name in metrics}
        return {"model": group["name"], "seeds": str(len(group["members"])), **spreads}

    groups = comparison["groups"]
    has_seeds = any(len(group["members"]) > 1 for group in groups)
    return _table([line(group) for group in groups] if has_seeds else [])


def ratio_table(comparison: Json) -> Table:
    def line(pair: Json) -> Line:
        return {
            "shared_f of": pair["better"],
            "over": pair["worse"],
            "paired ratio": with_interval(pair["ratio"]),
            "SD over seeds": shown(pair["sd"], ".2g"),
            "intervals": {True: "disjoint", False: "overlap", None: NOTHING}[pair["disjoint"]],
        }

    return _table([line(pair) for pair in comparison["ratios"]])


def regret_table(models: Sequence[Json]) -> Table:
    def line(model: Json) -> Line:
        chosen = list(model.get("chosen", {}).values())
        return {
            "model": model["name"],
            "regret": with_interval(model["metrics"].get("regret")),
            **{heading: _value(model, name) for name, heading in _REGRET_HEADINGS.items()},
            "chosen": chosen[0] if len(chosen) == 1 else "",
        }

    return _table([line(model) for model in models])


def horizon_table(models: Sequence[Json]) -> Table:
    """Give the regret at each horizon, with that of a random choice below."""
    curves = {model["name"]: model["curve"] for model in models if "curve" in model}
    horizons = sorted({horizon for curve in curves.values() for horizon in curve["horizon"]})
    if len(horizons) < 2:
        return _table([])

    def line(name: str, curve: Json, metric: str) -> Line:
        values = dict(zip(curve["horizon"], curve[metric], strict=True))
        return {"regret at horizon": name, **{str(k): shown(values.get(k)) for k in horizons}}

    def known_points(curve: Json) -> int:
        return sum(value is not None for value in curve["random_regret"])

    lines = [line(name, curve, "regret") for name, curve in curves.items()]
    finest = max(curves.values(), key=known_points)
    return _table([*lines, line("random choice", finest, "random_regret")])


def reversal_sentences(regret: Json, most: int = 8) -> list[str]:
    """Name the pairs of models that MSE and regret order differently."""
    if not regret["reversal_count"]:
        return ["No pair of models is ordered differently by MSE and regret."]
    sentences = [
        f"{pair['lower_mse']} has a lower MSE than {pair['lower_regret']}, yet more regret, by "
        f"{with_interval(pair['regret_difference'])}."
        for pair in regret["reversals"][:most]
    ]
    more = regret["reversal_count"] - len(sentences)
    if more:
        sentences.append(f"MSE and regret order {more} more pairs differently; see the JSON.")
    return [printable(sentence) for sentence in sentences]
