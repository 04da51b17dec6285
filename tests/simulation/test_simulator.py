import os
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.agents.agent import Acting, Seen
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.architectures.tdmpc2 import model as tdmpc2
from opf_jax.architectures.tdmpc2 import planner
from opf_jax.architectures.tdmpc2.agent import make_agent
from opf_jax.data.bank import read_bank, write_bank
from opf_jax.results.records.regret import Resampling, regret_on_bank
from opf_jax.simulation import defaults
from opf_jax.simulation.banks import BankShape, build_bank
from opf_jax.simulation.play import Behaviour, record
from opf_jax.simulation.registry import open_task
from opf_jax.simulation.rendering import working_renderer
from opf_jax.simulation.simulator import Camera, episode_seeds
from tests.helpers import read_weights

pytestmark = pytest.mark.usefixtures("simulator")


def acting_in(task, **options):
    return Acting(open_task(task).spec, 500, **options)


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
    episodes = record(open_task(task), 1, 0, Behaviour(steps=5)).episodes
    env, _ = stock(domain, name, episode_seeds(0, 1)[0])
    low, high = env.action_spec().minimum, env.action_spec().maximum
    for t, action in enumerate(np.float64(episodes.action[0])):
        first, second = (env.step(low + (action + 1) / 2 * (high - low)) for _ in range(2))
        assert episodes.reward[0, t] == pytest.approx(first.reward + second.reward)
        np.testing.assert_allclose(
            episodes.obs[0, t + 1], np.hstack([*second.observation.values()]), 1e-5, 1e-6
        )


@pytest.mark.parametrize(
    ("task", "starts"), [("cheetah-run", 4), ("walker-walk", 4), ("reacher-easy", 12)]
)
def test_a_bank_replays_exactly_and_the_simulator_has_no_regret(tmp_path, task, starts):
    """Reacher's reward is sparse, so it needs more starts for one near its target."""
    task = open_task(task)
    shape = BankShape(
        starts=starts, candidates=6, horizon=20, steps=200, proposal="uniform", discount=0.9
    )
    built = build_bank(task, record(task, 4, 1, Behaviour(steps=200)), 1, shape)
    write_bank(tmp_path / "bank.npz", built)
    bank, replayed = read_bank(tmp_path / "bank.npz"), []
    assert np.ptp(bank.costs[..., -1], axis=1).any()
    for start, (episode, time) in enumerate(zip(*bank.starts, strict=True)):
        seed, restored = bank.episode_seeds[episode], task.start(bank.episode_seeds[episode])
        earned = []
        for sequence in bank.sequences[start, ::-1]:
            restored.restore(bank.snapshots[start])
            earned.insert(0, [restored.step(action) for action in sequence])
        replayed.append(-np.cumsum(earned * 0.9 ** np.arange(20)[None], axis=1))
        # The same cost without any restoring: play the episode up to the start, and go on.
        env = task.start(seed)
        actions = [*bank.recording.episodes.action[episode, :time], *bank.sequences[start, 2]]
        rewards = np.array([env.step(action) for action in actions])[time:]
        assert bank.costs[start, 2, -1] == pytest.approx(-rewards @ 0.9 ** np.arange(20), abs=1e-12)
    np.testing.assert_array_equal(replayed, bank.costs)
    resampling = Resampling.of(bank.starts.episode, 1000, 0)
    result = regret_on_bank(bank.costs, np.float32(replayed), resampling)
    assert result.metrics["regret"] == (0, 0, 0)
    assert result.metrics["random_regret"].value > 0
    assert [flag.code for flag in result.flags] == ["zero_regret"]


def test_sequence_values_stop_at_termination(data):
    agent = read_weights(data / "tdmpc2/episodic.pt")
    rng = np.random.default_rng(0)
    actions, noise = (
        np.float32(rng.uniform(-1, 1, (3, 50, 6))),
        np.float32(rng.normal(size=(50, 6))),
    )
    compiled = jax.jit(tdmpc2.apply, static_argnums=(0, 1))

    def call(method, *arguments):
        return compiled(agent.config, method, agent.params, *arguments)

    start = call("encode", np.float32(rng.normal(size=17)))
    z, alive, expected = np.tile(start, (50, 1)), np.ones(50), 0
    last = agent.params["termination_head"]["dense_2"]
    middle = np.median(call("termination", call("step", z, actions[0])))
    last["bias"] = last["bias"] - np.log(middle / (1 - middle)) - 1e-4
    for t, action in enumerate(actions):
        expected += 0.9**t * alive * call("reward", z, action)
        z = call("step", z, action)
        alive = alive * (call("termination", z) <= 0.5)
    q = jax.jit(partial(tdmpc2.apply, agent.config, "q"), static_argnums=3)
    heads = [q(agent.params, z, call("policy", z, noise), k) for k in (0, 1)]
    value_each = jax.jit(partial(planner.sequence_values, agent.config))
    found = value_each(agent.params, start, actions, noise, 0.9)
    assert alive.mean() < 0.6
    np.testing.assert_allclose(
        found, expected + 0.9**3 * alive * np.mean(heads, 0), rtol=1e-4, atol=1e-4
    )


