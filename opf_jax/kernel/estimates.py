"""From sums over each unit to metrics: on the data, on every resample and within each episode."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.kernel.choices import HEADS
from opf_jax.kernel.functionals import Layout
from opf_jax.kernel.metrics import Metrics, variance_from_means
from opf_jax.kernel.numerics.chunks import add_by_group, as_table, stack, take
from opf_jax.kernel.numerics.safe import ratio, root
from opf_jax.kernel.passes.controls import Curves
from opf_jax.kernel.passes.score import TruthSums, UnitErrors
from opf_jax.kernel.plan import Plan
from opf_jax.kernel.scores import Named
from opf_jax.kernel.statistics.bootstrap import resample

# The metrics of each kind of prediction have this prefix in their names.
MODEL = ""
PERSISTENCE = "persistence."
SHUFFLED_ACTIONS = "shuffled_actions."
SUBSET = "subset."  # This is the model itself, on just the anchors of the controls.


class LoggedSums(NamedTuple):
    """The squared errors against the logged rewards, summed over the anchors of each unit [U]."""

    anchors: jax.Array
    errors: jax.Array


class UnitSums(NamedTuple):
    """All that the bootstrap reads. The kinds of prediction are stacked after the axis U."""

    truth: TruthSums
    predictions: UnitErrors
    logged: LoggedSums | None


class Samples(NamedTuple):
    """The values on the data and on each resample."""

    metrics: jax.Array  # [1+R, M], for each kind of prediction in turn; then the logged reward's
    functionals: jax.Array  # [1+R, kinds, K], the squared and normalised error e² of each


def sample_metrics(
    metrics: Metrics, usable: jax.Array, sums: UnitSums, counts: jax.Array
) -> Samples:
    """Compute every metric on the data and on each resample, with σ from that resample."""

    def of_one_resample(total: UnitSums) -> Samples:
        truth = jax.tree.map(lambda field: ratio(field, total.truth.anchors), total.truth)
        variance = variance_from_means(truth.centred, truth.centred_squares, usable)

        def of_one_kind(own: UnitErrors, latent_spread: jax.Array) -> Samples:
            errors = jax.tree.map(lambda field: ratio(field, own.anchors), own.errors)
            errors = errors._replace(kernel=ratio(errors.kernel, latent_spread))
            return Samples(metrics(errors, variance), ratio(errors.functionals, variance))

        kinds = jax.vmap(of_one_kind)(total.predictions, truth.latent_spread)
        values = kinds.metrics.ravel()
        if total.logged is not None:
            values = jnp.append(values, root(ratio(total.logged.errors, total.logged.anchors)))
        return Samples(values, kinds.functionals)

    return resample(of_one_resample, sums, counts)


def of_all_episodes(layout: Layout, sums: UnitSums) -> UnitSums:
    """Turn the sums of both halves into those along the directions of all the episodes."""
    columns = layout.with_pooled_geometry()
    truth, errors = sums.truth, sums.predictions.errors
    return sums._replace(
        truth=truth._replace(
            centred=truth.centred[..., columns], centred_squares=truth.centred_squares[..., columns]
        ),
        predictions=sums.predictions._replace(
            errors=errors._replace(functionals=errors.functionals[..., columns])
        ),
    )


def refit_factors(
    metrics: Metrics, layout: Layout, totals: UnitErrors, refitted: jax.Array, variance: jax.Array
) -> jax.Array:
    """Say by what factor [refits, kinds · M] each refit of the directions moves each metric.

    `totals` [kinds, ...] and `refitted` [kinds, refits] are sums over the evaluation half.
    """
    is_direction = layout.mask("geometry") > 0

    def of_one_refit(own: UnitErrors, squared_geometry: jax.Array) -> jax.Array:
        sums = jnp.where(is_direction, squared_geometry * variance, own.errors.functionals)
        errors = own.errors._replace(functionals=sums)
        return metrics(jax.tree.map(lambda field: ratio(field, own.anchors), errors), variance)

    values = jax.vmap(jax.vmap(of_one_refit), in_axes=(None, 1))(totals, refitted)
    logarithms = jnp.log(jax.lax.stop_gradient(values.reshape(len(values), -1)))
    deviations = logarithms - logarithms[:1]  # A metric without directions gets exactly 0.
    deviations -= deviations.mean(0, keepdims=True)
    unbiased = deviations * math.sqrt(len(values) / (len(values) - 1))
    return jnp.exp(jnp.where(jnp.isfinite(unbiased), unbiased, 0))


def with_refits(samples: jax.Array, factors: jax.Array) -> jax.Array:
    """Let the resamples among `samples` [1+R, M] take the refits' `factors` in turn."""
    factors = jnp.pad(
        factors, [(0, 0), (0, samples.shape[1] - factors.shape[1])], constant_values=1
    )
    number = jnp.arange(len(samples))
    return samples * jnp.where(number[:, None] > 0, factors[number % len(factors)], 1)


def curve_metrics(metrics: Metrics, curves: Curves) -> Named:
    """Compute the model's metrics [S], and those of persistence, after each step."""
    both = stack([curves.model, curves.persistence])
    at_one_step = jax.vmap(metrics, in_axes=(0, None))
    values = jax.vmap(at_one_step, in_axes=(1, 0))(both, curves.variances)
    return Named(metrics.names_under([MODEL, PERSISTENCE]), values.reshape(len(values), -1))


class ByEpisode(NamedTuple):
    errors: Named  # [G], each metric within each episode
    shares: Named  # [G], each episode's share of the squared error and of the heads' variance


def episode_metrics(
    metrics: Metrics,
    layout: Layout,
    plan: Plan,
    model: UnitErrors,
    truth: TruthSums,
    variance: jax.Array,
) -> ByEpisode:
    """Compute the model's metrics within each evaluated episode, with σ² [K] from all of them."""
    table, split = as_table(take((model, truth.centred_squares), slice(plan.num_units)))
    nothing = jnp.zeros((len(plan.episodes), table.shape[1]), jnp.float32)
    own, centred_squares = split(add_by_group(nothing, table, plan.unit_episode))

    def of_one_episode(sums: UnitErrors) -> jax.Array:
        return metrics(
            jax.tree.map(lambda field: ratio(field, sums.anchors), sums.errors), variance
        )

    errors = Named(metrics.names, jax.vmap(of_one_episode)(own))
    amounts = {"error": jnp.where(own.anchors > 0, errors["full_f"], 0) ** 2 * own.anchors}
    for head in HEADS:
        column = layout.head(head)
        if column is not None:
            amounts[head] = centred_squares[:, column] / variance[column]
    stacked = jax.lax.stop_gradient(jnp.stack(list(amounts.values()), axis=1))
    return ByEpisode(errors, Named(tuple(amounts), stacked / stacked.sum(0, keepdims=True)))
