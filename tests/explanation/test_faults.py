"""Each planted fault is found and named, whether it is read through `decode` or a probe."""

import json
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.explanation.where import find_condition
from tests.explanation import planted
from tests.explanation.planted import DECAY, MODELS, PUSH, faults
from tests.helpers import codes

EPISODES = planted.episodes()


@pytest.fixture(params=sorted(MODELS))
def explain(request, tmp_path):
    def run(episodes=EPISODES, against=None, **changes):
        options = {"model": MODELS[request.param], "out": tmp_path, "against": against}
        result = opf.explain(faults(**changes), episodes, **options)
        assert {row["read_by"] for row in result["observables"]} == {request.param}
        json.dumps(result, allow_nan=False)
        return result

    return run


def said(result, key):
    return " ".join(result["findings"][key])


def test_an_exact_model_has_no_findings(explain):
    result = explain()
    assert result["error"] < 0.005
    assert "No observable is off" in said(result, "what")
    assert said(result, "when") == "Even the worst rollout is off by less than 0.01."
    assert (result["where"], result["trust"]["stops_at"], result["flags"]) == (None, None, [])


def test_one_wrong_observable_has_the_errors_that_numpy_gives(explain):
    result = explain(gain=[1, 1, -1, 1])
    obs, action = np.float64(EPISODES.obs), np.float64(EPISODES.action)
    imagined = obs[:, :-5]
    for step in range(5):
        imagined = imagined * DECAY + action[:, step : 96 + step] @ PUSH * [1, 1, -1, 1]
    gaps = (imagined - obs[:, 5:]) / obs.std((0, 1))
    worst, second = result["observables"][:2]
    assert (worst["name"], worst["cause"], worst["pattern"]) == ("obs[2]", "dynamics", "scatter")
    assert worst["error"] == pytest.approx(np.sqrt((gaps[..., 2] ** 2).mean()), rel=0.01)
    assert worst["bias"] == pytest.approx(gaps[..., 2].mean(), abs=0.01)
    assert second["error"] < 0.01
    assert "The worst is obs[2]" in said(result, "what")
    assert "The dynamics get it wrong" in said(result, "what")
    assert "Noise in the task would look the same" in said(result, "what")

    errors, first = np.sqrt((gaps**2).mean(-1)), result["moments"][0]
    assert (first["episode"], first["step"]) == np.unravel_index(errors.argmax(), errors.shape)
    for moment in (*result["moments"], result["typical"]):
        place, path = (moment["episode"], moment["step"]), moment["paths"][0]
        assert moment["error"] == pytest.approx(errors[place], rel=0.01)
        assert path["imagined"][moment["steps"].index(5)] == pytest.approx(
            imagined[place][2], abs=0.01
        )
        assert path["real"] == pytest.approx(obs[place[0], np.add(place[1], moment["steps"]), 2])
    assert result["typical"]["error"] == pytest.approx(np.median(errors), rel=0.02)
    places = np.array([1000 * x["episode"] + x["step"] for x in result["moments"]])
    assert len(places) == 3
    assert np.diff(np.sort(places)).min() >= 15


def test_a_fault_in_a_rare_region(explain):
    episodes = planted.episodes(count=24, steps=200)
    above = np.quantile(episodes.obs[..., 1], 0.97)
    result = explain(episodes, above=above, kick=[0, 0, 0, 0.5], noise=0.01)
    where = result["where"]
    assert (where["variable"], where["high"]) == ("obs[1]", None)
    assert where["low"] == pytest.approx(above, abs=0.2)
    assert where["ratio"] > 4
    assert f"while obs[1] is above {where['low']:g}" in said(result, "where")
    assert result["observables"][0]["name"] == "obs[3]"
    for moment in result["moments"]:
        assert (episodes.obs[moment["episode"], moment["step"] :][:5, 1] > above).any()


