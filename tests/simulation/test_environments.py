"""A user's Gymnasium environment: its faults, its quirks, its closing and its endless episodes."""

import json
import threading

import numpy as np
import pytest

import opf_jax
from opf_jax.agents.agent import Agent
from opf_jax.errors import CodeFault, InputError
from opf_jax.simulation.banks import BankShape, build_bank
from opf_jax.simulation.play import Behaviour, play, record
from opf_jax.simulation.registry import open_task
from opf_jax.simulation.simulator import Camera

gymnasium = pytest.importorskip("gymnasium")

DRIFT = """
import multiprocessing, os, sys
from pathlib import Path
import gymnasium
import numpy as np

IN_WORKER = multiprocessing.parent_process() is not None

def note(event):
    with Path(__file__).with_name("events").open("a") as events:
        print(event, file=events)

class Drift(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Box(-0.3, 0.3, (1,), np.float64)
    render_mode = "rgb_array"

    def __init__(self):
        note("made")

    def reset(self, seed=None, options=None):
        self.place, self.time = np.zeros(1), 0
        return self.place, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.place, self.time = self.place + action, self.time + 1
        return self.place, 1.0, False, self.time == 6, {}

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)

    def close(self):
        note("closed")

def make():
    return Drift()
"""
STEP_RESULT = "return self.place, 1.0, False, self.time == 6, {}"
SHAPE = BankShape(starts=1, candidates=3, horizon=2, steps=6, proposal="uniform", discount=1.0)


@pytest.fixture
def drift(tmp_path):
    """Write the environment with one piece of its code replaced, and return its task's name."""

    def write(old="", new=""):
        assert old in DRIFT
        (tmp_path / "drift.py").write_text(DRIFT.replace(old, new))
        return f"gym:{tmp_path / 'drift.py'}:make"

    return write


def pushing(frame_size=None):
    """A behaviour that always asks for more than the highest action."""

    def act(params, memory, seen, keys, step):
        return np.ones((len(keys), 1)), memory

    agent = Agent("pusher", None, lambda count: None, act, frame_size)
    return Behaviour(agent=agent, steps=6)


def bank_of(name):
    task = open_task(name)
    return build_bank(task, record(task, 1, 0, Behaviour(steps=6)), 0, SHAPE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (STEP_RESULT, "1 / 0", "`step` raised ZeroDivisionError"),
        (STEP_RESULT, "sys.exit(0)", "`step` tried to exit"),
        ("return self.place, {}", "{}['x']", "`reset` raised KeyError"),
        ('note("closed")', "1 / 0", "`close` raised ZeroDivisionError"),
        ("def make", "sys.exit(0)\ndef make", "making the environment tried to exit"),
        ("False, self.time == 6", "False", "returned four values"),
        ("return self.place, {}", "return np.zeros(2)", "must return (observation, info)"),
        ("1.0, False", "[1, 2], False", "the reward [1, 2], which is not one number"),
        ("1.0, False", "None, False", "the reward None"),
        ("self.place, 1.0", "self.place[None], 1.0", "shape changed from (1,) to (1, 1)"),
    ],
)
def test_a_fault_gets_one_message(opf, drift, tmp_path, old, new, message):
    printed = opf("collect", "--task", drift(old, new), "--out", tmp_path / "x.npz", code=2)
    *traceback, last = printed.stderr.splitlines()
    assert message in last
    assert not traceback or "drift.py" in traceback[1]


def test_the_old_step_is_named_behind_a_wrapper(drift):
    task = open_task(drift("False, self.time == 6", "False"))
    wrapped = open_task("gym:wrapped", lambda: gymnasium.wrappers.TimeLimit(task.maker(), 5))
    with pytest.raises(InputError, match="returned four values"):
        record(wrapped, 1, 0, Behaviour(steps=2))


def test_faults_in_workers_keep_their_cause(drift):
    with pytest.raises(CodeFault, match="`step` raised ZeroDivisionError") as caught:
        bank_of(drift("1.0, False", "1 / (not IN_WORKER), False"))
    assert "drift.py" in caught.value.traceback


def test_a_worker_that_dies_gets_one_message(drift):
    with pytest.raises(InputError, match="worker process died"):
        bank_of(drift("1.0, False", "IN_WORKER and os._exit(1), False"))


def test_a_fault_in_render_keeps_its_traceback(drift):
    task = open_task(drift("return np.zeros((4, 4, 3), np.uint8)", "1 / 0"))
    with pytest.raises(CodeFault, match="`render` raised ZeroDivisionError") as caught:
        record(task, 1, 0, Behaviour(steps=1), Camera(4, renderer="osmesa"))
    assert "drift.py" in caught.value.traceback


def test_a_factory_that_cannot_reach_a_worker_is_refused():
    lock = threading.Lock()
    task = open_task("gym:locked", lambda: lock and gymnasium.make("CartPole-v1"))
    with pytest.raises(InputError, match="cannot be sent to a worker"):
        build_bank(task, record(task, 1, 0, Behaviour(steps=6)), 0, SHAPE)


def test_prints_stay_out_of_the_json(opf, drift, tmp_path):
    name = drift("1.0, False", "print('hello') or 1.0, False")
    printed = opf("collect", "--task", name, "--out", tmp_path / "x.npz", "--json")
    assert json.loads(printed.stdout)["return"] == 6
    assert "hello" in printed.stderr


def test_rewards_in_arrays_and_bounds_that_float32_widens(drift):
    assert float(np.float32(0.3)) > 0.3
    task = open_task(drift("1.0, False", "10 * action, np.zeros(1, bool)"))
    recording = record(task, 1, 0, pushing())
    np.testing.assert_allclose(recording.episodes.reward, [[3] * 6])
    bank = build_bank(task, recording, 0, SHAPE)
    np.testing.assert_allclose(bank.costs, -10 * bank.sequences[..., 0].cumsum(-1), atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.wrappers.RecordEpisodeStatistics])
def test_a_factory_must_make_a_new_environment(wrap, tmp_path):
    env = gymnasium.make("CartPole-v1")
    with pytest.raises(InputError, match="returns the same environment each time"):
        opf_jax.collect(lambda: wrap(env), tmp_path / "x.npz")


def test_every_environment_is_closed(drift, tmp_path):
    task = open_task(drift())
    recording = record(task, 2, 0, pushing(frame_size=4), Camera(4, renderer="osmesa"))
    build_bank(task, recording, 0, SHAPE)
    task.start(0)  # This one is only dropped.
    events = (tmp_path / "events").read_text().split()
    assert events.count("closed") == events.count("made") > 10


def test_episodes_that_had_not_ended_are_flagged(drift):
    task = open_task(drift())
    (flag,) = record(task, 2, 0, Behaviour(steps=5)).flags
    assert flag.code == "episodes_cut"
    assert "after 5 steps" in flag.message
    assert [played.flags for _, played in play(task, [0], Behaviour(steps=5))] == [(flag,)]
    assert record(task, 2, 0, Behaviour(steps=6)).flags == ()
    assert record(open_task("gym:Pendulum-v1"), 1, 0, Behaviour(steps=5)).flags == ()
