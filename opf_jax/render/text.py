"""What the terminal and the page share: users' names made safe, the caveats, and tables of text."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opf_jax.errors import counted, joined, listed
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.words.numbers import NOTHING, shown

VERDICT_HEADINGS = {
    "keep": "What to keep",
    "certainty": "How sure that is",
    "next_steps": "What would settle it",
}
_MOST_NAMES = 3
_MOST_WORDINGS = 3
Wordings = dict[str, list[str]]  # the checkpoints that each message is about
Line = dict[str, str]  # one line of a table, by the columns' headings
MEANING = "what it measures"


def printable(text: Any) -> str:
    """Spell out the control characters in users' text, so that it stays text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def _condensed(wordings: Wordings) -> Wordings:
    """Let the first of many wordings of one kind of flag stand for them all."""
    message, names = next(iter(wordings.items()))
    everyone = dict.fromkeys(name for flagged in wordings.values() for name in flagged)
    return {f"For {names[0]}: {message}": list(everyone)}


def caveats(
    checkpoints: Sequence[Mapping[str, Any]], shared: Sequence[Mapping[str, Any]] = ()
) -> list[str]:
    """Return each flag once, with the checkpoints that it is about. Failures come first."""
    by_code: dict[str, Wordings] = {"failed": {}}
    for checkpoint in checkpoints:
        for flag in checkpoint["flags"]:
            if flag not in shared:
                wordings = by_code.setdefault(flag["code"], {})
                wordings.setdefault(flag["message"], []).append(checkpoint["name"])
    sentences = []
    for code, wordings in by_code.items():
        if len(wordings) > _MOST_WORDINGS and code != "failed":
            wordings = _condensed(wordings)
        for message, names in wordings.items():
            about = "" if len(names) == len(checkpoints) else f" ({listed(names, _MOST_NAMES)})"
            sentences.append(f"{code}{about}: {message}")
    sentences += [f"{flag['code']}: {flag['message']}" for flag in shared]
    return [printable(sentence) for sentence in sentences]


class TextTable(NamedTuple):
    """Some lines, and a note on each column whose heading does not speak for itself."""

    header: list[str]
    lines: list[list[str]]
    notes: dict[str, str]


def meaning_of(metric: str) -> str:
    return METRICS[metric].meaning if metric in METRICS else ""


def legends_of(checkpoints: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Return each metric's meaning, with the F that these checkpoints were really scored on."""
    legends = {name: metric.meaning for name, metric in METRICS.items()}
    scored = {name for checkpoint in checkpoints for name in checkpoint.get("functionals", ())}
    heads = [head for head in ("reward", "value") if head in scored]
    is_sampled = any("crps_f" in checkpoint.get("metrics", ()) for checkpoint in checkpoints)
    predictor = "the samples' mean in predicting" if is_sampled else "predicting"
    legends["full_f"] = f"Error of {predictor} the {joined([*heads, 'state'])} some steps ahead."
    if heads:
        legends["value_slice"] = f"The part of full_f on {joined(heads)}."
    if counts := {checkpoint.get("directions", 0) for checkpoint in checkpoints} - {0}:
        some = f"{'up to' if len(counts) > 1 else 'its'} {counted(max(counts), 'main direction')}"
        legends["geometry"] = f"The state's part of full_f, on {some}."
    probed = {name for checkpoint in checkpoints for name in checkpoint.get("probes", ())}
    if probed and "reward" not in probed:
        legends["shared_f"] = "Error on the observation, as read from the model's state."
    if is_regret_of_goals(checkpoints):
        legends["regret"] = "How much further from the goal its favourite plan ends than the best."
    return legends


def is_regret_of_goals(checkpoints: Sequence[Mapping[str, Any]]) -> bool:
    """Say whether regret was measured by distances to goals, which leaves out the mse."""
    measured = {name for checkpoint in checkpoints for name in checkpoint.get("metrics", ())}
    return "regret" in measured and "mse" not in measured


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


def shown_value(checkpoint: Mapping[str, Any], metric: str) -> str:
    return shown(checkpoint["metrics"].get(metric, {}).get("value"))


def ranked(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    return sorted(results["checkpoints"], key=lambda checkpoint: checkpoint["rank"])
