"""Problems and their truth, held against the room's own equations."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest

import opf_jax as opf
from opf_jax.agents.agent import Spec
from opf_jax.goals.truth import entry_indices
from opf_jax.jobs.goals import GoalEnv, truth_of
from opf_jax.jobs.play import PlayEnv
from opf_jax.options import Options

room = pytest.importorskip("tests.goals.room")
GOALS = {"goal_offset": 6, "goal_radius": 0.1, "goal_entries": "0:2"}


def goal_env(task=room.make, **keywords):
    options = Options.of("collect", task=task, **GOALS | keywords)
    return GoalEnv.on(PlayEnv.of([], options, "to play"))


def problems_of(env, count):
    return [env.problems.found[seed] for seed in env.seeds(count)]


def test_each_goal_can_be_reached_in_time_and_not_by_drifting():
    env = goal_env(partial(room.make, wind=0.02))
    for problem in problems_of(env, 30):
        start, goal = problem.start[:2], problem.goal[:2]
        assert problem.goal[2] - problem.start[2] == 6
        assert problem.start[2] + 12 <= 30
        drifted = start + 0.02 * np.arange(13)[:, None]
        assert np.linalg.norm(drifted - goal, axis=1).min() > 0.1
        with closing(problem.begin(env.task)) as attempt:
            np.testing.assert_array_equal(attempt.observe(), problem.start)
            rewards = []
            while not attempt.has_ended:
                rewards.append(attempt.step(((goal - start) / 6 - 0.02) / room.SPEED))
        assert rewards == [0] * (len(rewards) - 1) + [1]
        assert len(rewards) <= 6


def test_problems_follow_the_seed_and_not_how_many_are_asked_for():
    def goals(env, count):
        return [problem.goal.tolist() for problem in problems_of(env, count)]

    stepwise = goal_env()
    few = goals(stepwise, 3)
    assert goals(stepwise, 20) == goals(goal_env(plan_candidates=9), 20)
    assert few == goals(stepwise, 20)[:3] != goals(goal_env(seed=1), 3)


def test_random_actions_succeed_as_often_as_a_random_walk():
    """They would succeed more often if they drew the numbers that led to the goals."""
    env = goal_env(goal_offset=2, steps=4)
    offsets = np.array([(x.goal - x.start)[:2] for x in problems_of(env, 300)])
    walks = room.SPEED * np.random.default_rng(0).uniform(-1, 1, (200, 4, 1, 2)).cumsum(1)
    expected = (np.linalg.norm(walks - offsets, axis=-1).min(1) <= 0.1).mean()
    assert np.mean(env.random_returns(300)) == pytest.approx(expected, abs=0.07)


def test_collected_attempts_end_at_their_first_success(opf, tmp_path):
    arguments = ["--task", f"gym:{room.__file__}:make", "--out", tmp_path / "x.npz"]
    arguments += ["--goal-offset", 6, "--goal-distance", f"{room.__file__}:along_x"]
    printed = opf("collect", *arguments).stdout
    stored, env = np.load(tmp_path / "x.npz"), goal_env(goal_entries="0", goal_radius=0.05)
    for index, problem in enumerate(problems_of(env, 20)):
        length = stored["length"][index]
        is_near = abs(stored["obs"][index, 1 : length + 1, 0] - problem.goal[0]) < 0.05
        assert stored["reward"][index, :length].tolist() == is_near.tolist()
        assert not is_near[:-1].any() and (is_near[-1] or length == 12)
    assert 0 < stored["reward"].sum() < 20
    assert f"Success rate {stored['reward'].sum() / 20:.0%} (95% interval" in printed


def test_attempts_that_the_environment_ends_are_counted(tmp_path):
    task = partial(room.make, wall=0.3)
    result = opf.collect(task, tmp_path / "x.npz", num_episodes=60, **GOALS)
    stored = np.load(tmp_path / "x.npz")
    ended = np.sum((stored["length"] < 12) & (stored["reward"].sum(1) == 0))
    (flag,) = result["flags"]
    assert ended and flag["message"].startswith(f"The environment ended {ended} of the 60")


def test_entries_go_by_index_range_or_name():
    obs = {"speed": np.zeros(2), "image": np.zeros((4, 4, 3), np.uint8), "place": np.zeros(3)}
    spec = Spec("gym:x", obs, np.array(0), np.array(1), 1)
    assert entry_indices(spec, []).tolist() == [0, 1, 2, 3, 4]
    assert entry_indices(spec, ["speed", "0:2", "1"]).tolist() == [0, 1, 3, 4]
    cheetah = spec._replace(task="cheetah-run", obs=np.zeros(17))
    assert entry_indices(cheetah, ["velocity"]).tolist() == list(range(8, 17))
    for wrong in ("5", "-1", "3:2", "0:6", "image", ""):
        with pytest.raises(opf.InputError, match=r"from 0 to 4 .* place, speed"):
            entry_indices(spec, [wrong])
    with pytest.raises(opf.InputError, match="only images"):
        entry_indices(spec._replace(obs=obs["image"]), [])
    truth = truth_of(Options(goal_offset=1, goal_entries=[0, 3]), spec, tests_success=False)
    assert truth.distance(obs, {"speed": np.array([3, 9]), "place": np.array([4, 9, 9])}) == 5


OWN = {"goal_entries": None}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"goal_radius": None}, "Give --goal-radius"),
        ({"goal_offset": None}, "--goal-radius needs --goal-offset"),
        ({"goal_offset": 16}, "does not fit into episodes of 30 steps. Lower it."),
        ({"goal_radius": 9}, "doing nothing reaches their goals"),
        ({"task": partial(room.make, wall=-9)}, "they end within 12 steps"),
        ({"task": partial(room.make, follows_seed=False)}, "does not repeat an episode"),
        ({"goal_distance": room.along_x}, "takes the place of --goal-entries"),
        (OWN | {"goal_distance": room.along_x}, "drop --goal-radius"),
        (OWN | {"goal_distance": "along_x"}, "FILE.py:FUNCTION"),
        (OWN | {"goal_distance": lambda obs, goal: True}, "must return a distance"),
        (OWN | {"goal_distance": lambda obs, goal: obs - goal}, "must return a distance"),
        (OWN | {"goal_distance": lambda obs, goal: np.nan}, "to its goal is nan"),
        (OWN | {"goal_distance": lambda obs, goal: obs["x"]}, "raised IndexError"),
    ],
)
def test_goals_that_make_no_sense_are_refused(keywords, message):
    with pytest.raises(opf.InputError, match=message):
        goal_env(**keywords)
