"""Train two methods with three seeds on two tasks, and make the table for a paper.

The tasks are a pendulum and a spring that stiffens. One method has a linear predictor, and the
other adds a small network. Run `python examples/study.py FOLDER`.
"""

import argparse
import itertools
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import opf_jax as opf

FORCES = {"pendulum": lambda x: 4 * np.sin(x), "spring": lambda x: x + 0.5 * x**3}
HIDDEN = 32
METHODS = {"linear": 0.0, "network": 1.0}  # the weight of the hidden layer
SEEDS = 3
SAVES, UPDATES = 3, 100
OPTIMISER = optax.adam(1e-2)


def simulate(task: str, count: int, seed: int, steps: int = 40) -> opf.Episodes:
    rng = np.random.default_rng(seed)
    action = rng.uniform(-1, 1, (count, steps, 1))
    obs = np.zeros((count, steps + 1, 2))
    obs[:, 0] = rng.uniform(-2, 2, (count, 2))
    for t in range(steps):
        position, velocity = obs[:, t].T
        push = action[:, t, 0] + rng.normal(0, 0.3, count)
        velocity = 0.97 * velocity + 0.1 * (push - FORCES[task](position))
        obs[:, t + 1] = np.stack([position + 0.1 * velocity, velocity], -1)
    return opf.Episodes(np.float32(obs), np.float32(action))


def step(params: Any, state: jax.Array, action: jax.Array) -> jax.Array:
    inputs = jnp.concatenate([state, action], -1)
    hidden = jax.lax.stop_gradient(params["gate"]) * jnp.tanh(inputs @ params["hidden"])
    return state + inputs @ params["linear"] + hidden @ params["output"]


@jax.jit
def train(params: Any, adam: Any, obs: jax.Array, action: jax.Array) -> tuple[Any, Any]:
    def loss(params: Any) -> jax.Array:
        return jnp.mean((step(params, obs[:, :-1], action) - obs[:, 1:]) ** 2)

    def update(_: int, state: tuple[Any, Any]) -> tuple[Any, Any]:
        params, adam = state
        updates, adam = OPTIMISER.update(jax.grad(loss)(params), adam)
        return optax.apply_updates(params, updates), adam

    return jax.lax.fori_loop(0, UPDATES, update, (params, adam))


def train_run(folder: Path, task: str, method: str, seed: int) -> None:
    """Train on episodes of this seed's own, and save a few checkpoints along the way."""
    normal = partial(np.random.default_rng(seed).standard_normal, dtype=np.float32)
    params: Any = {
        "gate": np.float32(METHODS[method]),
        "linear": 0.1 * normal((3, 2)),
        "hidden": 0.5 * normal((3, HIDDEN)),
        "output": 0.1 * normal((HIDDEN, 2)),
    }
    adam, episodes = OPTIMISER.init(params), simulate(task, 32, seed)
    folder.mkdir(parents=True, exist_ok=True)
    for save in range(1, SAVES + 1):
        params, adam = train(params, adam, episodes.obs, episodes.action)
        np.savez(folder / f"step_{save * UPDATES}.npz", **params)


def main(argv: list[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args(argv).out
    model = opf.WorldModel(encode=lambda params, obs: obs, step=step)
    for task in FORCES:
        runs = out / "runs" / task
        for method, seed in itertools.product(METHODS, range(SEEDS)):
            train_run(runs / method / f"seed_{seed}", task, method, seed)
        held_out = simulate(task, 32, seed=1000)
        opf.sweep(runs, held_out, model=model, controls=False, out=out / "sweeps" / task)
    result = opf.study([out / "sweeps" / task for task in FORCES], "full_f", out=out / "paper")
    print(*result["verdict"]["sentences"], (out / "paper/study.tex").read_text(), sep="\n")
    return result


if __name__ == "__main__":
    main()
