"""`evaluate`: a model, its parameters, episodes and a plan give scores."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from opf_jax.errors import InputError
from opf_jax.kernel import passes
from opf_jax.kernel.bootstrap import Estimate, interval, resample
from opf_jax.kernel.chunks import as_table, moments, take
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.functionals import HEADS, Readout
from opf_jax.kernel.metrics import BELLMAN, KERNEL, LATENT, VARIANTS, Metrics, variance_from_sums
from opf_jax.kernel.model import Functional, PyTree, WorldModel
from opf_jax.kernel.passes import Subject, Truth, UnitSums
from opf_jax.kernel.pca import Basis
from opf_jax.kernel.plan import PRECISIONS, Plan
from opf_jax.kernel.probes import Probe
from opf_jax.kernel.rollout import state_reader, steps_for
from opf_jax.kernel.scores import Named, ProbeScores, Scores, Status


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
    """Whether no floating-point leaf holds NaN or inf. Leaves of one shape share a reduction."""
    finite: dict[tuple[int, ...], Any] = {}
    for leaf in jax.tree.leaves(tree):
        if jnp.issubdtype(leaf.dtype, jnp.inexact):
            finite[leaf.shape] = finite.get(leaf.shape, True) & jnp.isfinite(leaf)
    return jnp.array([True, *(mask.all() for mask in finite.values())]).all()


def _status(params: PyTree, basis: Basis, truth: Truth, sums: UnitSums) -> Status:
    own, latents = sums.errors[:, 0].sum(0), take(truth.latents, -1)
    finite_latents = all_finite((basis.centre, latents))
    return Status(
        finite_weights=all_finite(params),
        finite_latents=finite_latents,
        finite_rollout=all_finite(own[LATENT:]),
        finite_functionals=all_finite((own[:BELLMAN], take(truth.functionals, -1))),
        collapsed=finite_latents & ~(latents.varies.any() & basis.kept.any()),
    )


def _r2(
    subject: Subject, probe: Probe, observables: Callable[[jax.Array], jax.Array], table: jax.Array
) -> jax.Array:
    rows, chunk = subject.plan.path[:, -1], subject.plan.chunk
    actual = moments(observables, rows, chunk)
    missed = moments(
        lambda row: (table[row] - probe.standardise(observables(row))) ** 2, rows, chunk
    )
    fitted = take(probe.summary, slice(-table.shape[1], None))
    r2 = 1 - missed.mean * fitted.variance / actual.variance
    return jnp.where(actual.varies & fitted.varies, r2, jnp.nan)


def _statistic(metrics: Metrics, usable: jax.Array, total: UnitSums) -> tuple[jax.Array, jax.Array]:
    """Every variant's metrics as one vector, and e² [V, K], from the sums over one resample."""
    mean = jax.tree.map(lambda x: x / total.anchors, total)
    variance = variance_from_sums(mean.centred, mean.centred_squares, usable)
    errors = jnp.hstack([mean.errors[:, :KERNEL], mean.errors[:, KERNEL:] / mean.spread[:, None]])
    values = jax.vmap(metrics, (0, None))(errors, variance).ravel()
    if mean.logged is not None:
        values = jnp.append(values, jnp.sqrt(mean.logged))
    return values, errors[:, :BELLMAN] / variance[None]


def bootstrap(
    metrics: Metrics, usable: jax.Array, sums: UnitSums, plan: Plan
) -> tuple[Estimate, jax.Array, jax.Array]:
    """The estimates [M], the values [1+R, M] that they come from, and e² [1+R, V, K]."""
    values, squared = resample(partial(_statistic, metrics, usable), sums, plan.counts)
    return interval(values.T, plan.protocol, len(plan.unit_episode)), values, squared


def _curve(metrics: Metrics, variances: jax.Array, errors: jax.Array) -> Named:
    """The model's and persistence's metrics from σ² [S, K] and mean errors [2, S, K+3]."""
    values = jax.vmap(jax.vmap(metrics, (0, None)), (1, 0))(errors, variances)
    return Named(metrics.prefixed(2), values.reshape(len(values), -1))


def _by_episode(
    plan: Plan, readout: Readout, metrics: Metrics, sums: UnitSums, variance: jax.Array
) -> tuple[Named, Named]:
    """Each episode's metrics, and its shares of what makes the score."""
    table, split = as_table((sums.anchors, sums.centred_squares, sums.errors[:, 0]))
    count, squares, errors = split(
        jax.ops.segment_sum(table, plan.unit_episode, len(plan.episodes))
    )
    values = jax.vmap(metrics, (0, None))(errors / count[:, None], variance)
    parts = {"error": values[:, metrics.names.index("full_f")] ** 2 * count}
    for name in HEADS:
        if (column := readout.head(name)) is not None:
            parts[name] = squares[:, column] / variance[column]
    shares = jnp.stack(list(parts.values()), axis=1)
    return Named(metrics.names, values), Named(tuple(parts), shares / shares.sum(0, keepdims=True))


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
    metrics = Metrics(readout, readout.sets(r2))
    usable = jax.vmap(readout.usable)(truth.functionals)
    variances = jnp.where(usable, truth.functionals.spread, jnp.nan)
    estimates, values, squared = bootstrap(metrics, usable[-1], sums, plan)
    names = metrics.prefixed(sums.errors.shape[1]) + ("logged_reward_error",) * (
        sums.logged is not None
    )
    estimates = jax.tree.map(
        jnp.append, estimates, Estimate(basis.effective_rank, jnp.nan, jnp.nan)
    )
    episode_errors, episode_shares = _by_episode(plan, readout, metrics, sums, variances[-1])
    probes = None
    if probe and r2 is not None:
        by_prefix = squared[..., readout.columns["probes"]].swapaxes(0, 1)
        probes = ProbeScores(
            r2, probe.strength, probe.converged, dict(zip(VARIANTS, by_prefix, strict=False))
        )
    status = _status(params, basis, truth, sums)
    scores = Scores(
        metrics=Named((*names, "effective_rank"), estimates),
        resampled=Named(names, values[1:]),
        status=status,
        functionals={name: jnp.sqrt(squared[0, 0, at]) for name, at in readout.columns.items()},
        curve={}
        if totals.curve is None
        else _curve(metrics, variances, totals.curve / len(plan.unit)),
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
