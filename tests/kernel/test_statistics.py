import warnings

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import opf_jax as opf
from opf_jax.kernel.statistics.bootstrap import percentile_interval

SEEDS = st.integers(0, 10**6)


def call(function, *arrays, **static):
    return jax.device_get(function(*jax.device_put(arrays), **static))


def scipy_rho(x, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return stats.spearmanr(x, y, nan_policy="omit").statistic


def tied(rng, *shape):
    return np.float32(rng.integers(0, rng.integers(2, 30), shape))


@pytest.mark.parametrize("count", [7, 130])
@given(SEEDS)
def test_spearman_and_leave_one_out_match_scipy(count, seed):
    rng = np.random.default_rng(seed)
    x, y = tied(rng, 2, count)
    x[rng.integers(count)] = rng.choice([np.nan, np.inf, -np.inf, 0])
    np.testing.assert_allclose(call(opf.spearman, x, y), scipy_rho(x, y), atol=1e-5)
    expected = [scipy_rho(np.delete(x, i), np.delete(y, i)) for i in range(7)]
    np.testing.assert_allclose(call(opf.leave_one_out, x, y)[:7], expected, atol=1e-5)


@given(SEEDS, st.booleans(), st.booleans())
def test_partial_spearman_matches_regression_on_ranks(seed, controlled, pooled):
    rng = np.random.default_rng(seed)
    (x, y, z), group = tied(rng, 3, 24), np.arange(24) % 3
    controls = np.column_stack(
        [np.ones(24), stats.rankdata(z) * controlled, np.eye(3)[group] * pooled]
    )
    ranks = np.column_stack([stats.rankdata(x), stats.rankdata(y)])
    residuals = ranks - controls @ np.linalg.lstsq(controls, ranks, rcond=None)[0]
    found = call(opf.partial_spearman, x, y, z if controlled else None, group if pooled else None)
    assert found == pytest.approx(np.corrcoef(residuals.T)[0, 1], abs=1e-4)


def test_nothing_remains_of_a_metric_given_itself():
    x, y = np.float32(np.random.default_rng(0).normal(size=(2, 24)))
    assert np.isnan(call(opf.partial_spearman, x, y, x, None))


@given(SEEDS)
def test_the_rank_interval_matches_a_loop(seed):
    rng = np.random.default_rng(seed)
    x, y = np.float32(rng.normal(size=(2, 6)))
    resampled = np.float32(x[:, None] + rng.normal(size=(6, 40)))
    rhos = np.array([scipy_rho(column, y) for column in resampled.T])
    expected = [scipy_rho(x, y), *np.percentile(rhos, [2.5, 97.5]), (rhos < -1e-9).mean()]
    np.testing.assert_allclose(call(opf.spearman_interval, x, resampled, y), expected, atol=1e-5)


@given(SEEDS, st.floats(0, 0.99))
def test_percentiles_match_numpy_around_missing_resamples(seed, missing):
    rng = np.random.default_rng(seed)
    values = np.float32(rng.normal(size=(3, 202)))
    values[:, 2:][rng.random((3, 200)) < missing] = np.nan
    _, *ends = call(jax.jit(percentile_interval), values)
    np.testing.assert_allclose(
        ends, np.nanpercentile(values[:, 1:], [2.5, 97.5], axis=1), atol=1e-5
    )


def _means(rng, levels, units=16):
    """Errors that are means over units, some of which are hard for every model."""
    losses = np.multiply.outer(levels, rng.lognormal(0, 0.5, units)) * rng.lognormal(
        0, 0.1, (len(levels), units)
    )
    picks = rng.integers(units, size=(300, units))
    return np.float32(losses.mean(1)), np.float32(losses[:, picks].mean(2))


def test_the_shortlist_keeps_equals_at_its_level_and_drops_the_rest():
    rng, levels = np.random.default_rng(0), [1, 1, 1, 1.5, 3, np.nan]
    kept = np.array([call(opf.shortlist, *_means(rng, levels), units=16) for _ in range(200)])
    assert 0.9 <= kept[:, :3].all(1).mean() < 1
    assert not kept[:, 3:].any()


def _range_set(samples, units):
    """The model confidence set by the range statistic, one elimination at a time."""
    logs = np.log(np.float64(samples))
    gaps = logs[:, None] - logs[None]
    noise = gaps[..., 1:] - gaps[..., :1]
    spread = np.maximum(np.sqrt((noise**2).mean(-1)), 1e-5)
    widening = stats.t.ppf(0.975, units - 1) * np.sqrt(units / (units - 1)) / stats.norm.ppf(0.975)
    members = np.flatnonzero(~np.isnan(logs[:, 0])).tolist()
    while True:
        pairs = np.ix_(members, members)
        lags = (gaps[..., 0] / spread)[pairs].max(1)
        null = (np.abs(noise) / spread[..., None])[pairs].max((0, 1))
        if lags.max() <= 1 or np.mean(widening * null >= lags.max()) >= 0.05:
            return set(members)
        members.pop(lags.argmax())


@given(SEEDS)
def test_the_shortlist_of_both_samples_matches_a_loop(seed):
    rng, levels = np.random.default_rng(seed), [np.nan, *np.linspace(1, 1.3, 9)]
    evaluated, pooled = (np.column_stack(_means(rng, levels, units)) for units in (16, 31))
    arrays = jax.device_put((evaluated[:, 0], evaluated[:, 1:], pooled))
    found = jax.device_get(opf.shortlist(*arrays[:2], 16, arrays[2]))
    assert set(np.flatnonzero(found)) == _range_set(evaluated, 16) | _range_set(pooled, 31)


def test_identical_models_stay_together():
    values, resampled = _means(np.random.default_rng(0), [1, 2])
    rows = [0, 0, 0, 1, 1, 1]
    assert (
        call(opf.shortlist, values[rows], resampled[rows], units=16).tolist()
        == [True] * 3 + [False] * 3
    )


def test_differences_are_paired():
    values, resampled = _means(np.random.default_rng(0), [1.2, 1, np.nan])
    gaps = resampled[0] - resampled[1]
    _, low, high = call(opf.paired_difference, values, resampled, units=None)
    np.testing.assert_allclose([low[0], high[0]], np.percentile(gaps, [2.5, 97.5]), rtol=1e-5)
    value, low, _ = call(opf.paired_difference, values, resampled, units=16)
    reach = stats.t.ppf(0.975, 15) * np.sqrt(16 / 15) * gaps.std(ddof=1)
    np.testing.assert_allclose(low, [value[0] - reach, 0, np.nan], rtol=1e-4)
    pooled = np.column_stack([values, resampled]) + np.float32([[1], [0], [0]])
    _, low, high = jax.device_get(
        opf.paired_difference(*jax.device_put((values, resampled)), 16, jax.device_put(pooled))
    )
    pooled_reach = stats.t.ppf(0.975, 30) * np.sqrt(31 / 30) * gaps.std(ddof=1)
    expected = [value[0] - reach, value[0] + 1 + pooled_reach]
    np.testing.assert_allclose([low[0], high[0]], expected, rtol=1e-4)


@pytest.mark.parametrize("function", [opf.shortlist, opf.paired_difference])
def test_leaving_out_the_units_is_warned_of(function):
    values, resampled = _means(np.random.default_rng(0), [1.2, 1])
    with pytest.warns(UserWarning, match=r"units=scores\.units"):
        unstated = call(function, values, resampled)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_array_equal(unstated, call(function, values, resampled, units=None))


@pytest.mark.parametrize(("units", "halves"), [(None, 1), (16, 1), (16, 2)])
def test_numpy_and_jit_select_alike(units, halves):
    rng = np.random.default_rng(0)
    errors = np.float32([1.3, 1, np.nan, 1.02, 1.02, 2])[:, None]
    evaluated, of_all = errors * np.float32(rng.lognormal(0, 0.03, (2, 6, 201)))
    arrays = (evaluated[:, 0], evaluated[:, 1:], of_all if halves == 2 else None)

    def select(values, resampled, all_episodes):
        gaps = opf.paired_difference(values, resampled, units, all_episodes)
        return opf.shortlist(values, resampled, units, all_episodes), *gaps

    on_host, jitted = jax.device_get((select(*arrays), jax.jit(select)(*jax.device_put(arrays))))
    np.testing.assert_allclose(on_host, jitted, atol=1e-6)
    assert on_host[0].tolist() == [False, True, False, True, True, False]
