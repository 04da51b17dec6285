"""When a metric counts as correlated with the return."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import opf_jax as opf
from opf_jax.results.across.correlation_test import RunOrder, correlation_test, rho_ceiling
from opf_jax.results.across.correlations import corrected, correlations, partial_correlations
from opf_jax.results.records.checkpoint import CheckpointResult, Return
from opf_jax.results.words.correlations import correlation_sentences


def one_run(count):
    return RunOrder.of([f"step_{step}" for step in range(count)], range(count))


def independent(count):
    return RunOrder.of([f"seed_{seed}" for seed in range(count)], [None] * count)


def said(found):
    return " ".join(correlation_sentences("full_f", found, "return", higher_is_better=False))


@given(st.integers(0, 10**6))
def test_the_interval_follows_its_formula_in_any_order_of_the_rows(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, 60)) + rng.normal(size=(2, 60)).cumsum(1) / 3
    centred = [stats.zscore(stats.rankdata(quantity)) for quantity in (x, y)]
    a, b = (np.correlate(ranks[1:], ranks[:-1])[0] / 60 for ranks in centred)
    q, rho = max(0, a * b), stats.spearmanr(x, y).statistic
    count = 60 * (1 - q) / (1 + q)
    reach = 1.96 * np.sqrt((1 + rho**2 / 2) / (count - 3))
    rows = rng.permutation(60)
    found = correlation_test(x[rows], y[rows], one_run(60).among(rows))
    assert found.independent == pytest.approx(count)
    assert found.rho == pytest.approx(
        [rho, *np.tanh(np.arctanh(rho) + [-reach, reach] * np.ones(2))], abs=1e-4
    )
    assert correlation_test(x, y, independent(60)).independent == 60


@given(st.integers(0, 10**6))
def test_a_sweeps_correlations_match_scipy_around_ties_and_gaps(seed):
    rng = np.random.default_rng(seed)
    table, against = np.float32(rng.integers(9, size=(12, 21))), rng.integers(9, size=12) * 1.0
    table[0, 0] = against[1] = table[2, 5] = np.nan

    def rho(x, y):
        return stats.spearmanr(x, y, nan_policy="omit").statistic

    found = correlations({"error": table}, against, independent(12))["error"]
    value, *draws = (rho(column[1:], against[1:]) for column in table.T)
    assert found.rho == pytest.approx([value, *np.percentile(draws, [2.5, 97.5])], abs=1e-6)
    left_out = [rho(np.delete(table[:, 0], i), np.delete(against, i)) for i in range(12)]
    assert found.leave_one_out == pytest.approx(left_out, abs=1e-6)


def test_partial_correlations_match_the_textbook_formula_and_the_kernel():
    rng = np.random.default_rng(0)
    x, y, given = rng.integers(9, size=(3, 20)) + rng.normal(size=20).round()
    x[0] = given[1] = np.nan
    (_, xy, xg), (_, _, yg), _ = stats.spearmanr(np.c_[x, y, given][2:]).statistic
    samples = {"x": x[:, None], "explained": given[:, None], "missing": np.full((20, 1), np.nan)}
    expected = {"x": (xy - xg * yg) / np.sqrt((1 - xg**2) * (1 - yg**2))}
    expected |= {"explained": np.nan, "missing": np.nan}
    assert partial_correlations(samples, y, given) == pytest.approx(expected, nan_ok=True)
    group = rng.integers(3, size=20)
    within_groups = float(opf.partial_spearman(x, y, given, group))
    assert partial_correlations(samples, y, given, group)["x"] == pytest.approx(within_groups, 1e-5)


def test_the_permutation_test_matches_scipy():
    x, y = np.random.default_rng(1).normal(size=(2, 7))

    def rho(shuffled, axis):
        return stats.pearsonr(stats.rankdata(x), shuffled, axis=axis).statistic

    exact = stats.permutation_test((stats.rankdata(y),), rho, permutation_type="pairings")
    assert correlation_test(x, y, independent(7)).p_permutation == pytest.approx(
        exact.pvalue, abs=0.02
    )


def test_unrelated_random_walks_rarely_give_a_finding():
    rng = np.random.default_rng(0)
    returns, metrics = rng.normal(size=(2, 20, 30)).cumsum(2)
    tests = [correlation_test(x, y, one_run(30)) for y in returns for x in metrics]
    assert np.mean([test.doubt is None for test in tests]) <= 0.07
    assert np.mean([test.p_permutation < 0.05 for test in tests]) > 0.3


def test_sixteen_unrelated_metrics_rarely_give_any_finding():
    rng, returns = np.random.default_rng(0), np.arange(20.0)
    plain, allowing = [], []
    for metrics in rng.normal(size=(200, 16, 20)):
        tests = {
            str(n): correlation_test(x, returns, independent(20)) for n, x in enumerate(metrics)
        }
        plain.append(any(test.doubt is None for test in tests.values()))
        allowing.append(any(test.doubt is None for test in corrected(tests).values()))
    assert np.mean(plain) > 0.3
    assert np.mean(allowing) <= 0.05
    tests["real"] = correlation_test(returns + 3 * metrics[0], returns, independent(20))
    assert corrected(tests)["real"].doubt is None


def test_interleaved_runs_are_not_taken_for_independent_checkpoints():
    names = [f"seed_{seed}/step_{step}" for seed in (0, 1) for step in range(10)]
    levels = np.r_[np.arange(10), 100 + np.arange(10)]
    assert correlation_test(-levels, levels, RunOrder.of(names, [*range(10)] * 2)).independent < 5


def test_each_kind_of_result_gets_its_sentence():
    rng, trend = np.random.default_rng(0), np.arange(60.0)
    jumpy = rng.normal(size=60)
    assert "4 checkpoints are too few" in said(correlation_test(-trend[:4], trend[:4], one_run(4)))
    assert "could be chance" in said(correlation_test(rng.normal(size=60), jumpy, one_run(60)))
    assert "training progress" in said(correlation_test(-trend[:8], trend[:8], one_run(8)))
    assert "ups and downs" in said(correlation_test(-jumpy, jumpy, one_run(60)))
    assert "misleads" in said(correlation_test(jumpy, jumpy, one_run(60)))
    apart = [trend + 10 * rng.normal(size=60) for _ in range(2)]
    assert "beats taking the latest" in said(correlation_test(-apart[0], apart[1], one_run(60)))
    assert "Nothing varies" in said(correlation_test(np.full(60, np.nan), jumpy, one_run(60)))


@pytest.mark.parametrize("error", [0.01, 1, 2])
def test_the_ceiling_is_that_of_a_perfect_metric(error):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=2000)
    returns = rng.normal(truth, error)
    perfect = stats.spearmanr(truth, returns).statistic
    assert rho_ceiling(returns, np.full(2000, error)) == pytest.approx(perfect, abs=0.05)
    assert rho_ceiling(returns, np.full(2000, 10.0)) == 0
    assert np.isnan(rho_ceiling(returns, np.full(2000, np.nan)))


def test_the_luck_of_shared_starts_does_not_lower_the_ceiling():
    rng = np.random.default_rng(0)
    skill, luck = rng.normal(size=(400, 1)), 50 * rng.normal(size=16)
    earned = skill + luck + 2 * rng.normal(size=(400, 16))
    summaries = Return.on_shared_starts(earned.tolist())
    results = [CheckpointResult(name="", step=None, known_return=known) for known in summaries]
    means, errors = np.array([result.return_and_error() for result in results]).T
    perfect = stats.spearmanr(skill[:, 0], earned.mean(1)).statistic
    assert rho_ceiling(means, errors) == pytest.approx(perfect, abs=0.03)
    assert summaries[0].standard_error == pytest.approx(stats.sem(earned[0]))
