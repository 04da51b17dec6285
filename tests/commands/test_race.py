"""Races: with the user's own `play`, and at the end of a sweep."""

import json
from collections import Counter

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opf_jax
from opf_jax import progress
from opf_jax.agents.agent import Acting, Seen, Spec
from opf_jax.agents.player import model_agent
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.jobs import race
from opf_jax.kernel.choices import PlanSizes
from opf_jax.render.tables.scores import ranking_table
from opf_jax.simulation.registry import SIMULATORS
from tests import toy
from tests.helpers import codes, compilations, messages


@given(st.integers(1, 120), st.integers(2, 400), st.integers(0, 99))
def test_a_race_keeps_its_budget_and_its_starts_apart(count, budget, seed):
    rng = np.random.default_rng(seed)
    skill, luck, calls = rng.normal(size=count), 100 * rng.normal(size=budget), []

    def play(name, start):
        calls.append((name, start))
        return skill[name] + luck[start]

    result = opf_jax.race(range(count), play, episodes=budget)
    assert budget - 1 <= len(set(calls)) == len(calls) == result["episodes"] <= budget
    entrants = {name for name, _ in calls}
    assert entrants == set(range(len(entrants)))
    # The luck of a start is the same for all, so only shared starts can find the best.
    assert result["pick"] == skill[: len(entrants)].argmax()
    last_shared = max((start for name, start in calls if name != result["pick"]), default=-1)
    fresh = [play(*call) for call in list(calls) if call[1] > last_shared]
    assert result["confirming_returns"] == pytest.approx(fresh)
    assert result["optimistic"] == (not fresh)
    assert result["optimistic"] == ("optimistic" in result["sentences"][1])
    if fresh:
        assert result["return"] == pytest.approx(np.mean(fresh))


def test_each_round_drops_the_worse_half_and_ties_keep_their_order():
    calls = Counter()

    def play(name, start):
        calls[name] += 1
        return name in "gh"

    result = opf_jax.race(list("abcdefgh"), play, episodes=57)
    assert [entrant["name"] for entrant in result["entrants"]] == list("ghabcdef")
    assert calls == dict.fromkeys("cdef", 2) | {"a": 6, "b": 6, "h": 14, "g": 14 + 9}
    assert result["sentences"][0].startswith("Deploy g. It shared first place in a race")


@pytest.mark.parametrize(
    ("names", "earned", "episodes", "message"),
    [
        (["a", "a"], 1, 9, "distinct names"),
        ("ab", 1, 9, "distinct names"),
        (["a", "b"], np.nan, 9, r"play\('a', 0\) gave nan"),
        (["a", "b"], None, 9, "not a finite return"),
        (["a", "b"], 1, 1, "at least 2 episodes"),
    ],
)
def test_bad_races_are_refused(names, earned, episodes, message):
    with pytest.raises(opf_jax.InputError, match=message):
        opf_jax.race(names, lambda name, start: earned, episodes=episodes)


@pytest.mark.parametrize("program", ["jit(_plan)", "jit(_act_in_batch)"])
def test_a_planner_compiles_once_for_any_number_of_episodes(best, program):
    sizes = PlanSizes(horizon=1, candidates=23, iterations=1)  # No other test compiles these.
    if program == "jit(_plan)":
        acting, params = Acting(toy.Puck.spec, 2, sizes=sizes), {"drag": 0.9, "push": 0.1}
        agent = model_agent("puck", toy.MODEL, params, acting, discount=0.9, frame_size=None)
    else:
        spec = Spec("cheetah-run", np.zeros(17, np.float32), -np.ones(6), np.ones(6), 2)
        agent = BuiltInLoader().agent(best, acting := Acting(spec, 2, sizes=sizes))
    obs = np.random.default_rng(0).normal(size=(3, len(acting.spec.obs))).astype(np.float32)
    keys = jax.random.split(jax.random.key(0), 3)

    def second_actions(count):
        seen = Seen(obs[:count])
        actions, memory = agent.act(agent.params, agent.init(count), seen, keys[:count], 0)
        seen = seen._replace(last_action=actions)
        return agent.act(agent.params, memory, seen, keys[:count], 1)[0]

    with compilations() as compiled:
        of_one, of_three = second_actions(1), second_actions(3)
    assert compiled.count(program) == 1
    np.testing.assert_array_equal(of_one, of_three[:1])
    assert len(np.unique(of_three, axis=0)) == 3


