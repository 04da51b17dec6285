"""Races and played returns with a user's own adapter and environment."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import opf_jax
from opf_jax.jobs import play
from opf_jax.jobs import race as race_job
from opf_jax.jobs.returns import length_flags
from tests.helpers import codes, messages
from tests.own.linear_run import ADAPTER, ENV, race, save, write

gymnasium = pytest.importorskip("gymnasium")


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    write("adapter.py", ADAPTER)
    write("env.py", ENV)
    save("exact", gain=0.8, k=0.9)  # Only this policy reaches the origin.
    save("timid", gain=0.9, k=0.3)


def test_copies_have_the_same_policy_too():
    save("twin", gain=0.8, k=0.9)
    save("asleep", gain=0.8, k=0)
    results = race(race=24)
    assert messages(results, "copies").endswith(": twin.npz of exact.npz.")
    assert (results["pick"], len(results["race"]["entrants"])) == ("exact.npz", 3)


@pytest.mark.parametrize("edited", ["env.py", "rewards.py"])
def test_an_edit_that_random_actions_would_miss_is_noticed(edited):
    write("rewards.py", "BONUS = 0")
    write("env.py", ENV.replace("Env()", "Env(BONUS)"), "from rewards import BONUS")
    assert race()["pick"] == "exact.npz"
    write(edited, Path(edited).read_text(), "BONUS = -100")
    assert race()["pick"] == "timid.npz"
    assert race() == race("fresh")


def test_so_is_another_argument_in_a_function_that_makes_environments():
    env = runpy.run_path("env.py")["Env"]

    def pick(bonus):
        return race(task=lambda: gymnasium.wrappers.TimeLimit(env(bonus), 8))["pick"]

    assert [pick(0), pick(-100)] == ["exact.npz", "timid.npz"]


def test_a_policy_follows_the_global_that_its_load_has_set():
    write(
        "adapter.py",
        ADAPTER.replace('-p["k"] * z', "-K * z"),
        """
        def load(path):
            global K
            weights = opf.load_weights(path)
            K = float(weights.pop("k"))
            return weights
        """,
    )
    through_a_global = race()["race"]
    write("adapter.py", ADAPTER)
    for found, expected in zip(
        through_a_global["entrants"], race("fresh")["race"]["entrants"], strict=True
    ):
        assert found["returns"] == pytest.approx(expected["returns"], rel=1e-5)


@pytest.mark.parametrize("turn", [2, 3])
def test_a_checkpoint_that_training_rewrites_drops_out(monkeypatch, turn):
    turns, play_starts = [], race_job._play_starts

    def rewriting(*arguments):
        turns.append(arguments)
        if len(turns) == turn:  # That is before its first turn, or after it has won.
            save("exact", gain=0.8, k=0)
        return play_starts(*arguments)

    monkeypatch.setattr(race_job, "_play_starts", rewriting)
    results = race()
    assert results["pick"] == "timid.npz"
    assert "exact.npz: it changed" in messages(results, "did_not_race")
    assert race() == race("fresh")


def test_a_failed_race_leaves_the_report_of_the_scores():
    write("env.py", ENV, "Env.reward = lambda self: 1 / 0")
    with pytest.raises(opf_jax.InputError, match=r"the race failed.*ZeroDivisionError"):
        race()
    results = json.loads(Path("out/results.json").read_text())
    assert (results["best"], "race" in results) == ("timid.npz", False)
    assert "ZeroDivisionError" in messages(results, "race_failed")
    assert "timid.npz" in Path("out/report.html").read_text()


@pytest.mark.parametrize("how", [{"race": 4}, {"race": None, "plan_episodes": 2}])
def test_steps_sets_the_limit_and_cut_episodes_are_flagged_also_on_a_rerun(how):
    ends_itself = ENV.replace("self.reward(), False, False", "1.0, False, self.t >= 12")
    write("env.py", ends_itself, "make = Env")

    def played(steps):
        results = race(steps=steps, **how)
        total = results["race"]["return"] if how["race"] else results["checkpoints"][0]["return"]
        return total, "episodes_cut" in codes(results)

    assert list(map(played, (5, 5, 12, 20))) == [(5, True), (5, True), (12, False), (12, False)]


def test_a_faulty_environment_is_refused_once_before_returns_are_measured():
    write("env.py", ENV, "Env.reward = lambda self: 1 / 0")
    with pytest.raises(opf_jax.InputError, match=r"^gym:env.py:make.*ZeroDivisionError"):
        race(race=None, plan_episodes=2)


def test_known_returns_of_longer_episodes_are_flagged():
    write("returns.csv", "name,return,episode_length\nexact,-9,50\ntimid,-20,50")
    flag = messages(race(returns="returns.csv"), "episode_length")
    assert "last 8 steps, and those of the known returns up to 50" in flag


@pytest.mark.parametrize(
    ("logged", "raced", "elsewhere", "is_flagged"),
    [
        ([100, 100], [100, 100], 0, False),
        ([200, 200], [100, 100], 0, False),  # The log counts the simulator's steps.
        ([50, 50], [100, 70], 0, True),
        ([20, 50], [100, 100], 0, False),  # Those episodes ended early.
        ([20, 500], [100, 70], 0, True),
        ([500, 500], [30, 70], 0, False),  # These did.
        ([], [100, 100], 500, True),
        ([], [100, 100], 40, False),
    ],
)
def test_when_lengths_show(logged, raced, elsewhere, is_flagged):
    header = "step,return,rollout/ep_len_mean" if logged else "step,return,loss"
    write("returns.csv", "\n".join([header, *(f"1,2,{length}" for length in logged or [3])]))
    assert bool(length_flags("returns.csv", raced, 100, 2, elsewhere)) == is_flagged


def test_collect_keeps_the_frames_that_its_policy_reads(monkeypatch):
    record, cameras = play.record, []

    def without_rendering(task, count, seed, behaviour, camera, advice):
        cameras.append(camera and camera.size)
        return record(task, count, seed, play.Behaviour(steps=2))

    monkeypatch.setattr(play, "record", without_rendering)
    for reads_pixels in (True, False):
        model = opf_jax.WorldModel(
            encode=lambda p, o: 1.0 * o.ravel()[:2],
            step=lambda p, z, a: z,
            policy=lambda p, z: z,
            reads_pixels=reads_pixels,
        )
        options = {"model": model, "resize": "area"}  # With a filter named, no frame is tried.
        opf_jax.collect("gym:env.py:make", "x.npz", policy={"w": np.ones(1)}, **options)
    assert cameras == [64, None]


def test_collect_does_not_write_over_its_environment():
    with pytest.raises(opf_jax.InputError, match="this is an input"):
        opf_jax.collect("gym:env.py:make", "env.py")
