"""The figures. Each function draws one, or returns None if the results have nothing for it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from opf_jax.render.axes import (
    BLUE,
    GREEN,
    GREY,
    LARGE_MARKS_UP_TO,
    NAMED_UP_TO,
    ORANGE,
    Checkpoints,
    colour_bar,
    error_bars,
    having,
    labels_of,
    log_if_wide,
    panels,
    room_for,
    shortened,
    values_of,
)
from opf_jax.results.from_json import value_of

_MOST_TICKS = 24
_MOST_BARS = 40
_REGRET_LABEL = "regret, relative to these candidates"


class _Axis(NamedTuple):
    places: np.ndarray
    label: str


def _axis(checkpoints: Checkpoints) -> _Axis:
    """Find what the checkpoints differ in: their size, their step, or only their order."""
    steps = [checkpoint["step"] for checkpoint in checkpoints]
    sizes = [checkpoint.get("parameters") for checkpoint in checkpoints]
    num_steps = 1 if None in steps else len(set(steps))
    num_sizes = 1 if None in sizes else len(set(sizes))
    if len({checkpoint["settings"].get("architecture") for checkpoint in checkpoints}) == 1:
        if num_sizes > 1 and num_sizes >= num_steps:
            return _Axis(np.array(sizes), "parameters")
        if num_steps > 1:
            return _Axis(np.array(steps, float), "training step")
    return _Axis(np.arange(1, len(checkpoints) + 1), "checkpoint")


def _overview_panel(
    axes: Any, checkpoints: Checkpoints, axis: _Axis, name: str, colour: str
) -> None:
    few = len(checkpoints) <= LARGE_MARKS_UP_TO
    is_series = axis.label != "checkpoint" and len(set(axis.places)) == len(checkpoints)
    order = np.argsort(axis.places, kind="stable")
    values = values_of(checkpoints, name)
    axes.errorbar(
        axis.places[order],
        values[order],
        error_bars(checkpoints, name)[:, order],
        fmt="o-" if few and is_series else "o",
        ms=4 if few else 2,
        lw=0.8,
        color=colour,
        ecolor=(colour, 1 if few else 0.2),
    )
    better = "higher" if name == "return" else "lower"
    axes.set(title=f"{name} ({better} is better)", xlabel=axis.label)
    if name != "return":
        log_if_wide(axes, "y", values)
    if axis.label == "parameters":
        log_if_wide(axes, "x", axis.places)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _mark_persistence_and_shortlist(
    axes: Any, checkpoints: Checkpoints, axis: _Axis, metric: str
) -> None:
    size = 8 if len(checkpoints) <= LARGE_MARKS_UP_TO else 6
    persistence = values_of(checkpoints, f"persistence.{metric}")
    listed = np.array([bool(checkpoint["shortlist"]) for checkpoint in checkpoints])
    if np.isfinite(persistence).any():
        axes.plot(axis.places, persistence, "_", color=GREY, ms=size, label="persistence")
    if listed.any():
        values = values_of(checkpoints, metric)[listed]
        ring = {"ms": size + 1, "mfc": "none", "mec": "k", "mew": 0.7}
        axes.plot(axis.places[listed], values, "o", label="shortlist", **ring)
    if np.isfinite(persistence).any() or listed.any():
        axes.legend()


def overview(checkpoints: Checkpoints, metric: str) -> Figure | None:
    checkpoints = having(checkpoints, metric)
    if not checkpoints:
        return None
    axis = _axis(checkpoints)
    colours = {metric: BLUE}
    for name, colour in {"return": GREEN, "reward_error": ORANGE}.items():
        if len(having(checkpoints, name)) > 1:
            colours.setdefault(name, colour)
    named = axis.label == "checkpoint" and len(checkpoints) <= NAMED_UP_TO
    room = room_for(labels_of(checkpoints)) if named else 0
    margins = {"left": max(0.6, 0.6 * room), "below": max(0.5, 0.1 + 0.7 * room)}
    figure, all_axes = panels(len(colours), 2.5, **margins)
    for axes, (name, colour) in zip(all_axes, colours.items(), strict=True):
        _overview_panel(axes, checkpoints, axis, name, colour)
        if named:
            axes.set_xticks(axis.places, labels_of(checkpoints), rotation=45, ha="right", size=8)
            axes.set(xlabel="", xlim=(0.5, len(checkpoints) + 0.5))
    _mark_persistence_and_shortlist(all_axes[0], checkpoints, axis, metric)
    return figure


def _scatter(axes: Any, checkpoints: Checkpoints, across: str, up: str) -> None:
    x = values_of(checkpoints, across)
    y = values_of(checkpoints, up)
    returns = values_of(checkpoints, "return")
    bars = {"xerr": error_bars(checkpoints, across), "yerr": error_bars(checkpoints, up)}
    axes.errorbar(x, y, fmt="none", color="#c4c4c4", lw=0.7, zorder=1, **bars)
    size = 30 if len(checkpoints) <= LARGE_MARKS_UP_TO else 10
    if np.isfinite(returns).any():
        palette = colormaps["viridis"].with_extremes(bad=GREY)
        points = axes.scatter(x, y, size, returns, cmap=palette, plotnonfinite=True, zorder=2)
        colour_bar(axes, points, label="return")
    else:
        axes.scatter(x, y, size, BLUE, zorder=2)
    axes.set(xlabel=across, ylabel=up)
    log_if_wide(axes, "x", x)
    log_if_wide(axes, "y", y)
    axes.margins(0.1)
    if len(checkpoints) <= NAMED_UP_TO:
        for label, *place in zip(labels_of(checkpoints), x, y, strict=True):
            axes.annotate(label, place, (4, 4), textcoords="offset points", size=7)


def bellman(checkpoints: Checkpoints) -> Figure | None:
    checkpoints = having(checkpoints, "full_f", "bellman_residual")
    if not checkpoints:
        return None
    figure, (axes,) = panels(1, right=1.1)
    _scatter(axes, checkpoints, "bellman_residual", "full_f")
    return figure


def _curves(
    checkpoints: Checkpoints, key: str, metric: str, baseline: str, baseline_label: str
) -> Figure:
    """Draw each model's metric against the horizon, with its baseline dashed."""
    labels = labels_of(checkpoints)
    figure, (axes,) = panels(1, right=0.5 + room_for([*labels, baseline_label]))
    few = len(checkpoints) <= NAMED_UP_TO
    width = 1.3 if few else 0.4
    dashed = {"color": GREY, "lw": width / 2, "alpha": 0.7 if few else 0.2, "zorder": 1}
    colours = colormaps["viridis"](np.linspace(0.9, 0, len(checkpoints)))
    lines = []
    for checkpoint, colour in zip(checkpoints, colours, strict=True):
        curve = {name: np.array(values, float) for name, values in checkpoint[key].items()}
        (baseline_line,) = axes.plot(curve["horizon"], curve[baseline], "--_", **dashed)
        style = {"color": colour, "lw": width, "ms": 2.5 * width}
        lines += axes.plot(curve["horizon"], curve[metric], "o-", **style)
    in_legend = range(len(lines)) if few else np.linspace(0, len(lines) - 1, 6).astype(int)
    axes.legend(
        [*(lines[index] for index in in_legend), baseline_line],
        [*(labels[index] for index in in_legend), baseline_label],
        loc="center left",
        bbox_to_anchor=(1, 0.5),
    )
    axes.set(xlabel="horizon", ylabel=metric)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    log_if_wide(axes, "y", values_of(checkpoints, metric))
    return figure