ADAPTER = """
from tests.toy import MODEL as model
"""
PUSHES = {"exact": 0.1, "strong": 1.5, "backwards": -0.1, "mad": 40.0}


class TestInASweep:
    @pytest.fixture
    def sweep(self, opf, tmp_path, no_figures):
        (tmp_path / "run").mkdir()
        for name, push in PUSHES.items():
            np.savez(tmp_path / f"run/{name}.npz", drag=np.float32(0.9), push=np.float32(push))
        (tmp_path / "adapter.py").write_text(ADAPTER)
        options = ("--model", tmp_path / "adapter.py", "--task", "puck", "--out", tmp_path / "out")
        options += ("--plan-horizon", 2, "--plan-candidates", 32, "--no-controls", "--json")
        SIMULATORS.insert(0, toy.find_task)
        yield lambda *more: json.loads(opf("sweep", tmp_path / "run", *options, *more).stdout)
        SIMULATORS.pop(0)

    @pytest.fixture
    def played(self, monkeypatch):
        """List the finished episodes. Once it holds "stop", the next one is never finished."""
        episodes, play = [], race.play

        def spy(*arguments):
            for episode in play(*arguments):
                if episodes.count("stop") and len(episodes) > 5:
                    raise OSError("the disk is full")
                yield episode
                episodes.append(episode[0])

        monkeypatch.setattr(race, "play", spy)
        return episodes

    def test_it_leads_with_the_pick_resumes_and_grows(self, opf, sweep, played, tmp_path):
        played.append("stop")
        with pytest.raises(AssertionError, match="disk is full"):
            sweep("--race", 19)
        played.clear()
        results = sweep("--race", 19)
        assert len(played) == 19 - 5
        assert results["pick"] == results["race"]["pick"] == "exact.npz"
        assert results["verdict"]["keep"][0].startswith("Deploy exact.npz.")
        assert "random_episodes" in codes(results)
        assert "spearman" not in results
        assert not any("return" in row for row in results["checkpoints"])
        page = (tmp_path / "out/report.html").read_text()
        assert page.index("Deploy exact.npz") < page.index("The race") < page.index("Ranking")
        assert opf_jax.report(tmp_path / "out") == results

        played.clear()
        assert sweep("--race", 19) == results
        assert not played
        larger = sweep("--race", 38)
        assert len(played) == 38 - 19
        first_returns = results["race"]["entrants"][0]["returns"]
        assert larger["race"]["entrants"][0]["returns"][: len(first_returns)] == first_returns

    def test_a_long_one_says_so_once(self, sweep, monkeypatch):
        steps, lines, step = [], [], toy.Puck.step
        monkeypatch.setattr(toy.Puck, "step", lambda *args: steps.append(1) or step(*args))
        monkeypatch.setattr(progress, "monotonic", lambda: 3 * len(steps))
        monkeypatch.setattr(progress.tqdm, "write", lambda line, file: lines.append(line))
        sweep("--race", 19)
        # Of 19 episodes of 20 steps, only the first few steps have been played.
        assert [line for line in lines if "racing" in line] == [
            "Time left for racing: about 19 minutes. To shorten it, use --plan-iterations 2."
        ]

    def test_after_it_the_predictions_do_not_say_what_to_keep(self, sweep, tmp_path):
        results = sweep("--race", 19)
        said = " ".join(results["verdict"]["certainty"])
        assert "The best predictions come from exact.npz" in said
        assert "keep" not in said.lower()
        assert "keep" not in ranking_table(results).header
        del results["race"]
        assert "keep" in ranking_table(results).header

    def test_one_that_cannot_play_drops_out(self, sweep, tmp_path):
        np.savez(tmp_path / "run/broken.npz", drag=np.float32(np.nan), push=np.float32(0.1))
        results = sweep("--race", 38)
        assert "broken.npz could not play" in messages(results, "did_not_race")
        assert len(results["race"]["entrants"]) == 4

    def test_returns_of_the_leaders_alone_judge_no_metric(self, sweep, tmp_path):
        first, second, _, last = sweep("--race", 2)["ranking"]
        of_leaders = opf_jax.report(tmp_path / "out", returns={first: 2, second: 1})
        assert "leaders_only" in codes(of_leaders)
        assert "leaders_only" not in codes(
            opf_jax.report(tmp_path / "out", returns={first: 2, last: 1})
        )
