"""The first pass: fit the principal directions and the probes on the fit half."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.functionals import Readout
from opf_jax.kernel.numerics.chunks import PyTree, take
from opf_jax.kernel.numerics.mlp import fit_mlp
from opf_jax.kernel.numerics.moments import Reader
from opf_jax.kernel.numerics.pca import fit_basis
from opf_jax.kernel.numerics.probes import Examples, Probe
from opf_jax.kernel.numerics.ridge import fit_ridge
from opf_jax.kernel.passes.refits import refit_directions
from opf_jax.kernel.plan import Plan
from opf_jax.kernel.subject import Subject
from opf_jax.models.model import flatten

Observables = Callable[[jax.Array], jax.Array]  # It maps a slot to the observables [O] there.


def observable_reader(episodes: Episodes, plan: Plan, given: PyTree) -> Observables:
    """Read the `given` observables, or else the observation and the reward for arriving at it."""
    obs = episodes.obs if given is None else given
    reward = episodes.reward if given is None else None
    if not jax.tree.leaves((obs, reward)):
        raise InputError("Probes need observables, and the episodes have no obs and no reward.")

    def read(slot: jax.Array) -> jax.Array:
        frame = plan.frames.at(slot)
        return flatten((take(obs, frame), take(reward, frame.later(-1))))

    return read


def _fit_probe(latent: Reader, plan: Plan, observables: Observables) -> Probe:
    def read(slot: jax.Array) -> jax.Array:
        return jnp.concatenate([latent(slot), jax.lax.stop_gradient(observables(slot))])

    (width,) = jax.eval_shape(latent, plan.fit[0]).shape
    examples = Examples(read, plan.fit, plan.num_training, width, plan.chunk)
    return fit_ridge(examples) if plan.probe == "ridge" else fit_mlp(examples, plan.key)


def fit_readout(subject: Subject, plan: Plan, observables: Observables | None) -> Readout:
    """Fit the directions, and a probe if there are observables.

    Gradients hold both constant: eigenvectors have no derivative where eigenvalues are equal.
    """

    def latent(slot: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(subject.latent(slot))

    probe = None if observables is None else _fit_probe(latent, plan, observables)
    basis = fit_basis(latent, plan.fit, plan.chunk, plan.filled and plan.filled.fit)
    refits = None if plan.pooling is None else refit_directions(latent, basis, plan, plan.pooling)
    return Readout(basis, refits, probe, example=jax.eval_shape(subject.reading, plan.fit[0]))
