"""Find the known returns of a run's checkpoints."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opf_jax.architectures.store import frames_per_step
from opf_jax.data.returns.rows import RETURN_FLAGS, Logged, ReturnsQuery
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.paths import StrPath, is_path
from opf_jax.options import Options
from opf_jax.results.across.conclude import Run
from opf_jax.results.records.checkpoint import CheckpointResult, Return

# As in episode_length, episode/length and rollout/ep_len_mean.
_LENGTH_COLUMN = re.compile(r"(.*[/_])?(ep(isode)?[/_]len(gth)?|^length)(_mean)?")


class KnownReturns(NamedTuple):
    by_name: Mapping[str, Return]
    flags: Sequence[Flag]


def check_returns_options(options: Options) -> None:
    if not is_path(options.returns) and options.changed("returns_column", "returns_seed"):
        raise InputError("--returns-column and --returns-seed need a table in --returns.")


def returns_settings(options: Options) -> dict[str, Any]:
    table = str(options.returns) if is_path(options.returns) else None
    return options.settings("returns_column", "returns_seed") | {"returns": table}


def _summary(logged: Logged) -> Return:
    if len(logged.values) > 1:
        return Return.of_episodes(logged.values)
    return Return(logged.values[0], logged.standard_error)


def _with_frames_per_step(checkpoint: ReturnsQuery) -> ReturnsQuery:
    if checkpoint.location is None:
        return checkpoint
    return checkpoint._replace(action_repeat=frames_per_step(Path(checkpoint.location)))


def known_returns(options: Options, checkpoints: Sequence[ReturnsQuery]) -> KnownReturns:
    """Read the returns of some checkpoints from `--returns`, or take them from a dict there."""
    check_returns_options(options)
    if options.returns is None:
        return KnownReturns({}, ())
    if isinstance(options.returns, Mapping):
        return _given_returns(options.returns, [checkpoint.name for checkpoint in checkpoints])
    from opf_jax.data.returns.reading import read_returns  # Importing pandas takes a while.

    queries = [_with_frames_per_step(checkpoint) for checkpoint in checkpoints]
    seed = None if options.returns_seed is None else str(options.returns_seed)
    logs, flags = read_returns(options.returns, queries, options.returns_column, seed)
    return KnownReturns({name: _summary(logged) for name, logged in logs.items()}, flags)


def missing_flags(checkpoints: Sequence[CheckpointResult]) -> list[Flag]:
    without = [checkpoint.name for checkpoint in checkpoints if checkpoint.known_return is None]
    if not without:
        return []
    return [Flag("missing_returns", f"No return is given for {listed(without, 20)}.")]


def _given_returns(returns: Mapping[Any, Any], names: Sequence[str]) -> KnownReturns:
    """Take each name's mean return, or those of its episodes."""
    by_name = {}
    for name, given in returns.items():
        values = np.ravel(given)
        if str(name) not in names or values.dtype.kind not in "iuf" or np.isinf(values).any():
            raise InputError(
                f"returns needs finite numbers under the names {listed(names)}, but it has "
                f"{given!r:.40} under {name}."
            )
        if len(known := values[~np.isnan(values)]):
            by_name[str(name)] = _summary(Logged(known.tolist()))
    return KnownReturns(by_name, ())


def with_returns(
    checkpoints: Sequence[CheckpointResult], run: Run, options: Options
) -> tuple[list[CheckpointResult], Run]:
    """Replace the returns of a finished sweep, and its flags about them."""
    queries = [ReturnsQuery(row.name, row.location, row.step) for row in checkpoints]
    queries += [ReturnsQuery(name) for checkpoint in checkpoints for name in checkpoint.copies]
    known = known_returns(options, queries)

    def with_return(checkpoint: CheckpointResult) -> CheckpointResult:
        found = (known.by_name.get(name) for name in (checkpoint.name, *checkpoint.copies))
        return replace(checkpoint, known_return=next(filter(None, found), None))

    updated = [with_return(checkpoint) for checkpoint in checkpoints]
    flags = [flag for flag in run.flags if flag.code not in (*RETURN_FLAGS, "episode_length")]
    flags += [*known.flags, *missing_flags(updated)]
    settings = {**run.settings, **returns_settings(options), "plan_episodes": None}
    return updated, replace(run, flags=flags, settings=settings)


def _logged_lengths(path: StrPath) -> np.ndarray:
    """Read the episodes' lengths from a table of returns, if it has a column of them."""
    from opf_jax.files.tables import read_table_under

    def has_lengths(columns: set[str]) -> bool:
        return any(map(_LENGTH_COLUMN.fullmatch, columns))

    try:
        table = read_table_under(path, has_lengths, "episode length")
        lengths = table.numbers(next(filter(_LENGTH_COLUMN.fullmatch, table.cells)))
    except InputError:
        return np.empty(0)
    return lengths[np.isfinite(lengths)]


def length_flags(
    table: StrPath, raced: Sequence[int], limit: int, action_repeat: int, longest_elsewhere: int
) -> list[Flag]:
    """Flag a race whose episodes are of another length than those of the known returns.

    Args:
        table: The known returns. Their lengths may count the agent's steps or the simulator's.
        raced: The lengths of the race's episodes.
        limit: The most steps that those could have.
        action_repeat: The simulator's steps for each of the agent's.
        longest_elsewhere: The longest episode of the task that is known otherwise. It stands in
            for a table without lengths.
    """
    longest = max(raced, default=0)
    if longest < limit and not (len(raced) > 1 and min(raced) == longest):
        return []  # The agents have ended these episodes, so their length says nothing.
    logged = _logged_lengths(table)
    known = logged.max() if len(logged) else longest_elsewhere
    # A log may count the first observation too.
    fits = any(abs(known - steps) <= 1 for steps in (longest, longest * action_repeat))
    is_a_limit = len(logged) > 1 and (logged == known).all()
    if fits or not (known > limit or is_a_limit):
        return []
    source = "those of the known returns" if len(logged) else "others of this task"
    message = (
        f"The race's episodes last {longest} steps, and {source} up to {known:g}, so the race's "
        "returns do not compare with the known ones. --steps sets the race's limit."
    )
    return [Flag("episode_length", message)]
