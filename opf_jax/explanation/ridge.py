"""Ridge regression on a few thousand examples, in NumPy.

At this size the kernel's version is no quicker, and takes far longer to compile than to run. It
also refits on its held-out examples, which here are the steps that the probe goes on to read.
"""

from typing import NamedTuple

import numpy as np

from opf_jax.kernel.numerics.moments import Moments
from opf_jax.kernel.numerics.probes import GRIDS, Layer, Probe


class Examples(NamedTuple):
    latents: np.ndarray  # [N, D]
    observables: np.ndarray  # [N, O]


def _moments(vectors: np.ndarray) -> Moments:
    return Moments(*(x(vectors, 0, np.float64).astype(np.float32) for x in (np.mean, np.var)))


def _solve(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve (G + λI) W = B for every λ of the grid, and put the solutions side by side."""
    variances, directions = np.linalg.eigh(gram.astype(np.float64))
    along = directions.T @ right
    shrunk = [along / (variances.clip(0) + penalty)[:, None] for penalty in GRIDS["ridge"]]
    return (directions @ np.hstack(shrunk)).astype(np.float32)


def fit_ridge(training: Examples, held_out: Examples) -> Probe:
    """Minimise the mean squared error + λ|w|², with the λ that suits each observable held out."""
    of_latents, of_observables = map(_moments, training)
    x = of_latents.standardise(training.latents)
    y = of_observables.standardise(training.observables)
    count, width = x.shape
    if count >= width:
        candidates = _solve(x.T @ x / count, x.T @ y / count)
    else:
        candidates = x.T @ _solve(x @ x.T / count, y / count)
    actual = of_observables.standardise(held_out.observables)
    predicted = of_latents.standardise(held_out.latents) @ candidates
    losses = ((predicted.reshape(len(actual), -1, y.shape[1]) - actual[:, None]) ** 2).mean(0)
    best, each = losses.argmin(0), np.arange(y.shape[1])
    layer = Layer(candidates.reshape(width, -1, len(each))[:, best, each], np.zeros_like(y[0]))
    return Probe(of_latents, of_observables, [layer], GRIDS["ridge"][best], converged=np.True_)
