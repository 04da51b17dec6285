"""The kinds of value that options take: how each is typed on the command line, and checked."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from opf_jax.data.selection import check_resets, stated_roles
from opf_jax.errors import InputError, as_option, check_at_least, check_choice
from opf_jax.kernel.choices import check_control_anchors, check_samples


class Value(NamedTuple):
    """A kind of value.

    Attributes:
        metavar: Its placeholder in `--help`.
        parse: The conversion of the command line's text, or of all the texts if it `is_repeated`.
        check: A function of the keyword and the value that raises `InputError` for a bad value.
        choices: The only values that are allowed, if there are few.
        is_repeated: Whether the command line may give the option several times.
    """

    metavar: str | None = None
    parse: Callable[[Any], Any] = str
    check: Callable[[str, Any], None] = lambda keyword, value: None
    choices: Sequence[str] = ()
    is_repeated: bool = False


def at_least(lowest: int, parse: type = int, metavar: str = "N") -> Value:
    """Return the kind of the numbers from `lowest` on."""
    return Value(metavar, parse, lambda keyword, value: check_at_least(lowest, **{keyword: value}))


def one_of(choices: Sequence[str]) -> Value:
    return Value(
        choices=choices, check=lambda keyword, value: check_choice(keyword, value, choices)
    )


def _check_fraction(keyword: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise InputError(f"{as_option(keyword)} must lie between 0 and 1, not {value}.")


def _check_task(keyword: str, task: object) -> None:
    if not isinstance(task, str):
        raise InputError(
            f"{keyword} must be a name, or a function that makes a Gymnasium environment, not a "
            f"{type(task).__name__}."
        )


def _check_function(keyword: str, function: object) -> None:
    if not callable(function) and not re.fullmatch(r".+\.py:\w+", str(function)):
        raise InputError(
            f"{as_option(keyword)} must name a function as FILE.py:FUNCTION, not {function!r:.60}."
        )


def _check_roles(keyword: str, arrays: Any) -> None:
    stated_roles(arrays)


def _number_or_word(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _comma_separated(text: str) -> list[str] | None:
    return [item.strip() for item in text.split(",")] if text else None


def _pairs(texts: Sequence[str]) -> Iterator[tuple[str, str]]:
    for text in texts:
        key, _, value = text.partition("=")
        if not key or not value:
            raise ValueError(text)
        yield key, value


def _patterns_by_name(texts: Sequence[str]) -> dict[str, list[str]]:
    patterns: dict[str, list[str]] = {}
    for name, pattern in _pairs(texts):
        patterns.setdefault(name, []).append(pattern)
    return patterns


def _values_by_column(texts: Sequence[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for text in texts:
        column, value = text.split("=", 1)  # An empty value chooses the empty cells.
        values.setdefault(column, []).append(value)
    return values


def _check_rows(keyword: str, rows: object) -> None:
    if not isinstance(rows, Mapping):
        raise InputError(f"{keyword} must be a dict, as in {{'task': 'walk'}}, not {rows!r}.")


def _slurm_parameters(texts: Sequence[str]) -> dict[str, int | str]:
    parameters: dict[str, int | str] = {}
    for key, value in _pairs(texts):
        name = key.replace("-", "_")
        if name in parameters and name in ("setup", "teardown"):
            value = f"{parameters[name]}\n{value}"
        parameters[name] = _number_or_word(value)
    return parameters


SWITCH = Value(parse=bool)
OBJECT = Value()  # A Python object, which the command line cannot give.
FILE = Value("FILE")
FOLDER = Value("DIR")
NAME = Value("NAME")
COLUMN = Value("COLUMN")
COUNT = at_least(1)
FRACTION = Value("X", float, _check_fraction)
TASK = Value("NAME", check=_check_task)
FUNCTION = Value("FILE.py:FUNCTION", check=_check_function)
KEYS = Value("A,B", _comma_separated)
ROLES = Value("ROLE=NAME,…", ",".join, _check_roles, is_repeated=True)
RESETS = Value("ROWS|WORD", _number_or_word, lambda _, resets: check_resets(resets))
ANCHOR_COUNT = Value("N|all", _number_or_word, lambda keyword, count: check_control_anchors(count))
SAMPLES = Value("N", int, lambda keyword, count: check_samples(count))
PATTERNS = Value("NAME=PATTERN", _patterns_by_name, is_repeated=True)
ROWS = Value("COLUMN=VALUE", _values_by_column, _check_rows, is_repeated=True)
SLURM_PARAMETERS = Value("KEY=VALUE", _slurm_parameters, is_repeated=True)
