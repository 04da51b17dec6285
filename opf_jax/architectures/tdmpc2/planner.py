"""TD-MPC2's MPPI planner in evaluation mode, for one episode."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.architectures.tdmpc2.config import MPPI, TDMPC2Config
from opf_jax.architectures.tdmpc2.model import Params, apply

WIDE_ACTIONS = 20  # From this width on, upstream runs two more iterations.


def _policy_sequences(
    config: TDMPC2Config, params: Params, latent: jax.Array, noise: jax.Array
) -> jax.Array:
    """Roll the sampled policy out through the dynamics, and return its actions [H, Q, A]."""

    def advance(latents: jax.Array, draw: jax.Array) -> tuple[jax.Array, jax.Array]:
        action = apply(config, "policy", params, latents, draw)
        return apply(config, "step", params, latents, action), action

    _, actions = jax.lax.scan(advance, jnp.tile(latent, (noise.shape[1], 1)), noise)
    return actions


class _Imagined(NamedTuple):
    latents: jax.Array
    weight: jax.Array  # The discount so far, and 0 once an episode has ended.


def sequence_values(
    config: TDMPC2Config,
    params: Params,
    latent: jax.Array,
    actions: jax.Array,
    noise: jax.Array,
    discount: float,
    value_heads: int = MPPI.value_heads,
) -> jax.Array:
    """Value actions [H, Q, A] by their discounted rewards and the mean of the first Q heads."""

    def advance(now: _Imagined, action: jax.Array) -> tuple[_Imagined, jax.Array]:
        reward = now.weight * apply(config, "reward", params, now.latents, action)
        latents = apply(config, "step", params, now.latents, action)
        weight = now.weight
        if config.termination:
            weight = jnp.where(apply(config, "termination", params, latents) <= 0.5, weight, 0)
        return _Imagined(latents, weight * discount), reward

    count = actions.shape[1]
    start = _Imagined(jnp.tile(latent, (count, 1)), jnp.ones(count, jnp.float32))
    end, rewards = jax.lax.scan(advance, start, actions)
    last_action = apply(config, "policy", params, end.latents, noise)
    heads = range(min(value_heads, config.num_q))
    values = [apply(config, "q", params, end.latents, last_action, head) for head in heads]
    return jnp.nan_to_num(rewards.sum(0) + end.weight * jnp.stack(values).mean(0))


def _with_heads_first(config: TDMPC2Config, params: Params, count: int, key: jax.Array) -> Params:
    """Put `count` distinct random Q heads in the first places of the parameters."""
    if config.num_q <= count:
        return params
    getters = [partial(params.get, f"q_head_{i}") for i in range(config.num_q)]
    chosen = jax.random.choice(key, config.num_q, (count,), replace=False)
    return params | {f"q_head_{i}": jax.lax.switch(chosen[i], getters) for i in range(count)}


class _Proposal(NamedTuple):
    mean: jax.Array  # [H, A]
    std: jax.Array  # [H, A]


class _Keys(NamedTuple):
    noise: jax.Array
    heads: jax.Array


class _Elites(NamedTuple):
    first_actions: jax.Array
    logits: jax.Array


def search(
    config: TDMPC2Config,
    mppi: MPPI,
    params: Params,
    discount: float,
    heads_key: jax.Array,
    latent: jax.Array,
    previous_mean: jax.Array,
    key: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Return an action [A], and the mean sequence [H, A] that the next search starts from."""
    iterations = mppi.iterations + (2 if config.action_dim >= WIDE_ACTIONS else 0)
    policy_key, noise_key, choice_key = jax.random.split(key, 3)
    mask = params["action_mask"][None]
    policy_noise = jax.random.normal(
        policy_key, (mppi.horizon, mppi.from_policy, config.action_dim), jnp.float32
    )
    from_policy = _policy_sequences(config, params, latent, policy_noise)

    def refine(proposal: _Proposal, keys: _Keys) -> tuple[_Proposal, _Elites]:
        draws = jax.random.normal(
            keys.noise, (mppi.horizon + 1, mppi.candidates, config.action_dim), jnp.float32
        )
        last_noise, sequence_noise = draws[0], draws[1:, mppi.from_policy :]
        sampled = jnp.clip(proposal.mean[:, None] + proposal.std[:, None] * sequence_noise, -1, 1)
        actions = jnp.concatenate([from_policy, sampled], axis=1) * mask[None]
        with_heads = _with_heads_first(config, params, mppi.value_heads, keys.heads)
        values = sequence_values(
            config, with_heads, latent, actions, last_noise, discount, mppi.value_heads
        )
        best_values, best = jax.lax.top_k(values, mppi.elites)
        elites = actions[:, best]
        logits = mppi.temperature * best_values
        weights = jax.nn.softmax(logits)[None, :, None]
        mean = (weights * elites).sum(1)
        std = jnp.sqrt((weights * (elites - mean[:, None]) ** 2).sum(1))
        std = jnp.clip(std, mppi.min_std, mppi.max_std) * mask
        return _Proposal(mean, std), _Elites(elites[0], logits)

    start = _Proposal(
        mean=jnp.roll(previous_mean, -1, axis=0).at[-1].set(0),
        std=jnp.full_like(previous_mean, mppi.max_std),
    )
    keys = _Keys(jax.random.split(noise_key, iterations), jax.random.split(heads_key, iterations))
    proposal, elites = jax.lax.scan(refine, start, keys)
    choice = jax.random.categorical(choice_key, elites.logits[-1])
    return elites.first_actions[-1, choice], proposal.mean
