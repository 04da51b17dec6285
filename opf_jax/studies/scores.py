"""Arrange the runs' last values by method, task and seed, and put the tasks on one scale."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from opf_jax.errors import Flag, InputError, counted, listed
from opf_jax.files.names import natural
from opf_jax.files.paths import is_path
from opf_jax.files.tables import read_table
from opf_jax.kernel.statistics.seeds import MAX_SEEDS, count_seeds
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.words.numbers import shown
from opf_jax.studies.sources import RUN

MAX_METHODS = 100
MAX_TASKS = 500
_WIDE_RATIO = 10  # Tasks whose typical values differ by more than this factor are flagged.
_STEP_SLACK = 0.02  # Logs rarely end at exactly the same step.
_GAINS = re.compile(r"(?<!to.)(return|reward|score|success)s?(.?(mean|rate))?$", re.IGNORECASE)
_LOSSES = re.compile(
    r"loss|error|regret|cost|lpips|perplexity|(?<![a-z])(r?mse|mae|nll|(kl|fid|fvd)(?![a-z]))",
    re.IGNORECASE,
)
_SHARES = re.compile(r"success|accuracy", re.IGNORECASE)


class Grid(NamedTuple):
    """The last value of every run.

    Attributes:
        values: The values [M, T, S] by method, task and seed, with NaN after a cell's last seed.
        rows: Every step of those runs, with its `place` along the axis of seeds.
    """

    methods: list[str]
    tasks: list[str]
    values: np.ndarray
    rows: pd.DataFrame

    @property
    def is_shared(self) -> np.ndarray:
        """Return which tasks [T] every method has."""
        return count_seeds(self.values).min(0) > 0

    def cells(self, chosen: np.ndarray) -> str:
        """Name the `chosen` cells [M, T]."""
        return listed([f"{self.methods[m]} on {self.tasks[t]}" for m, t in np.argwhere(chosen)])


def _named(runs: pd.DataFrame) -> str:
    labels = runs[RUN].itertuples(index=False)
    return listed([f"seed {seed or '?'} of {method} on {task}" for method, task, seed in labels])


def _usable(rows: pd.DataFrame, metric: str) -> tuple[pd.DataFrame, list[Flag]]:
    """Leave out the rows without a value, and the runs that end in a failure or have no value."""
    rows = rows.assign(run=rows.groupby(RUN).ngroup())
    is_finite = np.isfinite(rows["value"])
    ends = rows[rows["is_save"] | rows["value"].notna()].drop_duplicates("run", keep="last")
    is_usable = rows["run"].isin(ends["run"][np.isfinite(ends["value"])])
    if not is_usable.any():
        raise InputError(f"No run ends with a finite {metric}.")
    lost = rows[~is_usable].drop_duplicates("run")
    message = (
        f"{counted(len(lost), 'run')} without a finite last {metric} had to be left out, which "
        f"flatters a method whose runs diverge: {_named(lost)}."
    )
    return rows[is_usable & is_finite], [Flag("missing_runs", message)] if len(lost) else []


def _gap_flags(rows: pd.DataFrame, metric: str) -> list[Flag]:
    """Flag the runs whose values stop before their rows do, unless they have earlier gaps too."""
    values = rows.groupby(RUN)["value"]
    gaps = rows.assign(resumes=values.bfill().notna())
    gaps = gaps[rows["value"].isna() & values.ffill().notna() & ~rows["is_save"]]
    stopped = gaps.drop_duplicates(RUN).query("not resumes")
    message = (
        f"These runs have no {metric} in their last rows, and count with an earlier value, which "
        f"flatters them if they diverged: {_named(stopped)}."
    )
    return [Flag("missing_ends", message)] if len(stopped) else []


def _step_flags(last: pd.DataFrame) -> list[Flag]:
    latest = last.groupby("task")["step"].transform("max")
    early = last[last["step"] < (1 - _STEP_SLACK) * latest]
    message = (
        "Each run counts with its last value, but these end earlier than others on their task: "
        f"{_named(early)}."
    )
    return [Flag("unequal_steps", message)] if len(early) else []


def _seed_flags(grid: Grid) -> list[Flag]:
    seeds, flags = count_seeds(grid.values), []
    if not grid.is_shared.all():
        message = (
            f"There is no run of {grid.cells(seeds == 0)}. So the figures over all tasks cover "
            f"only the {counted(grid.is_shared.sum(), 'task')} that every method has."
        )
        flags.append(Flag("missing_cells", message))
    if (seeds == 1).any():
        message = (
            f"There is a single seed of {grid.cells(seeds == 1)}. That says nothing of the spread "
            "between seeds, so whatever rests on it has no interval and shows no difference."
        )
        flags.append(Flag("single_seed", message))
    fewest, most = seeds[seeds > 0].min(), seeds.max()
    if fewest < most:
        message = (
            f"The number of seeds ranges from {fewest} ({grid.cells(seeds == fewest)}) to {most}. "
            "Each task weighs the same, and the intervals allow for each number."
        )
        flags.append(Flag("unequal_seeds", message))
    are_equal = (seeds > 1) & (np.fmin.reduce(grid.values, -1) == np.fmax.reduce(grid.values, -1))
    if are_equal.any():
        message = (
            f"All seeds of {grid.cells(are_equal)} have the same value. Another seed may still "
            "differ, which no interval can allow for."
        )
        flags.append(Flag("no_spread", message))
    return flags


def make_grid(rows: pd.DataFrame, metric: str) -> tuple[Grid, list[Flag]]:
    """Take each run's last value, and flag whatever is missing or uneven."""
    gap_flags = _gap_flags(rows, metric)
    rows, flags = _usable(rows, metric)
    methods, tasks = (sorted(rows[key].unique(), key=natural) for key in ("method", "task"))
    # The order of the rows must not decide which seed a resample draws.
    place = rows.groupby(["method", "task"])["run"].rank(method="dense").astype(int) - 1
    rows = rows.assign(place=place)
    shape = (len(methods), len(tasks), int(place.max()) + 1)
    limits = {"methods": MAX_METHODS, "tasks": MAX_TASKS, "seeds of a method on a task": MAX_SEEDS}
    for count, (what, limit) in zip(shape, limits.items(), strict=True):
        if count > limit:
            raise InputError(f"There are {count:,} {what}, above the limit of {limit}.")
    last = rows.drop_duplicates("run", keep="last")
    values = np.full(shape, np.nan)
    cells = pd.Index(methods).get_indexer(last["method"]), pd.Index(tasks).get_indexer(last["task"])
    values[*cells, last["place"]] = last["value"]
    grid = Grid(methods, tasks, values, rows)
    if not grid.is_shared.any():
        raise InputError(
            f"No task has runs of every method: there is none of "
            f"{grid.cells(count_seeds(values) == 0)}. Check the names, or set them with --group. "
            "A sweep without --task, or a file without a column task, is a task of its own."
        )
    return grid, [*flags, *gap_flags, *_step_flags(last), *_seed_flags(grid)]


