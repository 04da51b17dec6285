"""Tables of true and predicted costs, by model, start and candidate."""

import numpy as np

from opf_jax.formats.files import StrPath
from opf_jax.formats.tables import read_table

Costs = dict[str, tuple[float, float]]  # candidate -> (true, predicted)


def read_costs(path: StrPath) -> dict[str, dict[str, Costs]]:
    """The costs by model and then start, which every model must share along with the true costs."""
    table = read_table(path, ("candidate", "true", "predicted"))
    cells = table.cells.assign(**{key: key for key in ("model", "start") if key not in table.cells})
    values = np.stack([table.numbers("true"), table.numbers("predicted")], axis=1)
    models: dict[str, dict[str, Costs]] = {}
    first: dict[tuple[str, str], tuple[int, float]] = {}
    labels = cells[["model", "start", "candidate"]]
    for (line, model, start, candidate), (true, predicted) in zip(
        labels.itertuples(), values, strict=True
    ):
        if not (model and start and candidate):
            empty = "model" if not model else "start" if not start else "candidate"
            raise table.refusal(line, f"the {empty} is empty; fill it in on every row.")
        if not np.isfinite([true, predicted]).all():
            side = "predicted" if np.isfinite(true) else "true"
            raise table.refusal(line, f"the {side} cost of {candidate!r} is missing or not finite.")
        costs = models.setdefault(model, {}).setdefault(start, {})
        if candidate in costs:
            raise table.refusal(
                line, f"{candidate!r} is a duplicate candidate for its model and start."
            )
        costs[candidate] = (true, predicted)
        other, known = first.setdefault((start, candidate), (line, true))
        if not np.isclose(true, known, rtol=1e-6, atol=0):
            raise table.refusal(
                line,
                f"the true cost of {candidate!r} is {true}, but {known} on line {other}; "
                "every model is judged against the same true costs.",
            )
    for (start, candidate), (line, _) in first.items():
        for model, starts in models.items():
            if candidate not in starts.get(start, ()):
                raise table.refusal(
                    line,
                    f"{model!r} has no row for the candidate {candidate!r}; all must match.",
                )
    return models
