"""Refit the principal directions on other episodes, to find how much a score owes to the split.

Nearly equal eigenvalues swap places from one sample of episodes to the next. So the directions are
fitted again, inside the fit half's leading ones: on resamples of the fit half, and on all episodes.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.numerics.arrays import (
    Array,
    compiled,
    constant,
    fetch,
    inverse_root,
    matmul,
    namespace,
)
from opf_jax.kernel.numerics.chunks import Chunk, chunks_of, fold
from opf_jax.kernel.numerics.lanczos import Eigen, eigh
from opf_jax.kernel.numerics.pca import Basis
from opf_jax.kernel.plan import AllEpisodes, Plan
from opf_jax.kernel.readings import Runner

_LARGEST_GAP = 100  # Directions whose variances differ by this factor no longer mix.
_UNSPANNED_BELOW = 1e-6  # as a share of the first direction's variance
_CONSTANT_BELOW = 1e-8  # as a share of the variance that a direction was fitted with


class Refits(NamedTuple):
    """The directions that were fitted on resamples of the fit half.

    Attributes:
        leading: The map [D, J] from a latent to the coordinates in which the directions are given.
        directions: Each refit's directions [J, refits, P], scaled so that an error's squares along
            them add up to its squared `geometry`.
    """

    leading: Array
    directions: Array

    def squared_geometry(self, errors: jax.Array) -> jax.Array:
        """Return what errors [N, D] in the latent add to the squared `geometry` [N, refits]."""
        size, refits, _ = self.directions.shape
        coordinates = matmul(jax.lax.stop_gradient(errors), self.leading)
        along = matmul(coordinates, self.directions.reshape(size, -1))
        return (along.reshape(len(errors), refits, -1) ** 2).sum(-1)


def _coordinates(basis: Basis) -> Array:
    """Scale the leading directions [D, J] so that float32 resolves the narrow beside the wide."""
    xp, leading = namespace(basis), basis.leading
    logarithms = xp.log(xp.maximum(leading.variances, 1e-37))
    gaps = xp.diff(logarithms, prepend=logarithms[:1]).clip(-np.float32(np.log(_LARGEST_GAP)), 0)
    scales = xp.exp((xp.cumsum(gaps) - logarithms) / 2)
    return xp.where(leading.kept[None], leading.directions * scales[None], 0)


@compiled
def _add_products(sums: jax.Array, chunk: tuple[jax.Array, ...]) -> jax.Array:
    latents, centre, leading, weights = chunk
    # With a leading 1, one product gives the count, the sums and the sums of squares.
    rows = jnp.pad(matmul(latents - centre[None], leading), [(0, 0), (1, 0)], constant_values=1)
    rows = jnp.where(weights.any(1, keepdims=True), rows, 0)
    weighted = weights[:, :, None] * rows[:, None]
    return sums + jnp.einsum("nwi,nj->wij", weighted, rows, precision="highest")


def _covariances(
    runner: Runner, centre: Array, leading: Array, anchors: AllEpisodes, weights: Array
) -> Array:
    """Return the covariance [W, J, J] of the coordinates under each of some `weights` [W, U]."""
    by_unit = namespace(weights).pad(weights.T, [(0, 1), (0, 0)])  # The last row is for padding.

    def read(chunk: Chunk) -> tuple[Array, ...]:
        end, unit = chunk.items
        latents = constant(runner.latents(end))
        return latents, centre, leading, by_unit[unit] * chunk.is_real[:, None]

    def empty(xp: Any, _example: Any) -> Array:
        size = 1 + leading.shape[1]
        return xp.zeros((len(weights), size, size), np.float32)

    chunks = chunks_of((anchors.end, anchors.unit), runner.chunk)
    sums = fetch(fold(read, _add_products, empty, chunks))
    means = sums / namespace(sums).maximum(sums[:, :1, :1], 1)
    return means[:, 1:, 1:] - means[:, 1:, :1] * means[:, :1, 1:]


@compiled
def _decompose_all(matrices: jax.Array) -> Eigen:
    """A CPU takes them in turn: a batch waits for XLA's threads, and two at once can deadlock."""
    return jax.lax.platform_dependent(
        matrices, cpu=partial(jax.lax.map, eigh), default=jax.vmap(eigh)
    )


def refit_directions(runner: Runner, basis: Basis, plan: Plan) -> tuple[Array, Refits]:
    """Return the projection [D, P] that is fitted on all the episodes, and the refits."""
    anchors = plan.all_episodes
    assert anchors is not None
    xp, leading = namespace(basis), _coordinates(basis)
    is_evaluated = xp.arange(plan.num_all_units) < plan.num_units
    refit_counts = xp.pad(anchors.refit_counts, [(0, 0), (plan.num_units, 0)])
    weights = xp.vstack([is_evaluated, xp.ones_like(is_evaluated), refit_counts], dtype=np.float32)
    covariances = _covariances(runner, basis.centre, leading, anchors, weights)

    size = len(basis.kept)
    values, vectors = fetch(_decompose_all(covariances[1:]))
    values, vectors = values[:, :size], vectors[:, :, :size]  # all episodes first, then each refit
    is_kept = xp.arange(size)[None] < basis.kept.sum()

    def whitened(variances: Array) -> Array:
        varies = is_kept & (variances > _CONSTANT_BELOW * values)
        return vectors * inverse_root(xp.where(varies, variances, 0))[:, None]

    # A refit is scored as the directions are: by their variances on the evaluation half.
    on_evaluated = (vectors * matmul(covariances[:1], vectors)).sum(1)
    # A resample of a few short episodes spans fewer directions, and the rest are arbitrary.
    is_spanned = values > _UNSPANNED_BELOW * values[:, :1]
    directions = whitened(xp.where(is_spanned, on_evaluated, 0))[1:]
    num_used = directions.any(1).sum(1, dtype=np.float32)
    directions = directions / xp.sqrt(xp.maximum(num_used, 1))[:, None, None]
    return matmul(leading, whitened(values)[0]), Refits(leading, directions.swapaxes(0, 1))
