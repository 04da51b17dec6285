"""Count a checkpoint once, however many copies and links of it a sweep has found."""

import math
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from opf_jax.errors import Flag, listed
from opf_jax.files.digests import array_digest
from opf_jax.results.records.checkpoint import CheckpointResult


def _fingerprint(checkpoint: CheckpointResult) -> Hashable:
    """Tell a model by its results, since saving the same weights twice gives other bytes."""
    scored = checkpoint.scored
    if scored is None:
        return ("failed", checkpoint.name)
    # An exact model scores 0 and a broken one NaN, whatever its weights are.
    if not scored.metrics["latent_mse"].value > 0 or math.isnan(scored.metrics["full_f"].value):
        return scored.settings.get("checkpoint_digest") or scored.settings["latents_digest"]
    return scored.parameters, array_digest(checkpoint.samples.values())


def _merged(equals: list[CheckpointResult]) -> CheckpointResult:
    """Let the one that has a step and is no link stand for all, with any return that they have."""

    def is_second_choice(own: CheckpointResult) -> tuple[bool, bool]:
        return own.step is None, os.path.islink(own.location or "")

    original, *copies = sorted(equals, key=is_second_choice)
    returns = (own.known_return for own in (original, *copies))
    names = tuple(own.name for own in copies)
    return replace(original, copies=names, known_return=next(filter(None, returns), None))


def without_copies(
    checkpoints: Sequence[CheckpointResult], group_of: Mapping[str, str]
) -> list[CheckpointResult]:
    """Merge equal checkpoints, unless the user has put them into different groups."""
    equals: dict[Hashable, list[CheckpointResult]] = {}
    for checkpoint in checkpoints:
        key = (group_of.get(checkpoint.name), _fingerprint(checkpoint))
        equals.setdefault(key, []).append(checkpoint)
    merged = {own.name: own for own in map(_merged, equals.values())}
    return [merged[own.name] for own in checkpoints if own.name in merged]


def copy_flags(checkpoints: Sequence[CheckpointResult]) -> list[Flag]:
    pairs = [f"{copy} of {own.name}" for own in checkpoints for copy in own.copies]
    if not pairs:
        return []
    return [Flag("copies", f"These are copies, and each model counts once: {listed(pairs, 10)}.")]
