"""The geometry of small charts, which a template draws as SVG.

An explanation has some twenty of them, and Matplotlib would take longer than the model does.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from opf_jax.results.words.numbers import shown

Values = Sequence[float | None]
LEFT, RIGHT, TOP, BOTTOM = 44, 10, 8, 22  # the margins, in pixels
_FAR_OUTSIDE = 1e4  # A browser drops a line whose coordinates are huge.


class Axis(NamedTuple):
    """A linear map from the values `low` and `high` to the pixels `start` and `stop`."""

    low: float
    high: float
    start: float
    stop: float

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        pixel = self.start + share * (self.stop - self.start)
        return round(min(max(pixel, -_FAR_OUTSIDE), _FAR_OUTSIDE), 1)

    def ticks(self, least_step: float = 0) -> list[tuple[float, str]]:
        """Return the places and the labels of some round values."""
        wanted = max((self.high - self.low) / min(8, abs(self.stop - self.start) / 22), least_step)
        power = 10.0 ** math.floor(math.log10(wanted))
        step = next(x * power for x in (1, 2, 5, 10) if x * power >= wanted)
        numbers = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(self(number * step), shown(number * step, ".6g")) for number in numbers]


class Chart(NamedTuple):
    """Two axes, with the points of some lines by their style, and perhaps bars."""

    width: int
    height: int
    x: Axis
    y: Axis
    lines: dict[str, list[tuple[float, float]]]
    bars: list[tuple[float, float, float, bool]]  # left, right, top, and whether it is marked


def known(*series: Values) -> list[float]:
    return [value for values in series for value in values if value is not None]


def _axes(size: tuple[int, int], x: Sequence[float], y: Sequence[float]) -> Chart:
    width, height = size
    across, up = Axis(x[0], x[-1], LEFT, width - RIGHT), Axis(y[0], y[-1], height - BOTTOM, TOP)
    return Chart(width, height, across, up, {}, [])


def line_chart(
    size: tuple[int, int],
    x_range: Sequence[float],
    y_range: Sequence[float],
    lines: Mapping[str, tuple[Sequence[float], Values]],
) -> Chart:
    chart = _axes(size, x_range, y_range)
    for style, (steps, values) in lines.items():
        points = zip(steps, values, strict=True)
        chart.lines[style] = [(chart.x(x), chart.y(y)) for x, y in points if y is not None]
    return chart


def bar_chart(
    size: tuple[int, int], edges: Sequence[float], heights: Values, is_marked: Sequence[bool]
) -> Chart:
    chart = _axes(size, edges, (0, 1.05 * max(known(heights))))
    for (left, right), height, marked in zip(pairwise(edges), heights, is_marked, strict=True):
        if height is not None:
            chart.bars.append((chart.x(left), chart.x(right), chart.y(height), marked))
    return chart
