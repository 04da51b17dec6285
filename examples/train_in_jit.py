"""Train a small world model wholly inside `jit`, and log operator-on-F as it learns.

Random actions drive gymnax's pendulum, and a flashbax buffer collects the steps. The score is
always taken on the same held-out rollouts, since scores on changing data do not compare.

    pip install flashbax gymnax
    python examples/train_in_jit.py results
"""

import argparse
from typing import Any, NamedTuple

import flashbax
import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax

import opf_jax as opf

ENVIRONMENTS = 32
HORIZON = 5
LATENT = 3
HELD_OUT_STEPS = 450  # The pendulum resets itself after every 200.
environment, settings = gymnax.make("Pendulum-v1")


class Mlp(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        return nn.Dense(self.outputs)(nn.gelu(nn.Dense(64)(inputs)))


encoder: Any = Mlp(LATENT)
dynamics: Any = Mlp(LATENT)
decoder: Any = Mlp(3)


def encode(params: Any, obs: jax.Array) -> jax.Array:
    return encoder.apply(params["encoder"], obs)


def step(params: Any, latent: jax.Array, action: jax.Array) -> jax.Array:
    return latent + dynamics.apply(params["dynamics"], jnp.concatenate([latent, action]))


model = opf.WorldModel(encode=encode, step=step)


class Step(NamedTuple):
    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    done: jax.Array


def begin(key: jax.Array) -> Any:
    return jax.vmap(environment.reset, (0, None))(jax.random.split(key, ENVIRONMENTS), settings)


def play(now: Any, key: jax.Array, steps: int) -> tuple[Any, Step]:
    """Act at random in every environment, and give the steps [time, environment, ...]."""

    def act(now: Any, key: jax.Array) -> tuple[Any, Step]:
        obs, state = now
        action_key, step_key = jax.random.split(key)
        action = jax.random.uniform(action_key, (ENVIRONMENTS, 1), minval=-2, maxval=2)
        keys = jax.random.split(step_key, ENVIRONMENTS)
        advance = jax.vmap(environment.step, (0, 0, 0, None))
        following, state, reward, terminated, truncated, _ = advance(keys, state, action, settings)
        return (following, state), Step(obs, action, reward, terminated | truncated)

    return jax.lax.scan(act, now, jax.random.split(key, steps))


def loss(params: Any, steps: Step) -> jax.Array:
    """Predict one sampled stretch open loop, in the latent and in the observation."""

    def predict(latent: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (step(params, latent, action),) * 2

    true = encode(params, steps.obs)
    _, predicted = jax.lax.scan(predict, true[0], steps.action[:-1])
    drift = jnp.square(predicted - jax.lax.stop_gradient(true[1:])).mean(1)
    decoded = decoder.apply(params["decoder"], predicted)
    missed = jnp.square(decoded - steps.obs[1:]).mean(1)
    in_episode = jnp.cumsum(steps.done[:-1]) == 0
    return (in_episode * (drift + missed)).mean()


class Training(NamedTuple):
    params: Any
    adam: Any
    replay: Any
    now: Any


def train(key: jax.Array, logs: int, updates: int) -> opf.Scores:
    """Make `updates` updates before each of `logs` scores, and give those scores stacked."""
    keys = iter(jax.random.split(key, 9))
    _, held_out = play(begin(next(keys)), next(keys), HELD_OUT_STEPS)
    adam = optax.adam(1e-3)
    buffer = flashbax.make_trajectory_buffer(
        add_batch_size=ENVIRONMENTS,
        sample_batch_size=128,
        sample_sequence_length=HORIZON + 1,
        period=1,
        min_length_time_axis=HORIZON + 1,
        max_length_time_axis=1024,
    )

    def update(training: Training, key: jax.Array) -> tuple[Training, None]:
        play_key, sample_key = jax.random.split(key)
        now, steps = play(training.now, play_key, HORIZON + 1)
        replay = buffer.add(training.replay, jax.tree.map(lambda x: x.swapaxes(0, 1), steps))
        batch = buffer.sample(replay, sample_key).experience
        gradients = jax.grad(lambda p: jax.vmap(loss, (None, 0))(p, batch).mean())(training.params)
        changes, state = adam.update(gradients, training.adam)
        return Training(optax.apply_updates(training.params, changes), state, replay, now), None

    def update_and_score(training: Training, key: jax.Array) -> tuple[Training, opf.Scores]:
        training, _ = jax.lax.scan(update, training, jax.random.split(key, updates))
        scores = opf.evaluate_rollouts(model, training.params, *held_out, horizon=HORIZON)
        jax.debug.callback(log, opf.scalars(scores), ordered=True)
        return training, scores

    params = {
        "encoder": encoder.init(next(keys), jnp.zeros(3)),
        "dynamics": dynamics.init(next(keys), jnp.zeros(LATENT + 1)),
        "decoder": decoder.init(next(keys), jnp.zeros(LATENT)),
    }
    replay = buffer.init(jax.tree.map(lambda x: x[0, 0], held_out))
    start = Training(params, adam.init(params), replay, begin(next(keys)))
    _, scores = jax.lax.scan(update_and_score, start, jax.random.split(next(keys), logs))
    return scores


def log(scalars: dict[str, Any]) -> None:
    """This is where `wandb.log(scalars)` would go."""
    value, low, high = (float(scalars[f"opf/full_f{end}"]) for end in ("", "_low", "_high"))
    print(f"full_f {value:.3f} [{low:.3f}, {high:.3f}]")


def main(arguments: list[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description="Train a world model inside jit, and report.")
    parser.add_argument("out", help="Write the report into this folder.")
    parser.add_argument("--logs", type=int, default=8, help="Score the model so many times.")
    parser.add_argument("--updates", type=int, default=500, help="Update so often between them.")
    given = parser.parse_args(arguments)
    stacked = jax.jit(train, static_argnums=(1, 2))(jax.random.key(0), given.logs, given.updates)
    stacked = jax.device_get(stacked)
    by_step = {
        f"step_{(index + 1) * given.updates}": jax.tree.map(lambda x, i=index: x[i], stacked)
        for index in range(given.logs)
    }
    results = opf.report(by_step, out=given.out)
    print(*results["verdict"]["sentences"], f"Report: {given.out}/report.html", sep="\n")
    return results


if __name__ == "__main__":
    main()
