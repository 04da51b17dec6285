"""Open any log of returns as a table: text, TensorBoard's events or SB3's evaluations."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from opf_jax.data.logs.dreamerv3 import SCORES
from opf_jax.data.logs.dreamerv3_torch import returns_log
from opf_jax.data.returns import columns
from opf_jax.data.returns.events import event_files_under, is_event_file, read_events
from opf_jax.data.returns.rows import Choices, ReturnsQuery
from opf_jax.data.returns.runs import score_logs_under
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.arrays import Npz
from opf_jax.files.paths import existing_file
from opf_jax.files.table_text import NoHeader, column_key
from opf_jax.files.tables import Table, read_table_under

_EVALUATIONS = "evaluations.npz"


def _read_evaluations(file: Path) -> Table:
    """Read Stable-Baselines3's `timesteps` [S] and `results` [S, E], as a row for each episode."""
    arrays = Npz(file)
    names = list(arrays)
    if not {"timesteps", "results"} <= set(names):
        raise InputError(
            f"{file}: returns in an .npz are `timesteps` and `results`, as Stable-Baselines3 "
            f"writes them, but it has {listed(names)}."
        )
    steps, results = np.asarray(arrays["timesteps"]), np.asarray(arrays["results"])
    if steps.ndim != 1 or not results.size or results.shape[:1] != steps.shape:
        raise InputError(
            f"{file}: `results` needs a row for each of the `timesteps`, but their shapes are "
            f"{results.shape} and {steps.shape}."
        )
    evaluation, episode = np.divmod(np.arange(results.size), results.size // len(steps))
    cells = {"timesteps": steps[evaluation], "episode": episode, "return": results.ravel()}
    for name in ("ep_lengths", "successes"):
        if name in names and np.shape(arrays[name]) == results.shape:
            cells[name] = np.asarray(arrays[name], float).ravel()
    text = pd.DataFrame({name: array.astype(str) for name, array in cells.items()})
    headers = {name: name for name in cells} | {"return": "results"}
    return Table(file, text.set_axis(text.index + 1), headers, None)


def _read_text(file: Path, choices: Choices) -> Table:
    named = {column_key(name) for name in (choices.column, choices.step_column) if name}

    def has_returns(keys: set[str]) -> bool:
        return len(keys - {""}) > 1 and bool(keys & named or any(map(columns.is_return, keys)))

    wanted = "name or step, and return"
    try:
        return read_table_under(file, columns.is_header, wanted)
    except NoHeader:  # The names or the steps may stand under a header of the user's own.
        return read_table_under(file, has_returns, wanted)


def logs_at(path: Path, checkpoints: Sequence[ReturnsQuery]) -> list[Path]:
    """List the logs that a path stands for. A folder of TensorBoard's events is one log."""
    if not path.is_dir():
        return [path]
    evaluations = [path / _EVALUATIONS] if (path / _EVALUATIONS).is_file() else []
    return score_logs_under(path, checkpoints) or evaluations or [path]


def read_log(path: Path, choices: Choices) -> tuple[Table, list[Flag]]:
    if path.is_dir():
        if files := event_files_under(path):
            return read_events(path, files)
        if log := returns_log(path):
            return _read_text(log, choices), []
        raise InputError(
            f"{path}: it holds no TensorBoard events, no {_EVALUATIONS}, and no {SCORES} with "
            "returns of these checkpoints' runs; give --returns a table."
        )
    file = existing_file(path)
    if is_event_file(file):
        return read_events(file, [file])
    return _read_evaluations(file) if file.suffix == ".npz" else _read_text(file, choices), []
