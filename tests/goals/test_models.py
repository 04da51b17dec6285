"""Models that plan towards goals in a room, whose true equations are known."""

import csv
import shutil
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.agents.agent import Acting, Seen, Spec
from opf_jax.agents.player import model_agent
from opf_jax.agents.proposals import refitted, standardised_proposal
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.data.bank import read_bank
from opf_jax.kernel.choices import PlanSizes
from tests.helpers import codes, messages, values

room = pytest.importorskip("tests.goals.room")
GOALS = {"task": room.make, "goal_offset": 6, "goal_radius": 0.1, "goal_entries": "0,1"}
SMALL = {"starts": 12, "candidates": 20, "num_episodes": 6}
TWINS = {"mirrored": {"speed": np.float32(-0.1)}, "true": {"speed": np.float32(0.1)}}
FUNCTIONS = {
    "encode": lambda _, obs: obs[..., :2],
    "step": lambda params, place, action: place + params["speed"] * action,
}
MODEL = opf.WorldModel(**FUNCTIONS)
SLOW_TORCH = pytest.param("torch", marks=pytest.mark.example)


def twins_in(framework):
    if framework == "jax":
        return MODEL, TWINS
    torch = pytest.importorskip("torch")
    return opf.TorchWorldModel(**FUNCTIONS), jax.tree.map(torch.tensor, TWINS)


def by_name(rows):
    return {row["name"]: row for row in rows}


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    file = tmp_path_factory.mktemp("goals") / "bank.npz"
    opf.regret(TWINS, model=MODEL, bank=file, **GOALS, **SMALL)
    return file


@pytest.mark.parametrize("framework", ["jax", SLOW_TORCH])
def test_the_true_equations_reach_their_goals_and_a_mirrored_twin_fails(
    framework, bank, tmp_path, no_figures
):
    model, twins = twins_in(framework)
    sizes = {"plan_episodes": 16, "max_episodes": 4, "controls": False}
    result = opf.sweep(twins, model=model, out=tmp_path, bank=bank, **sizes, **GOALS)
    true, mirrored = map(by_name(result["checkpoints"]).get, ("true", "mirrored"))
    assert true["return"] >= 0.9 and mirrored["return"] <= 0.1 and result["random"]["return"] < 0.6
    assert true["return_ci"][0] < true["return"] and len(result["random"]["successes"]) == 16
    assert (
        values(true)["regret"] < 1e-6 < values(true)["random_regret"] < values(mirrored)["regret"]
    )
    assert not {"mse", "certified"} & set(values(true))
    assert "true has the highest success rate" in " ".join(result["verdict"]["keep"])
    with (tmp_path / "results.csv").open() as table:
        row = by_name(csv.DictReader(table))["true"]
    assert [float(row["return_low"]), float(row["return_high"])] == true["return_ci"]
    again = opf.report(tmp_path)
    assert (again["random"], again["verdict"]) == (result["random"], result["verdict"])


@pytest.mark.example
def test_a_race_pairs_its_players_and_is_saved_under_its_goals(tmp_path, no_figures):
    def race(out, **keywords):
        keywords = GOALS | {"race": 24, "max_episodes": 4} | keywords
        return opf.sweep(TWINS, model=MODEL, out=tmp_path / out, **keywords)

    first = race("a")
    assert (first["pick"], first["race"]["return"]) == ("true", 1)
    alone = opf.collect(out=tmp_path / "x.npz", num_episodes=14, **GOALS)
    assert first["race"]["random"]["successes"] == alone["returns"]
    assert opf.report(tmp_path / "a")["race"] == first["race"]
    hopeless = race("a", goal_radius=1e-5)
    assert hopeless["race"]["return"] == 0
    assert hopeless["verdict"]["next_steps"][0].startswith("No checkpoint reached any goal")


def test_all_that_decides_a_problem_is_in_the_key(tmp_path, monkeypatch):
    from opf_jax.jobs.goals import GoalEnv
    from opf_jax.jobs.models import Models, users_imports
    from opf_jax.jobs.play import PlayEnv
    from opf_jax.options import Options

    def key(policy=None, **keywords):
        model = replace(MODEL, policy=lambda params, _: 9 * params["speed"] * jnp.ones(2))
        task = {"task": f"gym:{room.__file__}:make"}
        options = Options.of("sweep", model=model, **GOALS | task | keywords)
        with users_imports(options):
            env = GoalEnv.on(PlayEnv.of([], options, ""), policy and Models(options).one(policy))
            if policy:
                for problem in env.problems.found.values():
                    moved = (problem.goal - problem.start)[:2]
                    assert moved == pytest.approx([5.4 * policy["speed"]] * 2, abs=1e-5)
            return str(env.key)

    file = tmp_path / "far.py"

    def with_function(axis):
        file.write_text(f"import os\ndef far(obs, goal): return abs(obs - goal)[{axis}]")
        return key(goal_entries=None, goal_distance=f"{file}:far")

    changes = [{"goal_offset": 5}, {"goal_radius": 0.2}, {"goal_entries": "0"}, {"steps": 20}]
    changes += [{"plan_execute": 2}, {"plan_elites": 2}, *({"policy": x} for x in TWINS.values())]
    keys = [key(), with_function(0), with_function(1), *(key(**change) for change in changes)]
    for axis in "01":
        monkeypatch.setenv("AXIS", axis)
        keys.append(with_function("int(os.environ['AXIS'])"))
    assert with_function(0) == keys[1]
    assert len(set(keys)) == len(keys) and key() == keys[0]


