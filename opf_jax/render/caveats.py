"""The flags of a result as a short list of sentences."""

from collections.abc import Sequence

from opf_jax.errors import listed
from opf_jax.render.text import printable
from opf_jax.results.store.to_json import Json

_MOST_NAMES = 3
_MOST_WORDINGS = 3
Wordings = dict[str, list[str]]  # It lists the checkpoints that each message is about.


def _condensed(wordings: Wordings) -> Wordings:
    """Let the first of many wordings of one kind of flag stand for them all."""
    message, names = next(iter(wordings.items()))
    everyone = dict.fromkeys(name for own in wordings.values() for name in own)
    return {f"For {names[0]}: {message}": list(everyone)}


def caveats(checkpoints: Sequence[Json], shared: Sequence[Json] = ()) -> list[str]:
    """Give each flag once, with the checkpoints that it is about. Failures come first."""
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
