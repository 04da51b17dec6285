"""Give the checkpoints of a sweep their known returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opf_jax.data.returns import RETURN_FLAGS, read_returns
from opf_jax.errors import Flag
from opf_jax.files.paths import StrPath
from opf_jax.results.conclude import Run
from opf_jax.results.records import Measured, Return


@dataclass(frozen=True)
class KnownReturns:
    by_name: Mapping[str, Return]
    flags: Sequence[Flag]


def known_returns(returns: StrPath | None, names: Sequence[str]) -> KnownReturns:
    if returns is None:
        return KnownReturns({}, ())
    means, flags = read_returns(returns, names)
    return KnownReturns({name: Return(mean) for name, mean in means.items()}, flags)


def with_returns(
    checkpoints: Sequence[Measured], run: Run, returns: StrPath
) -> tuple[list[Measured], Run]:
    """Replace the returns of a finished sweep, and its flags about them."""
    known = known_returns(returns, [checkpoint.name for checkpoint in checkpoints])
    other_flags = [flag for flag in run.flags if flag.code not in RETURN_FLAGS]
    settings = {**run.settings, "returns": str(returns), "plan_episodes": None}
    return (
        [replace(own, known_return=known.by_name.get(own.name)) for own in checkpoints],
        replace(run, flags=[*other_flags, *known.flags], settings=settings),
    )
