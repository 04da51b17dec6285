"""Numbers and users' text, spelled for a terminal or a page."""

from collections.abc import Sequence
from typing import Any

NOTHING = "–"
THREE_DIGITS = "#.3g"


def printable(text: Any) -> str:
    """Spell out the control characters in users' text, so that it stays text."""
    return "".join(own if own.isprintable() else ascii(own)[1:-1] for own in str(text))


def shown(value: float | None, spec: str = THREE_DIGITS) -> str:
    if value is None:
        return NOTHING
    if spec == THREE_DIGITS and 99.95 <= abs(value) < 1e6:
        return f"{value:.0f}"
    return format(value, spec)


def span(interval: Sequence[float] | None, spec: str = THREE_DIGITS) -> str:
    if not interval:
        return NOTHING
    low, high = interval
    return f"[{shown(low, spec)}, {shown(high, spec)}]"


def with_interval(estimate: dict[str, Any] | None, spec: str = THREE_DIGITS) -> str:
    if estimate is None:
        return NOTHING
    value = shown(estimate["value"], spec)
    return f"{value} {span(estimate['ci'], spec)}" if estimate["ci"] else value
