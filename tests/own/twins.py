"""One recurrent model with dict observations and integer actions, in JAX, Torch and NumPy.

Its weights are a dict of arrays, and its functions are written once for any array library.
"""

import jax.numpy as jnp
import numpy as np

import opf_jax as opf

WIDTH = 20
LENGTHS = np.array([30, 7, 12, 0, 30, 3, 9, 18, 6, 25, 8, 11])


def weights(seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"place": (3, WIDTH), "mode": (5, WIDTH), "action": (4, WIDTH), "out": (WIDTH, 3)}
    shapes |= {"recur": (WIDTH, WIDTH)}
    return {name: np.float32(rng.normal(size=shape) / 3) for name, shape in shapes.items()}


def episodes():
    rng = np.random.default_rng(1)
    count, steps = len(LENGTHS), LENGTHS.max()
    obs = {
        "place": np.float32(rng.normal(size=(count, steps + 1, 3))),
        "mode": rng.integers(5, size=(count, steps + 1)),
    }
    action, reward = rng.integers(4, size=(count, steps)), np.float32(rng.random((count, steps)))
    return opf.Episodes(obs, action, reward, LENGTHS)


def save_episodes(path):
    obs, action, reward, length, _ = episodes()
    entries = {f"obs/{key}": array for key, array in obs.items()}
    np.savez(path, **entries, action=action, reward=reward, length=length)
    return path


def functions(xp):
    def step(w, state, action):
        return xp.tanh(state @ w["recur"] / 2 + w["action"][action])

    return {
        "encode": lambda w, obs: obs["place"] @ w["place"] + w["mode"][obs["mode"]],
        "initial": lambda w, seen: xp.tanh(seen),
        "update": lambda w, state, action, seen: xp.tanh(2 * step(w, state, action) + seen / 2),
        "step": step,
        "heads": lambda w, s: {"reward": s @ w["out"][:, 0], "value": s @ w["out"][:, 1]},
        "reward": lambda w, state, action, reached: (reached - state / 2) @ w["out"][:, 0],
        "terminal": lambda w, state: 1 / (1 + xp.exp(2 - state @ w["out"][:, 2])),
    }


JAX_MODEL = opf.WorldModel(**functions(jnp))
SQUARES = opf.Functional("squares", lambda w, state: state[..., :2] ** 2, weight=2.0)


def torch_twin():
    import torch

    return opf.TorchWorldModel(**functions(torch))


def as_tensors(arrays):
    import torch

    return {name: torch.tensor(array) for name, array in arrays.items()}


def numpy_states(w, data):
    """Give each episode's states, from a plain loop in float64."""
    f = functions(np)
    w = {name: np.float64(array) for name, array in w.items()}
    result = []
    for episode, length in enumerate(data.length):
        seen = f["encode"](w, {key: array[episode] for key, array in data.obs.items()})
        states = [f["initial"](w, seen[0])]
        for t in range(length):
            states.append(f["update"](w, states[-1], data.action[episode, t], seen[t + 1]))
        result.append(np.array(states))
    return result
