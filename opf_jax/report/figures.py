"""The figures. Each function draws one, or returns None if the results have nothing for it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, StrMethodFormatter

from opf_jax.formats.results import Json, value_of
from opf_jax.report.tables import printable

Rows = Sequence[Json]
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.parse_math": False,  # names may hold $
    "text.usetex": False,
}
BLUE, ORANGE, GREEN, GREY = "#1f5fa8", "#d9730d", "#2e8540", "#777777"
WIDTH = 9
NAMED_UP_TO = 12  # more models than this are told apart by place and colour alone


def _panels(
    count: int, height: float = 3.0, *, left: float = 0.75, right: float = 0.15, below: float = 0.5
) -> tuple[Figure, Any]:
    """Axes side by side, with margins in inches. A layout engine would double the drawing time."""
    figure = Figure(figsize=(WIDTH, height + below))
    edges = {"left": left / WIDTH, "right": 1 - right / WIDTH, "wspace": 0.25}
    edges |= {"bottom": below / (height + below), "top": 1 - 0.3 / (height + below)}
    return figure, figure.subplots(1, count, squeeze=False, gridspec_kw=edges)[0]


def _room(labels: Iterable[str]) -> float:
    """The inches that the longest of these labels needs."""
    return 0.2 + 0.072 * max(map(len, labels))


def _colour_bar(axes: Any, drawn: Any, **style: Any) -> None:
    axes.figure.colorbar(drawn, cax=axes.inset_axes([1.02, 0, 0.02, 1]), **style)


def _label(row: Json) -> str:
    name = printable(row["name"])
    return name if len(name) <= 28 else f"{name[:10]}…{name[-17:]}"


def _values(rows: Rows, metric: str) -> np.ndarray:
    return np.array([value_of(row, metric) for row in rows])


def _scored(rows: Rows, *metrics: str) -> list[Json]:
    return [row for row in rows if not np.isnan([value_of(row, name) for name in metrics]).any()]


def _reach(rows: Rows, metric: str) -> np.ndarray:
    """How far [2, C] each interval extends below and above its value."""
    ends = np.array([row["metrics"].get(metric, {}).get("ci") or [np.nan] * 2 for row in rows]).T
    return np.maximum((ends - _values(rows, metric)) * [[-1], [1]], 0)


def _colours(rows: Rows) -> np.ndarray:
    return colormaps["viridis"](np.linspace(0.9, 0, len(rows)))


def _log_if_wide(axes: Any, side: str, values: np.ndarray) -> None:
    """A log scale where one huge error would otherwise flatten the rest."""
    values = values[~np.isnan(values)]
    if len(values) and values.min() > 0 and values.max() > 30 * values.min():
        axes.set(**{f"{side}scale": "log"})
        getattr(axes, f"{side}axis").set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.minorticks_off()


def _axis(rows: Rows) -> tuple[np.ndarray, str]:
    """What the checkpoints differ in: their size, the step in their names, or only their order."""
    pattern = r"(step|epoch|iter|update)[a-z]*[_=-]?(\d+)|^()(\d+)$"
    found = [re.search(pattern, PurePosixPath(row["name"].lower()).stem) for row in rows]
    steps = [float(match[2] or match[4]) for match in found if match]
    sizes = [row["parameters"] for row in rows]
    if len({row["settings"]["architecture"] for row in rows}) == 1:
        stepped = len(set(steps)) if len(steps) == len(rows) else 1
        if len(set(sizes)) > 1 and len(set(sizes)) >= stepped:
            return np.array(sizes), "parameters"
        if found[0] and stepped > 1:
            return np.array(steps), found[0][1] or "step"
    return np.arange(1, len(rows) + 1), "checkpoint"


def overview(rows: Rows, metric: str) -> Figure | None:
    if not (rows := _scored(rows, metric)):
        return None
    x, unit = _axis(rows)
    colours = {"reward_error": ORANGE, "return": GREEN, metric: BLUE}
    beside = [name for name in ("return", "reward_error") if len(_scored(rows, name)) > 1]
    shown = list(dict.fromkeys([metric, *beside]))
    named = unit == "checkpoint" and len(rows) <= NAMED_UP_TO
    room = _room(map(_label, rows)) if named else 0
    figure, panels = _panels(
        len(shown), 2.5, left=max(0.6, 0.6 * room), below=max(0.5, 0.1 + 0.7 * room)
    )
    line = "-" if unit != "checkpoint" and len(set(x)) == len(x) and len(x) <= 40 else ""
    order, size = np.argsort(x, kind="stable"), 4 if len(rows) <= 40 else 2
    for axes, name in zip(panels, shown, strict=True):
        y, colour = _values(rows, name), colours[name]
        axes.errorbar(
            x[order],
            y[order],
            _reach(rows, name)[:, order],
            fmt=f"o{line}",
            ms=size,
            lw=0.8,
            color=colour,
            ecolor=(colour, 1 if len(rows) <= 40 else 0.2),
        )
        better = "higher" if name == "return" else "lower"
        axes.set(title=f"{name} ({better} is better)", xlabel=unit)
        _log_if_wide(axes, "y", y if name != "return" else y[:0])
        _log_if_wide(axes, "x", x if unit == "parameters" else y[:0])
        if named:
            axes.set_xticks(x, map(_label, rows), rotation=45, ha="right", size=8)
            axes.set(xlabel="", xlim=(0.5, len(rows) + 0.5))
        else:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    chosen = np.array([bool(row["shortlist"]) for row in rows])
    if np.isfinite(still := _values(rows, f"persistence.{metric}")).any():
        panels[0].plot(x, still, "_", color=GREY, ms=size + 4, label="persistence")
    if chosen.any():
        panels[0].plot(
            x[chosen],
            _values(rows, metric)[chosen],
            "o",
            ms=size + 5,
            mfc="none",
            mec="k",
            mew=0.7,
            label="shortlist",
        )
    if panels[0].get_legend_handles_labels()[0]:
        panels[0].legend()
    return figure


def _scatter(axes: Any, rows: Rows, across: str, up: str) -> None:
    x, y, returns = (_values(rows, name) for name in (across, up, "return"))
    axes.errorbar(
        x, y, _reach(rows, up), _reach(rows, across), fmt="none", color="#c4c4c4", lw=0.7, zorder=1
    )
    size = 30 if len(rows) <= 40 else 10
    if np.isfinite(returns).any():
        palette = colormaps["viridis"].with_extremes(bad=GREY)
        points = axes.scatter(x, y, size, returns, cmap=palette, plotnonfinite=True, zorder=2)
        _colour_bar(axes, points, label="return")
    else:
        axes.scatter(x, y, size, BLUE, zorder=2)
    axes.set(xlabel=across, ylabel=up)
    _log_if_wide(axes, "x", x)
    _log_if_wide(axes, "y", y)
    axes.margins(0.1)
    for row, *place in zip(rows, x, y, strict=True) if len(rows) <= NAMED_UP_TO else ():
        axes.annotate(_label(row), place, (4, 4), textcoords="offset points", size=7)


def bellman(rows: Rows) -> Figure | None:
    if not (rows := _scored(rows, "full_f", "bellman_residual")):
        return None
    figure, (axes,) = _panels(1, right=1.1)
    _scatter(axes, rows, "bellman_residual", "full_f")
    return figure


def _curves(axes: Any, rows: Rows, key: str, metric: str, baseline: str, label: str) -> None:
    """Each model's metric against the horizon, with its baseline dashed."""
    few = len(rows) <= NAMED_UP_TO
    lines, width = [], 1.3 if few else 0.4
    for row, colour in zip(rows, _colours(rows), strict=True):
        x, y, base = (np.array(row[key][name], float) for name in ("horizon", metric, baseline))
        dashed = axes.plot(
            x, base, "--_", color=GREY, lw=width / 2, alpha=0.7 if few else 0.2, zorder=1
        )
        lines += axes.plot(x, y, "o-", color=colour, lw=width, ms=2.5 * width)
    picked = range(len(rows)) if few else np.linspace(0, len(rows) - 1, 6).astype(int)
    labels = [*(_label(rows[i]) for i in picked), label]
    axes.legend(
        [*(lines[i] for i in picked), *dashed], labels, loc="center left", bbox_to_anchor=(1, 0.5)
    )
    axes.set(xlabel="horizon", ylabel=metric)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _log_if_wide(axes, "y", _values(rows, metric))


