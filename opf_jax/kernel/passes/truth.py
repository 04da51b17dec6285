"""The second pass: read the true side of the evaluation anchors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.functionals import Point, Readout
from opf_jax.kernel.metrics import SquaredErrors, squared_errors
from opf_jax.kernel.numerics.chunks import map_chunks
from opf_jax.kernel.numerics.moments import Moments, moments
from opf_jax.kernel.passes.fit import Observables
from opf_jax.kernel.plan import Plan
from opf_jax.kernel.subject import READING_COST, Subject


class Spread(NamedTuple):
    """How the true points at some frames are distributed."""

    functionals: Moments
    latents: Moments


class Truth:
    """The true points, against which every prediction is held.

    The functionals run once on each true frame, however many anchors pass through it.
    """

    def __init__(self, subject: Subject, plan: Plan, readout: Readout, discount: jax.Array) -> None:
        self.subject = subject
        self.plan = plan
        self.readout = readout
        self._discount = discount
        read = jax.vmap(lambda slot: readout(subject.reading(slot)).functionals)
        self._functionals = map_chunks(
            read, jnp.arange(plan.num_scored), plan.chunk, plan.reporter(READING_COST)
        )
        self.at_end = self.spread(plan.evaluated.end)

    def point(self, slot: jax.Array) -> Point:
        return Point(self.subject.latent(slot), self._functionals[slot])

    def spread(self, slots: jax.Array) -> Spread:
        """Describe the true points at one slot [N] for each of some evaluation anchors."""
        chunk, filled = self.plan.chunk, self.plan.filled_anchors
        return Spread(
            functionals=moments(lambda slot: self._functionals[slot], slots, chunk, filled),
            latents=moments(self.subject.latent, slots, chunk, filled),
        )

    def errors(self, predicted: Point, true: Point, spread: Spread) -> SquaredErrors:
        """Compare a prediction with the true point, which is one of those with this `spread`."""
        return squared_errors(self.readout.layout, self._discount, predicted, true, spread.latents)

    def variance(self, spread: Spread) -> jax.Array:
        """Give the σ² [K] that normalises each functional, and NaN for one that is left out."""
        usable = self.readout.layout.usable(spread.functionals)
        return jnp.where(usable, spread.functionals.variance, jnp.nan)

    def probe_r2(self, observables: Observables) -> jax.Array:
        """Measure each probe's R² [O] on the evaluation half. A constant observable gets NaN."""
        probe = self.readout.probe
        assert probe is not None
        columns = self.readout.layout.columns["probes"]

        def squared_miss(slot: jax.Array) -> jax.Array:
            wanted = probe.observables.standardise(observables(slot))
            return (self._functionals[slot, columns] - wanted) ** 2

        actual = moments(observables, self.plan.evaluated.end, self.plan.chunk)
        missed = moments(squared_miss, self.plan.evaluated.end, self.plan.chunk).mean
        r2 = 1 - missed * probe.observables.variance / actual.variance
        return jnp.where(actual.varies & probe.observables.varies, r2, jnp.nan)
