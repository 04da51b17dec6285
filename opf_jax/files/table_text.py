"""Split the text of a table into cells: delimited, aligned with spaces, or as JSON."""

import csv
import io
import json
import re
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from bs4 import UnicodeDammit

from opf_jax.errors import InputError

_SEPARATORS = (",", ";", "\t", "|")
_HEADER_WITHIN = 50  # lines
_WORD = re.compile(r'"[^"]*"|\S+')
_TENSORBOARD = ("Wall time", "Step", "Value")
_NOT_TEXT = {b"PK\x03\x04": "a workbook or another archive", b"PAR1": "a Parquet file"}
IsHeader = Callable[[set[str]], bool]  # a test of a line, by the `column_key`s of its cells


class Cells(NamedTuple):
    """The header and all below it as stripped text, indexed by the line in the file."""

    text: pd.DataFrame
    separator: str | None


class NoHeader(InputError):
    """No line of a file has the columns that are looked for."""


def column_key(header: str) -> str:
    """Spell a header without regard to case and spaces."""
    return "_".join(header.strip("#\ufeff \t").casefold().split())


def _no_header(file: Path, lines: list[str], columns: str) -> NoHeader:
    first = next((line for line in lines if line.strip()), "")
    return NoHeader(f"{file}: no header with the {columns} was found; it begins {first[:120]!r}.")


def _find_header(lines: list[str], is_header: IsHeader) -> tuple[int, str] | None:
    """Find the header's index and its separator. Spaces come last, since a title has them too."""
    for separators in (_SEPARATORS, " "):
        for (index, line), separator in product(enumerate(lines[:_HEADER_WITHIN]), separators):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if is_header(set(map(column_key, cells))):
                return index, separator
    return None


def _with_gaps_marked(line: str, header: str) -> str | None:
    """Mark the empty cells of a row of aligned columns, or return None if they are unclear."""
    words, headings = list(_WORD.finditer(line)), list(_WORD.finditer(header))
    is_rule = not line.strip("-=: ")
    if len(words) >= len(headings) or len(words) < 2 or is_rule or line.split() == header.split():
        return line
    by_start = {heading.start(): index for index, heading in enumerate(headings)}
    by_end = {heading.end(): index for index, heading in enumerate(headings)}
    cells = ['""'] * len(headings)
    for word in words:
        places = {by_start.get(word.start()), by_end.get(word.end())} - {None}
        if len(places) != 1:
            return None
        cells[places.pop() or 0] = word.group()
    return " ".join(cells)


def _delimited(file: Path, lines: list[str], is_header: IsHeader, columns: str) -> Cells:
    header = _find_header(lines, is_header)
    if header is None:
        raise _no_header(file, lines, columns)
    start, separator = header
    lines = lines[start:]
    for index, line in enumerate(lines if separator == " " else ()):
        marked = _with_gaps_marked(line, lines[0])
        if marked is None:
            raise InputError(
                f"{file}, line {start + index + 1}: it has fewer cells than the header, and it is "
                "unclear which are empty; write - in an empty cell."
            )
        lines[index] = marked
    cells = pd.read_csv(
        io.StringIO("\n".join(lines)),
        sep=separator,
        names=range(1 + max(line.count(separator) for line in lines)),
        dtype=str,
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    return Cells(cells.fillna("").map(str.strip).set_axis(cells.index + start + 1), separator)


def _json_records(file: Path, lines: list[str]) -> dict[int, dict]:
    """Read JSON lines, or a JSON list of records such as TensorBoard's download, by their line."""
    if "".join(lines[:_HEADER_WITHIN]).lstrip().startswith("["):
        rows = json.loads("\n".join(lines))
        named = [
            dict(zip(_TENSORBOARD, row, strict=False)) for row in rows if isinstance(row, list)
        ]
        return dict(enumerate(named or rows, 1))
    records = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records[number] = json.loads(line)
        except json.JSONDecodeError as error:
            if number < len(lines) or not records:  # Training may still be writing the last line.
                raise InputError(f"{file}, line {number}: not a line of JSON ({error}).") from None
    return records


def _from_json(file: Path, lines: list[str], is_header: IsHeader, columns: str) -> Cells:
    records = {
        line: record
        for line, record in _json_records(file, lines).items()
        if isinstance(record, dict)
    }
    cells = pd.json_normalize(list(records.values()), sep="/").set_axis(list(records))
    if not is_header(set(map(column_key, cells.columns))):
        raise _no_header(file, lines, columns)
    header = pd.DataFrame([cells.columns], index=[0], columns=cells.columns)
    text = pd.concat([header, cells.astype(object).where(cells.notna(), "").map(str)])
    return Cells(text.set_axis(range(text.shape[1]), axis=1), None)


def split_cells(file: Path, is_header: IsHeader, columns: str) -> Cells:
    """Read the table under the first header. A refusal names the `columns` it should have."""
    content = file.read_bytes()
    if kind := _NOT_TEXT.get(content[:4]):
        raise InputError(f"{file}: it is {kind}, and a table must be text; save it as CSV.")
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    lines = re.split(r"\r\n?|\n", decoded.unicode_markup or "")
    uncommented = ["" if line.startswith(("#", "//", "```")) else line for line in lines]
    is_json = re.match(r'\s*(\{\s*"|\[\s*[\[{])', "\n".join(uncommented[:_HEADER_WITHIN]))
    try:
        if is_json:
            return _from_json(file, uncommented, is_header, columns)
        return _delimited(file, lines, is_header, columns)
    except (csv.Error, pd.errors.ParserError, json.JSONDecodeError) as error:
        raise InputError(f"{file}: cannot be read as a table ({str(error).strip()}).") from error
