"""`evaluate`: a model, its parameters, episodes and a plan give scores."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from opf_jax.errors import InputError
from opf_jax.kernel import passes
from opf_jax.kernel.bootstrap import Estimate, interval, resample
from opf_jax.kernel.chunks import moments, take
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.functionals import HEADS, Readout
from opf_jax.kernel.metrics import VARIANTS, by_variant, named_errors, variance_from_sums
from opf_jax.kernel.model import Functional, PyTree, WorldModel
from opf_jax.kernel.passes import Subject, Totals, Truth, UnitSums
from opf_jax.kernel.pca import Basis
from opf_jax.kernel.plan import PRECISIONS, Plan
from opf_jax.kernel.probes import Probe
from opf_jax.kernel.rollout import state_reader, steps_for
from opf_jax.kernel.scores import ProbeScores, Scores, Status


def evaluate(
    model: WorldModel,
    params: PyTree,
    episodes: Episodes,
    plan: Plan,
    *,
    functionals: Sequence[Functional] = (),
    discount: float | jax.Array = 0.99,
    observables: Any = None,
) -> Scores:
    """Score a model's own k-step rollouts against the encoded true future.

    For each functional φ, e = RMS(φ(ẑ) - φ(z′)) / std φ(z′) over the evaluation anchors, and the
    error on a set F is the RMS of its e. This compiles once for each shape, and works under
    `jit`, `vmap` and `scan`. Numerical trouble gives NaN and a `Scores.status`, never an exception.

    Args:
        model: the functions.
        params: what they take first.
        episodes: held out from training, with the shape and lengths that the plan was made for.
        plan: from `make_plan`.
        functionals: your own. They are scored as "custom_f", and with the model's as "extended_f".
        discount: γ in "bellman_residual".
        observables: [E, T+1, K] for the probes, in place of the observation and the reward.
    """
    expected = (len(plan.length), plan.steps)
    if episodes.shape != expected:
        raise InputError(
            f"The plan is for (episodes, steps) = {expected}, not {episodes.shape}; make a new one."
        )
    if observables is not None:
        Episodes(observables, episodes.action).shape  # noqa: B018 (checks the leading axes)
    steps_for(model, plan.horizon)
    episodes = episodes._replace(pixels=episodes.pixels if model.reads_pixels else None)
    # An explicit transfer, which a strict `jax_transfer_guard` allows.
    arrays = jax.device_put((params, episodes, plan, tuple(functionals), discount, observables))
    return _evaluate(model, *arrays)


def all_finite(tree: PyTree) -> jax.Array:
    """Whether no floating-point leaf holds NaN or inf."""
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]
    return jnp.array([True, *(jnp.isfinite(x).all() for x in floats)]).all()


def _status(params: PyTree, basis: Basis, truth: Truth, sums: UnitSums) -> Status:
    own, latents = take(sums.errors, (slice(None), 0)), take(truth.latents, -1)
    finite_latents = all_finite((basis.centre, latents))
    return Status(
        finite_weights=all_finite(params),
        finite_latents=finite_latents,
        finite_rollout=all_finite((own.latent.sum(), own.kernel.sum())),
        finite_functionals=all_finite((own.functionals.sum(0), take(truth.functionals, -1))),
        collapsed=finite_latents & ~(latents.varies.any() & basis.kept.any()),
    )


def _r2(
    subject: Subject, probe: Probe, observables: Callable[[jax.Array], jax.Array], table: jax.Array
) -> jax.Array:
    rows, chunk = subject.plan.path[:, -1], subject.plan.chunk
    actual = moments(observables, rows, chunk)
    missed = moments(lambda row: (table[row] - probe.standardise(observables(row))) ** 2, rows, chunk)
    fitted = take(probe.summary, slice(-table.shape[1], None))
    r2 = 1 - missed.mean * fitted.variance / actual.variance
    return jnp.where(actual.varies & fitted.varies, r2, jnp.nan)


def _statistic(
    readout: Readout, sets: Mapping[str, Any], usable: jax.Array, total: UnitSums
) -> tuple[dict[str, jax.Array], jax.Array]:
    """The metrics, and e² [V, K], from the sums over one resample."""
    mean = jax.tree.map(lambda x: x / total.count, total)
    variance = variance_from_sums(mean.centred, mean.centred_squares, usable)
    errors = mean.errors._replace(kernel=mean.errors.kernel / mean.spread)
    named = by_variant(jax.vmap(lambda e: named_errors(readout, sets, e, variance))(errors))
    if mean.logged is not None:
        named["logged_reward_error"] = jnp.sqrt(mean.logged)
    return named, errors.functionals / variance[None]


def _curve(
    readout: Readout, sets: Mapping[str, Any], truth: Truth, totals: Totals, count: int
) -> dict[str, jax.Array]:
    if totals.curve is None:
        return {}
    variance = jnp.where(jax.vmap(readout.usable)(truth.functionals), truth.functionals.spread, jnp.nan)
    along = jax.vmap(partial(named_errors, readout, sets))
    means = jax.tree.map(lambda x: x / count, totals.curve)
    return by_variant(jax.vmap(lambda errors: along(errors, variance))(means))


def _by_episode(
    plan: Plan, readout: Readout, sets: Mapping[str, Any], sums: UnitSums, variance: jax.Array
) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
    """Each episode's error, with σ from all the anchors, and its shares of what makes the score."""
    sums = jax.tree.map(lambda x: jax.ops.segment_sum(x, plan.unit_episode, len(plan.episodes)), sums)

    def within(total: UnitSums) -> dict[str, jax.Array]:
        errors = jax.tree.map(lambda x: x[0] / total.count, total.errors)
        return named_errors(readout, sets, errors, variance)

    errors = {n: x for n, x in jax.vmap(within)(sums).items() if n in ("full_f", "shared_f")}
    parts = {"error": errors["full_f"] ** 2 * sums.count}
    for name in HEADS:
        if (column := readout.head(name)) is not None:
            parts[name] = sums.centred_squares[:, column] / variance[column]
    return errors, {name: part / part.sum() for name, part in parts.items()}


