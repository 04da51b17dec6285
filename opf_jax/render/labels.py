"""Name the points of a scatter plot so that no label covers another, or a point."""

import itertools
import math
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.transforms import Bbox

_SIZE = 7.5  # This is the font's size in points, as are all lengths here.
_DISTANCES = (7, 16, 28, 42, 60, 80)
_ANGLES = np.radians([30, 150, -30, -150, 0, 180, 75, 105, -75, -105, 55, 125, -55, -125])
_LEADER = {"arrowstyle": "-", "color": "#888888", "lw": 0.5, "shrinkA": 0, "shrinkB": 3}


def width_in_letters(text: str) -> int:
    """Count the letters, of which those of East Asian scripts are twice as wide."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _box(point: np.ndarray, offset: np.ndarray, text: str) -> Bbox:
    width, height = 0.62 * _SIZE * width_in_letters(text), 1.3 * _SIZE
    x, y = point + offset
    return Bbox.from_bounds(x if offset[0] > 0 else x - width, y - height / 2, width, height)


def label_points(axes: Any, points: np.ndarray, labels: Sequence[tuple[int, str]]) -> None:
    """Write each label near the point [N, 2] with its number. One without room is left out."""
    axes.autoscale_view()
    axes.set_autoscale_on(False)
    to_points = 72 / axes.figure.dpi
    places = axes.transData.transform(points) * to_points
    frame = Bbox(axes.bbox.get_points() * to_points)
    taken: list[Bbox] = []
    for number, text in labels:
        free: list[tuple[int, int, np.ndarray, Bbox]] = []
        for distance, angle in itertools.product(_DISTANCES, _ANGLES):
            offset = distance * np.array([math.cos(angle), math.sin(angle)])
            box = _box(places[number], offset, text)
            is_inside = frame.count_contains(box.corners()) == 4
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
            size=_SIZE,
            ha="left" if offset[0] > 0 else "right",
            va="center",
            arrowprops=_LEADER | {"relpos": (0 if offset[0] > 0 else 1, 0.5)},
            bbox={"facecolor": "white", "alpha": 0.7, "edgecolor": "none", "pad": 0.5},
        )
