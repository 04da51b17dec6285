"""The general planner, on problems whose best actions are known."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.agents.agent import Acting, Seen, Spec
from opf_jax.agents.player import model_agent
from opf_jax.agents.proposals import sequence_value
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.kernel.choices import PlanSizes

OBS = np.zeros(1, np.float32)
CONTINUOUS = Spec("line", OBS, np.array([0.0]), np.array([10.0]), action_repeat=1)
DISCRETE = Spec("line", OBS, np.array(-1), np.array(2), action_repeat=1)
KEYS = jax.random.split(jax.random.key(0), 3)
PLACES = np.array([[0.0], [1.0], [2.5]], np.float32)


def agent_of(model, spec, horizon=3, params=(), **options):
    acting = Acting(spec, steps=4, sizes=PlanSizes(horizon, 256, 4), **options)
    return model_agent("model", model, params, acting, discount=0.9, frame_size=None)


def first_actions(agent, is_running=None):
    actions, _ = agent.act(
        agent.params, agent.init(3), Seen(PLACES, is_running=is_running), KEYS, 0
    )
    return np.asarray(actions)


def test_a_sequence_counts_until_it_ends():
    rewards, terminal = np.array([1.0, 2.0, 4.0]), np.array([0.5, 0.0, 0.5])
    value = jax.jit(sequence_value, static_argnums=3)
    assert value(rewards, None, None, 0.5) == 1 + 1 + 1
    assert value(rewards, terminal, 16.0, 0.5) == 1 + 0.5 + 0.5 + 0.5


TO_ELEVEN = opf.WorldModel(
    encode=lambda _, obs: obs,
    step=lambda _, place, action: place + action,
    reward=lambda _, place, action, reached: -((reached[0] - 11) ** 2),
)


def test_continuous_actions_reach_the_goal_within_their_own_bounds():
    actions = first_actions(agent_of(TO_ELEVEN, CONTINUOUS, horizon=1))
    assert actions[:, 0] == pytest.approx([10, 10, 8.5], abs=0.1)


def ledge(xp):
    """Each step earns its length, but a place beyond 3 ends the episode."""
    return {
        "encode": lambda _, obs: obs[..., 0],
        "step": lambda _, place, action: place + action,
        "reward": lambda _, place, action, reached: 2.0 + 0.1 * action,
        "terminal": lambda _, place: 1.0 * (place > 3),
        "heads": lambda _, place: {"value": 10 * xp.ones_like(place)},
    }


def best_first_action(place):
    def value(actions):
        places = place + np.cumsum(actions)
        weights = np.cumprod([1, *(0.9 * (places <= 3))])
        return weights @ [*(2 + 0.1 * np.array(actions)), 10]

    return max(itertools.product(range(-1, 3), repeat=3), key=value)[0]


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_discrete_actions_are_those_of_an_exhaustive_search(framework):
    model = opf.WorldModel(**ledge(jnp))
    if framework == "torch":
        model = opf.TorchWorldModel(**ledge(pytest.importorskip("torch")))
    expected = [best_first_action(place) for place in PLACES[:, 0]]
    assert expected == [2, 2, 0]
    assert first_actions(agent_of(model, DISCRETE)).tolist() == expected
    without_second = first_actions(agent_of(model, DISCRETE), np.array([True, False, True]))
    assert without_second[::2].tolist() == expected[::2]


def test_jax_s_64_bit_mode_changes_no_action(best):
    cheetah = Spec("cheetah-run", np.zeros(17, np.float32), -np.ones(6), np.ones(6), 2)

    def actions():
        built_in = BuiltInLoader().agent(best, Acting(cheetah, steps=1, sizes=PlanSizes(1, 2, 1)))
        seen = Seen(np.zeros((3, 17), np.float32))
        return [
            first_actions(agent_of(opf.WorldModel(**ledge(jnp)), DISCRETE)),
            first_actions(agent_of(TO_ELEVEN, CONTINUOUS, horizon=1)),
            built_in.act(built_in.params, built_in.init(3), seen, KEYS, 0)[0],
        ]

    with jax.enable_x64():
        found = actions()
    for action, expected in zip(found, actions(), strict=True):
        np.testing.assert_allclose(action, expected, atol=1e-5)


def test_entries_with_fewer_choices_keep_to_them():
    spec = Spec("dials", OBS, np.array([0, 1]), np.array([4, 2]), action_repeat=1)
    model = opf.WorldModel(
        encode=lambda _, obs: obs,
        step=lambda _, state, actions: state,
        reward=lambda _, state, actions, reached: 1.0 * actions.sum(),
        action_rows=2,
    )
    assert first_actions(agent_of(model, spec, horizon=1)).tolist() == [[4, 2]] * 3


@pytest.mark.parametrize("framework", ["jax", "torch"])
@pytest.mark.parametrize("memory", ["update", "observe"])
def test_a_model_with_memory_plans_from_all_that_it_has_seen(framework, memory):
    """The state adds up the observations and the actions, and the goal is a sum of 8."""
    xp, kind, time = jnp, opf.WorldModel, 0
    if framework == "torch":
        xp, kind, time = pytest.importorskip("torch"), opf.TorchWorldModel, 1

    def observe(_, seen, actions):
        before = xp.concatenate([0 * xp.sum(actions, time)[..., None], actions], time)
        return xp.cumsum(seen + before, time)

    stepwise = {
        "initial": lambda _, seen: seen,
        "update": lambda _, total, action, seen: total + action + seen,
    }
    model = kind(
        encode=lambda _, obs: obs[..., 0],
        step=lambda _, total, action: total + action,
        reward=lambda _, total, action, reached: -abs(reached - 8),
        **(stepwise if memory == "update" else {"observe": observe}),
    )
    agent = agent_of(model, DISCRETE, horizon=1)
    seen = Seen(np.array([[1.0], [3.0], [4.0]], np.float32))
    _, remembered = agent.act(agent.params, agent.init(3), seen, KEYS, 0)
    later = seen._replace(last_action=np.array([2, 1, 1], np.int32))
    actions, _ = agent.act(agent.params, remembered, later, KEYS, 1)
    assert np.asarray(actions).tolist() == [2, 1, -1]


def test_a_policy_acts_if_there_is_no_reward_or_no_planner():
    model = opf.WorldModel(**ledge(jnp), policy=lambda _, place: jnp.array(-1))
    assert agent_of(model, DISCRETE).plans
    for agent in (
        agent_of(model, DISCRETE, planner=False),
        agent_of(replace(model, reward=None), DISCRETE),
    ):
        assert first_actions(agent).tolist() == [-1] * 3
    with pytest.raises(opf.InputError, match="neither `reward` nor `policy`"):
        agent_of(replace(model, reward=None, policy=None), DISCRETE)


def test_a_broken_model_gives_no_action():
    model = opf.WorldModel(**ledge(jnp) | {"reward": lambda *_: jnp.nan})
    assert np.isnan(first_actions(agent_of(model, DISCRETE))).all()


def test_both_planners_act_at_their_smallest_sizes(best):
    """So few candidates leave TD-MPC2 none from its policy, and either planner one elite."""
    sizes = PlanSizes(horizon=1, candidates=2, iterations=1)
    spec = Spec("cheetah-run", np.zeros(17, np.float32), -np.ones(6), np.ones(6), action_repeat=2)
    agent = BuiltInLoader().agent(best, Acting(spec, steps=1, sizes=sizes))
    seen = Seen(np.zeros((3, 17), np.float32))
    actions, _ = agent.act(agent.params, agent.init(3), seen, KEYS, 0)
    assert actions.shape == (3, 6)
    assert (np.abs(actions) <= 1).all()

    acting = Acting(DISCRETE, steps=1, sizes=sizes)
    model = opf.WorldModel(**ledge(jnp))
    agent = model_agent("model", model, (), acting, discount=0.9, frame_size=None)
    assert set(first_actions(agent)) <= {-1, 0, 1, 2}
