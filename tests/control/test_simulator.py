from dataclasses import replace

import jax
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.commands.collect import load_agent, record
from opf_jax.commands.costing import Coster
from opf_jax.commands.options import Options
from opf_jax.control import planner, workers
from opf_jax.control.candidates import build_bank
from opf_jax.control.environment import Environment, episode_seeds
from opf_jax.formats.bank import read_bank, write_bank
from opf_jax.models import tdmpc2
from tests.helpers import codes, values

pytestmark = pytest.mark.usefixtures("simulator")


def stock(domain, name, seed):
    from dm_control import suite

    env = suite.load(domain, name, task_kwargs={"random": seed})
    return env, env.reset()


@pytest.mark.parametrize(
    ("task", "domain", "name"),
    [
        ("walker-walk", "walker", "walk"),
        ("cup-catch", "ball_in_cup", "catch"),
        ("quadruped-run", "quadruped", "run"),
    ],
)
def test_episodes_follow_tdmpc2s_conventions(task, domain, name):
    episodes = record(task, 1, 0, None, steps=5).episodes
    env, _ = stock(domain, name, episode_seeds(0, 1)[0])
    low, high = env.action_spec().minimum, env.action_spec().maximum
    for t, action in enumerate(np.float64(episodes.action[0])):
        first, second = (env.step(low + (action + 1) / 2 * (high - low)) for _ in range(2))
        assert episodes.reward[0, t] == pytest.approx(first.reward + second.reward)
        np.testing.assert_allclose(
            episodes.obs[0, t + 1], np.hstack([*second.observation.values()]), 1e-5, 1e-6
        )


@pytest.mark.parametrize("task", ["cheetah-run", "walker-walk", "reacher-easy"])
def test_a_bank_replays_exactly_and_the_simulator_has_no_regret(tmp_path, task):
    seeds, shape = episode_seeds(1, 4), {"starts": 12, "candidates": 6, "horizon": 20}
    built = build_bank(
        record(task, 4, 1, None, steps=200),
        seeds,
        proposal="uniform",
        discount=0.9,
        seed=0,
        **shape,
    )
    write_bank(tmp_path / "bank.npz", built)
    bank, replayed = read_bank(tmp_path / "bank.npz"), []
    assert np.ptp(bank.costs[..., -1], axis=1).any()
    for start, (episode, time) in enumerate(zip(bank.start_episode, bank.start_time, strict=True)):
        env = Environment(task, bank.episode_seed[episode])
        replayed.append(env.costs(bank.start_state[start], bank.sequences[start, ::-1], 0.9)[::-1])
        # The same cost without any restoring: play the episode up to the start, and go on.
        env = Environment(task, bank.episode_seed[episode])
        actions = [*bank.recording.episodes.action[episode, :time], *bank.sequences[start, 2]]
        rewards = np.array([env.step(action) for action in actions])[time:]
        assert bank.costs[start, 2, -1] == pytest.approx(-rewards @ 0.9 ** np.arange(20), abs=1e-12)
    np.testing.assert_array_equal(replayed, bank.costs)
    result = Coster(bank, Options(horizon=20)).part(np.float32(replayed)).result
    assert result["metrics"]["regret"] == {"value": 0, "ci": [0, 0]}
    assert values(result)["random_regret"] > 0
    assert "zero_regret" in codes(result)


def test_sequence_values_stop_at_termination(data):
    agent = load_agent(data / "tdmpc2/episodic.pt", Options())
    rng = np.random.default_rng(0)
    actions, noise = (
        np.float32(rng.uniform(-1, 1, (3, 50, 6))),
        np.float32(rng.normal(size=(50, 6))),
    )
    call = jax.jit(
        lambda method, *x: tdmpc2.apply(agent.config, method, agent.params, *x), static_argnums=0
    )
    start = call("encode", np.float32(rng.normal(size=17)))
    z, alive, expected = np.tile(start, (50, 1)), np.ones(50), 0
    last = agent.params["termination_head"]["dense_2"]
    middle = np.median(call("termination", call("step", z, actions[0])))
    last["bias"] = last["bias"] - np.log(middle / (1 - middle)) - 1e-4
    jax.clear_caches()
    for t, action in enumerate(actions):
        expected += 0.9**t * alive * call("reward", z, action)
        z = call("step", z, action)
        alive = alive * (call("termination", z) <= 0.5)
    heads = [
        tdmpc2.apply(agent.config, "q", agent.params, z, call("policy", z, noise), k)
        for k in (0, 1)
    ]
    found = planner.sequence_values(agent.config, agent.params, start, actions, noise, 0.9)
    assert alive.mean() < 0.6
    np.testing.assert_allclose(
        found, expected + 0.9**3 * alive * np.mean(heads, 0), rtol=1e-4, atol=1e-4
    )


def test_the_planner_runs_the_cheetah(best, sample):
    agent = load_agent(best, Options())
    light = replace(agent.mppi, candidates=64, from_policy=8, elites=8, iterations=4)
    earned = (
        record("cheetah-run", 2, 0, agent._replace(mppi=light), steps=120)
        .episodes.reward.sum(1)
        .mean()
    )
    upstream = np.load(sample / "episodes.npz")["reward"][-4:, :120].sum(1).mean()
    assert earned > 0.6 * upstream


def test_a_multitask_planner_masks_its_actions(data):
    agent = load_agent(data / "tdmpc2/mt80_old.pt", Options(task="reacher-easy"))
    inputs = (np.ones((1, 6), "f"), np.zeros((1, 3, 6), "f"), np.arange(1), 0, 0.99)
    action, means = planner.plan(agent.config, agent.mppi, agent.params, *inputs)
    assert action[0, :2].all()
    assert not action[:, 2:].any()
    assert not means[..., 2:].any()


def test_a_pixel_policy_sees_the_frames_that_are_stored(data, tmp_path, renderer):
    checkpoint = data / "tdmpc2/rgb.pt"
    opf.collect(
        "cheetah-run",
        tmp_path / "x.npz",
        policy=checkpoint,
        planner=False,
        num_episodes=1,
        steps=4,
        pixels=64,
        renderer=renderer,
    )
    episodes, agent = opf.load_episodes(tmp_path / "x.npz"), load_agent(checkpoint, Options())
    frames, seeds = np.asarray(episodes.pixels), np.uint32(episode_seeds(0, 1))
    assert frames.std() > 10
    for t, stack in ((1, [0, 0, 1]), (3, [1, 2, 3])):
        action, _ = planner.plan(
            agent.config, None, agent.params, frames[:, stack], np.zeros((1, 3, 6)), seeds, t, 0.99
        )
        np.testing.assert_allclose(episodes.action[:, t], action, atol=1e-5)


def test_a_missing_renderer_names_its_package(monkeypatch):
    monkeypatch.setattr(workers, "_PACKAGES", {"disable": "libosmesa6"})
    with pytest.raises(opf.InputError, match="apt-get install libosmesa6"):
        workers.working_renderer("cheetah-run", workers.Camera())


def test_unknown_tasks_and_misfit_policies_are_refused(best, tmp_path):
    with pytest.raises(opf.InputError, match="cheetah-run"):
        opf.collect("cheetah-jump", tmp_path / "x.npz")
    with pytest.raises(opf.InputError, match=r"\(17, 6\), but walker-walk has \(24, 6\)"):
        opf.collect("walker-walk", tmp_path / "x.npz", policy=best, num_episodes=1)
