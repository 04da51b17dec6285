"""Tables of known returns, matched to checkpoints by name."""

import math
import re
import unicodedata
from collections.abc import Sequence

from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.paths import StrPath
from opf_jax.files.tables import read_table

RETURN_FLAGS = ("unmatched_returns", "missing_returns")


def _stem(name: str) -> str:
    name = unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")
    return "/" + re.sub(
        r"\.(pt|pth|ckpt|safetensors|npz|msgpack|pkl|pickle|eqx)$", "", name, flags=re.IGNORECASE
    ).strip("/")


def _matches(typed: str, stems: dict[str, str]) -> list[str]:
    """Find the checkpoints that a typed name can mean, by the strictest rule that finds any."""
    stem = _stem(typed)
    rules = (
        lambda name, own: name == typed,
        lambda name, own: own == stem,
        lambda name, own: own.casefold() == stem.casefold(),
        lambda name, own: own.endswith(stem) or stem.endswith(own),
    )
    found = ([name for name, own in stems.items() if rule(name, own)] for rule in rules)
    return next(filter(None, found), [])


def read_returns(path: StrPath, names: Sequence[str]) -> tuple[dict[str, float], list[Flag]]:
    """Read each checkpoint's return, and flag every name that is on one side only."""
    table = read_table(path, ("name", "return"))
    stems = {name: _stem(name) for name in names}
    returns: dict[str, float] = {}
    lines: dict[str, int] = {}
    strangers = []
    for (line, typed), value in zip(
        table.cells["name"].items(), table.numbers("return"), strict=True
    ):
        found = _matches(typed, stems)
        if math.isinf(value):
            raise table.refusal(line, f"the return of {typed!r} is infinite; leave it empty.")
        if len(found) > 1:
            raise table.refusal(line, f"{typed!r} could be {listed(found)}; give the whole name.")
        if not found:
            strangers.append(f"{typed!r} (line {line})")
        elif (first := lines.setdefault(found[0], line)) != line:
            raise table.refusal(line, f"{found[0]} already has a return on line {first}; keep one.")
        elif not math.isnan(value):
            returns[found[0]] = float(value)
    if not returns:
        raise InputError(
            f"{table.path}: it gives no return for any checkpoint. They are named "
            f"{listed(names)}; the table has {listed(strangers) or 'no numbers'}."
        )
    flags = []
    if strangers:
        message = f"These names in the returns match no checkpoint: {listed(strangers, 20)}."
        flags.append(Flag("unmatched_returns", message))
    if without := [name for name in names if name not in returns]:
        flags.append(Flag("missing_returns", f"No return is given for {listed(without, 20)}."))
    return returns, flags
