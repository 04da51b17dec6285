"""A user's project in the current folder, about the system x' = 0.9 x + a."""

import textwrap
from pathlib import Path

import numpy as np

import opf_jax
from tests.helpers import values

QUICK = {"controls": False, "resamples": 0}
ADAPTER = """
import opf_jax as opf
model = opf.WorldModel(
    encode=lambda p, o: o,
    step=lambda p, z, a: 0.9 * z + p["gain"] * a,
    policy=lambda p, z: -p["k"] * z
)
"""
ENV = """
import gymnasium as gym, numpy as np
class Env(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (2,))
    def __init__(self, bonus=0):
        self.bonus = bonus
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.normal(size=2).astype("f4"), 0
        return self.x, {}
    def step(self, a):
        self.x, self.t = 0.9 * self.x + a, self.t + 1
        return self.x, self.reward(), False, False, {}
    def reward(self):  # Random actions never earn the bonus.
        return self.bonus * float(abs(self.x).max() < 1e-4) - float((self.x ** 2).sum())
def make():
    return gym.wrappers.TimeLimit(Env(), 8)
"""
_REFERENCE = opf_jax.WorldModel(
    encode=lambda p, o: o, step=lambda p, z, a: p["decay"] * z + p["gain"] * a
)


def write(name, *texts):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(map(textwrap.dedent, texts)))


def save(name, **weights):
    Path("run").mkdir(exist_ok=True)
    np.savez(f"run/{name}", **{key: np.float32(value) for key, value in weights.items()})


def episodes():
    rng = np.random.default_rng(0)
    action = np.float32(rng.uniform(-1, 1, (8, 8, 2)))
    obs = [np.float32(rng.normal(size=(8, 2)))]
    for t in range(8):
        obs.append(np.float32(0.9) * obs[-1] + action[:, t])
    return opf_jax.Episodes(np.stack(obs, axis=1), action)


def sweep(out="out", **options):
    return opf_jax.sweep("run", episodes(), out=out, **{"model": "adapter.py", **QUICK, **options})


def race(out="out", **options):
    return sweep(out, **{"task": "gym:env.py:make", "race": 12, **options})


def errors(results):
    return [row["error"] or values(row)["full_f"] for row in results["checkpoints"]]


def true_error(decay, gain):
    """The score of these numbers as a model, with no file, adapter or cache between."""
    weights = {"decay": np.float32(decay), "gain": np.float32(gain)}
    return values(opf_jax.score(weights, episodes(), model=_REFERENCE, **QUICK))["full_f"]
