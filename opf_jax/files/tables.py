"""Tables as people save or type them: any usual separator, decimal commas, titles, blank rows."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opf_jax.errors import InputError
from opf_jax.files.paths import StrPath, existing_file
from opf_jax.files.table_text import IsHeader, column_key, split_cells

MAX_BYTES = 256 << 20
_MISSING = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"}
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_PLUS_MINUS = re.compile(r"\s*(±|\+/-)\s*[\d.,]+(e[+-]?\d+)?")


class Table(NamedTuple):
    """A table's content.

    Attributes:
        cells: Stripped text, under the columns' `column_key`s, indexed by the line in the file.
        headers: Each column's header as it is written.
        separator: What separates the cells, or None for JSON.
    """

    path: Path
    cells: pd.DataFrame
    headers: Mapping[str, str]
    separator: str | None

    def refusal(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")

    def rows(self, which: Any) -> "Table":
        """Keep the rows of some lines, or those where a mask is true."""
        return self._replace(cells=self.cells.loc[which])

    def series(self, column: str) -> pd.Series:
        """Read a column as `numbers` does, indexed by the line."""
        return pd.Series(self.numbers(column), self.cells.index)

    def parsed(self, column: str) -> pd.Series:
        """Read a column's plain numbers, with NaN for every other cell. It refuses nothing."""
        return pd.to_numeric(self.cells[column], errors="coerce")

    def ungrouped(self, column: str) -> "Table":
        """Drop the thousands separators from a column of counts, which have no decimals."""
        # Only where semicolons separate the cells is 1.000 likelier a thousand than a one.
        mark = "[,_' \xa0\u202f.]" if self.separator == ";" else "[,_' \xa0\u202f]"
        cells = self.cells[column]
        is_grouped = cells.str.fullmatch(rf"[1-9]\d{{0,2}}({mark}\d{{3}})+")
        if not is_grouped.any() or cells[~is_grouped].str.match(r"\d{4}").any():
            return self
        plain = cells.mask(is_grouped, cells.str.replace(mark, "", regex=True))
        return self._replace(cells=self.cells.assign(**{column: plain}))

    def _spelled(self, column: str) -> pd.Series:
        plain = self.cells[column].map(lambda x: unicodedata.normalize("NFKC", x).lower())
        plain = plain.astype(object)
        plain = plain.str.replace("−", "-")
        filled = plain[~plain.isin(_MISSING)]
        if filled.str.endswith("%").all():
            filled = filled.str.replace("%", "").str.strip()
        return filled.str.replace(_PLUS_MINUS, "", regex=True)

    def is_numeric(self, column: str) -> bool:
        """Return whether most of the filled cells are numbers, so that the others are slips."""
        return bool(self._spelled(column).str.fullmatch(_NUMBER.pattern).mean() > 0.5)

    def numbers(self, column: str) -> np.ndarray:
        """Read a column as float64, with NaN for an empty cell and without any ± spread."""
        cells = self._spelled(column)

        def refuse_first(which: pd.Series, cause: str) -> None:
            if which.any():
                line = which.idxmax()
                raise self.refusal(line, f"{column} is {self.cells[column][line]!r}, {cause}.")

        refuse_first(cells.str.startswith("["), "a list; give each number a row of its own")
        cause = "not a plain number; write it without units or thousands separators"
        refuse_first(~cells.str.fullmatch(_NUMBER.pattern), cause)
        commas = cells.str.contains(",")
        points = cells.str.contains(".", regex=False)
        if commas.any():
            cause = "in a column with both decimal commas and points; use one of them"
            refuse_first(commas & points.any(), cause)
            unclear = cells[commas].str.fullmatch(_THOUSANDS.pattern).all()
            cause = "whose comma may mark decimals or thousands; write it with a point or neither"
            refuse_first(commas & unclear, cause)
        elif self.separator not in (",", None) and cells.str.fullmatch(r"[+-]?\d{2,3}").any():
            # Where commas separate the cells, a point can only mark decimals.
            unclear = cells[points].str.fullmatch(_THOUSANDS.pattern).all()
            cause = (
                "whose point may mark decimals or thousands; drop a thousands point, or give every "
                "number decimals"
            )
            refuse_first(points & unclear, cause)
        return cells.str.replace(",", ".").map(float).reindex(self.cells.index).to_numpy(float)


def read_table(path: StrPath, required: Sequence[str]) -> Table:
    """Read the table under the first line that names all the `required` columns."""
    return read_table_under(path, set(required).issubset, ", ".join(required))


def read_table_under(path: StrPath, is_header: IsHeader, columns: str) -> Table:
    """Read the table under the first line that is a header. A message names its `columns`."""
    file = existing_file(path)
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file}: a table may have up to {MAX_BYTES >> 20} MiB; split it.")
    noun = "columns" if "," in columns else "column"
    cells, separator = split_cells(file, is_header, f"{noun} {columns}")
    keys = cells.iloc[0].map(column_key)
    named = keys[keys != ""]
    is_rule = cells.map(lambda cell: not cell.strip("-:=`")).all(axis=1)
    is_heading = (cells.map(column_key) == keys).all(axis=1)  # Joining files repeats the header.
    rows = cells[~is_rule & ~is_heading]
    headers = dict(zip(named, cells.iloc[0][named.index], strict=True))
    table = Table(file, rows[named.index].set_axis(named, axis=1), headers, separator)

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
