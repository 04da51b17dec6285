"""Find the known returns of a run's checkpoints."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opf_jax.architectures.store import frames_per_step
from opf_jax.data.returns.rows import RETURN_FLAGS, Choices, Logged, ReturnsQuery, described
from opf_jax.errors import Flag, InputError, as_option, listed
from opf_jax.files.paths import StrPath, is_path
from opf_jax.options import Options
from opf_jax.results.across.conclude import Run
from opf_jax.results.records.checkpoint import CheckpointResult, Return
from opf_jax.results.words.numbers import shown

if TYPE_CHECKING:
    from opf_jax.data.returns.reading import Reading

_TABLE_OPTIONS = ("returns_column", "returns_step_column", "returns_where", "returns_seed")


class KnownReturns(NamedTuple):
    """The returns by the checkpoints' names. Their `source` says what was taken from a file."""

    by_name: Mapping[str, Return]
    flags: Sequence[Flag]
    source: dict[str, Any] | None = None

    def settings(self, options: Options) -> dict[str, Any]:
        """Return what a result records about its returns."""
        return options.settings(*_TABLE_OPTIONS) | {
            "returns_where": as_where(options.returns_where) or None,
            "returns": str(options.returns) if is_path(options.returns) else None,
            "returns_source": self.source,
        }


def check_returns_options(options: Options) -> None:
    if not is_path(options.returns) and (given := options.changed(*_TABLE_OPTIONS)):
        raise InputError(f"{as_option(given[0])} needs a table in --returns.")


def as_where(given: Mapping[str, Any] | None) -> dict[str, list[str]]:
    """Spell each column's value, or list of values, as a list of text."""
    return {
        str(column): list(map(str, values if isinstance(values, list | tuple) else [values]))
        for column, values in (given or {}).items()
    }


def _source(reading: "Reading") -> dict[str, Any]:
    """Say what was taken, as a record and as one line."""
    files = list(map(str, reading.files))
    counts = [len(logged.values) for logged in reading.returns.values()]
    fewest, most = min(counts), max(counts)
    rows = f"the mean of {most} rows" if fewest == most else f"the mean of {fewest} to {most} rows"
    where = {column: list(values) for column, values in reading.matches.where.items()}
    by = " and ".join(f'"{header}"' for header in reading.matches.by)
    sentence = (
        f'Returns: "{reading.column}" in {listed(files, 2)}{described(where)}, '
        f"matched by {by}, {'1 row' if most == 1 else rows} for each checkpoint."
    )
    return {
        "files": files,
        "column": reading.column,
        "passed_over": list(reading.passed_over),
        "matched_by": list(reading.matches.by),
        "where": where,
        "rows": [fewest, most],
        "sentence": sentence,
    }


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
    if not is_path(options.returns):
        raise InputError(
            f"returns takes a path or a dict by name, not a {type(options.returns).__name__}; "
            "save a table as CSV."
        )
    from opf_jax.data.returns.reading import read_returns  # Importing pandas takes a while.

    queries = [_with_frames_per_step(checkpoint) for checkpoint in checkpoints]
    seed = {} if options.returns_seed is None else {"seed": options.returns_seed}
    where = as_where({**(options.returns_where or {}), **seed})
    choices = Choices(options.returns_column, options.returns_step_column, where)
    reading = read_returns(options.returns, queries, choices)
    by_name = {name: _summary(logged) for name, logged in reading.returns.items()}
    return KnownReturns(by_name, reading.matches.flags, _source(reading))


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
    settings = {**run.settings, **known.settings(options), "plan_episodes": None}
    return updated, replace(run, flags=flags, settings=settings, random=None)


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
    from opf_jax.data.returns.reading import read_lengths

    logged = read_lengths(table)
    known = logged.max() if len(logged) else longest_elsewhere
    # A log may count the first observation too.
    fits = any(abs(known - steps) <= 1 for steps in (longest, longest * action_repeat))
    is_a_limit = len(logged) > 1 and (logged == known).all()
    if fits or not (known > limit or is_a_limit):
        return []
    source = "those of the known returns" if len(logged) else "others of this task"
    message = (
        f"The race's episodes last {longest} steps, and {source} up to {shown(known, '.6g')}, so "
        "the race's returns do not compare with the known ones. --steps sets the race's limit."
    )
    return [Flag("episode_length", message)]
