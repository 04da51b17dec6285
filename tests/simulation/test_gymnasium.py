"""Gymnasium's tasks: playing, replaying and banks, against the environments themselves."""

import numpy as np
import pytest

import opf_jax as opf
from opf_jax.data.bank import read_bank, write_bank
from opf_jax.data.episodes import read_recording
from opf_jax.simulation.banks import BankShape, build_bank
from opf_jax.simulation.play import Behaviour, record
from opf_jax.simulation.registry import open_task
from opf_jax.simulation.simulator import episode_seeds
from tests.helpers import codes, messages, values

gymnasium = pytest.importorskip("gymnasium")


def replayed(name, seed, actions, repeat=1):
    """The observations and rewards of the plain environment, up to its end."""
    env = gymnasium.make(name)
    obs, rewards, is_over = [env.reset(seed=int(seed))[0]], [], False
    for action in actions:
        rewards.append(0)
        for _ in range(repeat):
            if not is_over:
                seen, reward, terminated, truncated, _ = env.step(action)
                rewards[-1] += reward
                is_over = terminated or truncated
        obs.append(seen)
    return np.array(obs), np.array(rewards, float), is_over


@pytest.mark.parametrize(("name", "repeat"), [("CartPole-v1", 1), ("Pendulum-v1", 3)])
def test_episodes_are_those_of_the_plain_environment(name, repeat, tmp_path):
    result = opf.collect(f"gym:{name}", tmp_path / "x.npz", num_episodes=3, action_repeat=repeat)
    recording = read_recording(tmp_path / "x.npz")
    episodes = recording.episodes
    for index, (seed, steps) in enumerate(zip(episode_seeds(0, 3), episodes.length, strict=True)):
        obs, rewards, is_over = replayed(name, seed, episodes.action[index, :steps], repeat)
        assert is_over
        np.testing.assert_array_equal(episodes.obs[index, : steps + 1], obs)
        assert result["returns"][index] == pytest.approx(rewards.sum())
    if name == "CartPole-v1":
        assert episodes.action.dtype.kind == "i"
        assert len(set(episodes.length)) > 1
    else:
        assert np.abs(episodes.action).max() > 1.9
        np.testing.assert_array_equal(recording.in_unit_range.episodes.action, episodes.action / 2)


def bank_of(task, steps=200):
    shape = BankShape(
        starts=8, candidates=6, horizon=12, steps=steps, proposal="perturbed", discount=0.9
    )
    return build_bank(task, record(task, 2, 0, Behaviour(steps=steps)), 0, shape)


@pytest.mark.parametrize(
    ("name", "can_be_copied"),
    [("CartPole-v1", True), ("Hopper-v5", True), ("LunarLander-v3", False)],
)
def test_true_costs_stop_at_the_end_whether_or_not_a_state_can_be_saved(
    name, can_be_copied, tmp_path, request
):
    if name == "CartPole-v1":
        request.getfixturevalue("two_processes")
    pytest.importorskip({"Hopper-v5": "imageio", "LunarLander-v3": "Box2D"}.get(name, "gymnasium"))
    task = open_task(f"gym:{name}")
    assert (task.start(0)._trusted_copy() is not None) == can_be_copied
    write_bank(tmp_path / "bank.npz", bank_of(task))
    bank = read_bank(tmp_path / "bank.npz")
    assert bank.dropped_starts == 0
    assert 0 < bank.has_ended[..., -1].mean() < 1
    for start, (episode, time) in enumerate(zip(*bank.starts, strict=True)):
        actions = [*bank.recording.episodes.action[episode, :time], *bank.sequences[start, -1]]
        _, rewards, is_over = replayed(name, bank.episode_seeds[episode], actions)
        assert bank.costs[start, -1, -1] == pytest.approx(-rewards[time:] @ 0.9 ** np.arange(12))
        assert bank.has_ended[start, -1, -1] == is_over


