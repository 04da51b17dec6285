"""The YAML in which a training run has left its settings."""

import math
import reprlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from opf_jax.errors import InputError

MAX_BYTES = 1 << 20
Choice = TypeVar("Choice")


@lru_cache(maxsize=64)  # All the saves of a run share one file.
def _parsed(content: bytes) -> Any:
    import yaml

    try:
        return yaml.safe_load(content)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(" ".join(str(error).split())) from error


class SettingsFile:
    """Settings by their dotted names. One that is missing or of the wrong kind is refused."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: settings may take up to {MAX_BYTES >> 20} MiB.")
        try:
            self._root = _parsed(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path}: it is no plain YAML ({str(error)[:200]}).") from error

    def get(self, name: str) -> Any:
        """Return a setting, or None if it is missing."""
        node = self._root
        for key in name.split("."):
            node = node.get(key) if isinstance(node, dict) else None
        return node

    def refusal(self, name: str, supported: str) -> InputError:
        value = self.get(name)
        found = "missing" if value is None else reprlib.repr(value)
        return InputError(f"{self.path}: {name} is {found}, but opf-jax can only run {supported}.")

    def choice(self, name: str, allowed: Sequence[Choice]) -> Choice:
        if self.get(name) not in allowed:
            raise self.refusal(name, ", ".join(map(str, allowed)))
        return self.get(name)

    def switch(self, name: str) -> bool:
        return bool(self.choice(name, (True, False)))

    def text(self, name: str) -> str:
        if not isinstance(self.get(name), str):
            raise self.refusal(name, "a name")
        return self.get(name)

    def number(self, name: str, lowest: float = 0, highest: float = math.inf) -> float:
        try:
            value = float(self.get(name))  # PyYAML takes 1e-08 for text.
        except (TypeError, ValueError, OverflowError):
            value = math.nan
        if not (math.isfinite(value) and lowest <= value <= highest):
            upper = "on" if math.isinf(highest) else f"to {highest:g}"
            raise self.refusal(name, f"a number from {lowest:g} {upper}")
        return value

    def count(self, name: str, lowest: int = 1) -> int:
        value = self.number(name, lowest)
        if not value.is_integer():
            raise self.refusal(name, "a whole number")
        return int(value)

    def counts(self, name: str) -> tuple[int, ...]:
        values = self.get(name)
        if not isinstance(values, list) or not all(type(x) is int and x > 0 for x in values):
            raise self.refusal(name, "a list of whole numbers")
        return tuple(values)
