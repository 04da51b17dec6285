"""Models that sample, on the noisy system x′ = 0.9 x + 0.3 a + 0.5 ε."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import opf_jax
from opf_jax.kernel.sampling import covered, fair_crps
from opf_jax.models.running import open_runner
from tests.helpers import codes, messages, values
from tests.kernel.on_host import plan_on_host, score_on_host
from tests.own.linear_run import save, write

WIDTH, NOISE, HORIZON = 3, 0.5, 2
SPREAD = NOISE * np.sqrt(1 + 0.9**2)  # of the true state, given the one at the anchor
CALIBRATED, OVERCONFIDENT = ({"noise": np.float32(x * NOISE)} for x in (1, 0.1))


def noisy_episodes(count=32, steps=200, seed=0):
    rng = np.random.default_rng(seed)
    action = rng.uniform(-1, 1, (count, steps, WIDTH))
    obs = rng.normal(size=(count, steps + 1, WIDTH))
    for t in range(steps):
        obs[:, t + 1] = 0.9 * obs[:, t] + 0.3 * action[:, t] + NOISE * obs[:, t + 1]
    return opf_jax.Episodes(*map(np.float32, (obs, action, obs[:, 1:, 0])))


EPISODES, FEW_EPISODES = noisy_episodes(), noisy_episodes(8, 30)
MEAN = opf_jax.WorldModel(
    encode=lambda p, obs: obs,
    step=lambda p, z, a: 0.9 * z + 0.3 * a,
    heads=lambda p, z: {"reward": z[0]},
    reward=lambda p, z, a, reached: reached[0],
)
MODEL = replace(
    MEAN,
    step=lambda p, z, a, key: MEAN.step(p, z, a) + p["noise"] * jax.random.normal(key, z.shape),
)
ADAPTER = """
import jax, opf_jax as opf
def step(p, z, a, key=None):
    noise = 0 if key is None else SCALE * p["noise"] * jax.random.normal(key, z.shape)
    return 0.9 * z + 0.3 * a + noise
