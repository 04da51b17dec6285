"""Regret from named costs: two dicts, or a table."""

import math
from collections.abc import Mapping

import jax
import numpy as np

from opf_jax.commands.costing import METRICS, summarise, unit_counts, zero_flags
from opf_jax.commands.options import Options
from opf_jax.errors import InputError
from opf_jax.formats.costs import read_costs
from opf_jax.formats.files import StrPath
from opf_jax.formats.results import (
    Json,
    Part,
    estimate,
    flag_list,
    in_order,
    natural,
    number,
)
from opf_jax.kernel.regret import ELITES, one_choice


def regret_from_costs(true: Mapping[str, float], predicted: Mapping[str, float]) -> Json:
    """The regret of choosing among named candidates by their predicted costs, in float64.

    A tie goes to the first name in sorted order. The result has "chosen", "regret", "mse",
    "normalised_regret", "elite_regret", "rank_agreement", "certified" and "random_regret".
    """
    if odd := sorted(true.keys() ^ predicted.keys()):
        raise InputError(
            f"The candidates must match, but {odd[0]!r} has only one of its two costs."
        )
    if not true:
        raise InputError("There are no candidates; give at least one.")
    names = sorted(true)
    costs = np.array([[side[name] for name in names] for side in (true, predicted)], float)
    for side, index in np.argwhere(~np.isfinite(costs))[:1]:
        raise InputError(
            f"The {('true', 'predicted')[side]} cost of {names[index]!r} is not finite."
        )
    with np.errstate(invalid="ignore", over="ignore"):
        choice = one_choice(np, ELITES, *costs)
    values = {name: number(getattr(choice, name)) for name in METRICS}
    return {"chosen": names[choice.chosen]} | values | {"certified": bool(choice.certified)}


def from_table(path: StrPath, options: Options) -> tuple[list[str], list[Part], int, Json]:
    table = read_costs(path)
    names = sorted(table, key=natural)
    starts = sorted(table[names[0]], key=natural)
    counts, parts = unit_counts(len(starts), options), []
    for name in names:
        sides = (
            ({c: x[side] for c, x in table[name][start].items()} for side in (0, 1))
            for start in starts
        )
        choices = [regret_from_costs(*both) for both in sides]
        values = np.array([[choice[metric] for metric in METRICS] for choice in choices], float)
        means, (_, low, high) = jax.device_get(summarise(values, np.arange(len(starts)), counts))
        exact = np.ma.masked_invalid(values).mean(0).filled(math.nan)
        metrics = {metric: estimate(exact[i], low[i], high[i]) for i, metric in enumerate(METRICS)}
        result = {
            "metrics": {metric: metrics[metric] for metric in in_order(metrics)},
            "chosen": {
                start: choice["chosen"] for start, choice in zip(starts, choices, strict=True)
            },
            "flags": flag_list(zero_flags(metrics["regret"]["value"], len(starts), "starts")),
        }
        parts.append(Part(result, dict(zip(METRICS, means, strict=True))))
    settings = {"costs": str(path), "starts": len(starts)} | options.pick("seed", "resamples")
    return names, parts, len(starts), settings
