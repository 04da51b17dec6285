"""Read sweeps, tables and DataFrames into one table, with a row for each step of each run."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.paths import StrPath, is_path
from opf_jax.files.table_text import column_key
from opf_jax.files.tables import Table, read_table_under
from opf_jax.jobs.groups import group_members
from opf_jax.options import Groups, unused
from opf_jax.results.across.seeds import formed_by_user, label_runs, repeated_seed_flags, save_order
from opf_jax.results.records.checkpoint import CheckpointResult
from opf_jax.results.records.metrics import METRICS
from opf_jax.results.store.folder import RESULTS, TABLE, read_sweep
from opf_jax.results.store.reopen import reopen
from opf_jax.results.words.faults import flagged_faults

Source: TypeAlias = StrPath | pd.DataFrame
RUN = ["method", "task", "seed"]
_SAVE = [*RUN, "step", "is_final"]
_COLUMNS = {
    "method": ("method", "algorithm", "algo", "agent", "model"),
    "task": ("task", "env", "environment", "env_id", "game"),
    "seed": ("seed", "run", "trial"),
    "step": (
        *("step", "steps", "env_step", "env_steps", "global_step", "timestep", "timesteps"),
        *("total_timesteps", "frame", "frames", "_step", "epoch", "iteration"),
    ),
}
_TRUTHS = {"True": "1", "TRUE": "1", "true": "1", "False": "0", "FALSE": "0", "false": "0"}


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
    cells = table.cells.assign(**{key: table.cells[key].replace(_TRUTHS)})
    return pd.DataFrame(
        {
            "method": _labels(table, columns["method"]),
            "task": _labels(table, columns["task"]) if columns["task"] else task,
            "seed": _labels(table, columns["seed"]).str.removesuffix(".0"),
            "step": table.numbers(columns["step"]) if columns["step"] else np.nan,
            "value": table._replace(cells=cells).numbers(key),
            "is_save": "shortlist" in table.cells,  # A results.csv lists failed saves too.
            "is_final": False,
        }
    )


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


def _saves_of(path: Path, name: str, metric: str) -> pd.DataFrame:
    """Read the sweep of this `name`, with a row for each checkpoint."""
    checkpoints, run = reopen(read_sweep(path))
    groups = formed_by_user(checkpoints, run.groups or {})
    group_of = {index: group for group, members in groups.items() for index in members}

    decisive = "offline_play" if metric == "play_score" else "horizon"

    def row(index: int, checkpoint: CheckpointResult) -> dict[str, object]:
        settings = checkpoint.scored.settings if checkpoint.scored else {}
        return {
            "checkpoint": checkpoint,
            "sweep": name,
            "group": group_of.get(index, ""),
            "task": run.settings.get("task") or name,
            "step": np.nan if checkpoint.step is None else checkpoint.step,
            "is_final": save_order(checkpoint)[0],
            "value": _value(checkpoint, metric),
            "is_save": True,
            "scored_on": (run.settings.get("episodes_digest"), str(run.settings.get(decisive))),
            "architecture": settings.get("architecture"),
            "weights": settings.get("checkpoint_digest"),
        }

    saves = pd.DataFrame(itertools.starmap(row, enumerate(checkpoints)))
    if saves["value"].isna().all():
        known = {key: None for checkpoint in checkpoints for key in checkpoint.metrics}
        raise InputError(f"{path}: it has no {metric}, only {listed(list(known), 12)}.")
    return saves


def _matched_groups(saves: pd.DataFrame, patterns: Groups) -> list[str]:
    """Name the group whose pattern matches each save, or "" if there is none."""
    locations = {
        f"{sweep}/{checkpoint.name}": checkpoint.location or checkpoint.name
        for sweep, checkpoint in zip(saves["sweep"], saves["checkpoint"], strict=True)
    }
    members = group_members(locations, patterns)
    group_of = {index: group for group in patterns for index in members[group]}
    return [group_of.get(index, "") for index in range(len(saves))]


def _labelled(saves: pd.DataFrame) -> pd.DataFrame:
    """Add the method and the seed to the saves of one task, which several sweeps may have."""
    groups = {group: np.flatnonzero(saves["group"] == group).tolist() for group in saves["group"]}
    groups.pop("", None)
    methods, seeds = zip(*label_runs(list(saves["checkpoint"]), groups), strict=True)
    return saves.assign(method=[method or "model" for method in methods], seed=seeds)


def _names(saves: pd.DataFrame) -> str:
    return listed([checkpoint.name for checkpoint in saves["checkpoint"]])


def _label_flags(saves: pd.DataFrame, is_repeat: pd.Series) -> Iterator[Flag]:
    """Say what was read from the paths, and where that is in doubt."""
    advice = "If they are separate runs, put seed_N into their paths."
    if is_repeat.any():
        yield Flag(
            "last_saves",
            "These seem to be further saves of a run at the same step, and were left out: "
            f"{_names(saves[is_repeat])}. {advice}",
        )
    unseeded = saves[(saves["seed"] == "") & saves.duplicated(RUN, keep=False)]
    if len(unseeded):
        yield Flag("last_saves", f"These count as saves of one run: {_names(unseeded)}. {advice}")
    last = saves.drop_duplicates(RUN, keep="last").groupby(["method", "task"])["checkpoint"]
    yield from repeated_seed_flags([list(runs) for _, runs in last])
    if inferred := sorted(set(saves["method"][saves["group"] == ""])):
        yield Flag(
            "inferred_methods",
            f"These methods were told from the checkpoints' paths: {listed(inferred, 12)}. "
            "If that is wrong, name them with --group.",
        )


def _comparability_flags(saves: pd.DataFrame, metric: str) -> Iterator[Flag]:
    """Flag what makes the scores of sweeps unfit to compare, or their runs not independent."""
    if metric in METRICS and "bank" not in METRICS[metric].needs:
        kinds = saves.groupby("task")["scored_on"].nunique()
        if mixed := list(kinds.index[kinds > 1]):
            setting = "simulator or planner" if metric == "play_score" else "horizon"
            message = f"The sweeps of {listed(mixed)} differ in their episodes or their {setting}."
            yield Flag("different_episodes", message)
        if saves["architecture"].nunique() > 1 and METRICS[metric].lies_in_latent_space:
            message = f"{metric} lies in each model's own latent space; use shared_f across them."
            yield Flag("mixed_architectures", message)
    if (saves.groupby("weights")["task"].nunique() > 1).any():
        yield Flag(
            "shared_runs",
            "The same checkpoints stand in several tasks. The intervals take each task's runs as "
            "independent, so those over all tasks may be too narrow.",
        )
    faults = [
        f"{checkpoint.name} ({fault.label})"
        for checkpoint in saves.drop_duplicates(RUN, keep="last")["checkpoint"]
        for fault in flagged_faults(checkpoint)
    ]
    if faults and metric != "return":
        yield Flag("faulty_runs", f"{metric} may hide these faults: {listed(faults)}.")


def _from_sweeps(
    paths: Sequence[Path], metric: str, patterns: Groups | None
) -> tuple[pd.DataFrame, list[Flag]]:
    named = zip(paths, _folder_names(paths), strict=True)
    saves = pd.concat([_saves_of(path, name, metric) for path, name in named], ignore_index=True)
    if patterns:
        saves["group"] = _matched_groups(saves, patterns)
    saves = _in_order_of_saving(pd.concat(_labelled(x) for _, x in saves.groupby("task")))
    is_repeat = saves.duplicated([*_SAVE, "sweep"], keep="last")
    return saves[~is_repeat], [
        *_comparability_flags(saves, metric),
        *_label_flags(saves, is_repeat),
    ]


def _in_order_of_saving(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values(["is_final", "step"], na_position="first", kind="stable")


def _check_distinct(rows: pd.DataFrame) -> None:
    """Refuse two rows of one run that nothing puts in order."""
    twice = rows[rows.duplicated(_SAVE)]
    if len(twice):
        method, task, seed, step = twice.iloc[0][[*RUN, "step"]]
        at = ", and no column step" if np.isnan(step) else f" at step {step:.0f}"
        raise InputError(
            f"{method} has several values for seed {seed or 'none'} of {task}{at}. Give each "
            "source once, and one row for each method, task, seed and step: average a run's "
            "episodes first. For sweeps, name the methods with --group."
        )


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
    _check_distinct(rows)
    return rows[[*RUN, "step", "value", "is_save"]], flags
