import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import opf_jax as opf
from opf_jax.kernel.costs import fit_reward_probe, predicted_costs
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.frames import FrameIds
from opf_jax.kernel.statistics.bootstrap import draw_counts
from opf_jax.kernel.statistics.regret import regret_interval, resampled_means
from opf_jax.models.running import open_runner
from tests.kernel.linear import MODEL, world

SOME_COSTS = arrays(np.float32, 6, elements=st.integers(-64, 64).map(lambda x: x / 8))


def regret_of(true, predicted, elites=2):
    return jax.device_get(opf.planning_regret(*jax.device_put((true, predicted)), elites))


@given(SOME_COSTS, SOME_COSTS, st.integers(-100, 100))
def test_regret_is_never_negative_and_ignores_a_constant(true, predicted, constant):
    found = regret_of(true, predicted)
    assert min(found.regret, found.elite_regret, found.normalised_regret) >= 0
    assert (
        found.chosen
        == predicted.argmin()
        == regret_of(true, predicted + np.float32(constant)).chosen
    )


@given(st.integers(0, 10**6))
def test_a_certified_choice_is_right(seed):
    rng = np.random.default_rng(seed)
    true = np.float32(rng.normal(size=(200, 4)))
    found = regret_of(true, np.float32(true + rng.uniform(-0.3, 0.3, true.shape)))
    assert found.certified.any()
    assert found.regret.any()
    assert not found.regret[found.certified == 1].any()


def test_batches_over_models_and_starts_match_numpy():
    rng = np.random.default_rng(0)
    true, predicted = (
        np.float32(rng.normal(size=(4, 120))),
        np.float32(rng.normal(size=(3, 4, 120))),
    )
    found = regret_of(true, predicted, 30)
    for model, start in np.ndindex(3, 4):
        c, guess = true[start], predicted[model, start]
        regret = c[guess.argmin()] - c.min()
        elite = c[guess.argsort()[:30]].mean() - np.sort(c)[:30].mean()
        rho = stats.spearmanr(c, guess).statistic
        expected = [
            guess.argmin(),
            regret,
            ((guess - c) ** 2).mean(),
            regret / np.ptp(c),
            elite,
            rho,
            0,
            c.mean() - c.min(),
        ]
        np.testing.assert_allclose([x[model, start] for x in found], expected, rtol=1e-4, atol=1e-6)


def test_non_finite_costs_give_nan_and_mismatched_ones_an_error():
    assert np.isnan(regret_of(np.float32([0, 1]), np.float32([np.nan, 0]))[1:]).all()
    with pytest.raises(opf.InputError, match="same N"):
        regret_of(np.zeros(3), np.zeros(2))


def test_the_interval_handles_zero_regret():
    values = np.float32([[0] * 32, [0] * 30 + [1, 1]]).T
    inputs = jax.device_put(
        (values, np.arange(32) // 2, draw_counts(np.random.default_rng(0), 16, 500))
    )
    summarise = jax.jit(lambda *x: regret_interval(resampled_means(*x), 16))
    value, low, high = jax.device_get(summarise(*inputs))
    assert (value.tolist(), low.tolist()) == ([0, 1 / 16], [0, 0])
    assert high[0] == 0
    assert 2 / 16 < high[1] < 6 / 16


@pytest.mark.parametrize("head", [True, False], ids=["reward head", "reward probe"])
def test_predicted_costs_are_discounted_rewards_along_the_rollout(head):
    episodes, params = world()
    sequences = np.float32(np.random.default_rng(0).uniform(-1, 1, (2, 7, 3, 3)))
    model = MODEL if head else opf.WorldModel(encode=MODEL.encode, step=MODEL.step)
    params["attention_mask"] = np.float32([0, -np.inf])  # It is unused, and so does no harm.
    starts = FrameIndex(np.array([0, 1]), np.array([3, 9]))
    ids, real = FrameIds(episodes), episodes.real_frames()
    start, arrivals = ids.add(starts), ids.add(real)[real.time > 0]
    frames = ids.frame_set(seed=0)
    with open_runner(model, params, episodes, frames, chunk=None, precision="float32") as runner:
        probe = None if head else fit_reward_probe(runner, episodes, frames, arrivals, 0.5)
        found = predicted_costs(runner, start, sequences, 0.5, probe)
    z, cost, expected = episodes.obs[[0, 1], [3, 9], None], 0, []
    for step in range(3):
        z = z @ params["A"] + sequences[:, :, step] @ params["B"]
        expected.append(cost := cost - 0.5**step * z @ params["r"])
    np.testing.assert_allclose(found, np.stack(expected, -1), atol=1e-5 if head else 2e-2)