@pytest.mark.parametrize(
    ("sign", "extreme", "end"), [(1, "highest", "low"), (-1, "lowest", "high")]
)
def test_a_fault_that_an_action_sets_off_at_any_step_of_the_rollout(sign, extreme, end, tmp_path):
    def step(params, state, action):
        return state * DECAY + action @ PUSH + 0.5 * (sign * action[1] > 0.8)

    model = replace(MODELS["decode"], step=step)
    result = opf.explain(faults(), EPISODES, model=model, out=tmp_path)
    assert result["where"]["variable"] == f"the rollout's {extreme} action[1]"
    assert result["where"][end] == pytest.approx(sign * 0.8, abs=0.05)
    assert result["where"]["share"] == pytest.approx(1 - 0.9**5, abs=0.1)
    assert "count as" not in said(result, "where")
    assert "steady" not in said(result, "what").lower()


def test_a_blind_encoder(explain):
    result = explain(sees=[1, 1, 1, 0], noise=0.01)
    worst = result["observables"][0]
    assert (worst["name"], worst["cause"]) == ("obs[3]", "latent")
    assert worst["latent"] == pytest.approx(1, abs=0.1)
    assert worst["dynamics"] < 0.05
    assert "the latent does not hold it" in said(result, "what")
    assert "read poorly throughout" in said(result, "when")
    assert result["where"] is None


def test_a_drift_and_the_step_at_which_it_loses_to_no_change(explain):
    result = explain(drift=[0, -0.25, 0, 0])
    worst = result["observables"][0]
    assert (worst["name"], worst["cause"], worst["pattern"]) == ("obs[1]", "dynamics", "bias")
    drifted = 0.25 * np.cumsum(DECAY[1] ** np.arange(40))
    assert worst["bias"] * worst["sd"] == pytest.approx(-drifted[4], rel=0.01)
    assert f"drift: it comes out 0.93 ({-worst['bias']:.1f} SDs) too low" in said(result, "what")

    obs = EPISODES.obs / EPISODES.obs.std((0, 1))
    unchanged = [np.sqrt(((obs[:, k:] - obs[:, :-k]) ** 2).mean()) for k in range(1, 41)]
    loses = drifted / worst["sd"] / 2 >= unchanged
    assert result["trust"]["stops_at"] == pytest.approx(1 + loses.argmax(), abs=1)
    assert f'stops beating "no change" at step {result["trust"]["stops_at"]}' in said(
        result, "how_far"
    )
    np.testing.assert_allclose(result["trust"]["no_change"], unchanged, rtol=0.15)


def test_a_model_that_predicts_no_change_never_beats_it(tmp_path):
    model = opf.WorldModel(encode=planted.encode, step=lambda _, state, action: state)
    result = opf.explain(faults(), EPISODES, model=model, out=tmp_path)
    assert (result["trust"]["beats_from"], result["trust"]["stops_at"]) == (None, 1)


def test_a_flipped_reward_is_laid_to_the_reward_function(tmp_path):
    result = opf.explain(faults(reward_sign=-1), EPISODES, model=planted.WITH_REWARD, out=tmp_path)
    worst, second = result["observables"][:2]
    assert (worst["name"], worst["read_by"]) == ("reward", "reward")
    assert (worst["error"], second["error"]) == pytest.approx((2, 0), abs=0.1)
    assert "reward function is at fault" in said(result, "what")


def test_a_latent_that_holds_an_observable_along_a_curve_is_not_called_blind(tmp_path):
    angle = np.random.default_rng(0).uniform(0, 4 * np.pi, (8, 101, 1)).astype(np.float32)
    spiral = opf.WorldModel(
        encode=lambda _, x: jnp.hstack([jnp.cos(x), jnp.sin(x)]) * (1 + x / 10),
        step=lambda _, state, action: state,
    )
    result = opf.explain({}, opf.Episodes(angle, angle[:, 1:]), model=spiral, out=tmp_path)
    assert result["latent"] < 0.1


