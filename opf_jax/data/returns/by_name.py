"""Match the names in a table to checkpoints, without taking another run's for this one's."""

import os
import re
import shlex
import unicodedata
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from opf_jax.data.returns.columns import NAMES, Returns, episode_numbers, words
from opf_jax.data.returns.resumed import without_abandoned
from opf_jax.data.returns.rows import Matches, ReturnsQuery, Where, joined
from opf_jax.data.returns.series import (
    Series,
    by_seed,
    is_a_setting,
    seed_refusal,
    seeds_of_rows,
    split,
)
from opf_jax.data.returns.step_column import step_columns
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.names import seed_in, without_suffix
from opf_jax.files.tables import Table

Fit = Literal["same", "moved", "other"]
_OF_ANOTHER = re.compile(r"\b(resumed?|parent|prev|previous|init|teacher|opponent|best)\b")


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


def _file(name: str) -> str:
    return "".join(_parts(name)[-1:]).casefold()


def _by_file(checkpoints: Sequence[ReturnsQuery]) -> dict[str, list[ReturnsQuery]]:
    by_file: dict[str, list[ReturnsQuery]] = {}
    for checkpoint in checkpoints:
        by_file.setdefault(_file(checkpoint.name), []).append(checkpoint)
    return by_file


def _candidates(typed: str, by_file: dict[str, list[ReturnsQuery]]) -> list[ReturnsQuery]:
    """Find the checkpoints that a name can mean, by the strictest rule that finds any."""
    parts = _parts(typed)
    rules = (
        lambda name: name == typed,
        lambda name: _parts(name) == parts,
        lambda name: "/".join(_parts(name)).casefold() == "/".join(parts).casefold(),
        lambda name: _parts(name)[-len(parts) :] == parts,
        lambda name: parts[-len(_parts(name)) :] == _parts(name),
    )
    alike = by_file.get(_file(typed), [])
    found = ([checkpoint for checkpoint in alike if rule(checkpoint.name)] for rule in rules)
    return next(filter(None, found), [])


def _fit(typed: str, checkpoint: ReturnsQuery) -> Fit:
    location = checkpoint.location or checkpoint.name
    depth = len(_parts(checkpoint.name))
    fits = {_folder_fit(typed, path, depth) for path in (location, os.path.realpath(location))}
    if location == checkpoint.name or "same" in fits:
        return "same"
    return "moved" if "moved" in fits else "other"


def name_column(table: Table, checkpoints: Sequence[ReturnsQuery]) -> str | None:
    """Find the column that names checkpoints. A name that recurs at many steps is a run's."""
    by_file = _by_file(checkpoints)
    steps = step_columns(table)[:1]
    usual = [key for key in NAMES if key in table.cells]

    def names_any(key: str) -> bool:
        cells = table.cells[key]
        if key not in usual:  # A number in any other column is no name, even beside 100.pt.
            cells = cells[cells.str.contains(r"[^\d\s.,eE+-]")]
        return any(_candidates(typed, by_file) for typed in cells.unique() if typed)

    def names_runs(key: str) -> bool:
        filled = table.cells[table.cells[key] != ""]
        return any(filled.groupby(key)[step].nunique().max() > 1 for step in steps)

    # Beside a step, resumed_from or best_checkpoint names another checkpoint than the row's.
    own = [key for key in table.cells if not (steps and _OF_ANOTHER.search(words(key)))]
    for key in filter(names_any, dict.fromkeys([*usual, *own])):
        is_numbered = key in usual and key != "model" and episode_numbers(table) is not None
        if key == "name" or is_numbered or not names_runs(key):
            return key
    if steps:
        return "name" if "name" in usual and not names_runs("name") else None
    return next((key for key in usual if not table.is_numeric(key)), None)


def _named_lines(table: Table, column: str, checkpoints: Sequence[ReturnsQuery]) -> Matches:
    by_file = _by_file(checkpoints)
    found: dict[Fit, dict[str, list[int]]] = {"same": {}, "moved": {}}
    strangers = []
    for typed, lines in table.cells.groupby(column, sort=False).groups.items():
        fits = {x.name: _fit(typed, x) for x in _candidates(typed, by_file)}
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
        steps = [shlex.quote(table.headers[key]) for key in step_columns(table)]
        advice = f" To go by step, add --returns-step-column {steps[0]}" if steps else ""
        raise InputError(
            f"{table.path}: its names match nothing, so it gives no return for any checkpoint. "
            f"They are {listed(places, 3)}; the table has {listed(strangers, 3)}.{advice}"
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


def _own_rows(whole: Series, names: str, returns: Returns, settings: Sequence[str]) -> Matches:
    """Choose among the rows that name one checkpoint, which may be of several seeds or actors."""
    table, (checkpoint,), _ = whole
    seeds = seeds_of_rows(table, returns.title)
    # Where the name says which seed was trained, a single seed beside it is the evaluation's.
    if "seed" in whole.where or (
        seeds is not None and (seeds.nunique() > 1 or not seed_in(table.cells[names].iloc[0]))
    ):
        of_seed = by_seed(whole, seeds)
        if not of_seed:
            return Matches({}, [])
        (whole,) = of_seed
    (series,) = split(whole, pd.Series(0, table.cells.index), [names, returns.column], settings)
    lines, numbers = series.table.cells.index, episode_numbers(series.table)
    steps = series.table.cells[step_columns(table)[:1]].replace("", None)
    are_of_one_step = numbers is None and (steps.nunique() == 1).any()
    if len(lines) > 1 and not series.is_pooled() and not are_of_one_step:
        repeated = lines[1:] if numbers is None else lines[numbers.duplicated()]
        if len(repeated):
            raise table.refusal(
                repeated[0],
                f"{checkpoint.name} already has a return on line {lines[0]}; keep one, or number "
                "them in a column `episode`.",
            )
    return Matches({checkpoint.name: list(lines)}, [], where=series.where)


def match_names(
    returns: Returns, column: str, checkpoints: Sequence[ReturnsQuery], where: Where
) -> Matches:
    """Match by name. Several rows are episodes if they are numbered, or have the same step."""
    table = returns.table
    named = _named_lines(table, column, checkpoints)
    found = [checkpoint for checkpoint in checkpoints if checkpoint.name in named.lines]
    settings = [key for key in table.headers if is_a_setting(table, key, table.cells[column])]
    own = [
        _own_rows(Series(table.rows(named.lines[x.name]), [x], where), column, returns, settings)
        for x in found
    ]
    matches = joined([Matches({}, named.flags, [table.headers[column]]), *own])
    seeds = seeds_of_rows(table, returns.title)
    if not matches.lines and seeds is not None:
        raise seed_refusal(table, seeds[named.lines[found[0].name]], found[0])
    if steps := step_columns(table):
        lines = sorted(line for of_one in matches.lines.values() for line in of_one)
        if len(lines) > len(matches.lines) and episode_numbers(table) is None:
            logged = table.rows(lines).ungrouped(steps[0]).series(steps[0]).dropna()
            return _without_abandoned(matches, Series(table, found, where), returns.column, logged)
    return matches


def _without_abandoned(matches: Matches, series: Series, returns: str, steps: pd.Series) -> Matches:
    """Take the later rows of a name that a resumed run wrote again."""
    kept, flags = without_abandoned(series, returns, steps, np.unique(steps), are_episodes=False)
    lines = {
        name: [line for line in own if line in kept.index] or own
        for name, own in matches.lines.items()
    }
    if lines == matches.lines:
        return matches
    return matches._replace(lines=lines, flags=[*matches.flags, *flags])
