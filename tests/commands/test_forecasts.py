"""Long work says once how long it will take. The clock here moves only when a test moves it."""

import shlex
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from opf_jax import progress
from opf_jax.agents.agent import Agent
from opf_jax.data.recording import Recording
from opf_jax.jobs import advice, devices
from opf_jax.jobs.cache import Cache, CachedResult
from opf_jax.jobs.play import PlayEnv
from opf_jax.kernel.episodes import Episodes
from opf_jax.options import Options
from opf_jax.progress import Progress, as_one
from tests import toy


def work(clock, bar, units, seconds):
    for _ in range(units):
        clock.now += seconds
        bar.update()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "monotonic", lambda: clock.now)
    return clock


@pytest.mark.parametrize(
    ("total", "expected"),
    [(22, ""), (23, "1 minute"), (203, "10 minutes"), (1803, "1.5 hours"), (60_003, "50 hours")],
)
def test_the_time_left_is_said_once_if_it_is_long(clock, capsys, total, expected):
    with Progress("scoring", total, advice="Be brief.") as bar:
        work(clock, bar, 20, seconds=3)
    line = f"Time left for scoring: about {expected}. Be brief.\n"
    assert capsys.readouterr() == ("", line if expected else "")


def test_neither_starting_nor_compiling_counts_as_work(clock, capsys):
    with Progress("scoring", 127) as bar:
        work(clock, bar, 1, seconds=500)
        jax.jit(lambda x: x).lower(1.0)
        work(clock, bar, 1, seconds=500)
        work(clock, bar, 5, seconds=1)
    assert capsys.readouterr().err == "Time left for scoring: about 2 minutes.\n"


def test_inner_work_forecasts_the_whole_within_its_first_steps(clock, capsys):
    with Progress("racing", 50) as race:
        race.skip(20)
        with race.doing(2), Progress("playing", 1000, advice="Plan less.") as steps:
            work(clock, steps, 6, seconds=1)
            # 30 episodes of 500 steps, at a second each
            line = "Time left for racing: about 4.2 hours. Plan less.\n"
            assert capsys.readouterr().err == line
            work(clock, steps, 994, seconds=1)
    assert not capsys.readouterr().err


def test_pieces_that_run_side_by_side_share_the_time(clock, capsys):
    with (
        Progress("scoring", 40) as sweep,
        sweep.doing(),
        Progress("first", 60) as first,
        Progress("second", 60),
    ):
        work(clock, first, 6, seconds=1)
    assert capsys.readouterr().err == "Time left for scoring: about 20 minutes.\n"


def test_a_first_piece_of_unknown_share_gives_a_lower_bound(clock, capsys):
    with as_one("exporting", advice=""):
        with Progress("encoding", 0, bound="at least") as encoding:
            for clock.now in range(1, 187):
                encoding.reach(2 * clock.now, 372)
        with Progress("predicting", 100) as predicting:
            work(clock, predicting, 100, seconds=1)
    assert capsys.readouterr().err == "Time left for exporting: at least 3 minutes.\n"


@pytest.mark.parametrize(
    ("is_users", "expected"), [(False, "about 7 minutes"), (True, "up to 27 minutes")]
)
def test_a_job_leaves_out_what_is_cached(clock, capsys, tmp_path, is_users, expected):
    def run(ref, cache, device):
        def compute():
            device.has_run.add(ref.name)
            clock.now += 60
            return CachedResult({"name": ref.name})

        return cache.cached("scoring", {"name": ref.name}, compute).json["name"]

    loader = SimpleNamespace(runs_users_code=is_users)
    refs = [SimpleNamespace(name=str(number), loader=loader) for number in range(30)]
    job, cache = devices.Job("scoring", run, runs_users_code=True), Cache(tmp_path)
    devices.run_here(job, refs[10:], cache)
    capsys.readouterr()
    assert devices.run_here(job, refs, cache) == [ref.name for ref in refs]
    assert capsys.readouterr().err == f"Time left for scoring: {expected}.\n"


@pytest.mark.parametrize(("can_end_early", "bound"), [(False, "about"), (True, "up to")])
def test_playing_counts_every_step(clock, capsys, monkeypatch, can_end_early, bound):
    def act(params, memory, seen, keys, step):
        clock.now += 3 * len(keys)
        return np.zeros_like(seen.obs), memory

    monkeypatch.setattr(toy.Puck, "can_end_early", can_end_early)
    play_env = PlayEnv(toy.PuckTask(), Options.of("collect", steps=13))
    play_env.record(Agent("slow", None, lambda count: None, act), 4)
    assert capsys.readouterr().err == (
        f"Time left for playing: {bound} 2 minutes. To shorten it, use a lower --num-episodes or a"
        " lower --steps.\n"
    )


def options_in(advice):
    return [word.rstrip(",.") for word in shlex.split(advice) if word.startswith("--")]


SIZES = ["--plan-candidates", "--plan-iterations"]


@pytest.mark.parametrize(
    ("command", "given", "agent", "expected"),
    [
        ("sweep", {}, {"plans": True, "has_policy": True}, ["--no-planner", *SIZES, "--precision"]),
        ("sweep", {"model": "adapter.py"}, {"plans": True}, SIZES),
        ("sweep", {"plan_candidates": 8, "precision": "bfloat16"}, {"plans": True}, SIZES[1:]),
        ("sweep", {"planner": False}, {"has_policy": True}, []),
        ("score", {}, {}, ["--num-episodes"]),
        ("regret", {}, {}, ["--num-episodes", "--steps"]),
    ],
)
def test_advice_on_playing_fits_the_agent_and_the_command(
    monkeypatch, command, given, agent, expected
):
    monkeypatch.setattr(advice, "gains_from", lambda _: True)
    play_env = PlayEnv(toy.PuckTask(), Options.of(command, **given))
    behaviour = play_env.behaviour(Agent("agent", None, None, None, **agent))
    assert options_in(behaviour.advice) == expected


@pytest.mark.parametrize(
    ("command", "given", "obs_shape", "expected"),
    [
        ("score", {}, (40, 3, 2), ["--stride", "--max-episodes", "--no-controls"]),
        ("score", {}, (40, 3, 4, 4, 3), ["--max-episodes"]),
        ("score", {"stride": 2}, (20, 3, 2), ["--no-controls"]),
        ("sweep", {"metric": "logged_reward_error"}, (20, 3, 2), ["--screen", "--stride"]),
        ("export", {}, (20, 3, 2), ["--stride"]),
    ],
)
def test_advice_on_scoring_fits_the_data_and_the_command(
    monkeypatch, command, given, obs_shape, expected
):
    monkeypatch.setattr(advice, "gains_from", lambda _: False)
    episodes = Episodes(np.zeros(obs_shape), None)
    recording = Recording(episodes=episodes, name="zeros", numbers=range(obs_shape[0]))
    options = Options.of(command, episodes="zeros.npz", **given)
    assert options_in(advice.scoring_advice(options, recording, can_screen=True)) == expected
