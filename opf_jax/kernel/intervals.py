"""From sums over each unit to every metric's resamples and interval (docs/method.md, appendix)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax

from opf_jax.kernel.choices import HEADS
from opf_jax.kernel.errors import SquaredErrors
from opf_jax.kernel.numerics.arrays import Array, constant, namespace, ratio, root, take
from opf_jax.kernel.plan import MIN_EPISODES, Plan
from opf_jax.kernel.sampling import SampleSums, sample_metrics
from opf_jax.kernel.scores import Named
from opf_jax.kernel.statistics.bootstrap import Estimate, interval, resample
from opf_jax.kernel.targets import Spread, TargetSums, UnitErrors

Metrics = Callable[[SquaredErrors, Array], Named]  # `errors.metrics` for one model's sets


class UnitSums(NamedTuple):
    """All that the bootstrap reads. The kinds of prediction are stacked after the axis U."""

    targets: TargetSums
    predictions: UnitErrors
    logged_reward: tuple[Array, Array] | None  # the squared errors, and the control anchors
    sampled: SampleSums | None = None


class Samples(NamedTuple):
    """The values on the data and on each resample."""

    metrics: Array  # [1+R, M], of each kind of prediction, of the samples, and the logged reward's
    functionals: Array  # [1+R, kinds, K], the e² of each


def mean_errors(sums: UnitErrors) -> SquaredErrors:
    """Divide summed errors by their numbers of anchors."""
    functionals, *others = sums.errors
    anchors = sums.anchors
    return SquaredErrors(
        ratio(functionals, anchors[..., None]), *(ratio(x, anchors) for x in others)
    )


def _variance(sums: TargetSums, usable: Array) -> Array:
    """Return σ² [R, K] in each resample, and NaN for a functional that is constant in it.

    The terms are centred on the whole sample, so only such a functional cancels to rounding.
    """
    xp, anchors = namespace(sums), sums.anchors[:, None]
    mean, mean_square = ratio(sums.centred, anchors), ratio(sums.centred_squares, anchors)
    variance = mean_square - mean**2
    return xp.where(usable[None] & (variance > 1e-5 * mean_square), variance, xp.nan)


def resample_metrics(
    metrics: Metrics, usable: Array, in_full_f: Array, sums: UnitSums, counts: Array
) -> Samples:
    """Return every metric on the data and on each resample, with σ from that resample."""

    def of_resamples(total: UnitSums) -> Samples:
        xp = namespace(total)
        variance = _variance(total.targets, usable)[:, None]
        latent_spread = ratio(total.targets.latent_spread, total.targets.anchors[:, None])
        errors = mean_errors(total.predictions)
        errors = errors._replace(kernel=ratio(errors.kernel, latent_spread))
        values = metrics(errors, variance).stacked.reshape(len(variance), -1)
        if total.sampled is not None:
            of_samples = sample_metrics(total.sampled, variance[:, 0], in_full_f)
            values = xp.column_stack([values, of_samples])
        if total.logged_reward is not None:
            values = xp.column_stack([values, root(ratio(*total.logged_reward))])
        return Samples(values, ratio(errors.functionals, variance))

    return resample(of_resamples, sums, counts)


def _along_directions_of_all(sums: UnitSums, columns: Array) -> UnitSums:
    targets, errors = sums.targets, sums.predictions.errors
    centred, squares = take((targets.centred, targets.centred_squares), (..., columns))
    errors = errors._replace(functionals=errors.functionals[..., columns])
    sampled = sums.sampled
    if sampled is not None:
        sampled = sampled._replace(
            crps=sampled.crps[:, columns], covered=sampled.covered[:, columns]
        )
    return sums._replace(
        sampled=sampled,
        targets=targets._replace(centred=centred, centred_squares=squares),
        predictions=sums.predictions._replace(errors=errors),
    )


def _refit_factors(metrics: Metrics, spread: Spread, sums: UnitErrors, refitted: Array) -> Array:
    """Return the factor [refits, kinds · M] by which each refit moves each metric.

    `sums` [U, kinds, ...] and `refitted` [kinds, refits] are of the evaluation half.
    """
    xp, num_refits = namespace(refitted), refitted.shape[1]
    totals = jax.tree.map(lambda x: xp.repeat(x.sum(0, keepdims=True), num_refits, axis=0), sums)
    variance = spread.variance[None, None]
    is_direction = spread.groups.mask("geometry")[None, None] > 0
    functionals = xp.where(
        is_direction, refitted.T[..., None] * variance, totals.errors.functionals
    )
    totals = totals._replace(errors=totals.errors._replace(functionals=functionals))
    values = metrics(mean_errors(totals), variance).stacked.reshape(num_refits, -1)

    logarithms = xp.log(constant(values))
    deviations = logarithms - logarithms[:1]  # A metric without directions gets exactly 0.
    deviations = deviations - deviations.mean(0, keepdims=True)
    unbiased = deviations * math.sqrt(num_refits / (num_refits - 1))
    return xp.exp(xp.where(xp.isfinite(unbiased), unbiased, 0))


def _with_refits(samples: Samples, factors: Array) -> Samples:
    """Let the resamples take the refits' `factors` in turn."""
    xp, (count, num_metrics) = namespace(factors), samples.metrics.shape
    factors = xp.pad(factors, [(0, 0), (0, num_metrics - factors.shape[1])], constant_values=1)
    number = xp.arange(count)
    in_turn = xp.where(number[:, None] > 0, factors[number % len(factors)], 1)
    return samples._replace(metrics=samples.metrics * in_turn)


def bootstrap(
    metrics: Metrics, spread: Spread, sums: UnitSums, refitted: Array | None, plan: Plan
) -> tuple[Samples, Samples | None]:
    """Return the samples on the evaluation half, and on all episodes if the intervals use those."""
    usable = spread.groups.usable(spread.functionals)
    in_full_f = spread.groups.mask("geometry", *HEADS)
    of_evaluated = take(sums, slice(plan.num_units))
    evaluated = resample_metrics(metrics, usable, in_full_f, of_evaluated, plan.counts)
    if plan.all_episodes is None:
        return evaluated, None
    columns = spread.groups.with_geometry_of_all()
    of_all = constant(_along_directions_of_all(sums, columns))
    all_episodes = resample_metrics(
        metrics, usable[columns], in_full_f, of_all, plan.all_episodes.counts
    )
    factors = _refit_factors(metrics, spread, of_evaluated.predictions, refitted)
    if sums.sampled is not None:  # The refits move crps_f, which comes next, as they move full_f.
        factors = namespace(factors).column_stack([factors, factors[:, 0]])
    return _with_refits(evaluated, factors), _with_refits(all_episodes, factors)


def estimates(
    evaluated: Samples, all_episodes: Samples | None, plan: Plan
) -> tuple[Estimate, Array]:
    """Return each metric's value and interval [M], and its resamples [R, M]."""
    samples = evaluated.metrics
    of_all = None if all_episodes is None else all_episodes.metrics.T
    if plan.num_valid is None:
        return interval(samples.T, plan.protocol, plan.num_units, of_all), samples[1:]
    xp, num_valid = namespace(samples), plan.num_valid
    is_trusted = (num_valid.episodes >= MIN_EPISODES) & (num_valid.units > 1)
    found = interval(samples.T, plan.protocol, num_valid.units * is_trusted, of_all)
    return found, xp.where(is_trusted, samples[1:], xp.nan)
