"""Tables of true and predicted costs, by model, start and candidate."""

import math
from typing import NamedTuple

from opf_jax.files.paths import StrPath
from opf_jax.files.tables import Table, read_table


class Cost(NamedTuple):
    true: float
    predicted: float


Choice = dict[str, Cost]  # the costs of one start's candidates, by name
CostTable = dict[str, dict[str, Choice]]  # the choices by model, and then by start


class _CostRow(NamedTuple):
    line: int
    model: str
    start: str
    candidate: str
    cost: Cost


def _cost_rows(table: Table) -> list[_CostRow]:
    """Read every line. A table without a column of models or starts has one of each."""
    defaults = {name: name for name in ("model", "start") if name not in table.cells}
    labels = table.cells.assign(**defaults)[["model", "start", "candidate"]]
    costs = map(Cost, table.numbers("true"), table.numbers("predicted"))
    rows = []
    for (line, model, start, candidate), cost in zip(labels.itertuples(), costs, strict=True):
        for column, label in {"model": model, "start": start, "candidate": candidate}.items():
            if not label:
                raise table.refusal(line, f"the {column} is empty; fill it in on every row.")
        for side, value in cost._asdict().items():
            if not math.isfinite(value):
                cause = f"the {side} cost of {candidate!r} is missing or not finite."
                raise table.refusal(line, cause)
        rows.append(_CostRow(line, model, start, candidate, cost))
    return rows


def read_costs(path: StrPath) -> CostTable:
    """Read a table in which every model has the same starts, candidates and true costs."""
    table = read_table(path, ("candidate", "true", "predicted"))
    models: CostTable = {}
    first_seen: dict[tuple[str, str], _CostRow] = {}
    for row in _cost_rows(table):
        choice = models.setdefault(row.model, {}).setdefault(row.start, {})
        if row.candidate in choice:
            cause = f"{row.candidate!r} is a duplicate candidate for its model and start."
            raise table.refusal(row.line, cause)
        choice[row.candidate] = row.cost
        first = first_seen.setdefault((row.start, row.candidate), row)
        if not math.isclose(row.cost.true, first.cost.true, rel_tol=1e-6):
            raise table.refusal(
                row.line,
                f"the true cost of {row.candidate!r} is {row.cost.true}, but {first.cost.true} "
                f"on line {first.line}; every model is judged against the same true costs.",
            )
    for first in first_seen.values():
        for model, starts in models.items():
            if first.candidate not in starts.get(first.start, ()):
                cause = (
                    f"{model!r} has no row for the candidate {first.candidate!r}; all must match."
                )
                raise table.refusal(first.line, cause)
    return models
