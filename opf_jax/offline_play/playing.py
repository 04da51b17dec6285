"""Play in the simulator: a copy's whole episodes, and the plans that its labels are made with."""

import math
from functools import partial

import jax
import jax.numpy as jnp

from opf_jax.agents.batches import plan_in_each
from opf_jax.agents.proposals import Categorical, Proposal, refitted, sequence_value
from opf_jax.kernel.numerics.arrays import Array, compiled, take
from opf_jax.offline_play.copying import Copy
from opf_jax.offline_play.simulator import MEMBERS, Simulator, Weights, simulate

CANDIDATES = 48
ITERATIONS = 4


@partial(compiled, static_argnums=(4, 5))
def play(
    simulator: Simulator, copy: Copy, starts: Array, key: Array, steps: int, is_discrete: bool
) -> jax.Array:
    """Return Σ w[(1 - e) r + e r_end] from each start [N, D]. The members take the starts in turn.

    Here e is the chance of terminating at a step, and w that of having come so far.
    """

    def episode(weights: Weights, start: jax.Array, key: jax.Array) -> jax.Array:
        def advance(obs: jax.Array, keys: jax.Array) -> tuple[jax.Array, tuple]:
            action = copy.act(obs, keys[0], is_discrete)
            uniform = jax.random.uniform(keys[1], obs.shape, obs.dtype)
            outcome = simulate(weights, simulator.scales, obs, action, uniform)
            return outcome.reached, (outcome.expected_reward, outcome.end_chance)

        _, (rewards, end_chances) = jax.lax.scan(advance, start, jax.random.split(key, (steps, 2)))
        return sequence_value(rewards, end_chances, None, discount=1)

    count = len(starts)
    turns = jnp.arange(math.ceil(count / MEMBERS) * MEMBERS).reshape(-1, MEMBERS) % count
    each_turn = jax.vmap(jax.vmap(episode), (None, 0, 0))
    totals = each_turn(simulator.members, starts[turns], jax.random.split(key, count)[turns])
    return totals.ravel()[:count]


@compiled
def draw_plans(
    simulator: Simulator, first: Categorical, obs: Array, key: Array, discount: float
) -> jax.Array:
    """Search for discrete actions from each state [S, D], and return any one plan [S, H] it tried.

    Early plans are random and late ones are good, as are those that a checkpoint's planner values.
    """

    def search(member: jax.Array, start: jax.Array, key: jax.Array) -> jax.Array:
        step = partial(simulate, take(simulator.members, member), simulator.scales)

        def value(plan: jax.Array) -> jax.Array:
            def advance(obs: jax.Array, action: jax.Array) -> tuple[jax.Array, tuple]:
                outcome = step(obs, action)
                return outcome.reached, (outcome.expected_reward, outcome.end_chance)

            actions = jax.nn.one_hot(plan, first.uniform.shape[-1], dtype=start.dtype)
            _, (rewards, end_chances) = jax.lax.scan(advance, start, actions)
            return sequence_value(rewards, end_chances, None, discount)

        def refine(proposal: Proposal, key: jax.Array) -> tuple[Proposal, jax.Array]:
            plans = proposal.draw(key, CANDIDATES)
            return refitted(proposal, plans, jax.vmap(value)(plans)), plans

        keys = jax.random.split(key, ITERATIONS + 1)
        _, plans = jax.lax.scan(refine, first, keys[1:])
        return jax.random.choice(keys[0], plans.reshape(ITERATIONS * CANDIDATES, -1))

    states = jnp.arange(len(obs)) % MEMBERS, obs, jax.random.split(key, len(obs))
    return plan_in_each(search, states, jnp.ones(len(obs), bool))