WALK = """
import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

class Walk(gymnasium.Env):
    observation_space = Dict(place=Box(-9, 9, (1,)), time=Discrete(1001))
    action_space = Discrete(3, start=-1)

    def __init__(self, edge, noisy_from=np.inf):
        self.edge, self.noisy_from = edge, noisy_from

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-1, 1, 1), 0
        return {"place": self.place, "time": self.time}, {}

    def step(self, action):
        self.time += 1
        unseeded = np.random.default_rng().normal() * (self.time > self.noisy_from)
        self.place = self.place + action + unseeded
        obs = {"place": self.place, "time": self.time}
        reward = action if self.edge == np.inf else 1.0
        return obs, reward, bool(abs(self.place[0]) > self.edge), False, {}

def ledge():
    return Walk(edge=3)

class Timed(Walk):
    def step(self, action):
        obs, reward, terminated, _, info = super().step(action)
        return obs, reward, terminated, self.time >= 12, info

def timed():
    return Timed(edge=np.inf)

def noisy_later():
    return Walk(edge=np.inf, noisy_from=30)

def noisy():
    return Walk(edge=np.inf, noisy_from=0)
"""
EXACT = {
    "encode": lambda edge, obs: obs["place"],
    "step": lambda edge, place, action: place + action,
    "reward": lambda edge, place, action, reached: 1.0,
}
WITHOUT_EDGE = EXACT | {"reward": lambda edge, place, action, reached: 1.0 * action}


@pytest.fixture
def walks(tmp_path):
    """The beginning of the names of some walks along a line."""
    (tmp_path / "walks.py").write_text(WALK)
    return f"gym:{tmp_path / 'walks.py'}"


def test_starts_that_do_not_reproduce_are_dropped_and_counted(walks, two_processes):
    options = {"model": opf.WorldModel(**WITHOUT_EDGE), "starts": 8, "candidates": 4, "steps": 60}
    result = opf.regret({"exact": 3.0}, task=f"{walks}:noisy_later", num_episodes=1, **options)
    dropped = result["settings"]["dropped_starts"]
    assert dropped in (4, 5)
    assert result["settings"]["starts"] == 8 - dropped
    assert messages(result, "dropped_starts").startswith(f"{dropped} of 8 starts")
    with pytest.raises(opf.InputError, match="does not repeat an episode"):
        opf.regret({"exact": 3.0}, task=f"{walks}:noisy", **options)


def test_regret_respects_ends_and_is_held_against_returns(walks, tmp_path, request):
    ending = opf.WorldModel(**EXACT, terminal=lambda edge, place: 1.0 * (abs(place[0]) > edge))
    edges, bank = {"exact": 3.0, "bold": 4.5, "timid": 1.5}, tmp_path / "bank.npz"
    (tmp_path / "returns.csv").write_text("name,return\nexact,9\nbold,2\ntimid,5\n")
    options = {"bank": bank, "candidates": 30, "returns": tmp_path / "returns.csv"}
    result = opf.regret(edges, model=ending, task=f"{walks}:ledge", **options)
    exact, bold, _ = result["models"]
    assert values(exact)["mse"] < 1e-10
    assert values(bold)["mse"] > 0.1
    assert "carry 100% of the mse" in messages(bold, "episode_ends")
    assert (exact["return"], result["spearman"]["rank_agreement"]["n"]) == (9, 3)
    (blind,) = opf.regret({"blind": 3.0}, model=opf.WorldModel(**EXACT), bank=bank)["models"]
    assert "no `terminal`" in messages(blind, "episode_ends")

    options = {"model": ending, "out": tmp_path / "out", "controls": False}
    results = opf.sweep(edges, bank, bank=bank, metric="rank_agreement", **options)
    assert results["shortlist"] == ["exact"]
    assert "1 is the true order" in results["verdict"]["certainty"][0]
    request.getfixturevalue("no_figures")
    assert opf.report(tmp_path / "out")["verdict"] == results["verdict"]


