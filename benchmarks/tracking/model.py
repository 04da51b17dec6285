"""A small latent world model with a decoder and heads for reward, value and termination.

Its parameters are `{"nets": ..., "scales": ...}`, of which only the nets are trained.
"""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import opf_jax as opf

LATENT = 16
DISCOUNT = 0.95
Params = dict[str, Any]


def init_nets(
    rng: np.random.Generator, width: int, obs_size: int, action_size: int, can_end: bool
) -> Params:
    sizes = {
        "encoder": [obs_size, width, LATENT],
        "dynamics": [LATENT + action_size, width, width, LATENT],
        "reward": [LATENT + action_size, width, 1],
        "value": [LATENT, width, 1],
        "decoder": [LATENT, width, obs_size],
    }
    if can_end:
        sizes["terminal"] = [LATENT, width, 1]
    nets: Params = {name: {} for name in sizes}
    for name, widths in sizes.items():
        for layer, shape in enumerate(pairwise(widths)):
            kernel = rng.uniform(-1, 1, shape) / shape[0] ** 0.5
            nets[name][str(layer)] = {"kernel": kernel, "bias": np.zeros(shape[1])}
    return jax.tree.map(np.float32, nets)


def mlp(params: Params, name: str, x: jax.Array) -> jax.Array:
    net = params["nets"][name]
    for layer in range(len(net)):
        x = jax.nn.relu(x) if layer else x
        x = x @ net[str(layer)]["kernel"] + net[str(layer)]["bias"]
    return x


def _with_action(params: Params, latent: jax.Array, action: jax.Array | None) -> jax.Array:
    """Append the action on a scale of ±1, on which None and the average action are 0."""
    reach = params["scales"]["action"]
    if action is None:
        scaled = jnp.zeros_like(reach)
    elif jnp.issubdtype(action.dtype, jnp.integer):
        scaled = jax.nn.one_hot(action, len(reach)) - 1 / len(reach)
    else:
        scaled = action / reach
    return jnp.concatenate([latent, scaled])


def encode(params: Params, obs: jax.Array) -> jax.Array:
    scales = params["scales"]
    return mlp(params, "encoder", (obs - scales["obs_mean"]) / scales["obs_std"])


def decode(params: Params, latent: jax.Array) -> jax.Array:
    scales = params["scales"]
    return scales["obs_mean"] + scales["obs_std"] * mlp(params, "decoder", latent)


def step(params: Params, latent: jax.Array, action: jax.Array) -> jax.Array:
    return latent + mlp(params, "dynamics", _with_action(params, latent, action))


def reward(params: Params, latent: jax.Array, action: jax.Array | None = None) -> jax.Array:
    scales = params["scales"]
    standardised = mlp(params, "reward", _with_action(params, latent, action))[0]
    return scales["reward_mean"] + scales["reward_std"] * standardised


def value(params: Params, latent: jax.Array) -> jax.Array:
    scales = params["scales"]
    standardised = mlp(params, "value", latent)[0]
    return (scales["reward_mean"] + scales["reward_std"] * standardised) / (1 - DISCOUNT)


def terminal(params: Params, latent: jax.Array) -> jax.Array:
    if "terminal" not in params["nets"]:
        return jnp.zeros(())
    return jax.nn.sigmoid(mlp(params, "terminal", latent)[0])


MODEL = opf.WorldModel(
    encode=encode,
    step=step,
    reward=lambda params, latent, action, reached: reward(params, latent, action),
    terminal=terminal,
    heads=lambda params, latent: {"reward": reward(params, latent), "value": value(params, latent)},
    decode=decode,
)
