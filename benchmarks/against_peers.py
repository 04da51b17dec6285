"""The cases with a peer. Each first checks that the answers agree."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.preprocessing import StandardScaler

from benchmarks import peers, workloads
from benchmarks.harness import Bench, Measurements, milliseconds, ratio, ratio_of, seconds_of
from opf_jax.data.episodes import load_episodes
from opf_jax.jobs.cache import Cache
from opf_jax.jobs.devices import run_here
from opf_jax.jobs.models import Models
from opf_jax.jobs.score import score_job, scoring_on
from opf_jax.kernel.errors import SquaredErrors, metrics
from opf_jax.kernel.functionals import Groups, sets_of
from opf_jax.kernel.intervals import UnitSums, resample_metrics
from opf_jax.kernel.numerics.arrays import matmul
from opf_jax.kernel.numerics.probes import GRIDS, Examples
from opf_jax.kernel.numerics.ridge import fit_ridge
from opf_jax.kernel.plan import Plan, make_plan
from opf_jax.kernel.statistics.bootstrap import Estimate, interval
from opf_jax.kernel.targets import TargetSums, UnitErrors
from opf_jax.options import Options
from opf_jax.results.records.checkpoint import Failed
from opf_jax.results.store.to_json import Json

Estimates = Mapping[str, Estimate]
# With these options, opf-jax computes what the peers do.
SAME_WORK: Json = {"protocol": "paper", "controls": False}


def sweeper(
    bench: Bench, episodes: Path, **changes: Any
) -> Callable[[Sequence[Path]], list[Estimates]]:
    """Make the sweep's own loop, from files to saved results: digest, read, score and write."""
    options = Options(**changes)
    job = score_job(scoring_on(episodes, options))

    def sweep(paths: Sequence[Path]) -> list[Estimates]:
        cache = Cache(Path(tempfile.mkdtemp(dir=bench.scratch)))  # So nothing is reused.
        results = []
        for outcome in run_here(job, Models(options).many(paths), cache):
            if isinstance(outcome, Failed):
                raise RuntimeError(outcome.cause)
            results.append(outcome.metrics)
        return results

    return sweep


def agree(ours: Estimates, theirs: peers.Result) -> None:
    for name, expected in theirs.items():
        found = ours[name]
        # Stock holds the latent's σ fixed in this interval, so only its value is comparable.
        kept = 1 if name == "kernel_divergence" else 3
        np.testing.assert_allclose(found[:kept], expected[:kept], rtol=1e-3, err_msg=name)


def many_resamples(bench: Bench) -> Measurements:
    """One 5M checkpoint on 6 episodes with 10,000 resamples, against stock."""
    path, resamples = bench.checkpoint("5M"), bench.pick(10_000, 50)
    anchors = peers.Anchors(load_episodes(bench.episodes()), bench.torch_device)
    ours = partial(sweeper(bench, bench.episodes(), resamples=resamples, **SAME_WORK), [path])
    stock = partial(peers.stock, path, anchors, resamples)
    agree(ours()[0], stock())
    rounds = bench.rounds({"ours": ours, "stock": stock}, 2)
    found = {f"resamples_10000.{name}": seconds_of(times) for name, times in rounds.items()}
    against = ratio_of(rounds["stock"], rounds["ours"], cpu=10, gpu=200)
    return found | {"resamples_10000.against_stock": against}


@jax.jit
def _bootstrap_models(predicted: Any, true: Any, distances: Any, plan: Plan) -> dict[str, Any]:
    """Run the product's bootstrap on each model's r, V and directions [C, N, 18]."""
    groups = Groups((("reward", 1), ("value", 1), ("geometry", peers.DIRECTIONS)))
    formulas = partial(metrics, groups=groups, sets=sets_of(groups, None, {}))

    def one(model: tuple[Any, Any, Any]) -> Any:
        predicted, true, distances = model
        gap, centred = predicted - true, true - true.mean(0, keepdims=True)
        ones = jnp.ones(plan.num_units)
        bellman = (gap[:, 0] + peers.DISCOUNT * gap[:, 1]) ** 2
        errors = SquaredErrors(gap**2, bellman, *distances.T)
        sums = UnitSums(
            targets=TargetSums(ones, centred, centred**2, ones[:, None]),
            predictions=jax.tree.map(lambda field: field[:, None], UnitErrors(ones, errors)),
            logged_reward=None,
        )
        everything = jnp.ones(groups.size, bool)
        samples = resample_metrics(formulas, everything, everything, sums, plan.counts)
        table = jnp.stack(interval(samples.metrics.T, plan.protocol, plan.num_units), 1)
        return dict(zip(formulas(errors, centred), table, strict=True))

    return jax.lax.map(one, (predicted, true, distances))


