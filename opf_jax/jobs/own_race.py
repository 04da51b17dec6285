"""Take the result of the user's own `opf.race` into a sweep's report."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.errors import InputError, listed
from opf_jax.files.paths import StrPath, existing_file, is_path
from opf_jax.results.across.conclude import Run
from opf_jax.results.across.race import Race, check_budget
from opf_jax.results.records.checkpoint import CheckpointResult

_OF_A_RACE = ("race_failed", "did_not_race")  # the flags that only an earlier race has caused


def _returns(values: Any) -> list[float]:
    returns = [float(value) for value in values]
    if not all(map(math.isfinite, returns)):
        raise ValueError(values)
    return returns


def own_race(
    given: StrPath | Mapping[str, Any], checkpoints: Sequence[CheckpointRef | CheckpointResult]
) -> Race:
    """Read a result or its JSON file. Its entrants go by the checkpoints' names or paths."""
    source = given if is_path(given) else "race"
    text = existing_file(given).read_bytes() if is_path(given) else None
    try:
        result: Any = given if text is None else json.loads(text)
        returns = {str(x["name"]): _returns(x["returns"]) for x in result["entrants"]}
        race = Race(
            budget=int(result["budget"]),
            candidates=int(result["candidates"]),
            returns=returns,
            confirming=_returns(result["confirming_returns"]),
            settings={},
        )
        check_budget("A race", race.budget)
        most = max(map(len, returns.values()))
        if len(returns[race.pick]) < most or not race.picks_returns:
            raise ValueError(returns)
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise InputError(
            f"{source}: it is no result of `opf.race`; give all that it returned."
        ) from None
    names = {x.location: x.name for x in checkpoints} | {x.name: x.name for x in checkpoints}
    names |= {copy: copy for x in checkpoints for copy in getattr(x, "copies", ())}
    if unknown := [name for name in returns if name not in names]:
        raise InputError(
            f"{source}: {listed(unknown)} raced, but the sweep's checkpoints are "
            f'{listed([x.name for x in checkpoints])}. Race the names of its "ranking".'
        )
    return replace(race, returns={names[name]: earned for name, earned in returns.items()})


def with_own_race(
    run: Run, given: StrPath | Mapping[str, Any], checkpoints: Sequence[CheckpointResult]
) -> Run:
    """Replace any race of a finished sweep."""
    flags = [flag for flag in run.flags if flag.code not in _OF_A_RACE]
    return replace(run, race=own_race(given, checkpoints), flags=flags)
