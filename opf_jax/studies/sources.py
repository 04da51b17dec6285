"""Read sweeps, tables and DataFrames into one table, with a row for each step of each run."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.paths import StrPath, is_path
from opf_jax.files.table_text import column_key
from opf_jax.files.tables import Table, read_table_under
from opf_jax.jobs.groups import group_members
from opf_jax.options import Groups, unused
from opf_jax.results.across.seeds import formed_by_user, label_runs, save_order
from opf_jax.results.records.checkpoint import CheckpointResult
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.store.folder import RESULTS, TABLE, read_sweep
from opf_jax.results.store.reopen import reopen

Source: TypeAlias = StrPath | pd.DataFrame
RUN = ["method", "task", "seed"]
_COLUMNS = {
    "method": ("method", "algorithm", "algo", "agent", "model"),
    "task": ("task", "env", "environment", "env_id", "game"),
    "seed": ("seed", "run", "trial"),
    "step": ("step", "steps", "env_step", "env_steps", "global_step", "timestep", "epoch"),
}


def _as_table(frame: pd.DataFrame) -> Table:
    """Spell a DataFrame's cells as a file would, so that both are checked alike."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named).reset_index(drop=True)
    keys = [column_key(str(header)) for header in frame.columns]
    if len(set(keys)) < len(keys):
        raise InputError(f"The DataFrame has a column twice; its columns are {listed(keys, 12)}.")
    cells = frame.astype(object).where(frame.notna(), "").map(lambda cell: str(cell).strip())
    headers = dict(zip(keys, map(str, frame.columns), strict=True))
    return Table(Path("The DataFrame"), cells.set_axis(keys, axis=1), headers, None)


def _labels(table: Table, column: str) -> pd.Series:
    cells = table.cells[column]
    if (cells == "").any():
        raise table.refusal((cells == "").idxmax(), f"its {column} is empty; fill it in.")
    return cells


def _from_table(table: Table, metric: str, task: str) -> pd.DataFrame:
    """Read a table's rows. One that names no tasks is of this `task`."""
    key = column_key(metric)
    filled = [
        column for column in table.cells if column != key and table.cells[column].ne("").any()
    ]
    columns = {
        role: next((name for name in names if name in filled), "")
        for role, names in _COLUMNS.items()
    }
    missing = [role for role in ("method", "seed") if not columns[role]]
    missing += [] if key in table.cells else [metric]
    if missing:
        raise InputError(
            f"{table.path}: it has no values in a column {missing[0]}. Its columns are "
            f"{listed(list(table.headers.values()), 12)}."
        )
    rows = pd.DataFrame(
        {
            "method": _labels(table, columns["method"]),
            "task": _labels(table, columns["task"]) if columns["task"] else task,
            "seed": _labels(table, columns["seed"]).str.removesuffix(".0"),
            "step": table.numbers(columns["step"]) if columns["step"] else np.nan,
            "value": table.numbers(key),
        }
    )
    rows["is_save"] = "shortlist" in table.cells  # A results.csv lists failed saves too.
    return rows


def _read_table(path: Path, metric: str) -> pd.DataFrame:
    table = read_table_under(
        path, lambda keys: bool(keys & {*_COLUMNS["method"]}), f"method, task, seed and {metric}"
    )
    return _from_table(
        table, metric, path.resolve().parent.name if path.name == TABLE else path.stem
    )


def _folder_names(paths: Sequence[Path]) -> list[str]:
    """Name each sweep by its folder, and by the folders above it if two have the same name."""
    folders = [(path if path.is_dir() else path.parent).resolve() for path in paths]
    if len(set(folders)) < len(folders):
        raise InputError(f"{max(folders, key=folders.count)}: this sweep is given twice.")
    if len({folder.name for folder in folders}) == len(folders):
        return [folder.name for folder in folders]
    return [folder.relative_to(os.path.commonpath(folders)).as_posix() for folder in folders]


def _value(checkpoint: CheckpointResult, metric: str) -> float:
    return checkpoint.return_and_error()[0] if metric == "return" else checkpoint.value(metric)


def _comparability_flags(rows: pd.DataFrame, metric: str) -> list[Flag]:
    """Flag what makes the scores of sweeps unfit to compare, or their runs not independent."""
    flags = []
    is_on_episodes = metric in METRICS and "bank" not in METRICS[metric].needs
    mixed = rows.groupby("task")["episodes"].nunique().loc[lambda count: count > 1]
    if is_on_episodes and len(mixed):
        message = f"The sweeps of {listed(list(mixed.index))} scored on different episodes."
        flags.append(Flag("different_episodes", message))
    is_own = is_on_episodes and not METRICS[metric].compares_architectures
    if is_own and rows["architecture"].nunique() > 1:
        message = f"{metric} lies in each model's own latent space; use shared_f across them."
        flags.append(Flag("mixed_architectures", message))
    if (rows.groupby("weights")["task"].nunique() > 1).any():
        message = (
            "The same checkpoints stand in several tasks. The intervals take each task's runs as "
            "independent, so those over all tasks may be too narrow."
        )
        flags.append(Flag("shared_runs", message))
    return flags