def horizon(rows: Rows, metric: str) -> Figure | None:
    rows = [row for row in _scored(rows, metric) if metric in row.get("curve", ())]
    if not any(len(row["curve"]["horizon"]) > 1 for row in rows):
        return None
    figure, (axes,) = _panels(1, right=0.5 + _room([*map(_label, rows), "random choice"]))
    _curves(axes, rows, "curve", metric, f"persistence.{metric}", "persistence")
    return figure


def heat_map(rows: Rows, cells: Sequence[dict[Any, Any]], across: str, scale: str) -> Figure | None:
    """A line of cells for each model, best first. Errors are clipped at 1.5, and R² at 0."""
    kept = [(row, own) for row, own in zip(rows, cells, strict=True) if any(own.values())]
    if not kept:
        return None
    columns = list(
        dict.fromkeys(name for _, own in sorted(kept, key=lambda x: -len(x[1])) for name in own)
    )
    grid = np.array([[own.get(name) for name in columns] for _, own in kept], float)
    down, along = (
        np.unique(np.linspace(0, n - 1, min(n, 24)).round().astype(int)) for n in grid.shape
    )
    labels, names = (
        [_label(kept[i][0]) for i in down],
        [_label({"name": columns[i]}) for i in along],
    )
    slanted = max(map(len, names)) > 3
    below = 0.25 + 0.7 * _room(names) if slanted else 0.5
    figure, (axes,) = _panels(
        1, min(0.9 + 0.2 * len(kept), 5), left=_room(labels), right=1, below=below
    )
    top = 1 if scale == "R²" else min(np.nanmax(grid), 1.5)
    palette = colormaps["magma" if scale == "R²" else "magma_r"].with_extremes(bad="#dddddd")
    image = axes.imshow(
        grid, aspect="auto", interpolation="nearest", cmap=palette, vmin=0, vmax=top
    )
    clipped = "min" if np.nanmin(grid) < 0 else "max" if np.nanmax(grid) > top else "neither"
    _colour_bar(axes, image, label=scale, extend=clipped)
    axes.set_yticks(down, labels, size=8)
    axes.set_xticks(along, names, size=8, **({"rotation": 45, "ha": "right"} if slanted else {}))
    axes.set(xlabel=across)
    return figure


