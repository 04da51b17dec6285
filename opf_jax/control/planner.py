"""TD-MPC2's MPPI planner in evaluation mode, batched over episodes."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

from opf_jax.models.tdmpc2 import Params, TDMPC2Config, apply


@dataclass(frozen=True, kw_only=True)
class MPPI:
    """Upstream's defaults. Wide action spaces (20 or more) get two more iterations."""

    horizon: int = 3
    candidates: int = 512
    from_policy: int = 24
    elites: int = 64
    iterations: int = 6
    temperature: float = 0.5
    min_std: float = 0.05
    max_std: float = 2.0


def _policy_sequences(
    config: TDMPC2Config, params: Params, latent: jax.Array, noise: jax.Array
) -> jax.Array:
    """Actions [H, N, A] of the sampled policy, rolled out through the dynamics."""

    def advance(latents: jax.Array, draw: jax.Array) -> tuple[jax.Array, jax.Array]:
        action = apply(config, "policy", params, latents, draw)
        return apply(config, "step", params, latents, action), action

    return jax.lax.scan(advance, jnp.tile(latent, (noise.shape[1], 1)), noise)[1]


def sequence_values(
    config: TDMPC2Config,
    params: Params,
    latent: jax.Array,
    actions: jax.Array,
    noise: jax.Array,
    discount: float,
) -> jax.Array:
    """Σ γ^t r + γ^H Q for actions [H, N, A], with Q the mean of the first two heads."""

    def advance(carry: tuple, action: jax.Array) -> tuple[tuple, jax.Array]:
        latents, weight = carry
        reward = weight * apply(config, "reward", params, latents, action)
        latents = apply(config, "step", params, latents, action)
        if config.termination:
            weight *= apply(config, "termination", params, latents) <= 0.5
        return (latents, weight * discount), reward

    count = actions.shape[1]
    start = (jnp.tile(latent, (count, 1)), jnp.ones(count))
    (latents, weight), rewards = jax.lax.scan(advance, start, actions)
    last = apply(config, "policy", params, latents, noise)
    heads = [apply(config, "q", params, latents, last, i) for i in range(min(2, config.num_q))]
    return jnp.nan_to_num(rewards.sum(0) + weight * jnp.stack(heads).mean(0))


def _with_heads_first(config: TDMPC2Config, params: Params, key: jax.Array) -> Params:
    """The parameters with two distinct random Q heads in the first two places."""
    if config.num_q <= 2:
        return params
    getters = [partial(params.get, f"q_head_{i}") for i in range(config.num_q)]
    chosen = jax.random.choice(key, config.num_q, (2,), replace=False)
    return params | {f"q_head_{i}": jax.lax.switch(chosen[i], getters) for i in range(2)}


def _plan_one(
    config: TDMPC2Config,
    mppi: MPPI,
    params: Params,
    discount: float,
    heads_key: jax.Array,
    episode: tuple[jax.Array, jax.Array, jax.Array],
) -> tuple[jax.Array, jax.Array]:
    obs, previous, key = episode
    iterations = mppi.iterations + 2 * (config.action_dim >= 20)
    policy_key, search_key, choice_key = jax.random.split(key, 3)
    latent = apply(config, "encode", params, obs)
    mask = params["action_mask"][None]
    shape = (mppi.horizon, mppi.from_policy, config.action_dim)
    proposed = _policy_sequences(config, params, latent, jax.random.normal(policy_key, shape))

    def refine(carry: tuple, keys: tuple) -> tuple[tuple, tuple]:
        mean, std = carry
        draws = jax.random.normal(keys[0], (mppi.horizon + 1, mppi.candidates, config.action_dim))
        sampled = jnp.clip(mean[:, None] + std[:, None] * draws[1:, mppi.from_policy :], -1, 1)
        actions = jnp.concatenate([proposed, sampled], axis=1) * mask[None]
        drawn = _with_heads_first(config, params, keys[1])
        values = sequence_values(config, drawn, latent, actions, draws[0], discount)
        best, index = jax.lax.top_k(values, mppi.elites)
        elites, logits = actions[:, index], mppi.temperature * best
        weights = jax.nn.softmax(logits)[None, :, None]
        mean = (weights * elites).sum(1)
        std = jnp.sqrt((weights * (elites - mean[:, None]) ** 2).sum(1))
        return (mean, jnp.clip(std, mppi.min_std, mppi.max_std) * mask), (elites[0], logits)

    start = jnp.roll(previous, -1, axis=0).at[-1].set(0), jnp.full_like(previous, mppi.max_std)
    keys = jax.random.split(search_key, iterations), jax.random.split(heads_key, iterations)
    (mean, _), (firsts, logits) = jax.lax.scan(refine, start, keys)
    return firsts[-1, jax.random.categorical(choice_key, logits[-1])], mean


@partial(jax.jit, static_argnums=(0, 1))
def plan(
    config: TDMPC2Config,
    mppi: MPPI | None,
    params: Params,
    obs: jax.Array,
    previous: jax.Array,
    seeds: jax.Array,
    step: int,
    discount: float,
) -> tuple[jax.Array, jax.Array]:
    """Actions [E, A] for observations [E, ...], and the means [E, H, A] for the next call.

    An episode's randomness comes from its seed and the step, not from its place in the batch.
    The Q heads are drawn from the step alone, so the whole batch shares their weights.
    Without `mppi`, the action is a sample of the policy.
    """
    keys = jax.vmap(lambda seed: jax.random.fold_in(jax.random.key(seed), step))(seeds)

    def sample(episode: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        latent = apply(config, "encode", params, episode[0])
        noise = jax.random.normal(episode[2], (config.action_dim,))
        return apply(config, "policy", params, latent, noise), episode[1]

    if mppi is None:
        return jax.vmap(sample)((obs, previous, keys))
    one = partial(_plan_one, config, mppi, params, discount, jax.random.key(step))
    if jax.default_backend() == "cpu":  # one episode's candidates already fill the cores' cache
        return jax.lax.map(one, (obs, previous, keys))
    return jax.vmap(one)((obs, previous, keys))
