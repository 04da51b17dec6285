"""The ridge probe, in closed form."""

from functools import partial

import jax
import jax.numpy as jnp

from opf_jax.kernel.numerics.chunks import map_chunks, matmul
from opf_jax.kernel.numerics.moments import covariance, moments
from opf_jax.kernel.numerics.probes import GRIDS, Examples, Layer, Probe


class _NormalEquations:
    """The equations (G + λI) W = B of some examples, for the weights W [D, O].

    A latent that is wider than the sample gets the dual form, whose G is the smaller matrix.
    """

    def __init__(self, examples: Examples, items: jax.Array) -> None:
        width = examples.width
        self._dual_inputs = None
        if len(items) < width:
            self.joint = moments(examples.read, items, examples.chunk)
            standardised = jax.vmap(lambda item: self.joint.standardise(examples.read(item)))
            scaled = map_chunks(standardised, items, examples.chunk) / len(items) ** 0.5
            self._dual_inputs = scaled[:, :width]
            self._gram = matmul(self._dual_inputs, self._dual_inputs.T)
            self._right = scaled[:, width:]
        else:
            summary = covariance(examples.read, items, examples.chunk)
            self.joint = summary.moments
            correlations = summary.matrix * jnp.outer(
                self.joint.inverse_std, self.joint.inverse_std
            )
            self._gram = correlations[:width, :width]
            self._right = correlations[:width, width:]

    def solve(self, penalty: jax.Array) -> jax.Array:
        """Give the weights for one λ, from a Cholesky factor."""
        shifted = self._gram + penalty * jnp.eye(len(self._gram), dtype=jnp.float32)
        factor = jax.lax.linalg.cholesky(shifted, symmetrize_input=False)
        invert = partial(jax.scipy.linalg.cho_solve, (factor, True))
        solution = invert(self._right)
        inputs = self._dual_inputs
        if inputs is None:
            return solution
        # What the latent cannot explain is amplified by 1/λ in the dual, and with it the Gram
        # matrix's rounding. One step of refinement against the inputs themselves removes that.
        weights = matmul(inputs.T, solution)
        residual = self._right - matmul(inputs, weights) - penalty * solution
        return weights + matmul(inputs.T, invert(residual))


def _choose_penalties(examples: Examples, grid: jax.Array) -> jax.Array:
    """Find the λ [O] that predicts each observable best on the items that did not train it."""
    trial = _NormalEquations(examples, examples.items[: examples.num_training])
    candidates = jnp.hstack(list(jax.lax.map(trial.solve, grid)))

    def squared_errors(item: jax.Array) -> jax.Array:
        latent, observables = jnp.split(
            trial.joint.standardise(examples.read(item)), [examples.width]
        )
        return (matmul(latent, candidates) - jnp.tile(observables, len(grid))) ** 2

    held_out = examples.items[examples.num_training :]
    losses = moments(squared_errors, held_out, examples.chunk).mean
    # A λ that is too small for float32 has no factor, and so gives NaN.
    return grid[jnp.nan_to_num(losses, nan=jnp.inf).reshape(len(grid), -1).argmin(0)]


def fit_ridge(examples: Examples) -> Probe:
    """Minimise the mean squared error + λ|w|² on standardised latents, with a λ per observable.

    One Cholesky factor for each λ serves every observable, and all seven cost less than an
    eigendecomposition. The refit on all items needs only the λs that were chosen.
    """
    grid = jnp.asarray(GRIDS["ridge"])
    strength = _choose_penalties(examples, grid)
    equations = _NormalEquations(examples, examples.items)

    def refit(weights: jax.Array, penalty: jax.Array) -> tuple[jax.Array, None]:
        chosen = (strength == penalty)[None]

        def fill_chosen() -> jax.Array:
            return jnp.where(chosen, equations.solve(penalty), weights)

        return jax.lax.cond(chosen.any(), fill_chosen, lambda: weights), None

    no_weights = jnp.zeros((examples.width, len(strength)), jnp.float32)
    weights, _ = jax.lax.scan(refit, no_weights, grid)
    layers = [Layer(weights, jnp.zeros_like(strength))]
    return Probe.from_joint(equations.joint, layers, strength, converged=jnp.array(True))
