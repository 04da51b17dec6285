"""Train the Flax model, and save checkpoints and held-out episodes into a folder."""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.serialization import to_bytes
from jax_net import Net
from play import play, sample_windows, save_held_out

SEEN = 6  # The model sees so many steps of a window, and has to predict the rest.
AHEAD = 5
OPTIMISER = optax.adam(5e-3)


def loss_of(net: Net, obs: jax.Array, action: jax.Array, fallen: jax.Array) -> jax.Array:
    """Hold open-loop predictions against the observations and against the model's own states."""
    embeddings = net.encode(obs)
    state = imagined = net.begin(embeddings[:, 0])
    loss = jnp.zeros(())
    for step in range(SEEN + AHEAD):
        imagined = net.predict(state if step <= SEEN else imagined, action[:, step])
        state = net.update(state, action[:, step], embeddings[:, step + 1])
        for latent in (state, imagined):
            logits = net.fallen_logit(latent)
            loss += ((net.decode(latent) - obs[:, step + 1]) ** 2).mean()
            loss += 0.1 * optax.sigmoid_binary_cross_entropy(logits, fallen[:, step]).mean()
        loss += ((imagined - state) ** 2).mean()
    return loss


@jax.jit
def train_step(variables: Any, adam: Any, windows: dict[str, Any]) -> tuple[Any, Any, jax.Array]:
    loss, gradients = jax.value_and_grad(Net().apply)(variables, method=loss_of, **windows)
    updates, adam = OPTIMISER.update(gradients, adam)
    return optax.apply_updates(variables, updates), adam, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--save-at", type=int, nargs="+", default=[10, 30, 100, 300, 1000])
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    save_held_out(arguments.out)
    episodes = play(300, seed=0)
    rng = np.random.default_rng(0)
    example: dict[str, Any] = sample_windows(episodes, rng, 1, SEEN + AHEAD)
    variables = Net().init(jax.random.key(0), method=loss_of, **example)
    adam = OPTIMISER.init(variables)
    for step in range(1, max(arguments.save_at) + 1):
        windows = sample_windows(episodes, rng, 64, SEEN + AHEAD)
        variables, adam, loss = train_step(variables, adam, windows)
        if step in arguments.save_at:
            (arguments.out / f"step_{step}.msgpack").write_bytes(to_bytes(variables))
            print(f"step {step}: loss {loss:.3f}")


if __name__ == "__main__":
    main()