@jax.jit
def _evaluate(
    model: WorldModel,
    params: PyTree,
    episodes: Episodes,
    plan: Plan,
    functionals: tuple[Functional, ...],
    discount: jax.Array,
    given: Any,
) -> Scores:
    with jax.default_matmul_precision(PRECISIONS[plan.precision]):
        state = state_reader(model, params, episodes, plan.frames, plan.chunk)
        subject = Subject(model, params, episodes, plan, state)
        observables = passes.observable_reader(subject, given) if plan.probe else None
        probe = passes.fit_probe(subject, observables) if observables else None
        basis, readout = passes.fit_readout(subject, probe, functionals)
        truth = passes.read_truth(subject, readout)
        sums, totals = passes.roll_out(subject, readout, truth, jnp.float32(discount))

    r2 = None
    if probe and observables:
        r2 = _r2(subject, probe, observables, truth.table[:, readout.columns["probes"]])
    sets, final = readout.sets(r2), take(truth.functionals, -1)
    usable = readout.usable(final)
    named, squared = resample(partial(_statistic, readout, sets, usable), sums, plan.counts)
    estimates = interval(jnp.stack(list(named.values())), plan.protocol, len(plan.unit_episode))
    metrics = {name: take(estimates, index) for index, name in enumerate(named)}
    metrics["effective_rank"] = Estimate(basis.effective_rank, jnp.nan, jnp.nan)
    variance = jnp.where(usable, final.variance, jnp.nan)
    episode_errors, episode_shares = _by_episode(plan, readout, sets, sums, variance)
    probes = None
    if probe and r2 is not None:
        by_prefix = squared[..., readout.columns["probes"]].swapaxes(0, 1)
        probes = ProbeScores(
            r2, probe.strength, probe.converged, dict(zip(VARIANTS, by_prefix, strict=False))
        )
    status = _status(params, basis, truth, sums)
    scores = Scores(
        metrics=metrics,
        resampled={name: values[1:] for name, values in named.items()},
        status=status,
        functionals={name: jnp.sqrt(squared[0, 0, at]) for name, at in readout.columns.items()},
        curve=_curve(readout, sets, truth, totals, len(plan.unit)),
        episodes=plan.episodes,
        episode_errors=episode_errors,
        episode_shares=episode_shares,
        alignment={name: total / len(plan.unit) for name, total in totals.alignment.items()},
        probes=probes,
    )

    def hide_unless_ok(x: Any) -> Any:
        inexact = jnp.issubdtype(jnp.result_type(x), jnp.inexact)
        return jnp.where(status.ok, jnp.float32(x), jnp.nan) if inexact else x

    return jax.tree.map(hide_unless_ok, scores)
