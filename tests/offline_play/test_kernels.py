"""The parts of the play score, against scikit-learn and plain loops in float64."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score

import opf_jax as opf
from opf_jax.data.episodes import read_recording
from opf_jax.offline_play.copying import Copy, Features, fit_copy
from opf_jax.offline_play.fitting import _initial_weights, held_out_errors, scales_of
from opf_jax.offline_play.labels import preferences
from opf_jax.offline_play.logs import steps_to_play, transitions_of
from opf_jax.offline_play.playing import Draws, play
from opf_jax.offline_play.simulator import Outcome, Simulator
from opf_jax.results.records.offline_play import SimulatorCheck
from tests.offline_play import cart


def logged(episodes):
    return transitions_of(read_recording(episodes))


def features_of(features, obs):
    x = (np.float64(obs) - features.mean) / features.std
    units = np.tanh(2 * (x @ features.kernel + features.bias))
    return np.concatenate([np.ones_like(x[..., :1]), x, units], -1)


@pytest.mark.parametrize("is_discrete", [True, False])
def test_the_copy_is_scikit_learns_regression(is_discrete):
    rng, (steps, _) = np.random.default_rng(0), logged(cart.episodes())
    obs, features = rng.permutation(steps.obs)[:768], Features.draw(rng, scales_of(steps))
    wishes = np.sin(3 * obs @ rng.normal(size=(2, 3))) + 0.1 * rng.normal(size=(768, 3))
    labels = np.float32(softmax(4 * wishes, 1) if is_discrete else wishes)
    inputs = features_of(features, obs)

    def fitted(count):
        x, y = inputs[:count], np.float64(labels[:count])
        if not is_discrete:
            return Ridge(1, fit_intercept=False).fit(x, y).predict(inputs)
        model = LogisticRegression(C=1, fit_intercept=False, solver="newton-cg", tol=1e-8)
        return model.fit(x.repeat(3, 0), [0, 1, 2] * count, y.ravel()).predict_proba(inputs)

    copy, r2 = fit_copy(features, obs, labels, is_discrete)
    outputs, expected = inputs @ np.asarray(copy.weights), fitted(768)
    np.testing.assert_allclose(softmax(outputs, 1) if is_discrete else outputs, expected, atol=2e-3)
    np.testing.assert_allclose(copy.noise, (labels - expected).std(0), rtol=1e-2)
    held_out = r2_score(labels[576:], fitted(576)[576:], multioutput="variance_weighted")
    assert r2 == pytest.approx(held_out, abs=1e-3)


@pytest.mark.parametrize("is_discrete", [True, False])
def test_play_follows_the_formula(is_discrete):
    rng, episodes = np.random.default_rng(1), cart.episodes(is_discrete)
    with_side = np.concatenate([episodes.obs, 5.0 * (episodes.obs[..., :1] > 0)], -1)
    steps, _ = logged(episodes._replace(obs=with_side))
    scales, width = scales_of(steps), steps.action.shape[1]
    assert scales.is_binary.tolist() == [False, False, True, False]
    members, features = _initial_weights(rng, 3 + width, 6), Features.draw(rng, scales)
    members["bias_2"][:, -2] = -2
    copy = Copy(features, np.float32(rng.normal(0, 0.1, (123, width))), np.float32([0.3] * width))
    starts = steps.obs[steps.frames.time == 0][:5]

    def total(member, obs, draws):
        result, alive = 0, 1
        for noise, uniform in zip(*draws, strict=True):
            wish = features_of(features, obs) @ copy.weights
            if is_discrete:
                action = np.eye(3)[np.argmax(wish + noise)]
            else:
                action = np.clip(wish + 0.3 * noise, -1, 1)
            values = np.r_[(obs - scales.mean) / scales.std, action]
            for layer in range(3):
                values = values * expit(values) if layer else values
                values = values @ members[f"kernel_{layer}"][member]
                values = values + members[f"bias_{layer}"][member]
            *change, reward = scales.centre + scales.spread * values[:4]
            end = expit(values[4])
            end_reward = np.clip(scales.end_mean + scales.end_std * values[5], *scales.end_range)
            result += alive * ((1 - end) * reward + end * end_reward)
            alive *= 1 - end
            obs = np.clip(obs + change, scales.low[:3], scales.high[:3])
            obs[2] = 5.0 * (expit(values[2]) > uniform[2])
        return result

    draws = [Draws.of([7, start], copy, 6, is_discrete) for start in range(5)]
    expected = [total(start % 3, np.float64(starts[start]), draws[start]) for start in range(5)]
    found = play(Simulator(members, scales), copy, starts, 6, 7, is_discrete)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_preferences_ignore_the_scale_and_the_level_of_values():
    values = np.random.default_rng(0).normal(size=(20, 4))
    expected = softmax(2 * values / values.std(1, keepdims=True), 1)
    np.testing.assert_allclose(preferences(values), expected, rtol=1e-5)
    np.testing.assert_allclose(preferences(1e-3 * values + 7), expected, rtol=1e-5)
    assert (preferences(np.full((1, 4), 0.1, np.float32)) == 0.25).all()


def test_held_out_errors_are_shares_of_trivial_ones():
    rng, (steps, _) = np.random.default_rng(0), logged(cart.episodes())
    median = np.median(steps.reward)
    chances = np.round(steps.terminates + rng.normal(size=len(steps.reward)), 1)
    reached = steps.obs + [0.5, 0.9] * (steps.reached - steps.obs)
    predicted = Outcome(reached, median + 0.75 * (steps.reward - median), chances, None)
    time = steps.frames.time
    areas = [
        roc_auc_score(steps.terminates[time == t], chances[time == t])
        for t in time[steps.terminates]
    ]
    ends = 2 * (1 - np.mean(areas))
    assert held_out_errors(predicted, steps) == pytest.approx((0.3, 0.25, ends), rel=1e-4)


def test_a_clock_in_the_observation_does_not_foresee_ends():
    obs, action, reward, *_ = cart.episodes()
    cuts = np.random.default_rng(0).integers(18, cart.LIMIT + 1, len(obs))
    steps, _ = logged(opf.Episodes(obs, action, reward, cuts))
    by_the_clock = Outcome(steps.reached, steps.reward, steps.frames.time / cart.LIMIT, None)
    assert roc_auc_score(steps.terminates, by_the_clock.end_chance) > 0.9
    assert held_out_errors(by_the_clock, steps).ends == 1


@pytest.mark.parametrize(
    ("lengths", "rows", "terminal_rows", "played"),
    [
        ([6, 6, 6, 6], 24, [], 6),
        ([6, 2, 6, 0, 5], 19, [7, 18], 6),
        ([2, 6, 3, 5], 15, [1, 9, 14], 8),
    ],
)
def test_ends_are_read_from_the_lengths(lengths, rows, terminal_rows, played):
    obs, action, reward, *_ = cart.episodes(count=len(lengths))
    steps, _ = logged(opf.Episodes(obs, action, reward, np.array(lengths)))
    assert (len(steps.obs), np.flatnonzero(steps.terminates).tolist()) == (rows, terminal_rows)
    assert steps_to_play(np.array(lengths)) == played


@pytest.mark.parametrize(
    "stored",
    [
        lambda a: 2 * a - 1,
        lambda a: np.float32(a[..., None]),
        lambda a: np.eye(3)[a] + 1e-7,
        lambda a: np.stack([a % 2, a // 2], -1),
    ],
    ids=["integers", "whole floats", "one-hot", "two entries"],
)
def test_discrete_actions_are_numbered_in_any_form(stored):
    episodes = cart.episodes()
    steps, space = logged(episodes._replace(action=stored(episodes.action)))
    np.testing.assert_array_equal(steps.action, np.eye(3)[episodes.action[steps.frames]])
    np.testing.assert_allclose(space.choices, stored(np.arange(3)), atol=1e-6)


def test_large_action_numbers_stay_apart():
    episodes = cart.episodes()
    steps, _ = logged(episodes._replace(action=episodes.action + 50_000))
    np.testing.assert_array_equal(steps.action.argmax(1), episodes.action[steps.frames])


@pytest.mark.parametrize("error", [None, 0.1])
def test_ends_that_could_not_be_checked_are_called_so(error):
    errors = {"obs": 0.1, "reward": 0.1, "ends": error}
    (flag,) = SimulatorCheck(errors, short_episodes=9, ends_count=True, reward_varies=True).flags
    assert ("too few held out" in flag.message) == (error is None)
