"""Leave out the rows that a run wrote before it was resumed from an earlier save."""

import numpy as np
import pandas as pd

from opf_jax.data.returns.columns import episode_numbers, words
from opf_jax.data.returns.events import event_files_under
from opf_jax.data.returns.series import Series
from opf_jax.errors import Flag, listed
from opf_jax.files.tables import Table

_CLOCKS = ("wall time", "walltime", "timestamp")
_JITTER = 0.01  # Parallel actors report their episodes a little out of order.
_FEWEST_PASSES = 3  # Two passes over the same steps are more likely a restart than two episodes.


def in_written_order(table: Table, steps: pd.Series) -> pd.Series:
    """Sort the rows' steps by the clock, if the table has one."""
    for key, header in table.headers.items():
        if words(header) in _CLOCKS:
            times = table.parsed(key)[steps.index]
            if times.notna().all():
                return steps[times.sort_values(kind="stable").index]
    return steps


def _was_launched_again(table: Table) -> bool:
    """Return whether a run's folder has several event files. Each launch writes its own."""
    folders = [file.parent for file in event_files_under(table.path)]
    return len(set(folders)) < len(folders)


def _superseded(table: Table, steps: pd.Series, jitter: float = 0, margin: float = 0) -> pd.Series:
    """Mark the rows at steps that a later part of the log went over again, or nearly."""
    marked = pd.Series(False, steps.index)
    part = (steps < steps.shift() * (1 - jitter)).cumsum()
    if part.iloc[-1] > max(1, (steps.diff() != 0).sum() / 3):
        return marked  # So many jumps back are a table in another order.
    parts = [rows for _, rows in steps.groupby(part)]
    are_alike = len(parts) >= _FEWEST_PASSES and len({tuple(rows) for rows in parts}) == 1
    if are_alike and not _was_launched_again(table):
        return marked  # Each pass is one episode of every checkpoint.
    for number, rows in enumerate(parts):
        marked |= (part < number) & steps.between(rows.min() - margin, rows.max() + margin)
    return marked


def _of_evaluations(table: Table, steps: pd.Series, saved_at: np.ndarray) -> pd.Series:
    numbers = episode_numbers(table)
    if numbers is not None and not numbers.is_unique:
        return pd.concat([steps, numbers[steps.index]], axis=1).duplicated(keep="last")
    spacing = steps.diff().where(lambda gaps: gaps > 0).median()
    marked = _superseded(table, steps, margin=np.nan_to_num(spacing) / 4)
    # The last evaluation at a checkpoint's very step is that checkpoint's, wherever it stands.
    block = (steps.diff() != 0).cumsum()
    marked &= ~(steps.isin(saved_at) & (block == block.groupby(steps).transform("max")))
    counts = steps[~marked].value_counts()
    if numbers is None and counts.max() == 2 and (counts == 1).mean() > 0.5:
        marked |= steps.duplicated(keep="last")  # The run was resumed just before such a step.
    return marked


def _is_sorted_otherwise(steps: pd.Series, returns: pd.Series) -> bool:
    """Return whether a table has each step once, in the order of its text or of the returns."""
    if steps.is_monotonic_increasing or steps[steps.diff() != 0].duplicated().any():
        return False
    as_text = steps.map("{:.0f}".format)
    return any(x.is_monotonic_increasing for x in (as_text, returns, -returns))


def without_abandoned(
    series: Series, returns: str, steps: pd.Series, saved_at: np.ndarray, are_episodes: bool
) -> tuple[pd.Series, list[Flag]]:
    """Return the steps of the rows that count, given in the order in which they were written."""
    if series.is_pooled() or steps.empty:
        return steps, []
    if are_episodes:
        marked = _superseded(series.table, steps, _JITTER)
    else:
        marked = _of_evaluations(series.table, steps, saved_at)
        marked &= not _is_sorted_otherwise(steps, series.table.series(returns)[steps.index])
    if not marked.any():
        return steps, []
    repeated = [f"{step:.0f}" for step in steps[marked].unique()]
    message = (
        "The log goes over some steps again, as when a run is resumed from an earlier save. The "
        f"later rows were taken, and the earlier ones left out at {listed(repeated, 3)}."
    )
    if not are_episodes:
        message += " If they are episodes, number those of each step in a column `episode`."
    return steps[~marked], [Flag("resumed_run", message)]
