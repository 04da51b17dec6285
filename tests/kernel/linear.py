"""A linear world with an imperfect model, and its scores written out in float64 NumPy."""

import jax.numpy as jnp
import numpy as np

from opf_jax import Episodes, WorldModel

WIDTH, ACTIONS, HORIZON, DISCOUNT = 20, 3, 5, 0.9

MODEL = WorldModel(
    encode=lambda p, obs: obs @ p["encoder"] + p["offset"],
    step=lambda p, z, a: (z - p["offset"]) @ p["A"] + a @ p["B"] + p["offset"],
    heads=lambda p, z: {"reward": jnp.tanh(z @ p["r"]), "value": z @ p["v"] + p["v0"]},
    reward=lambda p, z, a, reached: reached @ p["r"],
)


def world(count=12, steps=40, seed=0):
    """Episodes, and parameters that predict them roughly."""
    rng = np.random.default_rng(seed)
    a = 0.9 * np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0]
    b, r, v = rng.normal(size=(ACTIONS, WIDTH)), *rng.normal(size=(2, WIDTH)) / 10
    action = rng.uniform(-1, 1, (count, steps, ACTIONS))
    obs = rng.normal(size=(count, steps + 1, WIDTH))
    for t in range(steps):
        obs[:, t + 1] = obs[:, t] @ a + action[:, t] @ b + 0.1 * obs[:, t + 1]
    params = {"A": a + 0.01 * rng.normal(size=a.shape), "B": b, "r": r, "v": v, "v0": 5.0}
    params |= {"encoder": np.eye(WIDTH), "offset": np.zeros(WIDTH)}
    episodes = Episodes(*(np.float32(x) for x in (obs, action, obs[:, 1:] @ r)))
    return episodes, {name: np.asarray(x, np.float32) for name, x in params.items()}


class Reference:
    """The method as written down, one anchor at a time.

    The split is that of `make_plan`, unless the `evaluated` episodes are given.
    """

    def __init__(self, episodes, params, protocol, stride=1, evaluated=None):
        self.p = {name: np.float64(x) for name, x in params.items()}
        self.episodes, self.z = episodes, episodes.obs @ self.p["encoder"] + self.p["offset"]
        lengths = enumerate(episodes.lengths())
        anchors = np.array([(e, t) for e, n in lengths for t in range(0, n - HORIZON + 1, stride)])
        unit = np.unique(anchors[:, 0], return_inverse=True)[1]
        unit = unit if protocol == "episode" else np.arange(len(anchors))
        order = np.random.default_rng(0).permutation(unit.max() + 1)
        fit = np.isin(unit, order[: len(order) // 2])
        if evaluated is not None:
            fit = ~np.isin(anchors[:, 0], evaluated)
        self.e, self.t = anchors[~fit].T
        self.unit = np.unique(unit[~fit], return_inverse=True)[1]
        self.fit_anchors = anchors[fit]
        targets = self.z[anchors[fit, 0], anchors[fit, 1] + HORIZON]
        self.centre = targets.mean(0)
        _, self.singular, directions = np.linalg.svd(targets - self.centre, full_matrices=False)
        self.basis = directions[:16].T

    def true(self, steps=HORIZON):
        return self.z[self.e, self.t + steps]

    def predicted(self, steps=HORIZON, actions_of=slice(None)):
        z, p = self.true(0), self.p
        for step in range(steps):
            action = self.episodes.action[self.e[actions_of], self.t[actions_of] + step]
            z = (z - p["offset"]) @ p["A"] + action @ p["B"] + p["offset"]
        return z

    def metrics(self, predicted, true, basis=None, weights=None):
        basis = self.basis if basis is None else basis

        def mean(values):
            return np.average(values, axis=0, weights=weights)

        def variance(values):
            return mean((values - mean(values)) ** 2)

        def phi(z):
            heads = [np.tanh(z @ self.p["r"]), z @ self.p["v"] + self.p["v0"]]
            return np.column_stack([*heads, (z - self.centre) @ basis])

        gap = phi(predicted) - phi(true)
        e2 = mean(gap**2) / variance(phi(true))
        squares = {
            "full_f": e2.mean(),
            "geometry": e2[2:].mean(),
            "value_slice": e2[:2].mean(),
            "reward_slice": e2[0],
            "reward_error": mean(gap[:, 0] ** 2),
            "value_only_error": mean(gap[:, 1] ** 2),
            "bellman_residual": mean((gap[:, 0] + DISCOUNT * gap[:, 1]) ** 2),
            "kernel_divergence": (mean((predicted - true) ** 2) / variance(true)).sum(),
        }
        return {k: np.sqrt(x) for k, x in squares.items()} | {
            "latent_mse": mean((predicted - true) ** 2).mean()
        }
