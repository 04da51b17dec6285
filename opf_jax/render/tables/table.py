"""Tables of text, which the terminal and the HTML page both show, each with its explanations."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opf_jax.render.text import printable
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.store.to_json import Json
from opf_jax.results.words.numbers import NOTHING, shown

Line = dict[str, str]  # one line of a table, by the columns' headings
MEANING = "what it measures"


class TextTable(NamedTuple):
    """Some lines, and a note on each column whose heading does not speak for itself."""

    header: list[str]
    lines: list[list[str]]
    notes: dict[str, str]


def meaning_of(metric: str) -> str:
    return METRICS[metric].meaning if metric in METRICS else ""


def table_of(lines: Sequence[Line], notes: Mapping[str, str] | None = None) -> TextTable:
    """Make a table without its empty columns. A column that is a metric explains itself."""
    headings = lines[0] if lines else {}
    header = [name for name in headings if any(line[name] not in ("", NOTHING) for line in lines)]
    explained = {name: (notes or {}).get(name) or meaning_of(name) for name in header}
    return TextTable(
        header=list(map(printable, header)),
        lines=[[printable(line[name]) for name in header] for line in lines],
        notes={printable(name): printable(note) for name, note in explained.items() if note},
    )


def shown_value(checkpoint: Json, metric: str) -> str:
    return shown(checkpoint["metrics"].get(metric, {}).get("value"))


def ranked(results: Json) -> list[Json]:
    return sorted(results["checkpoints"], key=lambda checkpoint: checkpoint["rank"])
