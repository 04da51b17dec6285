"""What a checkpoint is found to do at logged states, against plain loops in float64."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from opf_jax.agents.agent import Agent
from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.data.episodes import read_recording
from opf_jax.jobs.models import Models
from opf_jax.kernel.choices import PlanSizes
from opf_jax.kernel.numerics.arrays import take
from opf_jax.offline_play.labels import Labelling, _of_agent, labeller_of
from opf_jax.offline_play.logs import transitions_of
from opf_jax.options import Options
from tests.own import twins

RECORDING = read_recording(twins.episodes())
STEPS, SPACE = transitions_of(RECORDING)
FRAMES = take(STEPS.frames, np.random.default_rng(0).permutation(len(STEPS.obs))[:20])
PLANS = np.random.default_rng(1).integers(4, size=(20, 3))
HOW = Labelling(SPACE, FRAMES, PLANS, True, PlanSizes(horizon=3), 0, "float32", None)


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_each_first_action_is_valued_from_the_remembered_state(framework):
    w, f = twins.weights(), twins.functions(np)
    model, params = twins.JAX_MODEL, w
    if framework == "torch":
        pytest.importorskip("torch")
        model, params = twins.torch_twin(), twins.as_tensors(w)

    def value(state, plan):
        total, weight = 0, 1
        for action in plan:
            reached = f["step"](w, state, action)
            total += weight * f["reward"](w, state, action, reached)
            state, weight = reached, weight * 0.8 * (1 - f["terminal"](w, reached))
        return total + weight * f["heads"](w, state)["value"]

    states = twins.numpy_states(w, twins.episodes())
    values = np.array(
        [
            [value(states[episode][time], [first, *plan[1:]]) for first in range(4)]
            for episode, time, plan in zip(*FRAMES, PLANS, strict=True)
        ]
    )
    ref = Models(Options.of("sweep", model=model, discount=0.8)).one(params)
    labels = labeller_of(ref, ref.load(RECORDING), RECORDING, HOW)()
    expected = softmax(2 * values / values.std(1, keepdims=True), 1)
    np.testing.assert_allclose(labels.values, expected, atol=1e-4)


def test_a_built_in_agent_sees_each_states_own_history():
    def act(params, memory, seen, keys, step):
        memory = memory + seen.obs["mode"] + (0 if step == 0 else 3 * seen.last_action)
        return memory % 4, memory

    agent = Agent("counter", None, lambda count: np.zeros(count, int), act)
    checkpoint = Checkpoint(
        model=twins.JAX_MODEL, params=None, num_parameters=0, discount=1, reads_vectors=False
    )
    obs, action, *_ = twins.episodes()
    expected = [
        (obs["mode"][episode, : time + 1].sum() + 3 * action[episode, :time].sum()) % 4
        for episode, time in zip(*FRAMES, strict=True)
    ]
    labels = _of_agent(agent, checkpoint, RECORDING, HOW)
    np.testing.assert_array_equal(labels.values, np.eye(4)[expected])


@pytest.mark.example
def test_tdmpc2_plans_as_it_did_in_its_own_episodes_whatever_their_bounds(sample, best):
    recording = read_recording(sample / "episodes.npz").of_episodes(range(28, 32))
    episodes = recording.episodes._replace(action=3 * recording.episodes.action + 1)
    bounds = np.float32([[-2] * 6, [4] * 6])
    recording = replace(recording, episodes=episodes, action_bounds=bounds)
    steps, space = transitions_of(recording)
    steps = take(steps, slice(None, None, 32))
    how = HOW._replace(space=space, frames=steps.frames, plans=None, sizes=PlanSizes())
    ref = Models(Options.of("sweep")).one(best)
    labels = labeller_of(ref, ref.load(recording), recording, how)()
    assert labels.are_planned
    assert np.mean((labels.values - steps.action) ** 2) < 1.5 * steps.action.var(0).mean()
    assert np.corrcoef(labels.values.ravel(), steps.action.ravel())[0, 1] > 0.3
