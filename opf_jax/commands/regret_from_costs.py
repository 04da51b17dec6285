"""`regret_from_costs`: the regret of one choice among named candidates."""

from collections.abc import Mapping

from opf_jax.results.records.regret import choose
from opf_jax.results.store.to_json import Json, choice_json


def regret_from_costs(true: Mapping[str, float], predicted: Mapping[str, float]) -> Json:
    """Measure the regret of choosing among named candidates by their predicted costs, in float64.

    A tie goes to the first name in sorted order. The result has "chosen", "regret", "mse",
    "normalised_regret", "elite_regret", "elites", "rank_agreement", "certified", "random_regret".
    """
    return choice_json(choose(true, predicted))
