"""A cart that must stay near the middle of a track, and models of it with any gain of the push.

A gain of 1 gives the true equations, and -1 their mirrored twin.
"""

import gymnasium
import numpy as np

import opf_jax as opf

LIMIT = 24


def moved(xp, state, push):
    speed = 0.9 * state[..., 1] + 0.1 * push
    return xp.stack([state[..., 0] + 0.5 * speed, speed], -1)


def earned(reached):
    return 1 - reached[..., 0] ** 2


def episodes(is_discrete=True, count=48):
    """Play random pushes of -1, 0 or 1, or between ±2. Leaving the track terminates."""
    rng = np.random.default_rng(0)
    shape = (count, LIMIT)
    action = rng.integers(3, size=shape) if is_discrete else rng.uniform(-2, 2, (*shape, 1))
    pushes = action - 1 if is_discrete else action[..., 0]
    states = [rng.uniform([-0.5, -0.1], [0.5, 0.1], (count, 2))]
    for push in pushes.T:
        states.append(moved(np, states[-1], push))
    obs = np.stack(states, 1)
    has_left = np.abs(obs[:, 1:, 0]) > 1
    length = np.where(has_left.any(1), has_left.argmax(1) + 1, LIMIT)
    return opf.Episodes(obs, action, earned(obs[:, 1:]), length)


class Cart(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform([-0.5, -0.1], [0.5, 0.1])
        return np.float32(self.state), {}

    def step(self, action):
        self.state = moved(np, self.state, action - 1)
        return np.float32(self.state), earned(self.state), abs(self.state[0]) > 1, False, {}


def make_env():
    return gymnasium.wrappers.TimeLimit(Cart(), LIMIT)


def functions(xp, is_discrete=True):
    def step(w, state, action):
        return moved(xp, state, w["gain"] * (action - 1 if is_discrete else action[..., 0]))

    def policy(w, state):
        push = -w["gain"] * (state[..., 0] + 3 * state[..., 1])
        return (push > 0) * 2 if is_discrete else 2 * push[..., None]

    return {
        "encode": lambda w, obs: obs,
        "step": step,
        "reward": lambda w, state, action, reached: earned(reached),
        "policy": policy,
    }


def weights(**gains):
    return {name: {"gain": np.float32(gain)} for name, gain in gains.items()}
