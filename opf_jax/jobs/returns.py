"""Give the checkpoints of a sweep their known returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.architectures.store import frames_per_step
from opf_jax.data.returns.rows import RETURN_FLAGS, Logged, ReturnsQuery
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.paths import StrPath
from opf_jax.results.conclude import Run
from opf_jax.results.records.checkpoint import CheckpointResult, Return


@dataclass(frozen=True)
class ReturnsTable:
    """A table of returns, with the column and the seed that the user chose."""

    path: StrPath
    column: str | None = None
    seed: int | str | None = None

    @classmethod
    def of(
        cls, path: StrPath | None, column: str | None, seed: int | str | None
    ) -> "ReturnsTable | None":
        if path is None and (column is not None or seed is not None):
            raise InputError("--returns-column and --returns-seed need a table in --returns.")
        return None if path is None else cls(path, column, seed)


@dataclass(frozen=True)
class KnownReturns:
    by_name: Mapping[str, Return]
    flags: Sequence[Flag]


def settings_of(table: ReturnsTable | None) -> dict[str, Any]:
    return {
        "returns": table and str(table.path),
        "returns_column": table and table.column,
        "returns_seed": table and table.seed,
    }


def _summary(logged: Logged) -> Return:
    if len(logged.values) > 1:
        return Return.of_episodes(logged.values)
    return Return(logged.values[0], logged.standard_error)


def _with_frames_per_step(checkpoint: ReturnsQuery) -> ReturnsQuery:
    if checkpoint.location is None:
        return checkpoint
    return checkpoint._replace(frames_per_step=frames_per_step(Path(checkpoint.location)))


def known_returns(table: ReturnsTable | None, checkpoints: Sequence[ReturnsQuery]) -> KnownReturns:
    if table is None:
        return KnownReturns({}, ())
    from opf_jax.data.returns.reading import read_returns  # Importing pandas takes a while.

    checkpoints = [_with_frames_per_step(own) for own in checkpoints]
    seed = None if table.seed is None else str(table.seed)
    logged, flags = read_returns(table.path, checkpoints, table.column, seed)
    return KnownReturns({name: _summary(own) for name, own in logged.items()}, flags)


def missing_flags(checkpoints: Sequence[CheckpointResult]) -> list[Flag]:
    without = [own.name for own in checkpoints if own.known_return is None]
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
    checkpoints: Sequence[CheckpointResult], run: Run, returns: ReturnsTable | Mapping[Any, Any]
) -> tuple[list[CheckpointResult], Run]:
    """Replace the returns of a finished sweep, and its flags about them."""
    wanted = [ReturnsQuery(own.name, own.location, own.step) for own in checkpoints]
    wanted += [ReturnsQuery(name) for own in checkpoints for name in own.copies]
    table = returns if isinstance(returns, ReturnsTable) else None
    if isinstance(returns, Mapping):
        known = _given_returns(returns, [own.name for own in wanted])
    else:
        known = known_returns(table, wanted)

    def with_return(own: CheckpointResult) -> CheckpointResult:
        found = (known.by_name.get(name) for name in (own.name, *own.copies))
        return replace(own, known_return=next(filter(None, found), None))

    updated = [with_return(own) for own in checkpoints]
    flags = [flag for flag in run.flags if flag.code not in RETURN_FLAGS]
    flags += [*known.flags, *missing_flags(updated)]
    settings = {**run.settings, **settings_of(table), "plan_episodes": None}
    return updated, replace(run, flags=flags, settings=settings)
