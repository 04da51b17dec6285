"""Match the names in a table to checkpoints, without taking another run's for this one's."""

import os
import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

from opf_jax.data.returns.rows import Matches, ReturnsQuery
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.names import without_suffix
from opf_jax.files.tables import Table

Fit = Literal["same", "moved", "other"]


def _parts(path: str) -> list[str]:
    plain = without_suffix(unicodedata.normalize("NFC", path).replace("\\", "/").rstrip("/"))
    return [part for part in plain.split("/") if part not in ("", ".", "..", "~")]


def _folder_fit(typed: str, location: str, depth: int) -> Fit:
    """Compare the folders of a typed path, above its last `depth` parts, with the real ones."""
    pairs = zip(reversed(_parts(typed)), reversed(_parts(location)), strict=False)
    for index, (written, real) in enumerate(pairs):
        if index < depth or written.casefold() == real.casefold():
            continue
        is_sibling = re.sub(r"\d+", "", written) == re.sub(r"\d+", "", real)
        is_relative = not re.match(r"[/\\~]|[A-Za-z]:", typed)
        return "other" if is_sibling or (is_relative and index == depth) else "moved"
    return "same"


class _Matcher:
    def __init__(self, checkpoints: Sequence[ReturnsQuery]) -> None:
        self._by_file: dict[str, list[ReturnsQuery]] = {}
        for checkpoint in checkpoints:
            self._by_file.setdefault(self._file(checkpoint.name), []).append(checkpoint)

    @staticmethod
    def _file(name: str) -> str:
        return "".join(_parts(name)[-1:]).casefold()

    def candidates(self, typed: str) -> list[ReturnsQuery]:
        """Find the checkpoints that a name can mean, by the strictest rule that finds any."""
        parts = _parts(typed)
        rules = (
            lambda name: name == typed,
            lambda name: _parts(name) == parts,
            lambda name: "/".join(_parts(name)).casefold() == "/".join(parts).casefold(),
            lambda name: _parts(name)[-len(parts) :] == parts,
            lambda name: parts[-len(_parts(name)) :] == _parts(name),
        )
        alike = self._by_file.get(self._file(typed), [])
        found = ([checkpoint for checkpoint in alike if rule(checkpoint.name)] for rule in rules)
        return next(filter(None, found), [])


def _fit(typed: str, checkpoint: ReturnsQuery) -> Fit:
    location = checkpoint.location or checkpoint.name
    depth = len(_parts(checkpoint.name))
    fits = {_folder_fit(typed, path, depth) for path in (location, os.path.realpath(location))}
    if location == checkpoint.name or "same" in fits:
        return "same"
    return "moved" if "moved" in fits else "other"


def match_names(table: Table, column: str, checkpoints: Sequence[ReturnsQuery]) -> Matches:
    matcher = _Matcher(checkpoints)
    found: dict[Fit, dict[str, list[int]]] = {"same": {}, "moved": {}}
    strangers = []
    for typed, lines in table.cells.groupby(column, sort=False).groups.items():
        fits = {
            checkpoint.name: _fit(typed, checkpoint) for checkpoint in matcher.candidates(typed)
        }
        names = [name for name, fit in fits.items() if fit != "other"]
        if len(names) > 1:
            cause = f"{typed!r} could be {listed(names)}; give the whole name."
            raise table.refusal(lines[0], cause)
        if names:
            found[fits[names[0]]].setdefault(names[0], []).extend(lines)
        else:
            strangers.append(f"{typed!r} (line {lines[0]})")
    moved = {name: lines for name, lines in found["moved"].items() if name not in found["same"]}
    if not moved and not found["same"]:
        places = [checkpoint.location or checkpoint.name for checkpoint in checkpoints]
        raise InputError(
            f"{table.path}: its names match nothing, so it gives no return for any checkpoint. "
            f"They are {listed(places, 3)}; the table has {listed(strangers, 3)}."
        )
    flags = []
    if strangers:
        message = f"These names in the returns match no checkpoint: {listed(strangers, 20)}."
        flags.append(Flag("unmatched_returns", message))
    if moved:
        example = next(checkpoint for checkpoint in checkpoints if checkpoint.name in moved)
        message = (
            f"The returns name other folders than the checkpoints are in, such as "
            f"{table.cells[column][moved[example.name][0]]} for {example.location}. Check that "
            "they are of the same run."
        )
        flags.append(Flag("moved_returns", message))
    return Matches({name: sorted(lines) for name, lines in (found["same"] | moved).items()}, flags)
