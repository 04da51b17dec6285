"""LeWM as a `WorldModel`, whose state is the window that its predictor has seen."""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.architectures.lewm.config import LeWMConfig
from opf_jax.architectures.lewm.networks import LeWM, Variables
from opf_jax.errors import InputError
from opf_jax.models.model import WorldModel


class Window(NamedTuple):
    """What the predictor has seen, oldest first. Rows past `newest` hold filler."""

    latents: jax.Array  # [history, D]
    blocks: jax.Array  # [history, block_dim]; block i leaves latent i
    newest: jax.Array  # []


def action_blocks(variables: Variables, actions: jax.Array, block_dim: int) -> jax.Array:
    """Z-score raw actions [H, A], and join those of each block in time order: [S, block_dim].

    Zero padding past the width of the statistics is dropped.
    """
    mean = variables["action_stats"]["mean"][None]
    std = variables["action_stats"]["std"][None]
    return ((actions[:, : mean.shape[1]] - mean) / std).reshape(-1, block_dim)


@cache
def lewm_world_model(config: LeWMConfig, context: int = 1) -> WorldModel:
    """Make the model. It starts each rollout from up to `context` frames, one block apart.

    Its parameters are the module's variables, with "action_stats": {"mean": [A], "std": [A]}.
    """
    skip = config.frameskip
    history = config.history
    module = LeWM(config)
    if skip is None:
        raise InputError("The configuration needs a frameskip.")
    if not 1 <= context <= history:
        raise InputError(f"--context must lie between 1 and {history}, this model's history.")

    def encode(variables: Variables, frame: jax.Array) -> Window:
        latent = jnp.asarray(module.apply(variables, frame, method="encode"))
        blocks = jnp.zeros((history, config.block_dim), latent.dtype)
        return Window(jnp.tile(latent, (history, 1)), blocks, jnp.int32(0))

    def observe(variables: Variables, alone: Window, actions: jax.Array) -> Window:
        def window(time: jax.Array) -> Window:
            newest = jnp.minimum(time // skip, context - 1)
            times = time - skip * jnp.maximum(newest - jnp.arange(history), 0)
            rows = (times[:, None] + jnp.arange(skip)[None]).ravel()
            blocks = action_blocks(variables, actions[rows.clip(max=time - 1)], config.block_dim)
            return Window(alone.latents[times, 0], blocks, jnp.int32(newest))

        return jax.vmap(window)(jnp.arange(len(actions) + 1))

    def step(variables: Variables, state: Window, actions: jax.Array) -> Window:
        block = action_blocks(variables, actions.reshape(skip, -1), config.block_dim)[0]
        blocks = state.blocks.at[state.newest].set(block)
        # Attention is causal, so the filler never reaches the row that is read.
        predicted = jnp.asarray(module.apply(variables, state.latents, blocks, method="predict"))
        dropped = jnp.where(state.newest == history - 1, jnp.int32(1), jnp.int32(0))
        latents = jnp.roll(state.latents, -dropped, axis=0)
        blocks = jnp.roll(blocks, -dropped, axis=0)
        newest = state.newest + 1 - dropped
        return Window(latents.at[newest].set(predicted[state.newest]), blocks, newest)

    def features(_: Variables, state: Window) -> jax.Array:
        return state.latents[state.newest]

    def goal_cost(variables: Variables, state: Window, goal: Window) -> jax.Array:
        return jnp.sum((features(variables, state) - features(variables, goal)) ** 2)

    return WorldModel(
        encode=encode,
        observe=observe if context > 1 else None,
        step=step,
        features=features,
        goal_cost=goal_cost,
        action_rows=skip,
        reads_pixels=True,
    )