def test_no_candidate_runs_into_an_environments_own_time_limit(walks, tmp_path):
    options = {"task": f"{walks}:timed", "bank": tmp_path / "bank.npz"}
    options["model"] = opf.WorldModel(**WITHOUT_EDGE)
    result = opf.regret({"exact": 3.0}, starts=8, candidates=4, num_episodes=1, **options)
    assert values(result["models"][0])["mse"] < 1e-10
    assert read_bank(options["bank"]).starts.time.max() == 12 - 5
    assert "episode_ends" not in codes(result["models"][0])
    assert "If the environment has changed" in messages(
        opf.regret({"exact": 3.0}, **options), "bank_reused"
    )


def test_a_function_is_a_task_too(tmp_path):
    def short():
        return gymnasium.make("MountainCar-v0", max_episode_steps=7)

    result = opf.collect(short, tmp_path / "x.npz", num_episodes=2, steps=99, plan_horizon=3)
    assert (result["task"], result["returns"]) == ("gym:short()", [-7, -7])
    assert codes(result) == {"unused_option"}


def test_frames_are_drawn_up_to_each_end(tmp_path, two_processes):
    pytest.importorskip("pygame")
    opf.collect("gym:CartPole-v1", tmp_path / "x.npz", num_episodes=2, pixels=32)
    stored = np.load(tmp_path / "x.npz")
    assert (stored["pixels"].any((2, 3, 4)).sum(1) == stored["length"] + 1).all()


def test_a_model_of_unit_actions_acts_within_the_environments_bounds(data, tmp_path):
    pytest.importorskip("imageio")

    def played(reach):
        def hopper():
            return gymnasium.wrappers.RescaleAction(gymnasium.make("Hopper-v5"), -reach, reach)

        options = {"policy": data / "tdmpc2_jax/hopper", "num_episodes": 2, "steps": 5}
        assert opf.collect(hopper, tmp_path / "x.npz", **options)["policy"] == "step_600 (planner)"
        return opf.load_episodes(tmp_path / "x.npz")

    plain, wide = played(1.0), played(4.0)
    np.testing.assert_allclose(wide.action, 4 * plain.action, atol=1e-3)
    opf.export(data / "tdmpc2_jax/hopper", tmp_path / "x.npz", tmp_path / "wide.npz")
    opf.export(data / "tdmpc2_jax/hopper", plain, tmp_path / "plain.npz")
    predicted = [np.load(tmp_path / name)["predicted"] for name in ("wide.npz", "plain.npz")]
    np.testing.assert_allclose(*predicted, atol=1e-3)


def test_bad_tasks_are_refused_by_their_cause(walks, best, tmp_path):
    def unbounded():
        env = gymnasium.make("Pendulum-v1")
        env.action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
        return env

    cases = {
        "cannot be made.*Did you mean": "gym:CartPol-v1",
        "defines no function cliff": f"{walks}:cliff",
        "no such file": "gym:nowhere.py:make",
        "one gymnasium.Env, not a int": lambda: 3,
        "discrete or a bounded Box": unbounded,
        "must be a name, or a function": gymnasium.make("CartPole-v1"),
    }
    for message, task in cases.items():
        with pytest.raises(opf.InputError, match=message):
            opf.collect(task, tmp_path / "x.npz")
    with pytest.raises(opf.InputError, match="continuous actions are vectors"):
        opf.collect("gym:CartPole-v1", tmp_path / "x.npz", policy=best)


def test_a_file_never_names_code_to_run(walks, tmp_path):
    opf.collect(f"{walks}:ledge", tmp_path / "x.npz", num_episodes=4)
    options = {"model": opf.WorldModel(**EXACT), "out": tmp_path / "out", "race": 4}
    with pytest.raises(opf.InputError, match="Give --task"):
        opf.sweep({"exact": 3.0}, tmp_path / "x.npz", **options)
