"""Play in the simulator: a copy's whole episodes, and the plans that its labels are made with."""

import math
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from opf_jax.agents.proposals import first_proposal, sequence_value
from opf_jax.kernel.numerics.arrays import Array, compiled, stack, take
from opf_jax.kernel.numerics.chunks import map_chunks
from opf_jax.offline_play.copying import Copy
from opf_jax.offline_play.logs import ActionSpace
from opf_jax.offline_play.search import STATES_AT_ONCE, search
from opf_jax.offline_play.simulator import MEMBERS, Scales, Simulator, Weights, simulate

CANDIDATES = 48
ITERATIONS = 4
_TURNS_AT_ONCE = 32


class Draws(NamedTuple):
    """One episode's random numbers. NumPy draws them, since XLA is slow to compile a generator."""

    action: Array  # [T, A], Gumbel's for discrete actions and otherwise normal
    uniform: Array  # [T, D], for the observation's two-valued entries

    @classmethod
    def of(cls, seed: list[int], copy: Copy, steps: int, is_discrete: bool) -> "Draws":
        rng = np.random.default_rng(seed)
        action = (rng.gumbel if is_discrete else rng.normal)(size=(steps, len(copy.noise)))
        uniform = rng.random((steps, len(copy.features.mean)), np.float32)
        return cls(action.astype(np.float32), uniform)


@partial(compiled, static_argnums=4)
def _totals(
    simulator: Simulator, copy: Copy, starts: Array, draws: Draws, is_discrete: bool
) -> jax.Array:
    """Play from starts [N, MEMBERS, D], each in its own member."""

    def episode(weights: Weights, start: jax.Array, draws: Draws) -> jax.Array:
        def advance(obs: jax.Array, drawn: Draws) -> tuple[jax.Array, tuple]:
            action = copy.act(obs, drawn.action, is_discrete)
            outcome = simulate(weights, simulator.scales, obs, action, drawn.uniform)
            return outcome.reached, (outcome.expected_reward, outcome.end_chance)

        _, (rewards, end_chances) = jax.lax.scan(advance, start, draws)
        return sequence_value(rewards, end_chances, None, discount=1)

    return jax.vmap(jax.vmap(episode), (None, 0, 0))(simulator.members, starts, draws)


def play(
    simulator: Simulator, copy: Copy, starts: np.ndarray, steps: int, seed: int, is_discrete: bool
) -> np.ndarray:
    """Return Σ w[(1 - e) r + e r′] from each start [N, D]. The members take the starts in turn.

    Here e is the chance of terminating at a step, and w that of having come so far.
    """

    def draws_of(numbers: np.ndarray) -> Draws:
        return stack([Draws.of([seed, number], copy, steps, is_discrete) for number in numbers])

    def play_turns(turns: np.ndarray) -> jax.Array:
        draws = stack(list(map(draws_of, turns)))
        return _totals(simulator, copy, starts[turns], draws, is_discrete)

    count = len(starts)
    turns = np.arange(math.ceil(count / MEMBERS) * MEMBERS).reshape(-1, MEMBERS) % count
    return map_chunks(play_turns, turns, min(len(turns), _TURNS_AT_ONCE)).ravel()[:count]


@partial(compiled, static_argnums=4)
def _plan_values(
    weights: Weights, scales: Scales, discount: float, starts: Array, choices: int, plans: Array
) -> jax.Array:
    """Value the plans [S, Q, H] of discrete actions from their starts [S, D]."""

    def advance(obs: jax.Array, number: jax.Array) -> tuple[jax.Array, tuple]:
        outcome = simulate(weights, scales, obs, jax.nn.one_hot(number, choices, dtype=obs.dtype))
        return outcome.reached, (outcome.expected_reward, outcome.end_chance)

    def value(start: jax.Array, plan: jax.Array) -> jax.Array:
        _, (rewards, end_chances) = jax.lax.scan(advance, start, plan)
        return sequence_value(rewards, end_chances, None, discount)

    return jax.vmap(jax.vmap(value, (None, 0)))(starts, plans)


def draw_plans(
    simulator: Simulator,
    space: ActionSpace,
    states: np.ndarray,
    horizon: int,
    discount: float,
    seed: int,
) -> np.ndarray:
    """Search for discrete actions from each state [S, D], and return any one plan [S, H] it tried.

    Early plans are random and late ones are good, as are those that a checkpoint's planner values.
    """
    rng, first, plans = np.random.default_rng(seed), first_proposal(space.spec, horizon), []
    for block, starts in enumerate(states.reshape(-1, STATES_AT_ONCE, states.shape[1])):
        weights, choices = take(simulator.members, block % MEMBERS), int(space.high) + 1
        value = partial(_plan_values, weights, simulator.scales, discount, starts, choices)
        tried = np.concatenate(search(first, value, CANDIDATES, ITERATIONS, rng).tried, axis=1)
        plans.append(tried[np.arange(len(starts)), rng.integers(tried.shape[1], size=len(starts))])
    return np.concatenate(plans)
