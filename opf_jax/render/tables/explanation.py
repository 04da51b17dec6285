"""An explanation's headings, and its table of observables."""

from opf_jax.render.text import TextTable, table_of
from opf_jax.results.store.to_json import Json
from opf_jax.results.words.numbers import shown

HEADINGS = {
    "what": "What goes wrong",
    "when": "When",
    "where": "Where",
    "how_far": "How far it can be trusted",
    "against": "The other checkpoint",
}
PRINTED_ROWS = 8
_NOTES = {
    "latent": "The error without any rollout, which better dynamics would not mend.",
    "dynamics": "The distance between what is imagined and what the true latent gives.",
    "bias": "The mean of imagined less real. All are in SDs of the real observable.",
}


def shown_error(error: float | None) -> str:
    return "∞" if error is None else shown(error, ".2f" if error < 100 else ".3g")


def shown_bias(bias: float | None) -> str:
    return shown(bias, "+.2f" if abs(bias or 0) < 100 else "+.3g")


def observables_table(result: Json) -> TextTable:
    lines = [
        {
            "observable": row["label"],
            **{key: shown_error(row[key]) for key in ("error", "latent", "dynamics")},
            "bias": shown_bias(row["bias"]),
            "read by": row["read_by"],
        }
        for row in result["observables"]
    ]
    return table_of(lines, _NOTES)
