"""Open any log of returns as a table: text, TensorBoard's events or Stable-Baselines3's."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from opf_jax.data.logs.dreamerv3 import SCORES
from opf_jax.data.logs.dreamerv3_torch import returns_log
from opf_jax.data.returns import columns
from opf_jax.data.returns.events import event_files_under, is_event_file, read_events
from opf_jax.data.returns.rows import Choices, ReturnsQuery
from opf_jax.data.returns.runs import score_logs_under
from opf_jax.data.returns.stable_baselines import (
    EVALUATIONS,
    monitor_start,
    read_evaluations,
    read_monitors,
)
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.paths import existing_file
from opf_jax.files.table_text import NoHeader, column_key
from opf_jax.files.tables import Table, read_table_under


def _read_text(file: Path, choices: Choices) -> Table:
    named = {column_key(name) for name in (choices.column, choices.step_column) if name}

    def has_returns(keys: set[str]) -> bool:
        return len(keys - {""}) > 1 and bool(keys & named or any(map(columns.is_return, keys)))

    wanted = "name or step, and return"
    try:
        return read_table_under(file, columns.is_header, wanted)
    except NoHeader:  # The names or the steps may stand under a header of the user's own.
        return read_table_under(file, has_returns, wanted)


def _without_half_written_row(table: Table) -> tuple[Table, list[Flag]]:
    """Leave out a log's last row if the file ends in the midst of it, as 418.9 may after the 4."""
    *earlier, is_short = table.cells.iloc[:, -1] == ""
    is_log = table.separator and len(earlier) > 1 and set(columns.STEPS) & set(table.cells)
    if not (is_log and is_short) or any(earlier):
        return table, []
    if table.path.read_bytes()[-1] not in b"0123456789.-":
        return table, []
    *lines, last = table.cells.index
    message = f"{table.path} was read without its line {last}, which is half-written."
    return table.rows(lines), [Flag("log_cut_short", message)]


def _by_wandb_run(table: Table, choices: Choices) -> Table:
    """Stack the columns `RUN - KEY` of W&B's download, with a column `run`, if it has several."""
    of_run: dict[str, dict[str, str]] = {}
    for key, header in table.headers.items():
        run, _, metric = header.rpartition(" - ")
        of_run.setdefault(run, {})[key] = metric
    shared = of_run.pop("", {})
    is_download = all("__MIN" in "".join(own.values()) for own in of_run.values())
    is_chosen = " - " in f"{choices.column}{choices.step_column}"
    if len(of_run) < 2 or is_chosen or not is_download:
        return table
    headers, parts = {"run": "run"}, []
    for run, own in of_run.items():
        # W&B's own `Step` is its `_step`, which loses against any other column of steps.
        keys = {key: "_step" if key == "step" else key for key in shared}
        keys |= {key: column_key(header) for key, header in own.items()}
        headers |= {keys[key]: header for key, header in (own | shared).items()}
        part = {new: table.cells[key] for key, new in keys.items()}
        parts.append(pd.DataFrame(part).assign(run=run))
    cells = pd.concat(parts, ignore_index=True).fillna("")
    return table._replace(cells=cells.set_axis(cells.index + 2), headers=headers)


def _such_as(folder: Path) -> str:
    patterns = ("*.csv", "*.jsonl", "*/*.csv", f"*/{EVALUATIONS}")
    tables = [str(file) for pattern in patterns for file in sorted(folder.glob(pattern))]
    return f", such as {listed(tables, 3)}" if tables else ""


def logs_at(path: Path, checkpoints: Sequence[ReturnsQuery]) -> list[Path]:
    """List the logs that a path stands for. A folder of TensorBoard's events is one log."""
    if not path.is_dir():
        return [path]
    evaluations = [path / EVALUATIONS] if (path / EVALUATIONS).is_file() else []
    return score_logs_under(path, checkpoints) or evaluations or [path]


def read_log(path: Path, choices: Choices) -> tuple[Table, list[Flag]]:
    if path.is_dir():
        if files := event_files_under(path):
            return read_events(path, files)
        if log := returns_log(path):
            return _read_text(log, choices), []
        raise InputError(
            f"{path}: it holds no TensorBoard events, no {EVALUATIONS}, and no {SCORES} with "
            f"returns of these checkpoints' runs; give --returns a table{_such_as(path)}."
        )
    file = existing_file(path)
    if is_event_file(file):
        return read_events(file, [file])
    if file.suffix == ".npz":
        return read_evaluations(file), []
    if monitor_start(file) is not None:
        return read_monitors(file), []
    table, flags = _without_half_written_row(_read_text(file, choices))
    return _by_wandb_run(table, choices), flags
