"""Tell which checkpoints count as one: the seeds of a model, and copies of the same weights."""

import math
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePath

from opf_jax.architectures.checkpoint import Opened
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.architectures.own.weights import weights_digest
from opf_jax.architectures.refs import ref_at
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.digests import array_digest
from opf_jax.jobs.cache import Cache, CachedResult, begin_turn
from opf_jax.options import Groups
from opf_jax.results.records.checkpoint import CheckpointResult


def _matches(name: str, location: str, pattern: str) -> bool:
    path = PurePath(location).as_posix()
    return name == pattern or fnmatchcase(path, pattern) or fnmatchcase(path, f"*/{pattern}")


def group_members(locations: Mapping[str, str], groups: Groups) -> dict[str, list[int]]:
    """Return the positions of each group's checkpoints, whose locations are given by name.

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


def _split(
    checkpoints: Iterable[CheckpointResult], key: Callable[[CheckpointResult], Hashable]
) -> list[list[CheckpointResult]]:
    equals: dict[Hashable, list[CheckpointResult]] = {}
    for checkpoint in checkpoints:
        equals.setdefault(key(checkpoint), []).append(checkpoint)
    return list(equals.values())


def _built_in_weights(path: Path, loader: BuiltInLoader, cache: Cache) -> str:
    """Digest all the weights that are read from a checkpoint, also those of its policy."""
    opened = Opened(loader.key, partial(loader.read_weights, path))
    turn = begin_turn(ref_at(path, loader), cache, lambda: opened)

    def compute() -> CachedResult:
        with turn.loaded() as weights:
            return CachedResult({"digest": weights_digest(weights.params)})

    return cache.cached("weights", turn.key, compute).json["digest"]


def _weights_of(checkpoint: CheckpointResult, loader: BuiltInLoader, cache: Cache) -> Hashable:
    """Tell a model by all its weights, since saving the same weights twice gives other bytes."""
    assert checkpoint.scored and checkpoint.location
    settings, metrics = checkpoint.scored.settings, checkpoint.scored.metrics
    if "loaded_digest" in settings:
        return settings["loaded_digest"]
    if "latents_digest" in settings:
        # Such a file has no weights. Its scores tell it, unless the model is exact or broken.
        are_telling = metrics["latent_mse"].value > 0 and not math.isnan(metrics["full_f"].value)
        return None if are_telling else settings["latents_digest"]
    try:
        return _built_in_weights(Path(checkpoint.location), loader, cache)
    except InputError:  # It has been deleted or rewritten since it was scored.
        return checkpoint.name


def _merged(equals: list[CheckpointResult]) -> CheckpointResult:
    """Let the one that has a step and is no link stand for all, with any return that they have."""

    def is_second_choice(checkpoint: CheckpointResult) -> tuple[bool, bool]:
        return checkpoint.step is None, os.path.islink(checkpoint.location or "")

    original, *copies = sorted(equals, key=is_second_choice)
    returns = (checkpoint.known_return for checkpoint in (original, *copies))
    names = tuple(copy.name for copy in copies)
    return replace(original, copies=names, known_return=next(filter(None, returns), None))


def without_copies(
    checkpoints: Sequence[CheckpointResult],
    group_of: Mapping[str, str],
    loader: BuiltInLoader,
    cache: Cache,
) -> list[CheckpointResult]:
    """Merge checkpoints with equal weights, unless the user has put them into different groups.

    Equal scores do not make a copy, since the policy has no part in them. They only say which
    weights are worth comparing.
    """

    def scores(checkpoint: CheckpointResult) -> Hashable:
        if checkpoint.scored is None:
            return checkpoint.name
        return group_of.get(checkpoint.name), array_digest(checkpoint.samples.values())

    equals = []
    for alike in _split(checkpoints, scores):
        if len(alike) == 1:
            equals.append(alike)
        else:
            equals += _split(alike, partial(_weights_of, loader=loader, cache=cache))
    merged = {checkpoint.name: checkpoint for checkpoint in map(_merged, equals)}
    return [merged[checkpoint.name] for checkpoint in checkpoints if checkpoint.name in merged]


def copy_flags(checkpoints: Sequence[CheckpointResult]) -> list[Flag]:
    pairs = [f"{copy} of {original.name}" for original in checkpoints for copy in original.copies]
    if not pairs:
        return []
    return [Flag("copies", f"These are copies, and each model counts once: {listed(pairs, 10)}.")]
