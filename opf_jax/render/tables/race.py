"""The table of a race."""

from opf_jax.render.tables.table import Line, Table, table_of
from opf_jax.render.text import shown
from opf_jax.results.store.to_json import Json

_NOTES = {
    "episodes": "All played the same starts, and the worse half was dropped after each round.",
    "mean return": "It is over those episodes. Having been chosen on them flatters the leaders.",
    "± error": "It is the standard error of that mean.",
    "rank by metric": "It is the place in the ranking by prediction, from which the race started.",
}


def race_table(results: Json) -> Table:
    """List the entrants by how far they came."""
    ranks = {name: rank for rank, name in enumerate(results["ranking"], 1)}

    def line(place: int, entrant: Json) -> Line:
        return {
            "place": str(place),
            "checkpoint": entrant["name"],
            "episodes": str(len(entrant["returns"])),
            "mean return": shown(entrant["mean"], ".4g"),
            "± error": shown(entrant["standard_error"], ".2g"),
            "rank by metric": str(ranks[entrant["name"]]),
        }

    entrants = results["race"]["entrants"] if "race" in results else []
    return table_of([line(place, own) for place, own in enumerate(entrants, 1)], _NOTES)