model = opf.WorldModel(encode=lambda p, obs: obs, step=step)
"""


def score(params, model=MODEL, episodes=EPISODES, **options):
    return opf_jax.score(params, episodes, model=model, horizon=HORIZON, **options)


def gaussian_crps_f(scale):
    """E|x - y| - ½ E|x - x′| for samples with `scale` times the true spread, over the SD."""
    crps = SPREAD * (np.sqrt(2 * (1 + scale**2)) - scale) / np.sqrt(np.pi)
    return crps / EPISODES.obs.std()


@given(st.integers(0, 10**6), st.integers(2, 40))
def test_the_fair_crps_is_its_definition(seed, count):
    gaps = np.random.default_rng(seed).normal(size=(count, 5, 2)).round(1)
    between = np.abs(gaps[:, None] - gaps).sum((0, 1)) / (count * (count - 1))
    expected = np.abs(gaps).mean(0) - between / 2
    np.testing.assert_allclose(fair_crps(np.float32(gaps)), expected, atol=1e-5)


@pytest.mark.parametrize("count", [2, 4, 10, 18, 19, 32, 100])
def test_any_number_of_gaussian_samples_meets_the_closed_form(count):
    samples = np.float32(np.random.default_rng(0).normal(size=(count + 1, 20_000, 1)))
    y = 0.7
    exact = y * (2 * stats.norm.cdf(y) - 1) + 2 * stats.norm.pdf(y) - 1 / np.sqrt(np.pi)
    assert fair_crps(samples[1:] - y).mean() == pytest.approx(exact, abs=0.01)
    assert covered(samples[1:] - samples[0], np.zeros(1)).mean() == pytest.approx(0.9, abs=0.007)
    assert covered(samples[1:] / 100 - samples[0], np.zeros(1)).mean() < 0.06


@pytest.mark.parametrize("draw", [stats.lognorm(2), stats.bernoulli(0.1), stats.bernoulli(0)])
def test_skewed_and_tied_samples_are_covered_as_often(draw):
    samples = np.float32(draw.rvs((25, 20_000, 1), random_state=0))
    assert covered(samples[1:] - samples[0], np.zeros(1)).mean() == pytest.approx(0.9, abs=0.007)


def test_the_metrics_and_their_resamples_match_float64():
    model = replace(MODEL, heads=lambda p, z: {"reward": jnp.tanh(z[0])})
    plan = plan_on_host(FEW_EPISODES, horizon=HORIZON, samples=20, protocol="paper", resamples=3)
    found = score_on_host(model, CALIBRATED, FEW_EPISODES, plan)
    anchors, obs = plan.sampled, np.float64(FEW_EPISODES.obs)
    actions = FEW_EPISODES.action[plan.frames.rows_after(anchors.start, HORIZON)]
    settings = {"chunk": None, "precision": "float32"}
    with open_runner(model, CALIBRATED, FEW_EPISODES, plan.frames, **settings) as runner:
        drawn = [runner.rollout(anchors.start, actions, draw=x).last.latent for x in range(20)]
    fit = obs[plan.frames.at(plan.fit)]
    directions = np.linalg.svd(fit - fit.mean(0))[2].T

    def phi(z):
        return np.concatenate([np.tanh(z[..., :1]), z @ directions], axis=-1)

    x, y = phi(np.float64(drawn)), phi(obs[plan.frames.at(anchors.end)])
    crps = np.abs(x - y).mean(0) - np.abs(x[:, None] - x).sum((0, 1)) / (2 * 20 * 19)
    # The outermost of 21 equally likely stretches each end 0.05 / 21 short of the central 90%.
    inside = np.r_[0, 0.95, np.ones(17), 0.95, 0][(x < y).sum(0)]
    for number, counts in enumerate([np.ones(plan.num_units, int), *plan.counts]):
        rows = np.repeat(np.arange(len(y)), counts[anchors.unit])
        sd = y[rows].std(0)
        expected = {
            "crps_f": (crps[rows] / sd).mean(),
            "coverage": inside[rows].mean(),
            "full_f": np.sqrt((((x.mean(0) - y)[rows] / sd) ** 2).mean()),
        }
        for name, value in expected.items():
            samples = np.r_[found.metrics[name].value, found.resampled[name]]
            allowed = 1e-3 if name == "coverage" else 1e-5  # Near-ties count as ties.
            assert samples[number] == pytest.approx(value, rel=allowed), name


def in_torch(**memory):
    torch = pytest.importorskip("torch")

    def step(net, z, a, key):
        return 0.9 * z + 0.3 * a + float(net["noise"]) * torch.randn(z.shape, generator=key)

    return opf_jax.TorchWorldModel(encode=lambda net, obs: obs, step=step, **memory)


def with_distribution(has_key=False):
    """A Torch model that draws from the global generator, as most do."""
    torch = pytest.importorskip("torch")

    def step(net, z, a):
        return torch.distributions.Normal(0.9 * z + 0.3 * a, float(net["noise"])).sample()

    return replace(in_torch(), step=(lambda net, z, a, key: step(net, z, a)) if has_key else step)


MEMORY = {"initial": lambda p, seen: seen, "update": lambda p, z, a, seen: seen}
KINDS = {
    "JAX": lambda: MODEL,
    "JAX with memory": lambda: replace(MODEL, **MEMORY),
    "Torch": in_torch,
    "Torch without a key": with_distribution,
    "Torch with memory": lambda: in_torch(observe=lambda net, seen, actions: seen),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_calibrated_model_meets_the_closed_form_and_is_not_blamed(kind):
    result = score(CALIBRATED, KINDS[kind](), samples=8)
    expected = {"crps_f": gaussian_crps_f(1), "coverage": 0.9}
    expected["full_f"] = SPREAD * np.sqrt(1 + 1 / 8) / EPISODES.obs.std()
    for name, value in expected.items():
        low, high = result["metrics"][name]["ci"]
        assert 0.9 * value < low < value < high < 1.1 * value, name
    assert result["anchors"]["evaluated"] == 2000
    assert codes(result) == set()


@pytest.mark.parametrize(("scale", "code"), [(0.1, "overconfident"), (3, "underconfident")])
def test_the_wrong_spread_is_found_and_named(scale, code):
    result = score({"noise": np.float32(scale * NOISE)}, samples=24)
    assert code in codes(result)
    assert values(result)["crps_f"] == pytest.approx(gaussian_crps_f(scale), rel=0.06)
    inside = 2 * stats.norm.cdf(scale * stats.t.ppf(0.95, 23)) - 1
    assert values(result)["coverage"] == pytest.approx(inside, abs=0.02)
    assert result["metrics"]["coverage"]["ci"][1] <= 1


def test_the_controls_score_the_mean_and_find_ignored_actions():
    result = score(CALIBRATED, samples=24)
    one_step = NOISE * np.sqrt(1 + 1 / 24) / EPISODES.obs.std()
    assert result["curve"]["full_f"][0] == pytest.approx(one_step, rel=0.1)
    blind = replace(MODEL, step=lambda p, z, a, key: MODEL.step(p, z, 0 * a, key))
    assert "ignores_actions" in codes(score(CALIBRATED, blind, samples=24))


def test_noise_is_not_taken_for_shifted_rewards():
    assert codes(score(CALIBRATED, replace(MEAN, step=lambda p, z, a: 0.9 * z + 0.2 * a))) == set()


def test_without_the_option_a_flag_names_it():
    result = score(CALIBRATED)
    assert "--samples" in messages(result, "one_sample")
    assert "ignores_actions" not in codes(result)
    assert "crps_f" not in result["metrics"]


@pytest.mark.parametrize("has_key", [False, True])
def test_a_torch_model_may_draw_from_the_global_generator(has_key):
    model = with_distribution(has_key)
    found = codes(score(CALIBRATED, model))
    assert found == {"one_sample"} | (set() if has_key else {"not_deterministic"})
    plan = opf_jax.make_plan(EPISODES, horizon=HORIZON, samples=4, controls=False, resamples=0)
    scores = opf_jax.evaluate(model, CALIBRATED, EPISODES, plan)
    assert scores.metrics["crps_f"].value == pytest.approx(gaussian_crps_f(1), rel=0.08)


def test_the_noise_of_few_samples_is_not_taken_for_a_lack_of_skill(tmp_path, no_figures):
    options = {"horizon": HORIZON, "samples": 2, "metric": "crps_f", "out": tmp_path}
    named = {"calibrated": CALIBRATED, "narrow": OVERCONFIDENT}
    results = opf_jax.sweep(named, EPISODES, model=MODEL, **options)
    found = values(results["checkpoints"][0])
    assert found["full_f"] > found["persistence.full_f"]
    assert codes(results["checkpoints"][0]) == set()
    assert results["verdict"]["keep"][0].startswith("Keep calibrated.")


def test_a_noisy_encoder_gives_no_samples_of_the_rollout():
    torch = pytest.importorskip("torch")
    model = opf_jax.TorchWorldModel(encode=lambda _, x: x + torch.randn_like(x) / 9, step=MEAN.step)
    result = score(CALIBRATED, model, FEW_EPISODES, samples=4)
    assert {"not_deterministic", "unused_option"} <= codes(result)


def test_a_model_that_cannot_sample_keeps_its_scores(tmp_path):
    result = score(CALIBRATED, MEAN, samples=8)
    assert result["metrics"] == score(CALIBRATED, MEAN)["metrics"]
    assert "--samples had no effect" in messages(result, "unused_option")
    options = {"model": MEAN, "out": tmp_path, "metric": "crps_f"}
    with pytest.raises(opf_jax.InputError, match="no parameter named `key`"):
        opf_jax.sweep({"one": CALIBRATED}, FEW_EPISODES, samples=8, **options)
    with pytest.raises(opf_jax.InputError, match="add --samples"):
        opf_jax.sweep({"one": CALIBRATED}, FEW_EPISODES, **options)


@pytest.mark.parametrize("count", [0, 1, 2.5, 1025])
def test_a_bad_number_of_samples(count):
    with pytest.raises(opf_jax.InputError, match="from 2 to 1,024"):
        score(CALIBRATED, samples=count)


def test_a_sweep_ranks_by_crps_f_and_names_overconfidence(opf, tmp_path, monkeypatch, computed):
    monkeypatch.chdir(tmp_path)
    write("adapter.py", "SCALE = 1", ADAPTER)
    save("calibrated", **CALIBRATED)
    save("narrow", **OVERCONFIDENT)
    np.savez("episodes.npz", obs=EPISODES.obs, action=EPISODES.action)

    def sweep(*options):
        computed.clear()
        usual = ["--model", "adapter.py", "--episodes", "episodes.npz", "--out", "out", "--json"]
        return json.loads(opf("sweep", "run", *usual, "--horizon", HORIZON, *options).stdout)

    assert "crps_f" not in sweep()["checkpoints"][0]["metrics"]
    by_mean = sweep("--samples", 8)
    assert by_mean["best"] == "narrow.npz"
    said = " ".join(by_mean["verdict"]["keep"])
    assert "overconfident" in said
    assert "calibrated.npz" in said
    assert "--metric crps_f" in " ".join(by_mean["verdict"]["sentences"])
    by_crps = sweep("--samples", 8, "--metric", "crps_f")
    assert (by_crps["shortlist"], computed) == (["calibrated.npz"], [])
    assert by_crps["checkpoints"][1]["diagnosis"] == "overconfident"
    assert "perfect" not in str(by_crps["verdict"])
    assert opf_jax.report("out")["verdict"] == by_crps["verdict"]

    assert sweep("--samples", 9)["settings"]["samples"] == 9
    assert len(computed) == 2
    write("adapter.py", "SCALE = 10", ADAPTER)  # Only the branch that samples changes.
    assert sweep("--samples", 9, "--metric", "crps_f")["best"] == "narrow.npz"


def test_one_program_agrees_with_the_commands_and_has_gradients():
    options = {"horizon": HORIZON, "samples": 4, "resamples": 20}
    plan = opf_jax.make_plan(FEW_EPISODES, **options)

    def crps_f(params):
        scores = opf_jax.evaluate(MODEL, params, FEW_EPISODES, plan)
        return scores.metrics["crps_f"].value, scores

    gradient, scores = jax.jit(jax.grad(crps_f, has_aux=True))(OVERCONFIDENT)
    assert gradient["noise"] < 0
    expected = opf_jax.score(OVERCONFIDENT, FEW_EPISODES, model=MODEL, **options)["metrics"]
    for name in ("crps_f", "coverage", "full_f", "shuffled_actions.full_f", "logged_reward_error"):
        estimate = [expected[name]["value"], *expected[name]["ci"]]
        np.testing.assert_allclose(scores.metrics[name], estimate, rtol=1e-3, err_msg=name)


def test_in_a_training_loop():
    done = np.zeros(EPISODES.reward.shape, bool)
    options = {"horizon": HORIZON, "time_axis": 1, "samples": 4, "controls": False, "resamples": 0}
    scores = opf_jax.evaluate_rollouts(MODEL, CALIBRATED, *EPISODES[:3], done, **options)
    logged = opf_jax.scalars(scores)
    assert logged["opf/crps_f"] == pytest.approx(gaussian_crps_f(1), rel=0.08)
    assert logged["opf/coverage"] == pytest.approx(0.9, abs=0.02)


def test_dreamerv3_samples_its_latent(data):
    files = data / "dreamerv3/cartpole", data / "dreamerv3/cartpole_episodes.npz"
    result = opf_jax.score(*files, samples=20, controls=False)
    assert result["settings"]["latent"] == "samples"
    assert not {"latent_probabilities", "one_sample", "unused_option"} & codes(result)
    assert 0 < values(result)["crps_f"] < values(result)["full_f"]
    assert values(result)["coverage"] == pytest.approx(0.9, abs=0.1)
