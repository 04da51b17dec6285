"""Probes from a latent to observables: closed-form ridge, and a small MLP as an ablation.

A probe is fitted on `items`, through `read(item) -> [D + K]`: the latent, then the observables.
The first `training` items fit each candidate strength, and the others choose among them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.chunks import Moments, map_chunks, matmul, moments
from opf_jax.kernel.model import PyTree
from opf_jax.kernel.pca import eigh

Reader = Callable[[jax.Array], jax.Array]
Layers = list[tuple[jax.Array, jax.Array]]

# Largest first, so that argmin gives a tie to the stronger penalty.
GRIDS = {
    "ridge": np.logspace(3, -3, 7, dtype=np.float32),
    "mlp": np.logspace(-2, -6, 5, dtype=np.float32),
}
HIDDEN = 64
_BATCH = 256
_ROUND_STEPS = 100
_MAX_ROUNDS = 200
_HALVINGS = 6  # of the learning rate, each after a round that gained less than `_GAIN`
_GAIN = 0.005


class Probe(NamedTuple):
    """A fitted probe, whose outputs are standardised observables."""

    summary: Moments  # of [latent, observables] on the fit half
    layers: Layers  # from the standardised latent; ReLU between them
    strength: jax.Array  # [K], the chosen λ or weight decay
    converged: jax.Array  # []

    def __call__(self, latent: jax.Array) -> jax.Array:
        width = len(latent)
        standard = (latent - self.summary.mean[:width]) * _scale(self.summary)[:width]
        return _forward(self.layers, standard[None])[0]

    def standardise(self, observables: jax.Array) -> jax.Array:
        width = len(observables)
        return (observables - self.summary.mean[-width:]) * _scale(self.summary)[-width:]

    def predict(self, latent: jax.Array) -> jax.Array:
        """The observables [K] in their own units."""
        width = len(self.strength)
        return self.summary.mean[-width:] + self(latent) * jnp.sqrt(self.summary.variance[-width:])


def _scale(summary: Moments) -> jax.Array:
    return jnp.where(summary.varies, jax.lax.rsqrt(summary.variance), 0)


def _standardised(read: Reader, summary: Moments) -> Reader:
    return lambda item: (read(item) - summary.mean) * _scale(summary)


def _forward(layers: Layers, x: jax.Array) -> jax.Array:
    for index, (kernel, bias) in enumerate(layers):
        x = matmul(jax.nn.relu(x) if index else x, kernel) + bias[None]
    return x


class _Ridge:
    """The normal equations (G + λI) A = B of some rows, for weights [D, K].

    A latent that is wider than the sample gets the dual form, whose G is the smaller matrix.
    """

    def __init__(self, read: Reader, items: jax.Array, width: int, chunk: int) -> None:
        wide = len(items) < width
        summary = moments(read, items, chunk, full=not wide)
        self.summary, self._x = Moments(summary.mean, summary.variance), None
        if wide:
            rows = map_chunks(jax.vmap(_standardised(read, summary)), items, chunk)
            self._x, self._products = jnp.split(rows / len(items) ** 0.5, [width], 1)
            self._gram = matmul(self._x, self._x.T)
        else:
            products = summary.spread * jnp.outer(_scale(summary), _scale(summary))
            self._gram, self._products = jnp.split(products[:width], [width], 1)

    def _solve(
        self, invert: Callable[[jax.Array], jax.Array], products: jax.Array, ridge: jax.Array
    ) -> jax.Array:
        solution = invert(products)
        if self._x is None:
            return solution
        # What the latent cannot explain is amplified by 1/λ in the dual, and with it the Gram
        # matrix's rounding. One step of refinement against the rows themselves removes that.
        weights = matmul(self._x.T, solution)
        residual = products - matmul(self._x, weights) - ridge * solution
        return weights + matmul(self._x.T, invert(residual))

    def over_grid(self, grid: jax.Array) -> jax.Array:
        """The weights [D, λs · K] for every λ, from one eigendecomposition."""
        values, vectors = eigh(self._gram)
        ridge = jnp.repeat(grid, self._products.shape[1])[None]

        def invert(right: jax.Array) -> jax.Array:
            return matmul(vectors, matmul(vectors.T, right) / (values[:, None] + ridge))

        return self._solve(invert, jnp.tile(self._products, (1, len(grid))), ridge)

    def at(self, ridge: jax.Array) -> jax.Array:
        """The weights for one λ, from a Cholesky factor."""
        shifted = self._gram + ridge * jnp.eye(len(self._gram), dtype="f")
        factor = jax.lax.linalg.cholesky(shifted, symmetrize_input=False)
        return self._solve(
            partial(jax.scipy.linalg.cho_solve, (factor, True)), self._products, ridge
        )


def fit_ridge(read: Reader, items: jax.Array, training: int, width: int, chunk: int) -> Probe:
    """Minimise the mean squared error + λ|w|² on standardised latents, with λ per observable.

    One eigendecomposition serves the whole grid and every observable. The refit on all items needs
    only the chosen λs, for which Cholesky factors are cheaper and more accurate.
    """
    grid = jnp.asarray(GRIDS["ridge"])
    trial = _Ridge(read, items[:training], width, chunk)
    candidates = trial.over_grid(grid)

    def squared_errors(item: jax.Array) -> jax.Array:
        row = _standardised(read, trial.summary)(item)
        return (matmul(row[:width], candidates) - jnp.tile(row[width:], len(grid))) ** 2

    losses = moments(squared_errors, items[training:], chunk).mean
    strength = grid[losses.reshape(len(grid), -1).argmin(0)]
    whole = _Ridge(read, items, width, chunk)

    def refit(weights: jax.Array, ridge: jax.Array) -> tuple[jax.Array, None]:
        chosen = (strength == ridge)[None]
        return jax.lax.cond(
            chosen.any(), lambda: jnp.where(chosen, whole.at(ridge), weights), lambda: weights
        ), None

    weights = jax.lax.scan(refit, jnp.zeros((width, len(strength)), "f"), grid)[0]
    return Probe(whole.summary, [(weights, jnp.zeros_like(strength))], strength, jnp.array(True))


def _train(
    rows: jax.Array, width: int, decay: jax.Array, key: jax.Array
) -> tuple[Layers, jax.Array]:
    """Adam on the mean squared error + decay·|W|², halving the rate whenever a round stalls."""
    import optax

    def loss(layers: Layers, batch: jax.Array) -> jax.Array:
        error = jnp.mean((_forward(layers, batch[:, :width]) - batch[:, width:]) ** 2)
        return error + decay * sum((kernel**2).sum() for kernel, _ in layers)

    adam = optax.scale_by_adam()

    def run_round(state: tuple) -> tuple:
        number, halvings, best, trained = state
        rate = 3e-3 * 0.5 ** halvings.astype(jnp.float32)

        def step(trained: PyTree, index: jax.Array) -> tuple[PyTree, None]:
            layers, averages = trained
            updates, averages = adam.update(jax.grad(loss)(layers, rows[index]), averages)
            return (jax.tree.map(lambda x, dx: x - rate * dx, layers, updates), averages), None

        shape = (_ROUND_STEPS, _BATCH)
        batches = jax.random.randint(jax.random.fold_in(key, number), shape, 0, len(rows))
        trained = jax.lax.scan(step, trained, batches)[0]
        reached = loss(trained[0], rows)
        stalled = ~(reached < best * (1 - _GAIN))
        return number + 1, halvings + stalled, jnp.minimum(best, reached), trained

    outputs = rows.shape[1] - width
    first = jax.random.normal(key, (width, HIDDEN), jnp.float32) / width**0.5
    second = jnp.zeros((HIDDEN, outputs), jnp.float32)
    layers = [(kernel, jnp.zeros_like(kernel[0])) for kernel in (first, second)]
    start = (jnp.int32(0), jnp.int32(0), jnp.float32(jnp.inf), (layers, adam.init(layers)))
    _, halvings, _, (layers, _) = jax.lax.while_loop(
        lambda state: (state[0] < _MAX_ROUNDS) & (state[1] < _HALVINGS), run_round, start
    )
    return layers, halvings >= _HALVINGS


def fit_mlp(
    read: Reader, items: jax.Array, training: int, width: int, chunk: int, key: jax.Array
) -> Probe:
    """One net of 64 ReLU units for all the observables, with its weight decay from a grid."""
    grid = jnp.asarray(GRIDS["mlp"])

    def standardised_by(chosen: jax.Array) -> tuple[Moments, jax.Array]:
        summary = moments(read, chosen, chunk)
        return summary, map_chunks(jax.vmap(_standardised(read, summary)), items, chunk)

    _, trial = standardised_by(items[:training])

    def validation_loss(decay: jax.Array) -> jax.Array:
        layers, _ = _train(trial[:training], width, decay, key)
        held = trial[training:]
        return jnp.mean((_forward(layers, held[:, :width]) - held[:, width:]) ** 2)

    decay = grid[jax.vmap(validation_loss)(grid).argmin()]
    summary, rows = standardised_by(items)
    layers, converged = _train(rows, width, decay, key)
    return Probe(summary, layers, jnp.full(rows.shape[1] - width, decay), converged)
