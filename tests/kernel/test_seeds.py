"""Aggregates over tasks and seeds, against SciPy and against resampling done the slow way."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.study import calibrate
from opf_jax.kernel.statistics import seeds as kernel

NAN = np.nan


@given(st.integers(1, 6), st.integers(1, 7), st.integers(0, 99), st.booleans())
def test_values_equal_scipys(tasks, seeds, seed, has_ties):
    first, second = np.random.default_rng(seed).lognormal(size=(2, tasks, seeds))
    if has_ties:
        first, second = first.round(), second.round()
    iqm = kernel.interquartile_mean(first[None], 0, 0).value[0]
    assert iqm == pytest.approx(stats.trim_mean(first.ravel(), 0.25), rel=1e-12)
    assert kernel.mean_over_tasks(first).value == pytest.approx(first.mean(), rel=1e-12)
    u = stats.mannwhitneyu(first, second, axis=1, method="asymptotic").statistic
    value, low, high = kernel.probability_of_improvement(first, second)
    assert value == pytest.approx(u.mean() / seeds**2)
    assert np.isnan(low) if seeds == 1 else 0 <= low <= value <= high <= 1 and low < high
    assert kernel.profile(first, np.array([1.0])) == pytest.approx(np.mean(first > 1))


def test_the_kernel_has_the_variance_of_sorting_every_resample():
    """With 3 and 2 seeds, a draw weighs as 3 and as 6 of 12 rows, of which 2.4 go from each end."""
    scores = np.array([[0.0, 1.0, 9.0], [0.5, 4.0, NAN]])
    every = [
        np.sort(np.repeat([*two, one], [15, 15, 30]))[12:-12].mean()
        for two in itertools.product(scores[0], repeat=2)
        for one in scores[1, :2]
    ]
    found = kernel.interquartile_mean(scores[None], 101_000, 0)
    assert found.variance[0] == pytest.approx(np.var(every), rel=0.02)
    weighted = np.sort(np.repeat([0, 1, 9, 0.5, 4], [10, 10, 10, 15, 15]))
    assert found.value[0] == pytest.approx(weighted[12:-12].mean())


def test_on_one_task_a_difference_of_means_is_welchs():
    first, second = np.array([[1.0, 2.5, 4.0]]), np.array([[5.0, 5.5, 7.5, 9.0, 6.0]])
    gap = kernel.difference(kernel.mean_over_tasks(first), kernel.mean_over_tasks(second))
    welch = stats.ttest_ind(first[0], second[0], equal_var=False)
    assert kernel.p_value(gap) == pytest.approx(welch.pvalue)
    assert kernel.t_interval(gap)[1:] == pytest.approx(tuple(welch.confidence_interval()))


@pytest.mark.parametrize(("factor", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e9)])
def test_float32_loses_nothing_of_large_or_small_scores(factor, offset):
    scores = np.random.default_rng(0).normal(size=(1, 5, 3))
    plain, moved = (
        kernel.interquartile_mean(x, 1000, 0) for x in (scores, factor * scores + offset)
    )
    assert moved.variance == pytest.approx(factor**2 * plain.variance, rel=1e-4, abs=0)


def test_an_outlier_leaves_no_trace_in_the_value():
    scores = np.random.default_rng(0).normal(size=(1, 7, 3))
    scores[0, 0, 0] = 1e30
    expected = stats.trim_mean(scores.ravel(), 0.25)
    assert kernel.interquartile_mean(scores, 0, 0).value[0] == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["unequal variances", "skewed"])
@pytest.mark.parametrize("tasks", [1, 5, 26])
def test_three_seeds_meet_the_targets(kind, tasks):
    found = calibrate(kind, tasks, seeds=3, trials=1500)["ours"]
    assert found["called different"] <= 0.07
    assert 0.9 <= found["IQM covered"] < 0.995
    assert 0.89 <= found["mean covered"] < 0.995
