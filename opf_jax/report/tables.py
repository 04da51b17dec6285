"""Results as tables of text, which the terminal and the HTML page both show."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opf_jax.errors import listed
from opf_jax.formats.results import Json

_MOST_NAMES = 3
MEANINGS = {
    "full_f": "operator error on r, V and the principal directions",
    "shared_f": "operator error on probes of the observation and reward",
    "restricted_f": "the same, on the probes with R² ≥ 0.7",
    "geometry": "operator error on the principal directions",
    "value_slice": "operator error on r and V",
    "reward_slice": "operator error on r",
    "reward_error": "RMS error of r, in its own units",
    "value_only_error": "RMS error of V, in its own units",
    "bellman_residual": "RMS error of r + γV",
    "kernel_divergence": "distance between standardised latents",
    "latent_mse": "mean squared error of the latent",
    "logged_reward_error": "RMS error against the recorded rewards",
    "effective_rank": "how many directions the latent uses",
    "regret": "true cost of the chosen candidate, less the best one's",
    "normalised_regret": "regret as a share of the candidates' range",
    "elite_regret": "regret of the 30 candidates that the model likes best",
    "mse": "mean squared error of the predicted costs",
    "rank_agreement": "Spearman of predicted with true costs",
    "certified": "share of choices that the error bound proves right",
}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def printable(text: Any) -> str:
    """Users' text with control characters spelled out, so that it stays text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def shown(value: float | None, spec: str = "#.3g") -> str:
    if value is None:
        return "–"
    return f"{value:.0f}" if 99.95 <= abs(value) < 1e6 and spec == "#.3g" else format(value, spec)


def span(ci: Sequence[float] | None, spec: str = "#.3g") -> str:
    return f"[{shown(ci[0], spec)}, {shown(ci[1], spec)}]" if ci else "–"


def with_interval(entry: Json | None, spec: str = "#.3g") -> str:
    entry = entry or {}
    return shown(entry.get("value"), spec) + (
        f" {span(entry['ci'], spec)}" if entry.get("ci") else ""
    )


def _value(row: Json, metric: str) -> str:
    return shown(row["metrics"].get(metric, {}).get("value"))


def _table(rows: Sequence[dict[str, str]]) -> Table:
    """A table without the columns that are empty in every row."""
    header = [
        name for name in (rows[0] if rows else ()) if any(r[name] not in ("", "–") for r in rows)
    ]
    return Table(header, [[printable(row[name]) for name in header] for row in rows])


def score_table(result: Json) -> Table:
    return _table(
        [
            {
                "metric": name,
                "value": shown(entry["value"]),
                "95% interval": span(entry["ci"]),
                "persistence": _value(result, f"persistence.{name}"),
                "shuffled": _value(result, f"shuffled_actions.{name}"),
                "meaning": MEANINGS.get(name, ""),
            }
            for name, entry in result["metrics"].items()
            if "." not in name
        ]
    )


def probe_table(result: Json) -> Table:
    return _table(
        [
            {
                "observable": name,
                "R²": shown(x["r2"], ".2f"),
                "λ": shown(x["lambda"], "g"),
                "error": shown(x["error"]),
            }
            for name, x in result.get("probes", {}).items()
        ]
    )


def ranked(results: Json) -> list[Json]:
    return sorted(results["checkpoints"], key=lambda row: row["rank"])