def test_the_planner_runs_the_cheetah(best, sample):
    light = planner.MPPI(candidates=64, from_policy=8, elites=8, iterations=4)
    config, checkpoint = read_weights(best).config, BuiltInLoader().load(best)
    agent = make_agent("light", config, checkpoint, acting_in("cheetah-run"), light)
    played = record(open_task("cheetah-run"), 2, 0, Behaviour(agent=agent, steps=120))
    earned = played.episodes.reward.sum(1).mean()
    upstream = np.load(sample / "episodes.npz")["reward"][-4:, :120].sum(1).mean()
    assert earned > 0.6 * upstream


def test_a_multitask_planner_masks_its_actions(data):
    loader = BuiltInLoader(task="reacher-easy")
    agent = loader.agent(data / "tdmpc2/mt80_old.pt", acting_in("reacher-easy"))
    keys = jax.random.key(0)[None]
    action, memory = agent.act(agent.params, agent.init(1), Seen(np.ones((1, 6), "f")), keys, 0)
    assert action.shape == (1, 2)
    assert action.all()
    assert not memory.mean[..., 2:].any()


def test_a_pixel_policy_sees_the_frames_that_are_stored(data, tmp_path, renderer, monkeypatch):
    # The fixture has tried the renderer, and each further trial would start a process.
    monkeypatch.setattr("opf_jax.simulation.play.working_renderer", lambda *_: renderer)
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
    episodes, weights = opf.load_episodes(tmp_path / "x.npz"), read_weights(checkpoint)
    frames, (seed,) = np.asarray(episodes.pixels), episode_seeds(0, 1)
    assert frames.std() > 10

    @jax.jit
    def act(params, stack, t):
        latent = tdmpc2.apply(weights.config, "encode", params, stack)
        noise = jax.random.normal(jax.random.fold_in(jax.random.key(np.uint32(seed)), t), (6,))
        return tdmpc2.apply(weights.config, "policy", params, latent, noise)

    for t, stack in ((1, [0, 0, 1]), (3, [1, 2, 3])):
        expected = act(weights.params, frames[0, stack], t)
        np.testing.assert_allclose(episodes.action[0, t], expected, atol=1e-5)


def test_a_missing_renderer_names_its_package(monkeypatch):
    monkeypatch.setattr(defaults, "RENDERERS", {"disable": "apt-get install libosmesa6"})
    with pytest.raises(opf.InputError, match="apt-get install libosmesa6"):
        working_renderer(open_task("cheetah-run"), Camera())


def test_outside_linux_mujoco_chooses_the_renderer(monkeypatch, renderer):
    monkeypatch.setattr(defaults.platform, "system", lambda: "Darwin")
    monkeypatch.setenv("MUJOCO_GL", renderer)  # No other system's default works here.
    task = open_task("cheetah-run")
    assert working_renderer(task, Camera()) == defaults.MUJOCOS_CHOICE
    with pytest.raises(opf.InputError, match="only on Linux"):
        working_renderer(task, Camera(renderer="egl"))


def test_the_command_line_leaves_the_users_renderer_alone(tmp_path):
    code = """
import os, sys
from opf_jax.cli import main
main(sys.argv[1:], standalone_mode=False)
print(os.environ["MUJOCO_GL"])
"""
    command = [sys.executable, "-c", code, "collect", "--task", "cheetah-run", "--steps", "1"]
    command += ["--num-episodes", "1", "--out", tmp_path / "x.npz"]
    printed = subprocess.check_output(command, env=os.environ | {"MUJOCO_GL": "egl"}, text=True)
    assert printed.splitlines()[-1] == "egl"


def test_a_model_that_cannot_play_is_told_what_to_drop(data, tmp_path):
    with pytest.raises(opf.InputError, match=r"cannot play for rewards. With --goal-offset"):
        opf.collect("cheetah-run", tmp_path / "x.npz", policy=data / "lewm/a_hub")


def test_unknown_tasks_and_misfit_policies_are_refused(best, tmp_path):
    with pytest.raises(opf.InputError, match="cheetah-run"):
        opf.collect("cheetah-jump", tmp_path / "x.npz")
    with pytest.raises(opf.InputError, match=r"\(17, 6\), but walker-walk has \(24, 6\)"):
        opf.collect("walker-walk", tmp_path / "x.npz", policy=best, num_episodes=1)