def horizon(checkpoints: Checkpoints, metric: str) -> Figure | None:
    checkpoints = [own for own in having(checkpoints, metric) if metric in own.get("curve", ())]
    if not any(len(checkpoint["curve"]["horizon"]) > 1 for checkpoint in checkpoints):
        return None
    return _curves(checkpoints, "curve", metric, f"persistence.{metric}", "persistence")


def _ticks(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, _MOST_TICKS)).round().astype(int))


def heat_map(
    checkpoints: Checkpoints, cells: Sequence[dict[Any, Any]], across: str, scale: str
) -> Figure | None:
    """Draw a line of cells for each model. Errors are clipped at 1.5, and R² at 0."""
    lines = {own["name"]: line for own, line in zip(checkpoints, cells, strict=True)}
    lines = {name: line for name, line in lines.items() if any(line.values())}
    if not lines:
        return None
    longest_first = sorted(lines.values(), key=len, reverse=True)
    columns = list(dict.fromkeys(column for line in longest_first for column in line))
    grid = np.array([[line.get(column) for column in columns] for line in lines.values()], float)
    down, along = _ticks(len(lines)), _ticks(len(columns))
    line_labels = [shortened(list(lines)[index]) for index in down]
    column_labels = [shortened(columns[index]) for index in along]

    slanted = max(map(len, column_labels)) > 3
    below = 0.25 + 0.7 * room_for(column_labels) if slanted else 0.5
    height = min(0.9 + 0.2 * len(lines), 5)
    figure, (axes,) = panels(1, height, left=room_for(line_labels), right=1, below=below)
    top = 1 if scale == "R²" else min(np.nanmax(grid), 1.5)
    palette = colormaps["magma" if scale == "R²" else "magma_r"].with_extremes(bad="#dddddd")
    image = axes.imshow(
        grid, aspect="auto", interpolation="nearest", cmap=palette, vmin=0, vmax=top
    )
    clipped = "max" if np.nanmax(grid) > top else "neither"
    colour_bar(axes, image, label=scale, extend="min" if np.nanmin(grid) < 0 else clipped)
    axes.set_yticks(down, line_labels, size=8)
    slant = {"rotation": 45, "ha": "right"} if slanted else {}
    axes.set_xticks(along, column_labels, size=8, **slant)
    axes.set(xlabel=across)
    return figure


