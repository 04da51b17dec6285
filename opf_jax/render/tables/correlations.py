"""The tables of rank correlations across checkpoints."""

from collections.abc import Collection, Sequence

from opf_jax.render.tables.table import MEANING, Line, Table, meaning_of, table_of
from opf_jax.render.text import shown, with_interval
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.store.to_json import Json

_EACH_LEFT_OUT_UP_TO = 6  # For more checkpoints, only the range of those values is shown.
_DOUBTS = {
    "constant": "nothing varies",
    "too_few": "too few to tell",
    "chance": "could be chance",
    "dependent": "may be a trend",
    "untrusted": "not trusted",
}
_SPEARMAN = (
    "It runs from -1 to +1, and says how closely the two put the checkpoints in the same order. An "
    "error that is a good guide to return lies near -1. Its interval is for these few checkpoints."
)
_FINDING = (
    "A link counts only if chance and the progress of training cannot explain it. Neighbouring "
    "checkpoints of one run resemble each other, and so count as fewer."
)


def _with_interval(value: float | None, link: Json) -> str:
    return with_interval({"value": value, "ci": link.get("ci_checkpoints")}, "+.2f")


def tracking_table(results: Json, only: Collection[str] | None = None) -> Table:
    """Hold each metric of a sweep against return. For `only` some, the table is narrow."""

    def line(name: str, own: Json) -> Line:
        partial = results.get("partial", {}).get(name, {}).get("value")
        narrow = {
            "metric": name,
            "Spearman": _with_interval(own["value"], own),
            "finding": _DOUBTS[own["doubt"]] if own["doubt"] else own["finding"],
            "return lost": shown(own["return_lost"]["top_1"], ".4g"),
        }
        further = {
            "with its top 3": shown(own["return_lost"]["top_3"], ".4g"),
            "beyond reward_error": shown(partial, "+.2f"),
        }
        return narrow | ({} if only else further) | {MEANING: meaning_of(name)}

    notes = {
        "Spearman": _SPEARMAN,
        "finding": _FINDING,
        "return lost": "It is the highest return, less that of the checkpoint this metric picks.",
        "with its top 3": "It is the same for the best player among the metric's three picks.",
        "beyond reward_error": "It is the correlation that is left once reward_error is removed.",
    }
    found = results.get("spearman", {}).items()
    return table_of([line(name, own) for name, own in found if not only or name in only], notes)


def _left_out(values: Sequence[float | None]) -> str:
    if len(values) <= _EACH_LEFT_OUT_UP_TO:
        return " ".join(shown(value, "+.2f") for value in values)
    known = [value for value in values if value is not None]
    return f"{min(known):+.2f} to {max(known):+.2f}" if known else ""


def stats_table(result: Json) -> Table:
    """Hold each column against the one that `opf stats` was given."""
    within = f"within {result['group']}"
    given = f"given {' and '.join(filter(None, [result['given'], result['group']]))}"

    def line(name: str, own: Json) -> Line:
        link = result["within_groups"].get(name, own)
        partial = result["partial"].get(name, {}).get("value")
        return {
            "column": name,
            "Spearman": _with_interval(own["value"], own),
            within: _with_interval(link["value"], link) if result["group"] else "",
            "finding": _DOUBTS.get(link["doubt"], "linked"),
            "leave one out": _left_out(own["leave_one_out"]),
            given: shown(partial, "+.3f") if result["given"] else "",
            MEANING: meaning_of(name),
        }

    notes = {
        "Spearman": _SPEARMAN,
        within: "It is the correlation once each group's mean is removed. The finding is on this.",
        "finding": _FINDING,
        "leave one out": "It is the correlation without each row in turn.",
        given: "It is the correlation that is left once that is removed.",
    }
    if result["group"]:
        notes["Spearman"] = "It is over all the rows, so differences between the groups count too."
    controls = {name for name in result["spearman"] if name.partition(".")[2] in METRICS}
    found = result["spearman"].items()
    return table_of([line(name, own) for name, own in found if name not in controls], notes)


def between_table(result: Json, *, explained: bool = False) -> Table:
    """Correlate the metrics with each other. The columns are numbered, to keep them narrow."""
    matrix = result["between_metrics"]

    def line(number: int, name: str) -> Line:
        cells = enumerate(matrix[name].values(), 1)
        return {
            "#": str(number),
            "metric": name,
            **{str(other): shown(rho, "+.2f") if other < number else "" for other, rho in cells},
            MEANING: meaning_of(name) if explained else "",
        }

    return table_of([line(*own) for own in enumerate(matrix, 1)] if len(matrix) > 1 else [])
