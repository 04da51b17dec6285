"""The simulator: a few small networks that predict a step of the task from its observation.

A network's outputs are the change of each of the D entries, the reward, the logit of terminating,
and the reward on terminating. The first D+1 are its columns.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.numerics.arrays import Array, matmul

MEMBERS = 3
HIDDEN = (96, 96)
Weights = dict[str, Array]  # of one network, or of all the members along a leading axis


class Scales(NamedTuple):
    """The logged data's units and ranges.

    Attributes:
        mean: The observation's mean [D].
        std: Its SD [D], or 1 for a constant entry.
        centre: The mean [D+1] of the changes and of the reward.
        spread: Their mean absolute deviation [D+1].
        low: The lowest observation and reward [D+1].
        high: The highest.
        is_binary: Which of those [D+1] have only these two values. Their outputs are logits.
        end_mean: The mean reward on terminating.
        end_std: Its SD.
        end_range: Its lowest and highest value [2].
        can_end: Whether episodes terminate at all.
    """

    mean: Array
    std: Array
    centre: Array
    spread: Array
    low: Array
    high: Array
    is_binary: Array
    end_mean: Array
    end_std: Array
    end_range: Array
    can_end: Array


class Simulator(NamedTuple):
    members: Weights
    scales: Scales


class Outcome(NamedTuple):
    """One simulated step. `reached` [D] and `reward` hold if the episode goes on."""

    reached: Array
    reward: Array
    end_chance: Array
    end_reward: Array

    @property
    def expected_reward(self) -> Array:
        return (1 - self.end_chance) * self.reward + self.end_chance * self.end_reward


def _silu(values: jax.Array) -> jax.Array:
    """Return x·σ(x) through tanh, with which training on a CPU takes half the time."""
    return values / 2 * (1 + jnp.tanh(values / 2))


def network(weights: Weights, inputs: jax.Array) -> jax.Array:
    """Return the outputs [D+3] for a standardised observation and an action [D+A]."""
    values = inputs
    for layer in range(len(HIDDEN) + 1):
        values = _silu(values) if layer else values
        values = matmul(values, weights[f"kernel_{layer}"]) + weights[f"bias_{layer}"]
    return values


def simulate(
    weights: Weights, scales: Scales, obs: jax.Array, action: jax.Array, uniform: Array = 0.5
) -> Outcome:
    """Make one step. A two-valued entry is high if its chance exceeds the draw `uniform` [D]."""
    outputs = network(weights, jnp.concatenate([(obs - scales.mean) / scales.std, action]))
    columns, end_logit, end_reward = outputs[:-2], outputs[-2], outputs[-1]
    values = jnp.append(obs, 0) + scales.centre + scales.spread * columns
    chances = jax.nn.sigmoid(columns)
    low, high = scales.low[:-1], scales.high[:-1]
    drawn = jnp.where(chances[:-1] > uniform, high, low)
    mean_of_two_rewards = scales.low[-1] + chances[-1] * (scales.high[-1] - scales.low[-1])
    return Outcome(
        reached=jnp.where(scales.is_binary[:-1], drawn, values[:-1].clip(low, high)),
        reward=jnp.where(scales.is_binary[-1], mean_of_two_rewards, values[-1]),
        end_chance=jnp.where(scales.can_end, jax.nn.sigmoid(end_logit), 0),
        end_reward=jnp.clip(scales.end_mean + scales.end_std * end_reward, *scales.end_range),
    )