def test_a_banks_costs_are_the_distances_to_its_goals(bank):
    stored = read_bank(bank)
    places = stored.recording.episodes.obs[..., :2]
    start, goal = places[stored.starts], places[stored.starts.later(6)]
    reached = start[:, None, None] + room.SPEED * stored.sequences.cumsum(2)
    expected = np.linalg.norm(reached - goal[:, None, None], axis=-1)
    assert stored.costs.shape == (12, 20, 5)
    np.testing.assert_allclose(stored.costs, expected, atol=1e-5)


def test_a_bank_keeps_its_goals(bank, sample):
    def regret(file=bank, **keywords):
        return opf.regret(TWINS, model=MODEL, bank=file, **keywords)

    assert regret()["settings"]["goal_entries"] == "0,1"
    assert "bank_reused" in codes(regret(goal_offset=6, goal_radius=0.3))
    with pytest.raises(opf.InputError, match="made with --goal-offset 6"):
        regret(goal_offset=5)
    with pytest.raises(opf.InputError, match="made with --goal-entries 0,1"):
        regret(goal_offset=6, goal_entries=[0])
    with pytest.raises(opf.InputError, match="made without --goal-offset"):
        regret(sample / "bank.npz", goal_offset=6)


def test_a_reused_bank_warns_of_an_edited_distance(tmp_path, no_figures):
    goals = GOALS | {"goal_entries": None, "goal_radius": None, "goal_distance": room.along_x}
    for _ in range(2):
        result = opf.regret(TWINS, model=MODEL, bank=tmp_path / "bank.npz", **goals, **SMALL)
    assert "the environment or --goal-distance has changed" in messages(result, "bank_reused")
    stored = {"bank": tmp_path / "bank.npz", "goal_offset": 6, "goal_distance": room.along_x}
    results = opf.sweep(TWINS, stored["bank"], model=MODEL, out=tmp_path / "out", **stored)
    assert "If --goal-distance has changed" in messages(results, "bank_reused")


@pytest.mark.parametrize("framework", ["jax", SLOW_TORCH])
def test_a_discrete_plan_is_one_route_to_its_goal(framework):
    """The steps may come in any order, so the likeliest action of each says little."""
    model, twins = twins_in(framework)
    moves = (
        jnp.array(room.MOVES)
        if framework == "jax"
        else twins["true"]["speed"].new_tensor(room.MOVES)
    )
    model = replace(model, step=lambda _, place, action: place + moves[action])
    spec = Spec("grid", np.zeros(3, np.float32), np.array(0), np.array(4), 1)
    acting = Acting(spec, 24, goal_offset=12)
    agent = model_agent("true", model, twins["true"], acting, discount=1, frame_size=None)
    goals = np.random.default_rng(0).integers(-3, 4, (8, 3)).astype(np.float32)
    seen, keys = Seen(0 * goals, goal=Seen(goals)), jax.random.split(jax.random.key(0), 8)
    first, memory = agent.act(agent.params, agent.init(8), seen, keys, 0)
    plan = np.array([first, *memory.planned], int)
    np.testing.assert_array_equal(room.MOVES[plan].sum(0), goals[:, :2])


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_an_adapters_own_cost_counts(framework, bank, tmp_path):
    model, twins = twins_in(framework)
    fleeing = replace(model, goal_cost=lambda _, place, goal: -((place - goal) ** 2).sum(-1))
    (result,) = opf.regret({"true": twins["true"]}, model=fleeing, bank=bank)["models"]
    assert values(result)["rank_agreement"] == pytest.approx(-1)
    spec = Spec("room", np.zeros(3, np.float32), -np.ones(2), np.ones(2), 1)
    acting = Acting(spec, 2, sizes=PlanSizes(None, 32, 4), goal_offset=1)
    agent = model_agent("true", fleeing, twins["true"], acting, discount=1, frame_size=None)
    seen = Seen(np.zeros((1, 3), np.float32), goal=Seen(np.float32([[1, -1, 0]])))
    keys = jax.random.split(jax.random.key(0), 1)
    action, _ = agent.act(agent.params, agent.init(1), seen, keys, 0)
    assert np.asarray(action)[0] == pytest.approx([-1, 1], abs=0.2)


def test_a_task_without_rewards_has_no_regret_to_measure(tmp_path):
    sizes = {"starts": 2, "candidates": 2}
    with pytest.raises(opf.InputError, match=r"same true cost.*--goal-offset"):
        opf.regret(TWINS, model=MODEL, task=room.make, bank=tmp_path / "bank.npz", **sizes)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_discrete", [False, True])
