"""The records that matching returns to checkpoints works with."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opf_jax.errors import Flag, listed

RETURN_FLAGS = (
    "unmatched_returns",
    "missing_returns",
    "moved_returns",
    "inexact_steps",
    "training_returns",
    "resumed_run",
    "log_cut_short",
)
Where = Mapping[str, Sequence[str]]  # the values that rows may have, by column
_ANY_ROW: Where = {}


class Choices(NamedTuple):
    """What the user said about a table. All that is left open must be evident from it."""

    column: str | None = None
    step_column: str | None = None
    where: Where = _ANY_ROW


class Logged(NamedTuple):
    """A checkpoint's returns, one for each episode; or their mean, with any standard error."""

    values: list[float]
    standard_error: float | None = None


class ReturnsQuery(NamedTuple):
    """A checkpoint whose return is looked for.

    It has an `action_repeat` if its files say that its run's log counts simulator steps.
    """

    name: str
    location: str | None = None
    step: int | None = None
    action_repeat: int | None = None


class Matches(NamedTuple):
    """The table's lines for each checkpoint's name, and what is doubtful about them.

    Attributes:
        by: The headers of the columns of names or steps that they were matched by.
        where: The rows that they were chosen from, if the table has others.
    """

    lines: dict[str, list[int]]
    flags: list[Flag]
    by: Sequence[str] = ()
    where: Where = _ANY_ROW


def described(where: Where) -> str:
    """Say which rows were chosen, as in " where task is walk". All rows need no words."""
    chosen = " and ".join(f"{column} is {listed(values, 3)}" for column, values in where.items())
    return chosen and f" where {chosen}"


def joined(parts: Sequence[Matches]) -> Matches:
    """Join the matches of several runs or logs, with each flag and each choice once."""
    where: dict[str, list[str]] = {}
    for part in parts:
        for key, values in part.where.items():
            where[key] = list(dict.fromkeys([*where.get(key, ()), *values]))
    return Matches(
        lines={name: lines for part in parts for name, lines in part.lines.items()},
        flags=list(dict.fromkeys(flag for part in parts for flag in part.flags)),
        by=list(dict.fromkeys(header for part in parts for header in part.by)),
        where=where,
    )
