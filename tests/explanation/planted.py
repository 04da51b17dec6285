"""A linear system, and models of it whose faults are set by their parameters."""

import jax
import jax.numpy as jnp
import numpy as np

import opf_jax as opf

WIDTH = 4
DECAY = np.float32([0.9, 0.85, 0.8, 0.9])
PUSH = np.float32([[0.4, 0, 0.3, 0], [0, 0.4, 0.2, 0], [0, 0, 0.2, 0], [0, 0, 0, 0.4]])


def episodes(count=12, steps=100, seed=0):
    rng = np.random.default_rng(seed)
    action = rng.uniform(-1, 1, (count, steps, WIDTH)).astype(np.float32)
    obs = np.zeros((count, steps + 1, WIDTH), np.float32)
    obs[:, 0] = rng.normal(0, 0.5, (count, WIDTH))
    for step in range(steps):
        obs[:, step + 1] = obs[:, step] * DECAY + action[:, step] @ PUSH
    return opf.Episodes(obs, action, reward=obs[:, 1:, 0].copy())


def faults(**changes):
    """The parameters of the exact model, with some changes."""
    exact = {"sees": [1] * WIDTH, "gain": [1] * WIDTH, "drift": [0] * WIDTH, "kick": [0] * WIDTH}
    exact |= {"above": np.inf, "noise": 0, "reward_sign": 1}
    return {name: np.float32(value) for name, value in (exact | changes).items()}


def encode(params, obs):
    return obs * params["sees"]


def step(params, state, action, key):
    reached = state * DECAY + action @ PUSH * params["gain"] + params["drift"]
    reached += jnp.where(state[1] > params["above"], params["kick"], 0)
    return (reached + params["noise"] * jax.random.normal(key, state.shape)) * params["sees"]


def reward(params, state, action, reached):
    return params["reward_sign"] * reached[0]


MODELS = {
    "probe": opf.WorldModel(encode=encode, step=step),
    "decode": opf.WorldModel(encode=encode, step=step, decode=lambda _, state: state),
}
WITH_REWARD = opf.WorldModel(encode=encode, step=step, reward=reward)
