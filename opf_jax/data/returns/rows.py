"""The records that matching returns to checkpoints works with."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.names import seed_in

if TYPE_CHECKING:  # A sweep without returns has no need of pandas.
    from opf_jax.files.tables import Table

RETURN_FLAGS = (
    "unmatched_returns",
    "missing_returns",
    "moved_returns",
    "inexact_steps",
    "training_returns",
)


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
    """The table's lines for each checkpoint's name, and what is doubtful about them."""

    lines: dict[str, list[int]]
    flags: list[Flag]


def _seed_label(cell: str) -> str:
    return cell.removesuffix(".0").lstrip("0") or cell[:1]


def lines_of_seed(
    table: "Table", lines: Sequence[int], checkpoint: ReturnsQuery, seed: str | None
) -> list[int]:
    """Keep the lines of the seed that the user chose, or else that the checkpoint's path names."""
    if "seed" not in table.cells:
        if seed is not None:
            raise InputError(f"{table.path}: it has no column `seed`; drop --returns-seed.")
        return list(lines)
    seeds = table.cells["seed"][list(lines)].map(_seed_label)
    present = list(seeds.unique())
    chosen = seed_in(checkpoint.location or checkpoint.name) if seed is None else _seed_label(seed)
    if chosen in present:
        return list(seeds.index[seeds == chosen])
    if seed is None and len(present) == 1:
        return list(lines)
    raise InputError(
        f"{table.path}: it has the seeds {listed(present)}; say with --returns-seed which of them "
        f"{checkpoint.name} is from."
    )
