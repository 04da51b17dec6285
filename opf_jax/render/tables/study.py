"""The tables of a study: methods, pairs and tasks."""

import math

from opf_jax.files.names import natural
from opf_jax.render.text import TextTable, printable, table_of
from opf_jax.results.store.to_json import Json
from opf_jax.results.words.numbers import NOTHING, shown, with_interval


def format_for(estimate: Json) -> str:
    """Return one format for a value and its interval: three digits, or more to tell the ends."""
    low, high = estimate["ci"] or (0, 0)
    size = max(abs(estimate["value"]), (high - low) / 2)
    if not 1e-5 < size < 1e9:
        return ".3g"
    finest = max(min(size / 100, high - low or math.inf), size * 1e-7)
    return f".{max(0, -math.floor(math.log10(finest)))}f"


def shown_estimate(estimate: Json) -> str:
    return with_interval(estimate, format_for(estimate))


def scale_sentence(result: Json) -> str:
    scale = result["settings"]["scale"]
    if scale is None:
        return "The values are taken as they are."
    ends = "its lowest run to its highest" if scale == "range" else "its given low to its high"
    return f"For the figures over all tasks, each task is scaled to 0 to 1, from {ends}."


def all_tasks(result: Json) -> list[str]:
    return sorted({task for method in result["methods"] for task in method["tasks"]}, key=natural)


def method_table(result: Json) -> TextTable:
    lines = [
        {
            "method": method["name"],
            "runs": str(method["runs"]),
            "IQM": shown_estimate(method["iqm"]),
            "mean": shown_estimate(method["mean"]),
        }
        for method in result["methods"]
    ]
    return table_of(lines, {"IQM": "Interquartile mean: the mean of the middle half of the runs."})


def pair_table(result: Json) -> TextTable:
    def line(pair: Json) -> dict[str, str]:
        is_tested = pair["p_value"] is not None
        return {
            "method": pair["better"],
            "against": pair["worse"],
            "difference": shown_estimate(pair["difference"]),
            "p": shown(pair["p_value"], ".2g"),
            "differs": "yes" if pair["differs"] else "not shown" if is_tested else "untested",
            "P(better)": with_interval(pair["probability_of_improvement"], ".2f"),
        }

    count = len(result["pairs"])
    corrected = f" Its interval and p are corrected for the {count} pairs." if count > 1 else ""
    notes = {
        "difference": f"The first method's IQM less the second's.{corrected}",
        "P(better)": "Probability that a run of the first beats one of the second on a task.",
    }
    return table_of([line(pair) for pair in result["pairs"]], notes)


def task_table(result: Json) -> TextTable:
    """Return each method's mean on each task, with its seeds if their numbers differ."""
    methods = result["methods"]
    seeds = {cell["seeds"] for method in methods for cell in method["tasks"].values()}

    def shown_cell(cell: Json | None) -> str:
        if cell is None:
            return NOTHING
        return shown_estimate(cell["mean"]) + (f" n={cell['seeds']}" if len(seeds) > 1 else "")

    lines = [
        [printable(task), *(shown_cell(method["tasks"].get(task)) for method in methods)]
        for task in all_tasks(result)
    ]
    count = "n" if len(seeds) > 1 else min(seeds)
    note = f"Mean {result['metric']} of {count} seed{'s' * (count != 1)}, without any scaling."
    header = ["task", *(printable(method["name"]) for method in methods)]
    return TextTable(header, lines, {"task": printable(note)})
