"""Give the checkpoints of a sweep their known returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opf_jax.data.returns.reading import RETURN_FLAGS, Logged, read_returns
from opf_jax.data.returns.rows import Wanted
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.paths import StrPath
from opf_jax.results.conclude import Run
from opf_jax.results.records import Measured, Return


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
            raise InputError("--returns-column and --returns-seed need --returns.")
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


def known_returns(table: ReturnsTable | None, checkpoints: Sequence[Wanted]) -> KnownReturns:
    if table is None:
        return KnownReturns({}, ())
    seed = None if table.seed is None else str(table.seed)
    logged, flags = read_returns(table.path, checkpoints, table.column, seed)
    return KnownReturns({name: _summary(own) for name, own in logged.items()}, flags)


def missing_flags(checkpoints: Sequence[Measured]) -> list[Flag]:
    without = [own.name for own in checkpoints if own.known_return is None]
    if not without:
        return []
    return [Flag("missing_returns", f"No return is given for {listed(without, 20)}.")]


def with_returns(
    checkpoints: Sequence[Measured], run: Run, table: ReturnsTable
) -> tuple[list[Measured], Run]:
    """Replace the returns of a finished sweep, and its flags about them."""
    wanted = [Wanted(own.name, own.location, own.step) for own in checkpoints]
    copies = [Wanted(name) for own in checkpoints for name in own.copies]
    known = known_returns(table, [*wanted, *copies])

    def with_return(own: Measured) -> Measured:
        returns = (known.by_name.get(name) for name in (own.name, *own.copies))
        return replace(own, known_return=next(filter(None, returns), None))

    updated = [with_return(own) for own in checkpoints]
    flags = [flag for flag in run.flags if flag.code not in RETURN_FLAGS]
    flags += [*known.flags, *missing_flags(updated)]
    settings = {**run.settings, **settings_of(table), "plan_episodes": None}
    return updated, replace(run, flags=flags, settings=settings)
