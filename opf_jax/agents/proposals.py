"""The two halves of the cross-entropy method: drawing sequences, and refitting to the best.

Every function is for one episode. Actions have the shape of their bounds, after the axes that a
comment names: Q candidates and H steps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.agents.agent import Spec, from_unit_range, to_unit_range

ELITE_SHARE = 8  # One in so many candidates is among the elites.
_LEAST_STD = 0.05
_UNIFORM_SHARE = 0.1  # Each refit keeps every discrete action at least this possible.


class Gaussian(NamedTuple):
    """A distribution over sequences of continuous actions, whose bounds are mapped to ±1."""

    mean: Any  # [H]
    std: Any  # [H]
    low: Any  # [H]
    high: Any  # [H]

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """Draw actions [Q, H], of which the first is the mean."""
        noise = jax.random.normal(key, (count, *self.mean.shape), jnp.float32).at[0].set(0)
        unit = jnp.clip(self.mean[None] + self.std[None] * noise, -1, 1)
        return from_unit_range(unit, self.low[None], self.high[None])

    def refit(self, elites: jax.Array) -> "Gaussian":
        unit = to_unit_range(elites, self.low[None], self.high[None])
        return self._replace(mean=unit.mean(0), std=jnp.maximum(unit.std(0), _LEAST_STD))

    def actions(self) -> jax.Array:
        return from_unit_range(self.mean, self.low, self.high)

    def first_action(self) -> jax.Array:
        return self.actions()[0]

    def one_step_later(self) -> "Gaussian":
        """Begin the next search at the rest of this plan, and as widely as at first."""
        mean = jnp.roll(self.mean, -1, axis=0).at[-1].set(0)
        return self._replace(mean=mean, std=jnp.ones_like(self.std))


class Standardised(Gaussian):
    """LeWM's distribution, whose `low` and `high` lie one SD around its training actions' mean.

    As in the published search, the draws are not clipped, and their spread has no floor.
    """

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        noise = jax.random.normal(key, (count, *self.mean.shape), jnp.float32).at[0].set(0)
        standard = self.mean[None] + self.std[None] * noise
        return from_unit_range(standard, self.low[None], self.high[None])

    def refit(self, elites: jax.Array) -> "Standardised":
        standard = to_unit_range(elites, self.low[None], self.high[None])
        std = standard.std(0, ddof=min(1, len(elites) - 1))
        return self._replace(mean=standard.mean(0), std=std)


class Categorical(NamedTuple):
    """A distribution over sequences of discrete actions. Its last axis has the N choices."""

    probabilities: Any  # [H, ..., N]
    uniform: Any  # [H, ..., N], which is 0 beyond the choices of an entry that has fewer
    low: Any  # [H]

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        shape = (count, *self.low.shape)
        logits = jnp.log(self.probabilities)[None]
        return self.low[None] + jax.random.categorical(key, logits, shape=shape)

    def refit(self, elites: jax.Array) -> "Categorical":
        choices = self.uniform.shape[-1]
        shares = jax.nn.one_hot(elites - self.low[None], choices, dtype=jnp.float32).mean(0)
        mixed = (1 - _UNIFORM_SHARE) * shares + _UNIFORM_SHARE * self.uniform
        return self._replace(probabilities=mixed)

    def actions(self) -> jax.Array:
        return self.low + self.probabilities.argmax(-1)

    def first_action(self) -> jax.Array:
        return self.actions()[0]

    def one_step_later(self) -> "Categorical":
        """Begin the next search halfway between the rest of this plan and no plan."""
        rest = jnp.roll(self.probabilities, -1, axis=0).at[-1].set(self.uniform[-1])
        return self._replace(probabilities=(rest + self.uniform) / 2)


Proposal = Gaussian | Categorical


def first_proposal(spec: Spec, horizon: int) -> Proposal:
    shape = (horizon, *spec.action_shape)
    low, high = (np.broadcast_to(bound, shape) for bound in (spec.action_low, spec.action_high))
    if not spec.is_discrete:
        zeros, ones = np.zeros(shape, np.float32), np.ones(shape, np.float32)
        return Gaussian(zeros, ones, low.astype(np.float32), high.astype(np.float32))
    choices = (high - low + 1)[..., None]
    uniform = np.float32((np.arange(choices.max()) < choices) / choices)
    return Categorical(uniform, uniform, low.astype(np.int32))


def standardised_proposal(spec: Spec, horizon: int, mean: Any, std: Any) -> Standardised:
    """Begin the search at the `mean` and `std` [A] of the actions that a model was trained on."""
    zeros = np.zeros((horizon, *spec.action_shape), np.float32)
    mean, std = (np.reshape(stat, spec.action_shape) for stat in (mean, std))
    return Standardised(zeros, zeros + 1, zeros + mean - std, zeros + mean + std)


def refitted(
    proposal: Proposal, actions: jax.Array, values: jax.Array, elites: int | None = None
) -> Proposal:
    """Refit to those of the actions [Q, H] that have the highest values [Q]."""
    values = jnp.where(jnp.isfinite(values), values, -jnp.inf)
    _, best = jax.lax.top_k(values, elites or max(1, len(values) // ELITE_SHARE))
    return proposal.refit(actions[best])


def settled(proposal: Proposal, actions: jax.Array, values: jax.Array) -> Proposal:
    """End a search for a goal. A discrete plan becomes the best of the last actions [Q, H].

    Many routes lead to one goal, and the likeliest actions of their steps need not make a route.
    """
    is_discrete = isinstance(proposal, Categorical)
    return refitted(proposal, actions, values, elites=1) if is_discrete else proposal


def chosen_action(proposal: Proposal, values: jax.Array) -> jax.Array:
    """Return the plan's first action as floats, which are NaN if no candidate had a value."""
    return jnp.where(jnp.isfinite(values).any(), proposal.first_action(), jnp.nan)


def later_actions(proposal: Proposal, count: int) -> tuple[jax.Array, Proposal]:
    """Return a plan's next actions [count], and the proposal for the step after them."""
    later = jax.lax.fori_loop(0, count, lambda _, rest: rest.one_step_later(), proposal)
    return proposal.actions()[:count], later


def sequence_value(rewards: jax.Array, terminal: Any, last_value: Any, discount: Any) -> jax.Array:
    """Add the rewards [S] of one imagined sequence, and then any value of its last state.

    `terminal` [S] is the probability of having ended at each state reached, if the model has it.
    """
    going_on = jnp.ones_like(rewards) if terminal is None else 1 - terminal.clip(0, 1)
    weights = jnp.cumprod(jnp.concatenate([jnp.ones(1, jnp.float32), discount * going_on]))
    total = (weights[:-1] * rewards).sum()
    return total if last_value is None else total + weights[-1] * last_value
