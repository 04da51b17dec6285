"""What a run's log says while it grows: the step of a save that has none, and the returns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opf_jax.data.logs.dreamerv3 import SCORES
from opf_jax.data.returns.events import event_files_under
from opf_jax.data.returns.rows import Choices, ReturnsQuery
from opf_jax.data.returns.runs import action_repeat
from opf_jax.data.returns.sources import logs_at, read_log
from opf_jax.data.returns.step_column import step_columns
from opf_jax.errors import Flag, InputError
from opf_jax.files.table_text import column_key
from opf_jax.jobs.returns import KnownReturns, known_returns
from opf_jax.options import Options
from opf_jax.watching.lookout import Sighting, own_files

_USUAL_LOGS = (SCORES, "metrics.jsonl")


def runs_log(run: Path, out: Path) -> Path | None:
    """Find a run's own log: a usual file, or else the folder for its TensorBoard events."""
    for file in (run / name for name in _USUAL_LOGS):
        if file.is_file():
            return file
    holds_our_events = out.resolve().is_relative_to(run.resolve())  # One file of it is watched.
    return run if not holds_our_events and event_files_under(run) else None


def _files_of(log: Path) -> list[Path]:
    return [
        file
        for path in logs_at(log, [])
        for file in (event_files_under(path) if path.is_dir() else [path])
    ]


def logged_step(sighting: Sighting, log: Path, step_column: str | None = None) -> int | None:
    """Return the step at which a save that is still in its place was written, if the log tells.

    That is the log's last step, unless the log has gone on since. A log that opens each round of
    training with a line of only the step, as dreamerv3-torch does, tells it even then for
    the latest save.
    """
    try:
        table, _ = read_log(logs_at(log, [])[0], Choices(step_column=step_column))
        column = column_key(step_column) if step_column else step_columns(table)[0]
        steps = table.ungrouped(column).series(column).dropna()
        last = steps.iloc[-1]
        logged_at = max(file.stat().st_mtime_ns for file in _files_of(log))
        saved_at = max(file.stat().st_mtime_ns for file in own_files(sighting.found))
    except (OSError, LookupError, ValueError):
        return None
    is_bare = (table.cells.loc[steps.index] != "").sum(axis=1) == 1
    openings = steps[is_bare].tolist()
    if openings and logged_at > saved_at and (sighting.is_new or "latest" in sighting.name):
        has_ended_round = (
            len(openings) > 1 and last - openings[-1] >= openings[-1] - openings[-2] > 0
        )
        last = last if has_ended_round else openings[-1]
    elif logged_at > saved_at and not sighting.is_new:
        return None
    return int(last) // (action_repeat(log, []) or 1)


def returns_so_far(
    log: Path | None, saves: Sequence[ReturnsQuery], options: Options
) -> KnownReturns:
    """Read the returns that are logged by now. A log that cannot tell yet gives a flag."""
    if log is None:
        return KnownReturns({}, ())
    try:
        return known_returns(replace(options, returns=log), saves)
    except (InputError, OSError) as error:
        return KnownReturns({}, [Flag("missing_returns", f"There are no returns so far. {error}")])


def log_revision(log: Path | None) -> list[tuple[int, int]]:
    """Return something cheap that changes when a log grows."""
    try:
        stats = [file.stat() for file in _files_of(log)] if log else []
    except OSError:
        return []
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]
