"""Success rates: their intervals, their comparisons, and a race of the user's own."""

import json

import numpy as np
import pytest
from scipy import stats

import opf_jax as opf
from opf_jax.kernel.statistics.binomial import binomial_interval, is_clear_lead
from opf_jax.results.words.success import against_random


def test_intervals_and_leads_are_scipys():
    for trials in (1, 2, 9, 50):
        for wins in range(trials + 1):
            test = stats.binomtest(wins, trials)
            assert binomial_interval(wins, trials) == pytest.approx(tuple(test.proportion_ci()))
            for rivals in (1, 10):
                is_clear = 2 * wins > trials and test.pvalue < 0.05 / rivals
                assert is_clear_lead(wins, trials - wins, rivals) == is_clear


def test_a_few_successes_prove_little():
    result = opf.race(["a", "b"], lambda name, _: name == "a", episodes=12)
    assert result["return_ci"] == pytest.approx([0.025**0.5, 1])
    _, rate, lead = result["sentences"]
    assert rate.startswith("Its success rate is 100% (95% interval 16% to 100%), over 2 episodes")
    assert lead.endswith(
        "a solved 5 that b did not, and missed 0 that b solved, which could be chance."
    )
    assert "return_ci" not in opf.race(["a", "b"], lambda name, _: 2 * (name == "b"), episodes=12)


def test_players_are_compared_problem_by_problem():
    """The rates are the same in both cases."""
    random = np.arange(40) < 15
    ahead_on_each, on_others = np.arange(40) < 22, np.arange(40) >= 18
    assert "a clear lead" in against_random("a", ahead_on_each, random, rivals=1)[1][0]
    assert "Beware" in against_random("a", on_others, random, rivals=1)[0][-1]
    assert "Beware" in against_random("a", ahead_on_each, random, rivals=20)[0][-1]


def test_a_race_of_the_users_own_goes_into_the_report(opf, finished, sample, short_episodes):
    import opf_jax

    ranking = json.loads((finished / "results.json").read_text())["ranking"]
    race = opf_jax.race(ranking, lambda name, start: name == ranking[2] or start < 1, episodes=60)
    (finished / "mine.json").write_text(json.dumps(race))
    printed = opf("report", finished, "--race", finished / "mine.json").stdout
    assert f"Deploy {ranking[2]}" in printed
    assert "with your own agent" in (finished / "report.html").read_text()
    swept = opf_jax.sweep(sample / "models", short_episodes, out=finished, race=race)
    assert swept["race"] == {key: race[key] for key in swept["race"]}
    assert opf_jax.report(finished)["race"] == swept["race"]

    strangers = opf_jax.race(["x", ranking[0]], lambda *_: 1, episodes=4)
    with pytest.raises(opf_jax.InputError, match="x raced, but"):
        opf_jax.report(finished, race=strangers)
    for damaged in ({}, race | {"entrants": []}, race | {"confirming_returns": [None]}):
        with pytest.raises(opf_jax.InputError, match="no result of"):
            opf_jax.report(finished, race=damaged)
