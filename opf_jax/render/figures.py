"""The figures. Each function draws one, or returns None if the results have nothing for it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from opf_jax.render.axes import (
    BLUE,
    GREEN,
    GREY,
    LARGE_MARKS_UP_TO,
    NAMED_UP_TO,
    ORANGE,
    PALETTE,
    Checkpoints,
    colour_bar,
    error_bars,
    having,
    label_points,
    labels_of,
    legend_above,
    log_if_wide,
    palette_for,
    panels,
    room_for,
    shortened,
    values_of,
)
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.store.from_json import value_of

_MOST_TICKS = 24
_MOST_BARS = 40
_REGRET_LABEL = "regret among these plans"
_NO_CHANGE = "predicting no change"
_NAMED_LEADERS = 3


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
    is_one_run = axis.label != "checkpoint" and len(set(axis.places)) == len(checkpoints)
    order = np.argsort(axis.places, kind="stable")
    values = values_of(checkpoints, name)
    axes.errorbar(
        axis.places[order],
        values[order],
        error_bars(checkpoints, name)[:, order],
        fmt="o-" if few and is_one_run else "o",
        ms=4 if few else 2,
        lw=0.8,
        color=colour,
        ecolor=(colour, 1 if few else 0.2),
    )
    better = "higher" if name == "return" or METRICS[name].higher_is_better else "lower"
    axes.set(title=f"{name} ({better} is better)", xlabel=axis.label)
    if better == "lower":
        log_if_wide(axes, "y", values)
    if axis.label == "parameters":
        log_if_wide(axes, "x", axis.places)
    if axes.get_xscale() == "linear":
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _mark_persistence_and_shortlist(
    axes: Any, checkpoints: Checkpoints, axis: _Axis, metric: str, ring_label: str
) -> None:
    size = 8 if len(checkpoints) <= LARGE_MARKS_UP_TO else 6
    persistence = values_of(checkpoints, f"persistence.{metric}")
    listed = np.array([bool(checkpoint["shortlist"]) for checkpoint in checkpoints])
    if np.isfinite(persistence).any():
        axes.plot(axis.places, persistence, "_", color=GREY, ms=size, label=_NO_CHANGE)
    if listed.any():
        values = values_of(checkpoints, metric)[listed]
        ring = {"ms": size + 1, "mfc": "none", "mec": "k", "mew": 0.7}
        axes.plot(axis.places[listed], values, "o", label=ring_label, **ring)
    if np.isfinite(persistence).any() or listed.any():
        legend_above(axes)


def overview(checkpoints: Checkpoints, metric: str, *, was_raced: bool) -> Figure | None:
    checkpoints = having(checkpoints, metric)
    if not checkpoints:
        return None
    axis = _axis(checkpoints)
    colours = {metric: BLUE}
    third = "reward_error"
    if having(checkpoints, "play_score"):
        third = "full_f" if metric == "play_score" else "play_score"
    for name, colour in {"return": GREEN, third: ORANGE}.items():
        if len(having(checkpoints, name)) > 1:
            colours.setdefault(name, colour)
    named = axis.label == "checkpoint" and len(checkpoints) <= NAMED_UP_TO
    room = room_for(labels_of(checkpoints)) if named else 0
    left, below = max(0.6, 0.6 * room), max(0.5, 0.1 + 0.7 * room)
    figure, all_axes = panels(len(colours), 2.7, left=left, below=below, above=0.55)
    for axes, (name, colour) in zip(all_axes, colours.items(), strict=True):
        _overview_panel(axes, checkpoints, axis, name, colour)
        if named:
            axes.set_xticks(axis.places, labels_of(checkpoints), rotation=45, ha="right", size=8)
            axes.set(xlabel="", xlim=(0.5, len(checkpoints) + 0.5))
    has_faults = any(
        checkpoint["shortlist"] and checkpoint["diagnosis"] for checkpoint in checkpoints
    )
    leading = "leads" if metric == "play_score" else "predicts best"
    ring_label = leading if was_raced or has_faults else "keep"
    _mark_persistence_and_shortlist(all_axes[0], checkpoints, axis, metric, ring_label)
    return figure


class _Shading(NamedTuple):
    values: np.ndarray
    label: str
    higher_is_better: bool


def _shading(checkpoints: Checkpoints, up: str) -> _Shading:
    """Colour the points by their return, or else by their rank."""
    returns = values_of(checkpoints, "return")
    if np.isfinite(returns).any():
        return _Shading(returns, "return", higher_is_better=True)
    ranks = np.argsort(np.argsort(values_of(checkpoints, up), kind="stable")) + 1
    return _Shading(ranks, f"rank by {up}", higher_is_better=False)


def _notable(checkpoints: Checkpoints, points: np.ndarray) -> list[tuple[int, str]]:
    """Name all of a few models. Of many, name the leaders, the extremes and the best player."""
    labels = labels_of(checkpoints)
    by_x, by_y = np.argsort(points, axis=0, kind="stable").T.tolist()
    if len(checkpoints) <= NAMED_UP_TO:
        return [(index, labels[index]) for index in by_y]
    chosen = [*by_y[:_NAMED_LEADERS], by_x[0], by_y[-1], by_x[-1]]
    returns = values_of(checkpoints, "return")
    if np.isfinite(returns).any():
        chosen.append(int(np.nanargmax(returns)))
    return [(index, labels[index]) for index in dict.fromkeys(chosen)]


def _scatter(axes: Any, checkpoints: Checkpoints, across: str, up: str) -> None:
    x = values_of(checkpoints, across)
    y = values_of(checkpoints, up)
    few = len(checkpoints) <= LARGE_MARKS_UP_TO
    if few:
        bars = {"xerr": error_bars(checkpoints, across), "yerr": error_bars(checkpoints, up)}
        axes.errorbar(x, y, fmt="none", color="#c4c4c4", lw=0.7, zorder=1, **bars)
    shading = _shading(checkpoints, up)
    style = {"cmap": palette_for(shading.higher_is_better), "edgecolors": GREY, "linewidths": 0.3}
    dots = axes.scatter(x, y, 30 if few else 16, shading.values, plotnonfinite=True, **style)
    colour_bar(
        axes, dots, shading.label, ticks=MaxNLocator(5, integer=not shading.higher_is_better)
    )
    axes.set(xlabel=across, ylabel=up)
    log_if_wide(axes, "x", x)
    log_if_wide(axes, "y", y)
    axes.margins(0.12)
    points = np.column_stack([x, y])
    label_points(axes, points, _notable(checkpoints, points))


def bellman(checkpoints: Checkpoints) -> Figure | None:
    checkpoints = having(checkpoints, "full_f", "bellman_residual")
    if not checkpoints:
        return None
    figure, (axes,) = panels(1, right=1.2)
    _scatter(axes, checkpoints, "bellman_residual", "full_f")
    return figure


def _curves(
    checkpoints: Checkpoints, key: str, metric: str, baseline: str, baseline_label: str
) -> Figure:
    """Draw each model's metric against the horizon, with its baseline dashed, best first."""
    order = np.argsort(values_of(checkpoints, metric), kind="stable")
    checkpoints = [checkpoints[index] for index in order]
    labels = labels_of(checkpoints)
    figure, (axes,) = panels(1, right=0.5 + room_for([*labels, baseline_label]))
    few = len(checkpoints) <= NAMED_UP_TO
    width = 1.3 if few else 0.4
    dashed = {"color": GREY, "lw": width / 2, "alpha": 0.7 if few else 0.2, "zorder": 1}
    colours = PALETTE(np.linspace(0, 0.92, len(checkpoints)))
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
        title="darker is better",
    )
    axes.set(xlabel="steps ahead", ylabel=metric)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    log_if_wide(axes, "y", values_of(checkpoints, metric))
    return figure


