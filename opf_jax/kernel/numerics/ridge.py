"""The ridge probe, in closed form."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.numerics.arrays import Array, compiled, fetch, matmul, namespace
from opf_jax.kernel.numerics.chunks import cond, map_each, padded_rows, scan
from opf_jax.kernel.numerics.moments import Moments, covariance, moments
from opf_jax.kernel.numerics.probes import GRIDS, Examples, Layer, Probe


class _NormalEquations(NamedTuple):
    """The equations (G + λI) W = B of some examples, for the weights W [D, O].

    A latent that is wider than the sample gets the dual form, whose G is the smaller matrix.
    """

    gram: jax.Array
    right: jax.Array
    dual_inputs: jax.Array | None = None  # [N, D]


@partial(compiled, static_argnums=2)
def _primal(joint: Moments, matrix: jax.Array, width: int) -> _NormalEquations:
    correlations = matrix * jnp.outer(joint.inverse_std, joint.inverse_std)
    return _NormalEquations(correlations[:width, :width], correlations[:width, width:])


@partial(compiled, static_argnums=2)
def _dual(standardised: jax.Array, count: Array, width: int) -> _NormalEquations:
    inputs, right = jnp.split(standardised / jnp.sqrt(count), [width], axis=1)
    return _NormalEquations(matmul(inputs, inputs.T), right, inputs)


def _equations(examples: Examples, items: Array) -> tuple[Moments, _NormalEquations]:
    if len(items) >= examples.width:
        joint, matrix = covariance(examples.read, items, examples.chunk)
        return joint, _primal(joint, matrix, examples.width)
    joint = moments(examples.read, items, examples.chunk)
    rows = padded_rows(lambda items: joint.standardise(examples.read(items)), items, examples.chunk)
    return joint, _dual(rows, np.float32(len(items)), examples.width)


@compiled
def _solve(equations: _NormalEquations, penalty: jax.Array) -> jax.Array:
    """Return the weights for one λ, from a Cholesky factor."""
    gram, right, inputs = equations
    shifted = gram + penalty * jnp.eye(len(gram), dtype=jnp.float32)
    factor = jax.lax.linalg.cholesky(shifted, symmetrize_input=False)
    invert = partial(jax.scipy.linalg.cho_solve, (factor, True))
    solution = invert(right)
    if inputs is None:
        return solution
    # What the latent cannot explain is amplified by 1/λ in the dual, and with it the Gram
    # matrix's rounding. One step of refinement against the inputs themselves removes that.
    weights = matmul(inputs.T, solution)
    residual = right - matmul(inputs, weights) - penalty * solution
    return weights + matmul(inputs.T, invert(residual))


@compiled
def _squared_misses(joint: Moments, candidates: jax.Array, vectors: jax.Array) -> jax.Array:
    """Return the squared errors [N, λs · O] of the `candidates` [λs, D, O] on some examples."""
    latents, observables = jnp.split(joint.standardise(vectors), [candidates.shape[1]], axis=1)
    predicted = matmul(latents, jnp.hstack(list(candidates)))
    return (predicted - jnp.tile(observables, len(candidates))) ** 2


def _choose_penalties(examples: Examples, grid: Array) -> Array:
    """Return the λ [O] that predicts each observable best on the items that did not train it."""
    xp = namespace(grid)
    training, held_out = xp.split(examples.items, [examples.num_training])
    joint, equations = _equations(examples, training)
    misses = partial(_squared_misses, joint, map_each(partial(_solve, equations), grid))
    losses = moments(lambda items: misses(examples.read(items)), held_out, examples.chunk).mean
    # A λ that is too small for float32 has no factor, and so gives NaN.
    return grid[xp.nan_to_num(losses, nan=np.inf).reshape(len(grid), -1).argmin(0)]


def fit_ridge(examples: Examples) -> Probe:
    """Minimise the mean squared error + λ|w|² on standardised latents, with a λ per observable.

    One Cholesky factor for each λ serves every observable, and all seven cost less than an
    eigendecomposition. The refit on all items needs only the λs that were chosen.
    """
    xp = namespace(examples.items)
    grid = xp.array(GRIDS["ridge"])
    strength = _choose_penalties(examples, grid)
    joint, equations = _equations(examples, examples.items)

    def refit(weights: Array, penalty: Array) -> tuple[Array, None]:
        chosen = (strength == penalty)[None]

        def fill_chosen() -> Array:
            return xp.where(chosen, fetch(_solve(equations, penalty)), weights)

        return cond(chosen.any(), fill_chosen, lambda: weights), None

    weights, _ = scan(refit, xp.zeros((examples.width, len(strength)), np.float32), grid)
    layers = [Layer(weights, xp.zeros_like(strength))]
    return Probe.from_joint(joint, layers, strength, converged=xp.array(True))