def _from_sweeps(
    paths: Sequence[Path], metric: str, patterns: Groups | None
) -> tuple[pd.DataFrame, list[Flag]]:
    sweeps = [reopen(read_sweep(path)) for path in paths]
    names = _folder_names(paths)
    locations = {
        f"{name}/{checkpoint.name}": checkpoint.location or checkpoint.name
        for name, (checkpoints, _) in zip(names, sweeps, strict=True)
        for checkpoint in checkpoints
    }
    keys, members = list(locations), group_members(locations, patterns or {})
    group_of = {keys[index]: group for group in patterns or () for index in members[group]}
    rows, inferred = [], set()
    for path, name, (checkpoints, run) in zip(paths, names, sweeps, strict=True):
        if np.isnan([_value(checkpoint, metric) for checkpoint in checkpoints]).all():
            known = {key: None for checkpoint in checkpoints for key in checkpoint.metrics}
            raise InputError(f"{path}: it has no {metric}, only {listed(list(known), 12)}.")
        groups: Any = formed_by_user(checkpoints, run.groups or {})
        if patterns:
            of_each = np.array([group_of.get(f"{name}/{x.name}") for x in checkpoints])
            groups = {group: np.flatnonzero(of_each == group) for group in patterns}
        labelled = zip(checkpoints, label_runs(checkpoints, groups), strict=True)
        for checkpoint, label in sorted(labelled, key=lambda pair: save_order(pair[0])):
            settings = checkpoint.scored.settings if checkpoint.scored else {}
            method = label.method or "model"
            if method not in groups:
                inferred.add(method)
            rows.append(
                {
                    "method": method,
                    "task": run.settings.get("task") or name,
                    "seed": label.seed,
                    "step": np.nan if checkpoint.step is None else checkpoint.step,
                    "value": _value(checkpoint, metric),
                    "is_save": True,
                    "name": checkpoint.name,
                    "sweep": name,
                    "is_final": save_order(checkpoint)[0],
                    "episodes": run.settings.get("episodes_digest"),
                    "architecture": settings.get("architecture"),
                    "weights": settings.get("checkpoint_digest"),
                }
            )
    frame = pd.DataFrame(rows)
    flags = _comparability_flags(frame, metric)
    is_repeat = frame.duplicated([*RUN, "step", "is_final", "sweep"], keep="last")
    if is_repeat.any():
        message = (
            "These seem to be further saves of a run at the same step, and were left out: "
            f"{listed(frame['name'][is_repeat].tolist())}. If they are separate runs, put seed_N "
            "into their paths."
        )
        flags.append(Flag("last_saves", message))
    if inferred:
        message = (
            f"These methods were told from the checkpoints' paths: {listed(sorted(inferred), 12)}. "
            "If that is wrong, name them with --group."
        )
        flags.append(Flag("inferred_methods", message))
    return frame[~is_repeat], flags


def _in_order_of_saving(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort the rows by step, and refuse two of one run that nothing puts in order."""
    is_final = rows.get("is_final", pd.Series(False, rows.index)).eq(True)
    rows = rows.assign(is_final=is_final)
    twice = rows[rows.duplicated([*RUN, "step", "is_final"])]
    if len(twice):
        method, task, seed, step = twice.iloc[0][[*RUN, "step"]]
        at = "" if np.isnan(step) else f" at step {step:.0f}"
        raise InputError(
            f"{method} has several values for seed {seed or 'none'} of {task}{at}. Give each "
            "source once, and one row for each method, task, seed and step: average a run's "
            "episodes first. For sweeps, name the methods with --group."
        )
    return rows.sort_values(["is_final", "step"], na_position="first", kind="stable")


def input_paths(sources: Sequence[Source]) -> list[Path]:
    return [Path(source).expanduser() for source in sources if is_path(source)]


def read_sources(
    sources: Sequence[Source], metric: str, groups: Groups | None
) -> tuple[pd.DataFrame, list[Flag]]:
    """Return the columns `RUN`, "step" and "value", with each run's last step after its others.

    A row that `is_save` stands for a checkpoint, so a missing value there is a failure.
    """
    paths = input_paths(sources)
    frames = [source for source in sources if isinstance(source, pd.DataFrame)]
    if not sources or len(paths) + len(frames) < len(sources):
        raise InputError("Give the folders of finished sweeps, tables or a DataFrame.")
    sweeps = [path for path in paths if path.is_dir() or path.name == RESULTS]
    parts = [_read_table(path, metric) for path in paths if path not in sweeps]
    parts += [_from_table(_as_table(frame), metric, "task") for frame in frames]
    flags = unused(["groups"] if groups else [], "a table names its methods")
    if sweeps:
        of_sweeps, flags = _from_sweeps(sweeps, metric, groups)
        parts.append(of_sweeps)
    rows = _in_order_of_saving(pd.concat(parts, ignore_index=True))
    return rows[[*RUN, "step", "value", "is_save"]], flags
