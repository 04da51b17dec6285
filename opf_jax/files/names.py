"""What the names of checkpoints say: their order, the training step and the seed."""

import re
from collections.abc import Sequence
from pathlib import PurePath

_SUFFIX = re.compile(
    r"\.(pt|pth|ckpt|safetensors|npz|msgpack|pkl|pickle|eqx|bin|tar)(\.tar)?$", re.IGNORECASE
)
_COUNT = r"[a-z]*[_=-]?(?:(\d+(?:\.\d+)?)([km])(?![a-z])|(\d+))"
_STEP = re.compile(f"step{_COUNT}")
_OTHER_COUNT = re.compile(f"(?:epoch|iter|update|checkpoint|ckpt){_COUNT}")
_MULTIPLES = {"k": 1_000, "m": 1_000_000}


def natural(name: str) -> tuple[list[int | str], str]:
    """Return a sort key that puts epoch 9 before epoch 10."""
    pieces = re.split(r"([0-9]+)", name)  # Text and numbers alternate, beginning with text.
    key = [int(piece) if index % 2 else piece.casefold() for index, piece in enumerate(pieces)]
    return key, name


def without_suffix(name: str) -> str:
    return _SUFFIX.sub("", name)


def _count_in(name: str, pattern: re.Pattern[str]) -> int | None:
    for part in reversed(without_suffix(name).lower().split("/")):
        if found := pattern.search(part):
            abbreviated, multiple, plain = found.groups()
            return int(plain) if plain else round(float(abbreviated) * _MULTIPLES[multiple])
    return None


def stated_step(name: str) -> int | None:
    """Read the step of a name that calls it one, such as step_40000.pt or step=40k/model.pt."""
    return _count_in(name, _STEP)


def step_in_name(name: str) -> int | None:
    """Read the step, or else the epoch, iteration or bare number, that a name gives."""
    stem = PurePath(without_suffix(name)).name
    counts = (stated_step(name), int(stem) if stem.isdecimal() else _count_in(name, _OTHER_COUNT))
    return next((count for count in counts if count is not None), None)


def differing_numbers(names: Sequence[str]) -> dict[str, int]:
    """Read the one number in which otherwise equal names differ, unless it is a seed or a size."""
    pieces = {name: re.split(r"([0-9]+)", name) for name in names if re.search("[0-9]", name)}
    if len({tuple(of_name[::2]) for of_name in pieces.values()}) != 1:
        return {}
    columns = list(zip(*pieces.values(), strict=True))
    differing = [index for index, column in enumerate(columns) if len(set(column)) > 1]
    if len(differing) != 1:
        return {}
    (index,) = differing
    before, after = columns[index - 1][0], columns[index + 1][0]
    if re.search(r"(seed|run|trial|\bs|_s|v)[_=-]?$", before, re.IGNORECASE) or after[:1].isalpha():
        return {}
    return {name: int(of_name[index]) for name, of_name in pieces.items()}


def seed_in(path: str) -> str | None:
    """Read the last seed that a path names, as in runs/seed_2/step_100.pt."""
    seeds = re.findall(r"seed[_=-]?(\d+)", path, re.IGNORECASE)
    return str(int(seeds[-1])) if seeds else None
