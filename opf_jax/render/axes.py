"""What the figures share: their style, their panels, and how they read checkpoints' values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from opf_jax.render.labels import width_in_letters
from opf_jax.render.text import printable
from opf_jax.results.store.from_json import value_of
from opf_jax.results.store.to_json import Json

Checkpoints = Sequence[Json]
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.parse_math": False,  # Names may hold a dollar sign.
    "text.usetex": False,
    "svg.fonttype": "none",  # The browser draws the text, and has fonts for every script.
    "svg.hashsalt": "opf-jax",
}
BLUE = "#1f5fa8"
ORANGE = "#d9730d"
GREEN = "#2e8540"
GREY = "#777777"
PALETTE = colormaps["viridis"].with_extremes(bad="#dddddd")  # Dark is better, in every figure.
WIDTH = 9
NAMED_UP_TO = 12  # More models than this are told apart by place and colour alone.
LARGE_MARKS_UP_TO = 40


def panels(
    count: int,
    height: float = 3.0,
    *,
    left: float = 0.75,
    right: float = 0.15,
    below: float = 0.5,
    above: float = 0.3,
    widths: Sequence[float] | None = None,
) -> tuple[Figure, Any]:
    """Put axes side by side, with margins in inches. A layout engine would double the time."""
    total_height = height + below
    figure = Figure(figsize=(WIDTH, total_height))
    edges: dict[str, Any] = {
        "left": left / WIDTH,
        "right": 1 - right / WIDTH,
        "bottom": below / total_height,
        "top": 1 - above / total_height,
        "wspace": 0.3,
        "width_ratios": widths,
    }
    return figure, figure.subplots(1, count, squeeze=False, gridspec_kw=edges)[0]


def room_for(labels: Iterable[str]) -> float:
    """Estimate the inches that the longest of these labels needs."""
    return 0.2 + 0.072 * max(map(width_in_letters, labels))


def palette_for(higher_is_better: bool) -> Any:
    return PALETTE.reversed() if higher_is_better else PALETTE


def colour_bar(axes: Any, drawn: Any, label: str, **style: Any) -> None:
    inset = axes.inset_axes([1.02, 0, 0.02, 1])
    axes.figure.colorbar(drawn, cax=inset, label=f"{label}\n(darker is better)", **style)


def legend_above(axes: Any) -> None:
    """Put the legend into the figure's top margin, where it covers no data."""
    corner = (axes.get_position().x0, 1)
    axes.figure.legend(
        *axes.get_legend_handles_labels(), loc="upper left", bbox_to_anchor=corner, ncols=4
    )


def shortened(text: object) -> str:
    name = printable(text)
    if width_in_letters(name) <= 28:
        return name
    kept = 27 * len(name) // width_in_letters(name)
    return f"{name[: kept // 3]}…{name[kept // 3 - kept :]}"


def labels_of(checkpoints: Checkpoints) -> list[str]:
    return [shortened(checkpoint["name"]) for checkpoint in checkpoints]


def values_of(checkpoints: Checkpoints, metric: str) -> np.ndarray:
    return np.array([value_of(checkpoint, metric) for checkpoint in checkpoints])


def having(checkpoints: Checkpoints, *metrics: str) -> list[Json]:
    """Keep the checkpoints that have a value for all of these metrics."""
    return [own for own in checkpoints if not any(np.isnan(value_of(own, m)) for m in metrics)]


def error_bars(checkpoints: Checkpoints, metric: str) -> np.ndarray:
    """Say how far [2, C] each interval extends below and above its value."""
    intervals = [own["metrics"].get(metric, {}).get("ci") for own in checkpoints]
    low, high = np.array([interval or [np.nan, np.nan] for interval in intervals]).T
    values = values_of(checkpoints, metric)
    return np.maximum([values - low, high - values], 0)


def log_if_wide(axes: Any, side: str, values: np.ndarray) -> None:
    """Use a log scale where one huge error would otherwise flatten the rest."""
    values = values[~np.isnan(values)]
    if len(values) and values.min() > 0 and values.max() > 30 * values.min():
        axes.set(**{f"{side}scale": "log"})
        getattr(axes, f"{side}axis").set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.minorticks_off()
