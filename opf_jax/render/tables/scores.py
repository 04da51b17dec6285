"""The tables of scores: one checkpoint's, a sweep's ranking, a comparison of models, a race."""

import statistics

from opf_jax.render.text import MEANING, Line, TextTable, legends_of, ranked, shown_value, table_of
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.store.to_json import Json
from opf_jax.results.words.numbers import (
    NOTHING,
    shown,
    shown_return,
    shown_spread,
    span,
    with_interval,
)

KEEP = "keep"
_WITH_A_FAULT = "yes, but"
_PERSISTENCE = "Error of predicting that nothing changes. A useful model lies far below."
_RANKING_NOTES = {
    KEEP: "Yes if these episodes cannot rule the checkpoint out as the best by this metric.",
    "scoring": "A screened checkpoint was scored only on the number of starting points shown.",
    "gap to best": (
        "Distance from the best score, on the same episodes. The interval looks at one pair, "
        "and does not allow for comparing many."
    ),
    "persistence": _PERSISTENCE,
    "median R²": "How well the observables can be read from the model's state; 1 is best.",
    "return": "Known total reward of an average episode; higher is better.",
}
_KEPT_BY_PLAY = "Yes for the leaders, which are worth a race even if they trail the best."
_RACE_NOTES = {
    "episodes": "Episodes played, on shared starts. The worse half drops out after each round.",
    "mean return": "Mean over those episodes, which flatters the leaders that were chosen on them.",
    "± error": "Standard error of the mean return.",
    "rank by metric": "Place in the ranking by the metric, from which the race started.",
}


def score_table(result: Json) -> TextTable:
    """List one checkpoint's metrics beside its controls."""
    legends = legends_of([result])

    def line(name: str, estimate: Json) -> Line:
        return {
            "metric": name,
            "value": shown(estimate["value"]),
            "95% interval": span(estimate["ci"]),
            "persistence": shown_value(result, f"persistence.{name}"),
            "shuffled": shown_value(result, f"shuffled_actions.{name}"),
            "subset": shown_value(result, f"subset.{name}"),
            MEANING: legends[name],
        }

    notes = {
        "persistence": _PERSISTENCE,
        "shuffled": "Error under the wrong actions, which is far higher if actions matter.",
        "subset": (
            f"Error under the right actions, on the {result['anchors'].get('controls')} starting "
            "points that shuffled uses."
        ),
    }
    metrics = result["metrics"].items()
    return table_of([line(name, estimate) for name, estimate in metrics if name in METRICS], notes)


def probe_table(result: Json) -> TextTable:
    def line(name: str, probe: Json) -> Line:
        return {
            "observable": name,
            "R²": shown(probe["r2"], ".2f"),
            "λ": shown(probe["lambda"], "g"),
            "error": shown(probe["error"]),
        }

    notes = {
        "R²": "How well this observable can be read from the model's state; 1 is best.",
        "λ": "Penalty that was chosen for the observable's probe.",
    }
    return table_of([line(name, probe) for name, probe in result.get("probes", {}).items()], notes)


def _scoring(checkpoint: Json) -> str:
    if checkpoint.get("scoring") == "screened":
        return f"screened on {checkpoint['anchors']['evaluated']:,}"
    return checkpoint.get("scoring") or ""


def _median_r2(checkpoint: Json) -> str:
    values = [
        probe["r2"] for probe in checkpoint.get("probes", {}).values() if probe["r2"] is not None
    ]
    return shown(statistics.median(values) if values else None, ".2f")


