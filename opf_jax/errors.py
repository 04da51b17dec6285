"""The two ways in which trouble reaches a user: a refusal, or a flag beside the result."""

from collections.abc import Sequence
from typing import NamedTuple


class InputError(ValueError):
    """Input that cannot be used. The message names the file, the cause and the remedy."""


class Flag(NamedTuple):
    """A caveat on a result: a stable `code` for scripts and one sentence for people."""

    code: str
    message: str


def listed(names: Sequence[str], most: int = 5) -> str:
    """Some names for a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
