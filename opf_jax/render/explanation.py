"""An explanation as a page, and a sweep's worst moment as a part of its page."""

import json
import math
from functools import cache
from itertools import pairwise

import jinja2

from opf_jax.render.charts import Chart, Values, bar_chart, known, line_chart
from opf_jax.render.tables.explanation import HEADINGS, shown_bias, shown_error
from opf_jax.render.templating import environment
from opf_jax.render.text import caveats
from opf_jax.results.store.to_json import Json

_PANEL, _WIDE = (270, 170), (640, 240)
_MOST_SDS = 4  # An imagined path that strays further from the real one leaves its panel.
_HIGHEST_ERROR = 3


def _path_chart(moment: Json, path: Json) -> Chart:
    """Draw at least two SDs of an observable, so that a small miss looks small."""
    lines = {kind: path[kind] for kind in ("seen", "real", "against", "imagined") if kind in path}
    real, sd = known(path["real"]), path["sd"]
    values = known(*lines.values())
    low = max(min(values), min(real) - _MOST_SDS * sd)
    high = min(max(values), max(real) + _MOST_SDS * sd)
    margin = max(0.05 * (high - low), sd - (high - low) / 2)
    steps = moment["steps"]
    by_style: dict[str, tuple[list[int], Values]] = {
        kind: (steps, line) for kind, line in lines.items()
    }
    if None in path["seen"][1:] and None not in path["real"]:  # A line would invent the rest.
        by_style["seen dots"] = by_style.pop("seen")
    return line_chart(_PANEL, steps, (low - margin, high + margin), by_style)


def _trust_chart(result: Json) -> Chart:
    trust = result["trust"]
    lines = {
        "unchanged": (trust["steps"], trust["no_change"]),
        "imagined": (trust["steps"], trust["error"]),
    }
    if result["against"]:
        lines["against"] = (
            result["against"]["trust"]["steps"],
            result["against"]["trust"]["error"],
        )
    highest = max(known(*(errors for _, errors in lines.values())), default=0)
    top = 1.05 * min(highest, _HIGHEST_ERROR) or 1
    return line_chart(_WIDE, (0, trust["steps"][-1]), (0, top), lines)


def _where_chart(where: Json) -> Chart:
    low = -math.inf if where["low"] is None else where["low"]
    high = math.inf if where["high"] is None else where["high"]
    middles = [(left + right) / 2 for left, right in pairwise(where["edges"])]
    holds = [(low < middle < high) == where["between"] for middle in middles]
    return bar_chart(_WIDE, where["edges"], where["errors"], holds)


@cache
def _environment() -> jinja2.Environment:
    templates = environment()
    templates.filters |= {"error": shown_error, "signed": shown_bias}
    templates.globals["path_chart"] = _path_chart
    return templates


def explanation_page(result: Json) -> str:
    """Return `explain.html`."""
    errors = known([row["error"] for row in result["observables"]])
    against = result["against"]
    template = _environment().get_template("explain.html")
    return template.render(
        result=result,
        headings=HEADINGS,
        longest_bar=min(max([1, *errors]), _HIGHEST_ERROR),
        theirs={row["name"]: row["error"] for row in against["observables"]} if against else {},
        trust_chart=_trust_chart(result),
        where_chart=result["where"] and _where_chart(result["where"]),
        caveats=caveats([], result["flags"]),
        settings=json.dumps(result["settings"], indent=2, ensure_ascii=False),
    )


def worst_moment_section(results: Json, kept: Json) -> str:
    """Return the HTML of the best checkpoint's worst moment, and of the command for the rest."""
    template = _environment().get_template("worst_moment.html")
    return template.render(name=results["best"], horizon=results["settings"]["horizon"], **kept)
