"""Wrap a recurrent model with dict observations, and see what its memory is worth.

A cart is pushed along a track, and only its position is seen. The model tracks the velocity in its
state, so it can predict only after it has watched the episode.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import opf_jax as opf

DRAG = 0.9


def simulate(count: int = 24, steps: int = 100) -> opf.Episodes:
    rng = np.random.default_rng(0)
    action = rng.uniform(-1, 1, (count, steps, 1))
    position, velocity = np.zeros((count, steps + 1, 1)), np.zeros((count, 1))
    for t in range(steps):
        velocity = DRAG * velocity + action[:, t] - 0.05 * position[:, t]
        position[:, t + 1] = position[:, t] + velocity
    obs = {"left": position + 10, "right": 10 - position}  # the distances to two walls
    return opf.Episodes(obs, action)


def encode(params: Any, obs: dict[str, jax.Array]) -> dict[str, jax.Array]:
    position = (obs["left"] - obs["right"]) / 2
    return {"position": position, "velocity": jnp.zeros_like(position)}


def step(params: Any, state: Any, action: jax.Array) -> Any:
    velocity = params["drag"] * state["velocity"] + action - 0.05 * state["position"]
    return {"position": state["position"] + velocity, "velocity": velocity}


def observe(params: Any, embeddings: Any, actions: jax.Array) -> Any:
    """A filter over one episode: predict with the action, then correct by the next observation."""

    def update(state: Any, inputs: Any) -> tuple[Any, Any]:
        action, seen = inputs
        prior = step(params, state, action)
        surprise = seen["position"] - prior["position"]
        state = {
            "position": seen["position"],
            "velocity": prior["velocity"] + params["gain"] * surprise,
        }
        return state, state

    first, later = (
        jax.tree.map(lambda x, rows=rows: x[rows], embeddings) for rows in (0, slice(1, None))
    )
    states = jax.lax.scan(update, first, (actions, later))[1]
    return jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), first, states)


def main() -> dict[str, float]:
    episodes, params = simulate(), {"drag": 0.88, "gain": 0.5}
    plan = opf.make_plan(episodes, controls=False)
    model = opf.WorldModel(
        encode=encode, observe=observe, step=step, features=lambda _, s: s["position"]
    )
    errors = {}
    for name, variant in {"with memory": model, "without": replace(model, observe=None)}.items():
        value, low, high = opf.evaluate(variant, params, episodes, plan).metrics["full_f"]
        print(f"{name}: full_f {value:.3f} [{low:.3f}, {high:.3f}]")
        errors[name] = float(value)
    return errors


if __name__ == "__main__":
    main()