def direction(metric: str, better: str | None) -> tuple[bool, list[Flag]]:
    """Return whether higher values are better, and flag a guess."""
    own = METRICS.get(metric.rpartition(".")[2])
    if better:
        return better == "higher", []
    if own:
        return own.higher_is_better, []
    is_loss = bool(_LOSSES.search(metric))
    if _GAINS.search(metric) and not is_loss:
        return True, []
    taken, other = ("Lower", "higher") if is_loss else ("Higher", "lower")
    message = f"{taken} values of {metric} are taken to be better. If not, give --better {other}."
    return not is_loss, [Flag("assumed_direction", message)]


def bounds(metric: str, values: pd.Series) -> tuple[float, float]:
    """Return the range that a metric cannot leave, and so neither can its intervals."""
    if values.between(0, 1).all() and _SHARES.search(metric):
        return 0, 1
    is_error = metric in METRICS and not METRICS[metric].higher_is_better
    return 0 if is_error and values.min() >= 0 else -np.inf, np.inf


def _reference_scores(path: Path, tasks: list[str]) -> np.ndarray:
    table = read_table(path, ["task", "low", "high"])
    names = table.cells["task"].tolist()
    ends = np.stack([table.numbers("low"), table.numbers("high")])
    for task in tasks:
        if names.count(task) != 1:
            raise InputError(f"{path}: it needs one row for {task}, and has {names.count(task)}.")
        low, high = ends[:, names.index(task)]
        if not -np.inf < low < high < np.inf:
            raise InputError(f"{path}: for {task}, high must be a number above low.")
    return ends[:, [names.index(task) for task in tasks]]


def task_scales(grid: Grid, scale: object) -> tuple[np.ndarray, np.ndarray, list[Flag]]:
    """Return what to subtract from each shared task's values [T], and what to divide them by."""
    values = grid.values[:, grid.is_shared]
    tasks = [task for task, is_shared in zip(grid.tasks, grid.is_shared, strict=True) if is_shared]
    if scale is not None and not is_path(scale):
        raise InputError("--scale must be range, or the path of a table.")
    if scale == "range":
        low, high = np.nanmin(values, (0, 2)), np.nanmax(values, (0, 2))
        return low, np.where(high > low, high - low, 1), []
    if scale is not None:
        low, high = _reference_scores(Path(str(scale)).expanduser(), tasks)
        return low, high - low, []
    sizes = pd.Series(np.nanmean(np.abs(values), (0, 2)), tasks).loc[lambda size: size > 0]
    flags = []
    if sizes.max() > _WIDE_RATIO * sizes.min():
        message = (
            f"The values are about {shown(sizes.max())} on {sizes.idxmax()}, but "
            f"{shown(sizes.min())} on {sizes.idxmin()}, so a few tasks decide the figures over all "
            "tasks. Put them on one scale with --scale."
        )
        flags.append(Flag("different_scales", message))
    return np.zeros(len(tasks)), np.ones(len(tasks)), flags
