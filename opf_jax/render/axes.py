"""What the figures share: their style, panels and labels, and how they read the results."""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter
from matplotlib.transforms import Bbox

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
# The labels of points: their font size and distances in points, their angles and leader lines.
_LABEL_SIZE = 7.5
_DISTANCES = (7, 16, 28, 42, 60, 80)
_ANGLES = np.radians([30, 150, -30, -150, 0, 180, 75, 105, -75, -105, 55, 125, -55, -125])
_LEADER = {"arrowstyle": "-", "color": "#888888", "lw": 0.5, "shrinkA": 0, "shrinkB": 3}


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
    return [
        checkpoint
        for checkpoint in checkpoints
        if not any(np.isnan(value_of(checkpoint, name)) for name in metrics)
    ]


def error_bars(checkpoints: Checkpoints, metric: str) -> np.ndarray:
    """Return how far [2, C] each interval extends below and above its value."""
    intervals = [checkpoint["metrics"].get(metric, {}).get("ci") for checkpoint in checkpoints]
    if metric == "return":
        intervals = [checkpoint.get("return_ci") for checkpoint in checkpoints]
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


def width_in_letters(text: str) -> int:
    """Count the letters, of which those of East Asian scripts are twice as wide."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _label_box(point: np.ndarray, offset: np.ndarray, text: str) -> Bbox:
    width, height = 0.62 * _LABEL_SIZE * width_in_letters(text), 1.3 * _LABEL_SIZE
    x, y = point + offset
    return Bbox.from_bounds(x if offset[0] > 0 else x - width, y - height / 2, width, height)


def label_points(axes: Any, points: np.ndarray, labels: Sequence[tuple[int, str]]) -> None:
    """Write each label near the point [N, 2] with its number, covering no other label.

    A label covers as few points as it can, and is left out if there is no room.
    """
    axes.autoscale_view()
    axes.set_autoscale_on(False)
    to_points = 72 / axes.figure.dpi
    places = axes.transData.transform(points) * to_points
    plot_area = Bbox(axes.bbox.get_points() * to_points)
    taken: list[Bbox] = []
    for number, text in labels:
        free: list[tuple[int, int, np.ndarray, Bbox]] = []
        for distance, angle in itertools.product(_DISTANCES, _ANGLES):
            offset = distance * np.array([math.cos(angle), math.sin(angle)])
            box = _label_box(places[number], offset, text)
            is_inside = plot_area.count_contains(box.corners()) == 4
            if is_inside and not box.count_overlaps(taken):
                free.append((box.padded(3).count_contains(places), len(free), offset, box))
        if not free:
            continue
        _, _, offset, box = min(free)
        taken.append(box)
        axes.annotate(
            text,
            points[number],
            offset,
            textcoords="offset points",
            size=_LABEL_SIZE,
            ha="left" if offset[0] > 0 else "right",
            va="center",
            arrowprops=_LEADER | {"relpos": (0 if offset[0] > 0 else 1, 0.5)},
            bbox={"facecolor": "white", "alpha": 0.7, "edgecolor": "none", "pad": 0.5},
        )
