"""The true side of the anchors, and the sums of any prediction's errors against it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.errors import SquaredErrors, squared_errors
from opf_jax.kernel.functionals import Functionals, Groups, Points
from opf_jax.kernel.numerics.arrays import Array, compiled, constant, light, matmul, namespace
from opf_jax.kernel.numerics.chunks import Batched, tabulate
from opf_jax.kernel.numerics.moments import Moments, moments
from opf_jax.kernel.numerics.sums import Sums, sum_terms
from opf_jax.kernel.plan import Anchors, Plan
from opf_jax.kernel.readings import Runner
from opf_jax.kernel.refits import Refits


class Spread(NamedTuple):
    """How some true points are distributed."""

    latent: Moments
    functionals: Moments
    groups: Groups

    @property
    def variance(self) -> Array:
        """The σ² [..., K] that normalises each functional, and NaN for one that is constant."""
        xp = namespace(self)
        return xp.where(self.groups.usable(self.functionals), self.functionals.variance, xp.nan)


class UnitErrors(NamedTuple):
    """The errors of one kind of prediction, summed over the anchors of each unit [U, ...]."""

    anchors: Array
    errors: SquaredErrors


class OverallErrors(NamedTuple):
    """The errors of one kind of prediction, summed over all of its evaluation anchors."""

    distance: Array  # [D], each dimension's squared error
    refitted: Array | None  # [refits], the squared `geometry` under any refitted directions


class TargetSums(NamedTuple):
    """The true side of the anchors, summed over those of each unit [U, ...]."""

    anchors: Array
    centred: Array  # [K], the true functionals less their mean
    centred_squares: Array  # [K]
    latent_spread: Array  # one for each kind of prediction; see `Targets.sum_targets`


class Yardstick(NamedTuple):
    """What the errors at the anchors' ends are measured with."""

    true_latents: Moments
    discount: Array
    refits: Refits | None


@compiled
def error_terms(predicted: Points, true: Points, yardstick: Yardstick) -> Sums:
    """Return what each anchor adds to `UnitErrors` and to `OverallErrors`."""
    true_latents, discount, refits = yardstick
    errors = squared_errors(predicted, true, true_latents, discount)
    gap = predicted.latent - true.latent
    refitted = None if refits is None else refits.squared_geometry(gap)
    return Sums(UnitErrors(jnp.ones_like(errors.latent), errors), OverallErrors(gap**2, refitted))


@compiled
def _latent_spread(latents: jax.Array, mean: jax.Array, weights: jax.Array) -> jax.Array:
    # On the data itself its mean is 1, whatever the model is.
    return constant(matmul((latents - mean[None]) ** 2, weights.T))


@light
def _target_terms(functionals: Array, mean: Array, latent_spread: Array) -> Sums:
    centred = functionals - mean[None]
    ones = namespace(centred).ones_like(centred[:, 0])
    return Sums(TargetSums(ones, centred, centred**2, latent_spread))


class Targets:
    """The true points z′, against which every prediction is held.

    The functionals run once on each true frame, however many anchors pass through it.

    Attributes:
        spread: The distribution of the points at the evaluation anchors' ends.
    """

    def __init__(
        self,
        runner: Runner,
        plan: Plan,
        functionals: Functionals,
        refits: Refits | None,
        discount: Array,
    ) -> None:
        self.runner = runner
        self.plan = plan
        self.functionals = functionals = jax.device_put(functionals)
        self._table = tabulate(
            lambda frame_ids: functionals(runner.read(frame_ids))._replace(latent=None),
            namespace(plan).arange(plan.num_scored),
            runner.chunk,
        )
        self.spread = self.spread_at(plan.evaluated.end)
        self.yardstick = jax.device_put(Yardstick(self.spread.latent, discount, refits))

    def at(self, frame_ids: Array) -> Points:
        return self._table(frame_ids)._replace(latent=self.runner.latents(frame_ids))

    def spread_at(self, frame_ids: Array) -> Spread:
        """Return the spread of the true points at one frame for each of some evaluation anchors."""
        num_valid = self.plan.num_valid and self.plan.num_valid.evaluated
        return Spread(*moments(self.at, frame_ids, self.runner.chunk, num_valid))

    def sum(self, terms_of: Callable[[Any], Sums], anchors: Any) -> Sums:
        """Sum some anchors' terms by unit in both halves, and overall in the evaluation half."""
        return sum_terms(terms_of, anchors, self.plan.num_all_units, self.runner.chunk)

    def sum_errors(self, predict: Callable[[Any], Points], anchors: Any) -> Sums:
        """Sum the errors of `predict(chunk)` against the ends of some anchors."""
        return self.sum(lambda x: error_terms(predict(x), self.at(x.end), self.yardstick), anchors)

    def sum_targets(self, distances: Array) -> TargetSums:
        """Sum what a resample needs in order to recompute the σ of every functional and dimension.

        Resampling each of the D variances would cost more than all the other metrics together.
        Their ratios to the sample's, averaged by each dimension's share of the error, change the
        squared kernel divergence in the same way to first order. That average is `latent_spread`,
        and `distances` [kinds, D] has one `OverallErrors.distance` for each that is wanted.
        """
        inverse_variance = self.spread.latent.inverse_variance[None]
        shares = (distances + 1e-30) * inverse_variance
        weights = shares / shares.sum(1, keepdims=True) * inverse_variance

        def terms_of(chunk: Anchors) -> Sums:
            true = self.at(chunk.end)
            latent_spread = _latent_spread(true.latent, self.spread.latent.mean, weights)
            return _target_terms(true.functionals, self.spread.functionals.mean, latent_spread)

        return self.sum(terms_of, self.plan.rolled_out).by_unit

    def probe_r2(self, observables: Batched) -> Array:
        """Return each probe's R² [O] on the evaluation half, and NaN for a constant observable."""
        probe, xp = self.functionals.probe, namespace(self.plan)
        assert probe is not None
        fitted_on, columns = (
            Moments(*map(xp.asarray, probe.observables)),
            self.spread.groups.columns,
        )

        def read(frame_ids: Array) -> tuple[Array, Array]:
            actual = observables(frame_ids)
            predicted = self._table(frame_ids).functionals[:, columns["probes"]]
            return actual, (predicted - fitted_on.standardise(actual)) ** 2

        actual, missed = moments(read, self.plan.evaluated.end, self.runner.chunk)
        r2 = 1 - missed.mean * fitted_on.variance / actual.variance
        return xp.where(actual.varies & fitted_on.varies, r2, xp.nan)
