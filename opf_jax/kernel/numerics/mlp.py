"""The MLP probe, an ablation of the ridge probe."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.numerics.arrays import Array, compiled, fetch, namespace
from opf_jax.kernel.numerics.chunks import map_chunks
from opf_jax.kernel.numerics.moments import moments
from opf_jax.kernel.numerics.probes import GRIDS, Examples, Layer, Probe, forward

HIDDEN = 64
BATCH = 256
LEARNING_RATE = 3e-3
ROUND_STEPS = 100
MAX_ROUNDS = 200
MIN_GAIN = 0.005  # A round that lowers the loss by a smaller share halves the learning rate.
MAX_HALVINGS = 6


class _Learner(NamedTuple):
    layers: list[Layer]
    adam: Any


class _Progress(NamedTuple):
    learner: _Learner
    rounds: jax.Array
    halvings: jax.Array
    best_loss: jax.Array


def _mean_squared_error(layers: list[Layer], vectors: jax.Array) -> jax.Array:
    latents, observables = jnp.split(vectors, [len(layers[0].kernel)], axis=1)
    return jnp.mean((forward(layers, latents) - observables) ** 2)


def _initial_layers(width: int, outputs: int, key: jax.Array) -> list[Layer]:
    first = jax.random.normal(key, (width, HIDDEN), jnp.float32) / width**0.5
    second = jnp.zeros((HIDDEN, outputs), jnp.float32)
    return [Layer(kernel, jnp.zeros_like(kernel[0])) for kernel in (first, second)]


@partial(compiled, static_argnums=1)
def _train(vectors: jax.Array, width: int, decay: jax.Array, key: jax.Array) -> _Progress:
    """Run Adam on the mean squared error + decay·|W|², halving the rate when a round stalls."""
    import optax

    adam = optax.scale_by_adam()

    def loss(layers: list[Layer], batch: jax.Array) -> jax.Array:
        penalty = sum((layer.kernel**2).sum() for layer in layers)
        return _mean_squared_error(layers, batch) + decay * penalty

    def run_round(progress: _Progress) -> _Progress:
        rate = LEARNING_RATE * 0.5 ** progress.halvings.astype(jnp.float32)

        def step(learner: _Learner, batch: jax.Array) -> tuple[_Learner, None]:
            gradients = jax.grad(loss)(learner.layers, vectors[batch])
            updates, state = adam.update(gradients, learner.adam)
            layers = jax.tree.map(lambda old, update: old - rate * update, learner.layers, updates)
            return _Learner(layers, state), None

        round_key = jax.random.fold_in(key, progress.rounds)
        batches = jax.random.randint(round_key, (ROUND_STEPS, BATCH), 0, len(vectors))
        learner, _ = jax.lax.scan(step, progress.learner, batches)
        reached = loss(learner.layers, vectors)
        gained = reached < progress.best_loss * (1 - MIN_GAIN)
        return _Progress(
            learner=learner,
            rounds=progress.rounds + 1,
            halvings=jnp.where(gained, progress.halvings, progress.halvings + 1),
            best_loss=jnp.minimum(progress.best_loss, reached),
        )

    def unfinished(progress: _Progress) -> jax.Array:
        return (progress.rounds < MAX_ROUNDS) & (progress.halvings < MAX_HALVINGS)

    layers = _initial_layers(width, vectors.shape[1] - width, key)
    start = _Progress(
        learner=_Learner(layers, adam.init(layers)),
        rounds=jnp.int32(0),
        halvings=jnp.int32(0),
        best_loss=jnp.float32(jnp.inf),
    )
    return jax.lax.while_loop(unfinished, run_round, start)


@partial(compiled, static_argnums=(2, 3))
def _choose_decay(vectors: jax.Array, key: jax.Array, width: int, num_training: int) -> jax.Array:
    """Return the weight decay that predicts best on the vectors that did not train it."""
    training, held_out = jnp.split(vectors, [num_training])

    def validation_loss(decay: jax.Array) -> jax.Array:
        return _mean_squared_error(_train(training, width, decay, key).learner.layers, held_out)

    grid = jnp.asarray(GRIDS["mlp"])
    return grid[jax.vmap(validation_loss)(grid).argmin()]


def fit_mlp(examples: Examples, key: Array) -> Probe:
    """Train one net of 64 ReLU units for all the observables, with a weight decay from a grid."""
    read, items, num_training, width, chunk = examples
    vectors = map_chunks(read, items, chunk)
    of_training = moments(read, items[:num_training], chunk)
    decay = _choose_decay(of_training.standardise(vectors), key, width, num_training)
    joint = moments(read, items, chunk)
    decay, progress = fetch((decay, _train(joint.standardise(vectors), width, decay, key)))
    return Probe.from_joint(
        joint,
        progress.learner.layers,
        strength=namespace(decay).full(len(joint.mean) - width, decay),
        converged=progress.halvings >= MAX_HALVINGS,
    )
