"""Copy a planner: regress its actions on random features of the observation."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.numerics.arrays import Array, compiled, matmul
from opf_jax.offline_play.simulator import Scales

UNITS = 119
BIAS_STD = 0.7
GAIN = 2
RIDGE = 1
_ITERATIONS = 400
_LEAST_VARIANCE = 0.01  # Labels that vary less are all but constant, and easy to follow.


class Features(NamedTuple):
    """The map φ = [1, x, tanh(2(Wx + b))] of the standardised observation x."""

    mean: Array  # [D]
    std: Array  # [D]
    kernel: Array  # [D, U]
    bias: Array  # [U]

    @classmethod
    def draw(cls, rng: np.random.Generator, scales: Scales) -> "Features":
        width = len(scales.mean)
        kernel = rng.standard_normal((width, UNITS), np.float32) * width**-0.5
        bias = rng.standard_normal(UNITS, np.float32) * BIAS_STD
        return cls(scales.mean, scales.std, kernel, bias)

    def of(self, obs: jax.Array) -> jax.Array:
        x = (obs - self.mean) / self.std
        units = jnp.tanh(GAIN * (matmul(x, self.kernel) + self.bias))
        return jnp.concatenate([jnp.ones(1, x.dtype), x, units])


class Copy(NamedTuple):
    """A policy that is linear in the features: in its logits, or in the mean of its actions."""

    features: Features
    weights: Array  # [1+D+U, A]
    noise: Array  # [A], the SD of continuous actions

    def act(self, obs: jax.Array, draw: jax.Array, is_discrete: bool) -> jax.Array:
        """Sample an action [A], given a Gumbel `draw` [A] if it is discrete, or a normal one."""
        outputs = matmul(self.features.of(obs), self.weights)
        if is_discrete:
            return jax.nn.one_hot((outputs + draw).argmax(), len(outputs), dtype=outputs.dtype)
        return (outputs + self.noise * draw).clip(-1, 1)


def _expected(inputs: jax.Array, weights: jax.Array, is_discrete: bool) -> jax.Array:
    outputs = matmul(inputs, weights)
    return jax.nn.softmax(outputs) if is_discrete else outputs


def _regress(inputs: jax.Array, labels: jax.Array, is_discrete: bool) -> jax.Array:
    """Minimise the summed cross-entropy, or half the squared error, plus RIDGE·|W|²/2.

    This is Nesterov's method, preconditioned by a bound on the Hessian (Böhning 1992). Unlike
    Newton's, it inverts one small matrix whatever the number of actions.
    """
    curvature = 0.5 if is_discrete else 1
    ridge = RIDGE * jnp.eye(inputs.shape[1], dtype=inputs.dtype)
    inverse = jnp.linalg.inv(curvature * matmul(inputs.T, inputs) + ridge)

    def descend(latest: tuple, momentum: jax.Array) -> tuple[tuple, None]:
        weights, previous = latest
        ahead = weights + momentum * (weights - previous)
        gradient = matmul(inputs.T, _expected(inputs, ahead, is_discrete) - labels) + RIDGE * ahead
        return (ahead - matmul(inverse, gradient), weights), None

    zeros = jnp.zeros((inputs.shape[1], labels.shape[1]), inputs.dtype)
    counts = jnp.arange(_ITERATIONS, dtype=inputs.dtype)
    momenta = counts / (counts + 3) if is_discrete else jnp.zeros(3, inputs.dtype)
    return jax.lax.scan(descend, (zeros, zeros), momenta)[0][0]


@partial(compiled, static_argnums=3)
def fit_copy(
    features: Features, obs: Array, labels: Array, is_discrete: bool
) -> tuple[Copy, jax.Array]:
    """Return the copy of `labels` [S, A] at `obs` [S, D], and how well such a copy follows them.

    That is the R² on the last quarter of the states, of a copy that is fitted to the others.
    """
    inputs, cut = jax.vmap(features.of)(obs), len(obs) * 3 // 4
    trial = _regress(inputs[:cut], labels[:cut], is_discrete)
    error = jnp.mean((_expected(inputs[cut:], trial, is_discrete) - labels[cut:]) ** 2)
    r2 = 1 - error / jnp.maximum(labels[cut:].var(0).mean(), _LEAST_VARIANCE)
    weights = _regress(inputs, labels, is_discrete)
    noise = (labels - _expected(inputs, weights, is_discrete)).std(0)
    return Copy(features, weights, noise), r2