def comparison(checkpoints: Checkpoints) -> Figure | None:
    checkpoints = having(checkpoints, "shared_f")[:_MOST_BARS]
    if not checkpoints:
        return None
    labels = labels_of(checkpoints)
    figure, (axes,) = panels(1, 0.7 + 0.4 * len(labels), left=1.1 * room_for(labels), right=2)
    y = np.arange(len(labels))

    def bars(metric: str, places: np.ndarray, colour: str) -> None:
        if having(checkpoints, metric):
            errors = {"xerr": error_bars(checkpoints, metric), "error_kw": {"lw": 0.8}}
            values = values_of(checkpoints, metric)
            axes.barh(places, values, 0.4, color=colour, label=metric, **errors)

    bars("shared_f", y - 0.2, BLUE)
    bars("restricted_f", y + 0.2, "#9cc3e6")
    if having(checkpoints, "persistence.shared_f"):
        persistence = values_of(checkpoints, "persistence.shared_f")
        style = {"color": ORANGE, "ms": 10, "mew": 2}
        axes.plot(persistence, y - 0.2, "|", label="persistence of shared_f", **style)
    axes.set_yticks(y, labels)
    axes.set_xlabel("operator error on shared observables (lower is better)")
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def regret_against_mse(checkpoints: Checkpoints) -> Figure | None:
    checkpoints = having(checkpoints, "regret", "mse")
    if not checkpoints:
        return None
    figure, (axes,) = panels(1, right=1.1)
    _scatter(axes, checkpoints, "mse", "regret")
    by_chance = value_of(checkpoints[0], "random_regret")
    axes.axhline(by_chance, color=GREY, ls="--", lw=0.8, label="random choice")
    axes.set(xlabel="mse of the predicted costs", ylabel=_REGRET_LABEL)
    axes.legend()
    return figure


def regret_against_horizon(checkpoints: Checkpoints, key: str) -> Figure | None:
    checkpoints = [checkpoint for checkpoint in having(checkpoints, "regret") if key in checkpoint]
    if not checkpoints:
        return None
    figure = _curves(checkpoints, key, "regret", "random_regret", "random choice")
    figure.axes[0].set(ylabel=_REGRET_LABEL)
    return figure