def _median_r2(row: Json) -> str:
    values = sorted(x["r2"] for x in row.get("probes", {}).values() if x["r2"] is not None)
    middle = (values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2 if values else None
    return shown(middle, ".2f")


def ranking_table(results: Json, *, wide: bool = False) -> Table:
    """The checkpoints from best to worst; the `wide` one is for the page."""
    metric = results["metric"]
    beside = ["restricted_f"] if metric == "shared_f" else ["reward_error", "bellman_residual"]
    return _table(
        [
            {
                "#": str(row["rank"]) + "*" * bool(row["shortlist"]),
                "checkpoint": row["name"],
                metric: with_interval(row["metrics"].get(metric)),
                "gap to best": with_interval(row["difference_to_best"])
                if wide and row["rank"] > 1
                else "",
                "persistence": _value(row, f"persistence.{metric}"),
            }
            | {name: _value(row, name) for name in (*beside, "regret") if name != metric}
            | {"median R²": _median_r2(row), "return": shown(row.get("return"))}
            | {"why it trails": row["diagnosis"] if wide else ""}
            for row in ranked(results)
        ]
    )


def correlation_table(result: Json, *, wide: bool = False) -> Table:
    """Each metric against return, or against the column that `opf stats` was given."""
    rows = []
    for name, entry in result.get("spearman", {}).items():
        left_out = [x for x in entry["leave_one_out"] if x is not None]
        lost, few = entry.get("return_lost", {}), len(entry["leave_one_out"]) <= 6
        each = " ".join(shown(x, "+.2f") for x in entry["leave_one_out"])
        extremes = f"{min(left_out):+.2f} to {max(left_out):+.2f}" if left_out else ""
        controls = " and ".join(filter(None, [result.get("given"), result.get("group")]))
        partial = result.get("partial", {}).get(name, {}).get("value")
        rows.append(
            {
                "metric": name,
                "Spearman": with_interval(entry, "+.2f"),
                "P(ρ<0)": shown(entry["p_negative"], ".2f"),
                "leave one out": (each if few else extremes) if wide else "",
                f"given {controls}": shown(partial, "+.3f") if wide else "",
                "lost by top 1": shown(lost.get("top_1")),
                "by top 3": shown(lost.get("top_3")),
                "finding": entry.get("finding", ""),
            }
        )
    return _table(rows)


def _plus_minus(spread: Json | None) -> str:
    spread = spread or {}
    return shown(spread.get("mean")) + (
        f" ± {spread['sd']:.2g}" if spread.get("sd") is not None else ""
    )


def group_table(comparison: Json) -> Table:
    """Mean ± SD over seeds, if any group has several."""
    groups = comparison["groups"]
    return _table(
        [
            {"model": group["name"], "seeds": str(len(group["members"]))}
            | {
                n: _plus_minus(group.get(n))
                for n in ("shared_f", "persistence.shared_f", "restricted_f")
            }
            for group in (groups if any(len(group["members"]) > 1 for group in groups) else ())
        ]
    )


def ratio_table(comparison: Json) -> Table:
    return _table(
        [
            {
                "shared_f of": pair["better"],
                "over": pair["worse"],
                "paired ratio": with_interval(pair["ratio"]),
                "SD over seeds": shown(pair["sd"], ".2g"),
                "intervals": {True: "disjoint", False: "overlap", None: "–"}[pair["disjoint"]],
            }
            for pair in comparison["ratios"]
        ]
    )


def regret_table(models: Sequence[Json]) -> Table:
    labels = {"random_regret": "random choice", "mse": "mse", "normalised_regret": "normalised"}
    labels |= {
        "elite_regret": "elite",
        "rank_agreement": "rank agreement",
        "certified": "certified",
    }
    return _table(
        [
            {"model": row["name"], "regret": with_interval(row["metrics"].get("regret"))}
            | {label: _value(row, name) for name, label in labels.items()}
            | {
                "chosen": next(iter(row["chosen"].values()))
                if len(row.get("chosen", ())) == 1
                else ""
            }
            for row in models
        ]
    )


def horizon_table(models: Sequence[Json]) -> Table:
    """Regret at each horizon, with a random choice below."""
    curves = {row["name"]: row["curve"] for row in models if "curve" in row}
    horizons = sorted({k for curve in curves.values() for k in curve["horizon"]})
    lines = [(name, curve, "regret") for name, curve in curves.items()]
    if len(horizons) < 2:
        return Table([], [])
    finest = max(curves.values(), key=lambda x: sum(y is not None for y in x["random_regret"]))
    return _table(
        [
            {"regret at horizon": name}
            | {
                str(k): shown(dict(zip(curve["horizon"], curve[metric], strict=True)).get(k))
                for k in horizons
            }
            for name, curve, metric in (*lines, ("random choice", finest, "random_regret"))
        ]
    )


def reversal_sentences(regret: Json, most: int = 8) -> list[str]:
    """The pairs of models that MSE and regret order differently."""
    sentences = [
        f"{pair['lower_mse']} has a lower MSE than {pair['lower_regret']}, yet more regret, by "
        f"{with_interval(pair['regret_difference'])}."
        for pair in regret["reversals"][:most]
    ]
    if (more := regret["reversal_count"] - len(sentences)) > 0:
        sentences.append(f"MSE and regret order {more} more pairs differently; see the JSON.")
    return [printable(x) for x in sentences] or [
        "No pair of models is ordered differently by MSE and regret."
    ]


def caveats(rows: Sequence[Json], shared: Sequence[Json] = ()) -> list[str]:
    """Each flag once with the models that it is about, failures first.

    Where one kind of flag comes in many wordings, the first stands for them all.
    """
    kinds: dict[str, dict[str, list[str]]] = {"failed": {}}
    for row in rows:
        for flag in row["flags"]:
            if flag not in shared:
                wordings = kinds.setdefault(flag["code"], {})
                wordings.setdefault(flag["message"], []).append(row["name"])
    sentences = []
    for code, wordings in kinds.items():
        if len(wordings) > _MOST_NAMES and code != "failed":
            message, names = next(iter(wordings.items()))
            everyone = dict.fromkeys(name for names in wordings.values() for name in names)
            wordings = {f"For {names[0]}: {message}": list(everyone)}
        for message, names in wordings.items():
            who = "" if len(names) == len(rows) else f" ({listed(names, _MOST_NAMES)})"
            sentences.append(f"{code}{who}: {message}")
    sentences += [f"{flag['code']}: {flag['message']}" for flag in shared]
    return [printable(sentence) for sentence in sentences]
