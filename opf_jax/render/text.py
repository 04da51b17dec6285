"""What the terminal and the page share: headings, users' names made safe, and the caveats."""

from collections.abc import Mapping, Sequence
from typing import Any

from opf_jax.errors import listed

VERDICT_HEADINGS = {
    "keep": "What to keep",
    "certainty": "How sure that is",
    "next_steps": "What would settle it",
}
_MOST_NAMES = 3
_MOST_WORDINGS = 3
Wordings = dict[str, list[str]]  # the checkpoints that each message is about


def printable(text: Any) -> str:
    """Spell out the control characters in users' text, so that it stays text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def _condensed(wordings: Wordings) -> Wordings:
    """Let the first of many wordings of one kind of flag stand for them all."""
    message, names = next(iter(wordings.items()))
    everyone = dict.fromkeys(name for flagged in wordings.values() for name in flagged)
    return {f"For {names[0]}: {message}": list(everyone)}


def caveats(
    checkpoints: Sequence[Mapping[str, Any]], shared: Sequence[Mapping[str, Any]] = ()
) -> list[str]:
    """Return each flag once, with the checkpoints that it is about. Failures come first."""
    by_code: dict[str, Wordings] = {"failed": {}}
    for checkpoint in checkpoints:
        for flag in checkpoint["flags"]:
            if flag not in shared:
                wordings = by_code.setdefault(flag["code"], {})
                wordings.setdefault(flag["message"], []).append(checkpoint["name"])
    sentences = []
    for code, wordings in by_code.items():
        if len(wordings) > _MOST_WORDINGS and code != "failed":
            wordings = _condensed(wordings)
        for message, names in wordings.items():
            about = "" if len(names) == len(checkpoints) else f" ({listed(names, _MOST_NAMES)})"
            sentences.append(f"{code}{about}: {message}")
    sentences += [f"{flag['code']}: {flag['message']}" for flag in shared]
    return [printable(sentence) for sentence in sentences]