def bootstrap(bench: Bench) -> Measurements:
    """The bootstrap alone for 200 models, drawing the resamples included."""
    models, looped, resamples = bench.pick((200, 4, 1000), (2, 1, 50))
    data, rng = workloads.episodes(6, bench.pick(500, 30)), np.random.default_rng(0)
    plan = partial(make_plan, data, resamples=resamples, **SAME_WORK)
    true = rng.normal(size=(models, plan().num_units, 2 + peers.DIRECTIONS))
    arrays = (true + 0.3 * rng.normal(size=true.shape), true, rng.random((*true.shape[:2], 2)))
    placed = jax.device_put(arrays)

    def loop(index: int) -> peers.Result:
        return peers.loop_bootstrap(arrays[0][index], arrays[1][index], arrays[2][index], resamples)

    found = _bootstrap_models(*placed, plan())
    for name, expected in loop(0).items():
        np.testing.assert_allclose(found[name][0], expected, rtol=1e-3, err_msg=name)
    seconds = bench.time(
        {
            "ours": lambda: _bootstrap_models(*placed, plan()),
            "loop": lambda: list(map(loop, range(looped))),
        }
    )
    ours, theirs = seconds["ours"] / models, seconds["loop"] / looped
    return {
        "bootstrap.ours": milliseconds(ours),
        "bootstrap.loop": milliseconds(theirs),
        "bootstrap.against_loop": ratio(theirs / ours, cpu=150, gpu=5000),
    }


@partial(jax.jit, static_argnums=1)
def _ridge(rows: jax.Array, width: int) -> tuple[jax.Array, jax.Array]:
    probe = fit_ridge(
        Examples(lambda i: rows[i], jnp.arange(len(rows)), len(rows) * 4 // 5, width, 512)
    )
    return probe.strength, probe.predict(rows[:, :width])


def _ridge_case(bench: Bench, count: int, width: int) -> Measurements:
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(count, 18))
    x = np.tanh(causes @ rng.normal(size=(18, width)) / 4) + 0.05 * rng.normal(size=(count, width))
    y = causes + rng.normal(size=causes.shape) * np.logspace(-2, 0.5, 18)
    rows, standardise = jnp.hstack([x, y]), StandardScaler().fit_transform
    strength, predicted = jax.device_get(_ridge(rows, width))
    expected = Ridge(count * strength.astype(float)).fit(standardise(x), y).predict(standardise(x))
    np.testing.assert_allclose(predicted, expected, atol=5e-3)
    peer = RidgeCV(count * GRIDS["ridge"].astype(float), alpha_per_target=True)
    narrow = jnp.asarray(x if count > width else x.T, jnp.float32)
    gram = matmul(narrow.T, narrow) + count * jnp.eye(narrow.shape[1])
    seconds = bench.time(
        {
            "ours": lambda: _ridge(rows, width),
            "peer": lambda: peer.fit(standardise(x), y).predict(x),
            "gram": partial(jax.jit(lambda rows: matmul(rows.T, rows)), narrow),
            "cholesky": partial(jax.jit(jnp.linalg.cholesky), gram),
        },
        9,
    )
    name = f"ridge_{count}x{width}"
    return {
        f"{name}.ours": milliseconds(seconds["ours"]),
        f"{name}.one_gram_matrix": milliseconds(seconds["gram"]),
        f"{name}.one_cholesky": milliseconds(seconds["cholesky"]),
        f"{name}.ridge_cv": milliseconds(seconds["peer"]),
        f"{name}.against_ridge_cv": ratio(seconds["peer"] / seconds["ours"], cpu=3, gpu=30),
    }


def ridge(bench: Bench) -> Measurements:
    """The grid for 18 observables: on the fit half of 6 episodes, and on a wide latent."""
    shapes = bench.pick([(1488, 512), (750, 768)], [(60, 12)])
    return {name: x for shape in shapes for name, x in _ridge_case(bench, *shape).items()}