def test_several_steps_of_a_plan_are_executed(is_discrete):
    """The model is rewarded for the actions 2, 0, 1, 2, … and is shown the time 0 throughout."""
    wanted = jnp.array([2, 0, 1, 2])
    model = opf.WorldModel(
        encode=lambda _, obs: obs[0],
        step=lambda _, time, action: time + 1,
        reward=lambda _, time, action, later: -1.0 * abs(action - wanted[jnp.int32(time)]),
    )
    kind = int if is_discrete else float
    spec = Spec("clock", np.zeros(1, np.float32), np.array(0, kind), np.array(2, kind), 1)
    acting = Acting(spec, 5, sizes=PlanSizes(4, 256, 8), executed=3)
    agent = model_agent("model", model, (), acting, discount=1, frame_size=None)
    memory, actions, keys = agent.init(1), [], jax.random.split(jax.random.key(0), 1)
    for step in range(5):
        action, memory = agent.act((), memory, Seen(np.zeros((1, 1), np.float32)), keys, step)
        actions.append(float(action[0]))
    assert actions == pytest.approx([2, 0, 1, 2, 0], abs=0.1)
    with pytest.raises(opf.InputError, match="--plan-execute must not pass"):
        model_agent("model", model, (), acting._replace(executed=5), discount=1, frame_size=None)


def test_lewms_search_is_the_published_one():
    mean, std = np.float32([0.5, -2]), np.float32([0.2, 3])
    spec = Spec("x", None, -np.ones(2), np.ones(2), 1)
    proposal, key = standardised_proposal(spec, 25, mean, std), jax.random.key(0)
    drawn = np.asarray(proposal.draw(key, 300))
    noise = np.array(jax.random.normal(key, (300, 25, 2)))
    noise[0] = 0
    np.testing.assert_allclose(drawn, mean + std * noise, atol=1e-5)
    costs = np.random.default_rng(0).permutation(300)
    refit, elites = refitted(proposal, drawn, -1.0 * costs, elites=30), noise[costs < 30]
    np.testing.assert_allclose(refit.std, elites.std(0, ddof=1), atol=1e-5)
    np.testing.assert_allclose(refit.actions(), mean + std * elites.mean(0), atol=1e-5)


def test_lewm_needs_the_scale_of_its_actions_to_plan(data):
    spec = Spec("cheetah-run", np.zeros(17, np.float32), -np.ones(6), np.ones(6), 2)
    with pytest.raises(opf.InputError, match="pass --action-stats"):
        BuiltInLoader().agent(data / "lewm/a_hub/weights.pt", Acting(spec, 10, goal_offset=5))


@pytest.mark.example
def test_a_model_of_frames_sees_the_goal_as_it_sees_the_room(tmp_path):
    def encode(_, frame):
        assert (frame.shape, frame.dtype) == ((64, 64, 3), np.uint8)
        return (frame[0, 0, :2] - 128.0) / 50

    model = replace(MODEL, encode=encode, reads_pixels=True)
    policy = {"model": model, "policy": TWINS["true"]}
    assert opf.collect(out=tmp_path / "x.npz", **policy, **GOALS)["return"] >= 0.9
    stored = np.load(tmp_path / "x.npz")
    drawn = (stored["pixels"][:, :2, 0, 0, :2] - 128.0) / 50
    np.testing.assert_allclose(drawn, stored["obs"][:, :2, :2], atol=0.011)
    found = by_name(opf.regret(TWINS, model=model, **GOALS, **SMALL)["models"])
    assert values(found["true"])["rank_agreement"] > 0.95


@pytest.mark.example
def test_discrete_actions_reach_goals_by_way_of_a_memory(tmp_path, no_figures):
    model = opf.WorldModel(
        encode=FUNCTIONS["encode"],
        initial=lambda _, place: place,
        update=lambda _, state, action, place: place,
        step=lambda params, place, action: place + params["speed"] * jnp.array(room.MOVES)[action],
    )
    goals = GOALS | {"task": room.make_grid, "goal_radius": 0.05}
    result = opf.sweep(TWINS, model=model, out=tmp_path, plan_episodes=20, **goals)
    assert [row["return"] for row in result["checkpoints"]] == pytest.approx([0, 1], abs=0.15)
    assert "goal_without_memory" in codes(result)


@pytest.mark.example
def test_built_in_models_race_towards_goals(best, data, tmp_path, renderer, no_figures):
    models = shutil.copytree(data / "lewm/a_hub", tmp_path / "models")
    shutil.copy(best, models / "tdmpc2.pt")
    goals = {
        "task": "cheetah-run",
        "goal_offset": 5,
        "goal_radius": 0.2,
        "goal_entries": "position",
    }
    sizes = {"plan_candidates": 16, "plan_iterations": 2, "max_episodes": 4, "steps": 15}
    stats = data / "lewm/a_golden.npz"
    result = opf.sweep(models, out=tmp_path / "out", race=6, action_stats=stats, **goals, **sizes)
    assert [len(entrant["returns"]) for entrant in result["race"]["entrants"]] == [3, 3]
    assert len(result["race"]["random"]["successes"]) == 3
