"""Read Stable-Baselines3's evaluations and Monitor files as tables with a row for each episode."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from opf_jax.errors import InputError, listed
from opf_jax.files.arrays import Npz
from opf_jax.files.tables import Table, read_table

EVALUATIONS = "evaluations.npz"
_MONITOR_START = re.compile(rb'#\s*\{.*"t_start": *(\d+\.?\d*)')


def _as_table(file: Path, cells: dict[str, np.ndarray], headers: dict[str, str]) -> Table:
    text = pd.DataFrame({name: array.astype(str) for name, array in cells.items()})
    return Table(file, text.set_axis(text.index + 1), {key: key for key in cells} | headers, None)


def read_evaluations(file: Path) -> Table:
    """Read the arrays `timesteps` [S] and `results` [S, E]."""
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
    return _as_table(file, cells, {"return": "results"})


def monitor_start(file: Path) -> float | None:
    """Return the time at which a Monitor began, or None for any other file."""
    with file.open("rb") as stream:
        match = _MONITOR_START.match(stream.readline(1024))
    return float(match[1]) if match else None


def read_monitors(file: Path) -> Table:
    """Join the episodes of 0.monitor.csv, 1.monitor.csv and so on, since all add to the steps."""
    is_one_of_many = file.match("[0-9]*.monitor.csv")
    files = sorted(file.parent.glob("[0-9]*.monitor.csv")) if is_one_of_many else [file]
    parts = []
    for own in files:
        table = read_table(own, ("r", "l", "t"))
        ended_at = table.numbers("t") + (monitor_start(own) or 0)
        parts.append(np.stack([ended_at, table.numbers("l"), table.numbers("r")], axis=1))
    episodes = pd.DataFrame(np.concatenate(parts)).dropna().sort_values(0, kind="stable")
    _, lengths, returns = episodes.to_numpy().T
    mode = np.full(len(returns), "train")
    cells = {"step": lengths.cumsum(), "return": returns, "length": lengths, "mode": mode}
    step = f"sum of l in {len(files)} files" if len(files) > 1 else "sum of l"
    return _as_table(file, cells, {"step": step, "return": "r", "length": "l"})