def ranking_table(results: Json, *, wide: bool = False) -> TextTable:
    """List the checkpoints from best to worst. The `wide` table is for the page.

    The column `keep` is left out after a race, which may pick a checkpoint beyond the shortlist,
    and under an inconclusive verdict, which drops none.
    """
    metric = results["metric"]
    beside = ["restricted_f"] if metric == "shared_f" else []
    beside += ["crps_f", "coverage", "play_score"]
    beside += ["copy_r2", "full_f"] if metric == "play_score" else []
    says_what_to_keep = results["verdict"]["conclusive"] and "race" not in results

    def line(checkpoint: Json) -> Line:
        is_kept = checkpoint["shortlist"] if says_what_to_keep else None
        shows_gap = wide and checkpoint["rank"] > 1
        others = [name for name in (*beside, "regret") if name != metric]
        kept = _WITH_A_FAULT if checkpoint["diagnosis"] else "yes"
        return {
            "#": str(checkpoint["rank"]),
            "checkpoint": checkpoint["name"],
            KEEP: {True: kept, False: "no", None: ""}[is_kept],
            "scoring": _scoring(checkpoint),
            metric: with_interval(checkpoint["metrics"].get(metric)),
            "gap to best": with_interval(checkpoint["difference_to_best"]) if shows_gap else "",
            "persistence": shown_value(checkpoint, f"persistence.{metric}"),
            **{name: shown_value(checkpoint, name) for name in others},
            "median R²": _median_r2(checkpoint),
            "return": shown(checkpoint.get("return")),
            "weakness": checkpoint["diagnosis"] if wide or checkpoint["shortlist"] else "",
        }

    notes = legends_of(results["checkpoints"]) | _RANKING_NOTES
    if metric == "play_score":
        notes[KEEP] = _KEPT_BY_PLAY
    lines = [line(checkpoint) for checkpoint in ranked(results)]
    if any(each[KEEP] == _WITH_A_FAULT for each in lines):
        notes[KEEP] += f' "{_WITH_A_FAULT.capitalize()}" points to a weakness.'
    return table_of(lines, notes)


def all_metrics_table(results: Json) -> TextTable:
    """Return every checkpoint's value of every metric that is measured on the episodes."""
    names = [name for name, metric in METRICS.items() if "bank" not in metric.needs]
    return table_of(
        [
            {
                "checkpoint": checkpoint["name"],
                **{name: shown_value(checkpoint, name) for name in names},
            }
            for checkpoint in ranked(results)
        ],
        legends_of(results["checkpoints"]),
    )


def _plus_minus(spread: Json | None) -> str:
    if spread is None:
        return NOTHING
    mean = shown(spread["mean"])
    return mean if spread["sd"] is None else f"{mean} ± {shown_spread(spread['sd'])}"


def group_table(comparison: Json) -> TextTable:
    """Return each model's mean ± SD over its seeds."""
    metrics = {"shared_f": "shared_f", "persistence": "persistence.shared_f"}
    metrics |= {"restricted_f": "restricted_f", "full_f": "full_f"}

    def line(group: Json) -> Line:
        spreads = {heading: _plus_minus(group.get(name)) for heading, name in metrics.items()}
        return {"model": group["name"], "seeds": str(len(group["members"])), **spreads}

    notes = {
        "seeds": "Number of the model's runs behind each mean ± SD.",
        "persistence": _PERSISTENCE,
        "full_f": "Error in each model's own state; does not compare across architectures.",
    }
    return table_of([line(group) for group in comparison["groups"]], notes)


def ratio_table(comparison: Json) -> TextTable:
    def line(metric: str, pair: Json) -> Line:
        return {
            "error": metric,
            "of": pair["better"],
            "over that of": pair["worse"],
            "ratio": with_interval(pair["ratio"]),
            "SD over seeds": shown_spread(pair["sd"]),
            "own intervals": {True: "disjoint", False: "overlap", None: NOTHING}[pair["disjoint"]],
        }

    lines = [line("shared_f", pair) for pair in comparison["ratios"]]
    lines += [line("restricted_f", pair) for pair in comparison["restricted_ratios"]]
    notes = {"ratio": "An interval below 1 shows that the first model predicts better."}
    return table_of(lines, notes)


def race_table(results: Json) -> TextTable:
    """List the entrants by how far they came."""
    ranks = {name: rank for rank, name in enumerate(results["ranking"], 1)}

    def line(place: int, entrant: Json) -> Line:
        return {
            "place": str(place),
            "checkpoint": entrant["name"],
            "episodes": str(len(entrant["returns"])),
            "mean return": shown_return(entrant["mean"]),
            "± error": shown_spread(entrant["standard_error"]),
            "rank by metric": str(ranks[entrant["name"]]),
        }

    entrants = results["race"]["entrants"] if "race" in results else []
    return table_of(
        [line(place, entrant) for place, entrant in enumerate(entrants, 1)], _RACE_NOTES
    )
