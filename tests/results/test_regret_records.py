"""Regret from costs: its means, its intervals, and how many candidates are elites."""

import numpy as np
import pytest
from scipy import stats

import opf_jax as opf
from opf_jax.render import terminal
from opf_jax.results.records.regret import Resampling, regret_on_bank


def elite_regret(true, predicted, elites):
    return true[predicted.argsort()[:elites]].mean() - np.sort(true)[:elites].mean()


@pytest.mark.parametrize(
    ("candidates", "elites"), [(2, 1), (20, 2), (30, 3), (31, 3), (59, 5), (60, 30), (300, 30)]
)
def test_a_model_that_orders_plans_backwards_has_elite_regret(candidates, elites):
    true = {f"plan {number}": number for number in range(candidates)}
    found = opf.regret_from_costs(true, {name: -cost for name, cost in true.items()})
    assert (found["elites"], found["elite_regret"]) == (elites, candidates - elites)


def test_a_table_says_how_many_elites_it_took(tmp_path):
    rows = [f"{number},{number},{-number}" for number in range(20)]
    (tmp_path / "costs.csv").write_text("\n".join(["candidate,true,predicted", *rows]))
    result = opf.regret(costs=tmp_path / "costs.csv")
    (model,) = result["models"]
    assert (model["elites"], model["metrics"]["elite_regret"]["value"]) == (2, 18)
    assert "2 favourite plans" in terminal.show("regret", result)


@pytest.mark.parametrize(("candidates", "elites"), [(20, 2), (300, 30)])
def test_a_bank_is_averaged_over_its_starts_and_resampled_by_episode(candidates, elites):
    rng = np.random.default_rng(0)
    true = np.float32(rng.normal(size=(12, candidates, 4)))
    predicted = np.float32(true[..., 1::2] + rng.normal(size=(12, candidates, 2)))
    episode = np.array([0, 0, 0, 3, 3, 4, 5, 5, 5, 5, 8, 9])
    resampling = Resampling.of(episode, 200, 0)
    found = regret_on_bank(true, predicted, resampling)

    def by_start(row, step):
        pairs = zip(true[..., row], predicted[..., step], strict=True)
        return np.array([elite_regret(*pair, elites) for pair in pairs])

    assert (found.elites, found.curve.horizons) == (elites, [2, 4])
    curve = [by_start(1, 0).mean(), by_start(3, 1).mean()]
    assert found.curve.values["elite_regret"] == pytest.approx(curve, rel=1e-5)
    weights = resampling.counts[:, np.searchsorted(np.unique(episode), episode)]
    draws = [np.average(by_start(3, 1), weights=row) for row in weights[:5]]
    assert found.samples["elite_regret"][1:6] == pytest.approx(draws, rel=1e-5)
    tail = stats.norm.sf(stats.t.ppf(0.975, 5) * np.sqrt(6 / 5))
    ends = np.quantile(found.samples["elite_regret"][1:], [tail, 1 - tail])
    assert found.metrics["elite_regret"] == pytest.approx([curve[-1], *ends], rel=1e-5)


def test_rare_regret_has_an_interval_from_zero_and_constant_starts_have_no_rank_agreement():
    true = np.tile(np.float32([0, 1])[:, None], (32, 1, 1))
    predicted = true.copy()
    predicted[30:] = 1 - true[30:]
    true[0] = 0
    found = regret_on_bank(true, predicted, Resampling.of(np.arange(32) // 2, 500, 0)).metrics
    assert found["regret"][:2] == (1 / 16, 0)
    assert 2 / 16 < found["regret"].high < 6 / 16
    assert found["rank_agreement"].value == pytest.approx((29 - 2) / 31)
