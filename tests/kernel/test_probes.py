import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from opf_jax.kernel.numerics.mlp import fit_mlp
from opf_jax.kernel.numerics.probes import Examples
from opf_jax.kernel.numerics.ridge import fit_ridge
from opf_jax.models.running import host_loop
from tests.kernel.linear import HORIZON, MODEL, Reference, world
from tests.kernel.on_host import plan_on_host, score_on_host


def sklearn_probe(x, y, training):
    """λ for each column by the sub-split, and the refitted predictor."""

    def fit(rows, ridge):
        return make_pipeline(StandardScaler(), Ridge(len(x[rows]) * ridge)).fit(x[rows], y[rows])

    grid = np.logspace(3, -3, 7)
    losses = [
        ((fit(slice(training), ridge).predict(x[training:]) - y[training:]) ** 2).mean(0)
        for ridge in grid
    ]
    strength = grid[np.argmin(losses, 0)]
    return strength, fit(slice(None), strength).predict


def fitted(fit, rows, unseen, training):
    with host_loop():
        probe = fit(
            Examples(rows.__getitem__, np.arange(len(rows)), training, unseen.shape[1], 256)
        )
        return probe.strength, probe.predict(unseen), probe.converged


@pytest.mark.parametrize(
    ("count", "width", "rank"), [(400, 30, 30), (750, 768, 40), (1000, 768, 40)]
)
def test_ridge_matches_sklearn(count, width, rank):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(count + 50, rank)) * np.logspace(0, -2, rank)
    x = np.float32(causes @ rng.normal(size=(rank, width)) + 3)
    x[:, 0] = 1
    y = causes @ rng.normal(size=(rank, 6))
    y = np.float32(y + rng.normal(size=y.shape) * np.logspace(-2, 1.5, 6) + 100)
    training = count * 4 // 5
    strength, predict = sklearn_probe(np.float64(x[:count]), np.float64(y[:count]), training)
    arrays = np.hstack([x, y])[:count], x[count:]
    found, predicted, _ = jax.device_get(fitted(fit_ridge, *arrays, training))
    assert len(set(strength)) > 2
    np.testing.assert_allclose(found, strength, rtol=1e-6)
    np.testing.assert_allclose(predicted / y.std(0), predict(x[count:]) / y.std(0), atol=2e-4)


def test_the_mlp_reads_what_ridge_cannot():
    x = np.float32(np.random.default_rng(0).uniform(-2, 2, (700, 2)))
    y = np.column_stack([np.abs(x[:, 0]), x.prod(1)])
    arrays = np.hstack([x, y])[:600], x[600:]
    _, linear, _ = jax.device_get(fitted(fit_ridge, *arrays, 480))
    mlp = lambda *a: fit_mlp(*a, np.zeros(2, np.uint32))  # noqa: E731
    _, curved, converged = jax.device_get(fitted(mlp, *arrays, 480))
    assert converged
    assert r2_score(y[600:], linear) < 0.1
    assert r2_score(y[600:], curved) > 0.99


def test_shared_f_and_r2_match_sklearn():
    episodes, params = world()
    noise = np.random.default_rng(1).normal(size=episodes.obs.shape) * np.logspace(-2, 1, 20)
    observables = np.float32(np.dstack([episodes.obs + noise, np.zeros((12, 41))]))
    plan = plan_on_host(episodes, probe="ridge", resamples=10, controls=False)
    scores = score_on_host(MODEL, params, episodes, plan, observables=observables)

    truth, fit = (
        Reference(episodes, params, "episode"),
        np.random.default_rng(0).permutation(12)[:6],
    )
    x, y = (np.float64(a[fit, HORIZON:, :20]).reshape(-1, 20) for a in (truth.z, observables))
    strength, predict = sklearn_probe(x, y, 4 * 36)
    read = predict(truth.true())
    r2 = r2_score(observables[truth.e, truth.t + HORIZON, :20], read, multioutput="raw_values")
    e2 = ((predict(truth.predicted()) - read) ** 2).mean(0) / read.var(0)
    np.testing.assert_allclose(scores.probes.strength[:20], strength, rtol=1e-6)
    np.testing.assert_allclose(scores.probes.r2, [*r2, np.nan], atol=1e-4)
    assert 0 < (r2 >= 0.7).sum() < 20
    assert scores.metrics["shared_f"].value == pytest.approx(np.sqrt(e2.mean()), rel=1e-3)
    assert scores.metrics["restricted_f"].value == pytest.approx(
        np.sqrt(e2[r2 >= 0.7].mean()), rel=1e-3
    )
