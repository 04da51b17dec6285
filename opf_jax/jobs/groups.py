"""Match checkpoints to the groups of seeds that a comparison is between."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath

from opf_jax.errors import InputError, listed

Groups = Mapping[str, str | Sequence[str]]


def _matches(name: str, location: str, pattern: str) -> bool:
    path = PurePath(location).as_posix()
    return name == pattern or fnmatchcase(path, pattern) or fnmatchcase(path, f"*/{pattern}")


def group_members(locations: Mapping[str, str], groups: Groups) -> dict[str, list[int]]:
    """Give the positions of each group's checkpoints, whose locations are given by name.

    A checkpoint that no pattern matches is a group of its own.
    """
    names = list(locations)
    members: dict[str, list[int]] = {}
    owners: dict[int, str] = {}
    for group, given in groups.items():
        patterns = [given] if isinstance(given, str) else given
        members[group] = [
            index
            for index, name in enumerate(names)
            if any(_matches(name, locations[name], pattern) for pattern in patterns)
        ]
        if not members[group]:
            raise InputError(
                f"The group {group}={given} matches no checkpoint; they are {listed(names)}."
            )
        for index in members[group]:
            if owners.setdefault(index, group) != group:
                raise InputError(
                    f"{names[index]} is in both {owners[index]} and {group}; keep one."
                )
    alone = {name: [index] for index, name in enumerate(names) if index not in owners}
    clashes = members.keys() & alone.keys()
    if clashes:
        raise InputError(
            f"{min(clashes)} names both a group and a checkpoint outside it; rename the group."
        )
    return members | alone
