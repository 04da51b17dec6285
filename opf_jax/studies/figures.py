"""A study's figures, as wide as a paper's text and legible in grey."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from opf_jax.render.axes import shortened
from opf_jax.render.figure_files import save_figures
from opf_jax.results.store.to_json import Json

_WIDTH = 5.5  # inches
# These are Okabe and Ito's colours, which people with any colour vision can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MOST_PAIRS = 21


def _colour(rank: int) -> str:
    return _COLOURS[rank % len(_COLOURS)]


def _quantity(result: Json) -> str:
    return shortened(result["metric"]) + (", scaled" if result["settings"]["scale"] else "")


def _rows(labels: Sequence[str], titles: Sequence[str]) -> tuple[Figure, Any]:
    """Make a panel for each title, with a row for each label."""
    figure = Figure(figsize=(_WIDTH, 0.75 + 0.24 * len(labels)), layout="constrained")
    panels = figure.subplots(1, len(titles), sharey=True)
    panels[0].set_yticks(range(len(labels)), labels)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title)
        axes.locator_params(axis="x", nbins=4)
        axes.grid(axis="x", alpha=0.25)
    return figure, panels


def _mark(axes: Any, row: int, estimate: Json, colour: str, is_filled: bool = True) -> None:
    if estimate["ci"]:
        axes.plot(estimate["ci"], [row, row], color=colour, linewidth=2)
    face = colour if is_filled else "white"
    axes.plot(estimate["value"], row, "o", color=colour, markerfacecolor=face, markersize=5)


def aggregates(result: Json) -> Figure:
    methods = result["methods"]
    figure, panels = _rows([shortened(method["name"]) for method in methods], ["IQM", "Mean"])
    for axes, key in zip(panels, ("iqm", "mean"), strict=True):
        axes.set_xlabel(_quantity(result))
        for rank, method in enumerate(methods):
            _mark(axes, rank, method[key], _colour(rank))
    return figure


def pairs(result: Json) -> Figure | None:
    drawn = result["pairs"]
    if len(drawn) > _MOST_PAIRS:
        drawn = [pair for pair in drawn if pair["better"] == drawn[0]["better"]]
    if not drawn:
        return None
    labels = [f"{shortened(pair['better'])} vs {shortened(pair['worse'])}" for pair in drawn]
    labels = [label.replace(" vs ", "\nvs ") if len(label) > 30 else label for label in labels]
    figure, (gaps, odds) = _rows(labels, ["Difference in IQM", "P(better)"])
    if any("\n" in label for label in labels):
        figure.set_figheight(0.75 + 0.36 * len(labels))
    for row, pair in enumerate(drawn):
        _mark(gaps, row, pair["difference"], _COLOURS[0], pair["differs"])
        _mark(odds, row, pair["probability_of_improvement"], _COLOURS[0], pair["differs"])
    gaps.axvline(0, color="black", linewidth=0.8)
    odds.axvline(0.5, color="black", linewidth=0.8)
    gaps.set_xlabel(_quantity(result))
    odds.set(xlim=(-0.04, 1.04), xticks=[0, 0.5, 1], xlabel="probability")
    return figure


def _lines(result: Json, key: str, along: str) -> tuple[Figure, Any]:
    """Draw each method's "curve" or "profile", with any band."""
    methods = result["methods"]
    figure = Figure(figsize=(_WIDTH, 2.6 + 0.17 * (len(methods) // 3)), layout="constrained")
    axes = figure.subplots()
    for rank, method in enumerate(methods):
        if line := method[key]:
            # A legend skips a label that begins with an underscore.
            label, dashes = f" {shortened(method['name'])}", _DASHES[rank % len(_DASHES)]
            axes.plot(line[along], line["value"], dashes, color=_colour(rank), label=label)
            if "low" in line:
                band = np.array([line["low"], line["high"]], float)
                axes.fill_between(line[along], *band, color=_colour(rank), alpha=0.15, linewidth=0)
    axes.grid(alpha=0.25)
    longest = max(len(shortened(method["name"])) for method in methods)
    figure.legend(loc="outside upper center", ncols=max(2, 72 // (longest + 8)))
    return figure, axes


def curves(result: Json) -> Figure | None:
    if not any(method["curve"] for method in result["methods"]):
        return None
    figure, axes = _lines(result, "curve", "step")
    axes.set(xlabel="step", ylabel=f"IQM of {_quantity(result)}")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def profiles(result: Json) -> Figure:
    figure, axes = _lines(result, "profile", "threshold")
    side = "above" if result["higher_is_better"] else "below"
    axes.set(xlabel=f"τ ({_quantity(result)})", ylabel=f"share of runs {side} τ")
    return figure


FIGURES = {
    "study_methods": aggregates,
    "study_pairs": pairs,
    "study_curves": curves,
    "study_profiles": profiles,
}


def save_study_figures(folder: Path, result: Json) -> dict[str, str]:
    """Write the figures, and return each one's SVG in base 64."""
    drawings = {name: partial(draw, result) for name, draw in FIGURES.items()}
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default, Type 3.
        return save_figures(folder, drawings)