def horizon(checkpoints: Checkpoints, metric: str) -> Figure | None:
    checkpoints = [
        checkpoint
        for checkpoint in having(checkpoints, metric)
        if metric in checkpoint.get("curve", ())
    ]
    if not any(len(checkpoint["curve"]["horizon"]) > 1 for checkpoint in checkpoints):
        return None
    return _curves(checkpoints, "curve", metric, f"persistence.{metric}", _NO_CHANGE)


def _ticks(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, _MOST_TICKS)).round().astype(int))


def heat_map(
    checkpoints: Checkpoints, cells: Sequence[dict[Any, Any]], across: str, scale: str
) -> Figure | None:
    """Draw a line of cells for each model. Errors are clipped at 1.5, and R² at 0."""
    lines = {checkpoint["name"]: line for checkpoint, line in zip(checkpoints, cells, strict=True)}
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
    height = min(1.3 + 0.2 * len(lines), 5)
    figure, (axes,) = panels(1, height, left=room_for(line_labels), right=1.2, below=below)
    top = 1 if scale == "R²" else min(np.nanmax(grid), 1.5)
    palette = palette_for(higher_is_better=scale == "R²")
    image = axes.imshow(
        grid, aspect="auto", interpolation="nearest", cmap=palette, vmin=0, vmax=top
    )
    clipped = "max" if np.nanmax(grid) > top else "neither"
    colour_bar(axes, image, scale, extend="min" if np.nanmin(grid) < 0 else clipped)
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
        axes.plot(persistence, y - 0.2, "|", label=_NO_CHANGE, **style)
    axes.set_yticks(y, labels)
    axes.set_xlabel("error on the same observables (lower is better)")
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _best_regrets(axes: Any, checkpoints: Checkpoints) -> None:
    """Name the models with the least regret, and show their intervals."""
    order = np.argsort(values_of(checkpoints, "regret"), kind="stable")
    leaders = [checkpoints[index] for index in order[:NAMED_UP_TO]]
    places = np.arange(len(leaders))
    values, bars = values_of(leaders, "regret"), error_bars(leaders, "regret")
    axes.errorbar(values, places, xerr=bars, fmt="o", ms=4, lw=0.8, color=BLUE)
    axes.axvline(value_of(leaders[0], "random_regret"), color=GREY, ls="--", lw=0.8)
    axes.set_yticks(places, labels_of(leaders), size=8)
    axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.set(xlabel=f"regret of the best {len(leaders)}", ylim=(len(leaders) - 0.5, -0.5))


def regret_against_mse(checkpoints: Checkpoints) -> Figure | None:
    checkpoints = having(checkpoints, "regret", "mse")
    if not checkpoints:
        return None
    if len(checkpoints) <= NAMED_UP_TO:
        figure, (axes,) = panels(1, right=1.2)
    else:
        left = room_for(labels_of(checkpoints))
        figure, (leaders, axes) = panels(2, 3.4, left=left, right=1.1, widths=(1, 2.4))
        _best_regrets(leaders, checkpoints)
    by_chance = value_of(checkpoints[0], "random_regret")
    axes.axhline(by_chance, color=GREY, ls="--", lw=0.8, label="random choice")
    _scatter(axes, checkpoints, "mse", "regret")
    axes.set(xlabel="mse of the expected rewards", ylabel=_REGRET_LABEL)
    legend_above(axes)
    return figure


def regret_against_horizon(checkpoints: Checkpoints, key: str) -> Figure | None:
    checkpoints = [checkpoint for checkpoint in having(checkpoints, "regret") if key in checkpoint]
    if not checkpoints:
        return None
    figure = _curves(checkpoints, key, "regret", "random_regret", "random choice")
    figure.axes[0].set(ylabel=_REGRET_LABEL)
    return figure
