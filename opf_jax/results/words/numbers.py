"""Numbers as people write them, for every table and sentence."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

NOTHING = "–"
THREE_DIGITS = "#.3g"
_SMALLEST, _LARGEST = 1e-6, 1e9  # Beyond these, an exponent is easier to read than the zeros.


def shown(value: float | None, spec: str = THREE_DIGITS) -> str:
    """Format a number by `spec`, but without a sign on zero or a needless exponent.

    A number with more whole digits than `spec` allows keeps them all: 1234.5 gives "1234".
    """
    if value is None or math.isnan(value):
        return NOTHING
    text = format(value, spec)
    if float(text) == 0:
        return text.lstrip("+-")
    if "e" in text and _SMALLEST <= abs(value) < _LARGEST:
        return f"{value:.0f}" if abs(value) >= 1 else f"{Decimal(text):f}"
    return text.removesuffix(".")


def shown_return(value: float | None) -> str:
    return shown(value, ".4g")


def shown_spread(value: float | None) -> str:
    """Format a standard error or an SD."""
    return shown(value, ".2g")


def shown_rho(value: float | None) -> str:
    return shown(value, "+.2f")


def with_standard_error(mean: float, error: float | None) -> str:
    """Format a mean return, with its standard error if that is known."""
    if error is None or math.isnan(error):
        return shown_return(mean)
    return f"{shown_return(mean)} ± {shown_spread(error)} (standard error)"


def shown_rate(rate: float, interval: Sequence[float] | None) -> str:
    """Format a success rate with its binomial interval."""
    low, high = interval or (math.nan, math.nan)
    return f"{_percent(rate)} (95% interval {_percent(low)} to {_percent(high)})"


def _percent(share: float) -> str:
    """Format a share, which is never rounded to none or all."""
    is_near_an_end = 0 < share < 0.01 or 0.99 < share < 1
    return f"{share:.2%}" if is_near_an_end else f"{share:.0%}"


def span(interval: Sequence[float] | None, spec: str = THREE_DIGITS) -> str:
    if not interval:
        return NOTHING
    low, high = interval
    return f"[{shown(low, spec)}, {shown(high, spec)}]"


def with_interval(estimate: Mapping[str, Any] | None, spec: str = THREE_DIGITS) -> str:
    """Format an estimate as JSON holds it, with a "value" and a "ci"."""
    if estimate is None:
        return NOTHING
    value = shown(estimate["value"], spec)
    return f"{value} {span(estimate['ci'], spec)}" if estimate["ci"] else value