def test_rollouts_that_diverge_rank_worst(explain, tmp_path):
    above = np.quantile(EPISODES.obs[..., 1], 0.95)
    result = explain(above=above, kick=[0, 0, np.inf, 0])
    assert "diverged" in codes(result)
    assert result["observables"][0]["error"] is result["moments"][0]["error"] is None
    assert result["where"]["variable"] == "obs[1]"
    assert "NaN, count as 100 here" in said(result, "where")
    assert "At step 1 some rollouts are NaN" in said(result, "how_far")
    assert result["typical"]["error"] < 0.01
    assert "nan" not in (tmp_path / "explain.html").read_text()


def test_a_second_checkpoint_is_put_on_the_first_ones_moments(explain):
    alone = explain(gain=[1, 1, -1, 1])
    result = explain(gain=[1, 1, -1, 1], against=faults(drift=[0.1, 0, 0, 0]))
    assert result["observables"] == alone["observables"]
    assert result["against"]["observables"][0]["name"] == "obs[0]"
    for moment, before in zip(result["moments"], alone["moments"], strict=True):
        assert (moment["episode"], moment["step"]) == (before["episode"], before["step"])
        assert moment["against_error"] == pytest.approx(result["against"]["error"], rel=0.02)
        path, start = moment["paths"][0], moment["steps"].index(0)
        assert path["against"][start:] == pytest.approx(path["real"][start:], abs=0.02)
    assert "better on 1 and worse on 1. They differ most on obs[2]" in said(result, "against")


@pytest.mark.parametrize("drift", [0.1, np.inf])
def test_rounding_does_not_set_two_checkpoints_apart(explain, drift):
    result = explain(drift=[drift, 0, 0, 0], against=faults(drift=[drift, 1e-6, 0, 0]))
    assert "On no observable do their errors differ" in said(result, "against")


def test_even_noise_is_seldom_given_a_where(tmp_path):
    model = MODELS["decode"]
    claims = [
        opf.explain(
            faults(noise=0.1), planted.episodes(6, 40, seed), model=model, seed=seed, out=tmp_path
        )["where"]
        for seed in range(20)
    ]
    assert sum(claim is not None for claim in claims) <= 1


def wandering(rng, *shape):
    """Series [..., T] whose steps are strongly correlated, each around a level of its own."""
    walks = np.cumsum(rng.normal(size=shape), axis=-1)
    return (walks - walks.mean(-1, keepdims=True)) / 3 + rng.normal(size=(*shape[:-1], 1))


@pytest.mark.parametrize("count", [2, 8])
def test_errors_that_are_shared_within_episodes_are_seldom_given_a_where(count):
    """The error varies tenfold, over long stretches and whole episodes, but with no variable."""
    episode, claims = np.repeat(np.arange(count), 60), 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        variables = {name: wandering(rng, count, 60).ravel() for name in "abc"}
        errors = np.exp(wandering(rng, count, 60)).ravel()
        claims += find_condition(variables, errors, episode, episode % 2, seed) is not None
    assert claims <= 5


@pytest.mark.parametrize(
    ("holds", "expected"),
    [
        (lambda x: x < -1.5, (-np.inf, -1.5, True)),
        (lambda x: abs(x) < 0.2, (-0.2, 0.2, True)),
        (lambda x: abs(x) > 1.8, (-1.8, 1.8, False)),
    ],
)
def test_each_shape_of_condition_is_found_but_only_if_both_halves_have_it(holds, expected):
    rng, episode = np.random.default_rng(0), np.repeat(np.arange(10), 200)
    variables = dict(zip("abc", rng.normal(size=(3, 2000)), strict=True))
    noise = rng.uniform(0.1, 0.2, 2000)
    errors = noise * np.where(holds(variables["b"]), 4, 1)
    finding = find_condition(variables, errors, episode, episode % 2, seed=0)
    assert finding.condition == pytest.approx(("b", *expected), abs=0.15)
    assert finding.ratio == pytest.approx(4, rel=0.25)
    in_one_half = np.where(episode % 2, noise, errors)
    assert find_condition(variables, in_one_half, episode, episode % 2, seed=0) is None
