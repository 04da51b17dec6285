"""The tables of rank correlations across checkpoints."""

from collections.abc import Collection, Sequence

from opf_jax.render.text import MEANING, Line, TextTable, legends_of, meaning_of, table_of
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.store.to_json import Json
from opf_jax.results.words.numbers import shown, shown_return, shown_rho, with_interval

_EACH_LEFT_OUT_UP_TO = 6  # For more checkpoints, only the range of those values is shown.
_MOST_MAIN = 5
_DOUBTS = {
    "constant": "nothing varies",
    "too_few": "too few to tell",
    "chance": "could be chance",
    "dependent": "may be a trend",
    "untrusted": "not trusted",
}
_SPEARMAN = (
    "Rank correlation, from -1 to +1. An error that is a good guide to return lies near -1, and "
    "a score for which higher is better near +1. The interval allows for having only these few "
    "checkpoints."
)
_FINDING = (
    "A correlation counts only if neither the progress of training nor chance can explain it, "
    "allowing for the number of metrics that were tried."
)


def _with_interval(value: float | None, test: Json) -> str:
    return with_interval({"value": value, "ci": test.get("ci_checkpoints")}, "+.2f")


def main_metrics(results: Json) -> list[str]:
    """List the few metrics that are held against return in plain view: ours and the customary."""
    customary = [name for name, metric in METRICS.items() if metric.is_customary]
    names = dict.fromkeys([results["metric"], "play_score", *customary, "regret", "full_f"])
    return [name for name in names if name in results.get("spearman", ())][:_MOST_MAIN]


def tracking_table(results: Json, only: Collection[str] | None = None) -> TextTable:
    """Hold each metric of a sweep against return. For `only` some, the table is narrow."""
    legends = legends_of(results.get("checkpoints", ()))

    def line(name: str, tracking: Json) -> Line:
        partial = results.get("partial", {}).get(name, {}).get("value")
        narrow = {
            "metric": name,
            "Spearman": _with_interval(tracking["value"], tracking),
            "finding": _DOUBTS[tracking["doubt"]] if tracking["doubt"] else tracking["finding"],
            "return lost": shown_return(tracking["return_lost"]["top_1"]),
        }
        further = {
            "with its top 3": shown_return(tracking["return_lost"]["top_3"]),
            "beyond reward_error": shown_rho(partial),
        }
        return narrow | (further if only is None else {}) | {MEANING: legends[name]}

    notes = {
        "Spearman": _SPEARMAN,
        "finding": _FINDING,
        "return lost": "The highest return, less the return of this metric's pick.",
        "with its top 3": "The highest return, less the best return among its three picks.",
        "beyond reward_error": "The correlation that remains after controlling for reward_error.",
    }
    found = results.get("spearman", {}).items()
    return table_of(
        [line(name, tracking) for name, tracking in found if only is None or name in only], notes
    )


def _left_out(values: Sequence[float | None]) -> str:
    if len(values) <= _EACH_LEFT_OUT_UP_TO:
        return " ".join(shown_rho(value) for value in values)
    known = [value for value in values if value is not None]
    return f"{shown_rho(min(known))} to {shown_rho(max(known))}" if known else ""


def stats_table(result: Json) -> TextTable:
    """Hold each column against the one that `opf stats` was given."""
    within = f"within {result['group']}"
    controlled = " and ".join(filter(None, [result["given"], result["group"]]))
    given = f"given {controlled}"

    def line(name: str, correlation: Json) -> Line:
        test = result["within_groups"].get(name, correlation)
        partial = result["partial"].get(name, {}).get("value")
        return {
            "column": name,
            "Spearman": _with_interval(correlation["value"], correlation),
            within: _with_interval(test["value"], test) if result["group"] else "",
            "finding": _DOUBTS.get(test["doubt"], "correlated"),
            "leave one out": _left_out(correlation["leave_one_out"]),
            given: shown(partial, "+.3f") if result["given"] else "",
            MEANING: meaning_of(name),
        }

    notes = {
        "Spearman": _SPEARMAN,
        within: "The correlation without each group's mean. The finding rests on this column.",
        "finding": _FINDING,
        "leave one out": "The correlation without each row in turn.",
        given: f"The correlation that remains after controlling for {controlled}.",
    }
    if result["group"]:
        notes["Spearman"] = "Rank correlation over all rows, so differences between groups count."
    controls = {name for name in result["spearman"] if name.partition(".")[2] in METRICS}
    found = result["spearman"].items()
    return table_of(
        [line(name, correlation) for name, correlation in found if name not in controls], notes
    )


def between_table(result: Json, *, explained: bool = False) -> TextTable:
    """Correlate the metrics with each other. The columns are numbered, to keep them narrow."""
    matrix, legends = result["between_metrics"], legends_of(result.get("checkpoints", ()))

    def line(number: int, name: str) -> Line:
        cells = enumerate(matrix[name].values(), 1)
        return {
            "#": str(number),
            "metric": name,
            **{str(other): shown_rho(rho) if other < number else "" for other, rho in cells},
            MEANING: legends[name] if explained else "",
        }

    lines = [line(number, name) for number, name in enumerate(matrix, 1)]
    return table_of(lines if len(matrix) > 1 else [])
