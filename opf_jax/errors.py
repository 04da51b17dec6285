"""The two ways in which trouble reaches a user: a refusal, or a flag beside the result."""

from collections.abc import Sequence
from typing import NamedTuple

_TOO_LARGE = 1 << 63
_UNBOUNDED = ("seed", "max_episodes", "chunk")
ADAPTER_ADVICE = (
    "For a model of your own, run `opf adapter torch` or `opf adapter jax`, fill in the commented "
    "adapter.py that it writes, and add --model adapter.py"
)
GOAL_ADVICE = "With --goal-offset, `opf sweep` and `opf collect` let it plan towards goals"


class InputError(ValueError):
    """Input that cannot be used. The message names the file, the cause and the remedy."""


class CodeFault(InputError):
    """A fault in the user's own code, with the traceback from that code on."""

    def __init__(self, message: str, traceback: str = "") -> None:
        super().__init__(message)
        self.traceback = traceback


class Flag(NamedTuple):
    """A caveat on a result, with a stable `code` for scripts and a `message` for people."""

    code: str
    message: str


def listed(names: Sequence[str], most: int = 5) -> str:
    """Join some names for a message, and count those beyond the first `most`."""
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most} more"
    return shown


def joined(phrases: Sequence[str], word: str = "and") -> str:
    """Join some phrases as a sentence does: "a, b and c"."""
    return f" {word} ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def counted(count: int, noun: str) -> str:
    """Put a count before a noun whose plural ends in s."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def as_option(keyword: str) -> str:
    """Spell a Python keyword as the command line does."""
    return "--" + keyword.replace("_", "-")


def check_choice(name: str, value: object, allowed: Sequence[object]) -> None:
    """Refuse a setting that has none of the allowed values."""
    if value not in allowed:
        choices = ", ".join(repr(choice) for choice in allowed if choice is not None)
        raise InputError(f"{name} must be one of {choices}, not {value!r}.")


def check_at_least(lowest: int, **values: float | None) -> None:
    """Refuse any of these options that is given and lies below `lowest`, or is absurdly large."""
    for keyword, value in values.items():
        if value is not None and not value >= lowest:
            raise InputError(f"{as_option(keyword)} must be at least {lowest}, not {value}.")
        if value is not None and value >= _TOO_LARGE and keyword not in _UNBOUNDED:
            raise InputError(f"{as_option(keyword)} must be below 2⁶³, not {value}.")
