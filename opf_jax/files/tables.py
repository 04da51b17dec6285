"""Tables as people save or type them: any usual separator, decimal commas, titles, blank rows."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath, existing_file

MAX_BYTES = 256 << 20
_SEPARATORS = (",", ";", "\t", "|", " ")
_HEADER_WITHIN = 50  # lines
_MISSING = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"}
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def column_key(header: str) -> str:
    """Spell a header without regard to case and spaces."""
    return "_".join(header.strip("#\ufeff \t").casefold().split())


class Table(NamedTuple):
    """Cells as stripped text, under their `column_key`s, indexed by their line in the file."""

    path: Path
    cells: pd.DataFrame

    def refusal(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")

    def _spelled(self, column: str) -> pd.Series:
        plain = self.cells[column].map(lambda x: unicodedata.normalize("NFKC", x).lower())
        plain = plain.str.replace("−", "-")
        return plain[~plain.isin(_MISSING)]

    def is_numeric(self, column: str) -> bool:
        """Say whether most of the filled cells are numbers, so that the others are slips."""
        return bool(self._spelled(column).str.fullmatch(_NUMBER.pattern).mean() > 0.5)

    def numbers(self, column: str) -> np.ndarray:
        """Read a column as float64, with NaN for an empty cell."""
        cells = self._spelled(column)

        def refuse_first(which: pd.Series, cause: str) -> None:
            if which.any():
                line = which.idxmax()
                raise self.refusal(line, f"{column} is {self.cells[column][line]!r}, {cause}.")

        cause = "not a plain number; write it without units or thousands separators"
        refuse_first(~cells.str.fullmatch(_NUMBER.pattern), cause)
        commas = cells.str.contains(",")
        if commas.any():
            points = cells.str.contains(".", regex=False)
            cause = "in a column with both decimal commas and points; use one of them"
            refuse_first(commas & points.any(), cause)
            unclear = cells[commas].str.fullmatch(_THOUSANDS.pattern).all()
            cause = "whose comma may mark decimals or thousands; write it with a point or neither"
            refuse_first(commas & unclear, cause)
        return cells.str.replace(",", ".").map(float).reindex(self.cells.index).to_numpy(float)


class _Header(NamedTuple):
    line: int  # The first line of the file is 0.
    separator: str


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> _Header:
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if set(required) <= set(map(column_key, cells)):
                return _Header(index, separator)
    first = next((line for line in lines if line.strip()), "")
    columns = "columns" if len(required) > 1 else "column"
    raise InputError(
        f"{path}: no header with the {columns} {', '.join(required)} was found; it begins "
        f"{first[:120]!r}."
    )


def _split_cells(file: Path, required: Sequence[str]) -> pd.DataFrame:
    """Read the header and all below it as stripped text, indexed by the line in the file."""
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
        header = _find_header(file, lines, required)
        lines = lines[header.line :]
        most_cells = 1 + max(line.count(header.separator) for line in lines)
        cells = pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=header.separator,
            names=range(most_cells),
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except UnicodeDecodeError:
        raise InputError(f"{file}: not UTF-8 text; save it as CSV with UTF-8 encoding.") from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{file}: cannot be read as a table ({str(error).strip()}).") from error
    return cells.fillna("").map(str.strip).set_axis(cells.index + header.line + 1)


def read_table(path: StrPath, required: Sequence[str]) -> Table:
    """Read the table under the first line that names all the `required` columns."""
    file = existing_file(path)
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file}: a table may have up to {MAX_BYTES >> 20} MiB; split it.")
    cells = _split_cells(file, required)
    keys = cells.iloc[0].map(column_key)
    named = keys[keys != ""]
    is_rule = cells.map(lambda cell: not cell.strip("-:=")).all(axis=1)
    is_header = (cells.map(column_key) == keys).all(axis=1)  # Joining files repeats the header.
    rows = cells[~is_rule & ~is_header]
    table = Table(file, rows[named.index].set_axis(named, axis=1))

    overflows = (rows.loc[:, named.index[-1] + 1 :] != "").any(axis=1)
    if overflows.any():
        cause = "it has more cells than the header; quote any cell that holds the separator."
        raise table.refusal(overflows.idxmax(), cause)
    repeated = named[named.duplicated()]
    if len(repeated):
        cause = f"the column {repeated.iloc[0]!r} appears twice; rename one."
        raise table.refusal(cells.index[0], cause)
    if rows.empty:
        raise InputError(f"{file}: the table has a header but no rows.")
    return table