def comparison(rows: Rows) -> Figure | None:
    if not (rows := _scored(rows, "shared_f")[:40]):
        return None
    figure, (axes,) = _panels(
        1, 0.7 + 0.4 * len(rows), left=1.1 * _room(map(_label, rows)), right=2
    )
    y = np.arange(len(rows))
    for name, offset, colour in (("shared_f", -0.2, BLUE), ("restricted_f", 0.2, "#9cc3e6")):
        if _scored(rows, name):
            bars = {"xerr": _reach(rows, name), "error_kw": {"lw": 0.8}}
            axes.barh(y + offset, _values(rows, name), 0.4, color=colour, label=name, **bars)
    if _scored(rows, "persistence.shared_f"):
        still = _values(rows, "persistence.shared_f")
        axes.plot(still, y - 0.2, "|", color=ORANGE, ms=10, mew=2, label="persistence of shared_f")
    axes.set_yticks(y, map(_label, rows))
    axes.set(
        xlabel="operator error on shared observables (lower is better)",
        ylim=(len(rows) - 0.4, -0.6),
    )
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def regret_against_mse(rows: Rows) -> Figure | None:
    if not (rows := _scored(rows, "regret", "mse")):
        return None
    figure, (axes,) = _panels(1, right=1.1)
    _scatter(axes, rows, "mse", "regret")
    axes.axhline(
        value_of(rows[0], "random_regret"), color=GREY, ls="--", lw=0.8, label="random choice"
    )
    axes.set(xlabel="mse of the predicted costs", ylabel="regret, relative to these candidates")
    axes.legend()
    return figure


def regret_against_horizon(rows: Rows, key: str) -> Figure | None:
    if not (rows := [row for row in _scored(rows, "regret") if key in row]):
        return None
    figure, (axes,) = _panels(1, right=0.5 + _room([*map(_label, rows), "random choice"]))
    _curves(axes, rows, key, "regret", "random_regret", "random choice")
    axes.set(ylabel="regret, relative to these candidates")
    return figure
