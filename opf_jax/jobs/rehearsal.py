"""Find out that no checkpoint can run before episodes or candidates are simulated for them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from opf_jax.architectures.entries import Entry
from opf_jax.errors import InputError

Loaded = TypeVar("Loaded")


def first_that_fits(entries: Sequence[Entry], load: Callable[[Entry], Loaded]) -> Loaded:
    """Load the first checkpoint that is not refused, or else raise the first one's refusal."""
    refusals = []
    for entry in entries:
        try:
            return load(entry)
        except InputError as refusal:
            refusals.append(refusal)
    raise refusals[0]
