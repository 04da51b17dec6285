"""Find out that no checkpoint can run before episodes or candidates are simulated for them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.errors import InputError

Loaded = TypeVar("Loaded")


def first_that_fits(
    entries: Sequence[CheckpointRef], load: Callable[[CheckpointRef], Loaded]
) -> Loaded:
    """Load the first checkpoint that is not refused, or else raise the first one's refusal."""
    refusals = []
    for entry in entries:
        try:
            return load(entry)
        except InputError as refusal:
            refusals.append(refusal)
    raise refusals[0]
