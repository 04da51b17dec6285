"""The search for the directions of wide latents, against float64. Its size is lowered here."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.kernel.numerics import lanczos, pca
from tests.kernel.on_host import plan_on_host, score_on_host
from tests.kernel.test_directions import basis_of
from tests.own import twins

WIDTH, COUNT = 384, 448
RANKS = np.arange(1.0, WIDTH + 1)
CLUSTERED = (
    np.r_[RANKS[:12], 13 + RANKS[:8] / 20, RANKS[20:28], np.full(12, 29), RANKS[40:]] ** -0.5
)
SPECTRA = {"slow": RANKS**-0.1, "quick": 1 / RANKS, "clustered": CLUSTERED}
SPECTRA["one wide direction"] = np.r_[50, RANKS[1:] ** -0.5]


@pytest.fixture(autouse=True, scope="module")
def small_search():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pca, "_EXACT_UP_TO", 300)
        patch.setattr(lanczos, "_DEPTH", 8)
        yield


def latents_of(singular, count=COUNT):
    rng = np.random.default_rng(0)
    causes = np.linalg.qr(rng.normal(size=(count, WIDTH))).Q * np.sqrt(count)
    return np.float32(causes * singular @ np.linalg.qr(rng.normal(size=(WIDTH, WIDTH))).Q)


def check_against_float64(basis, latents, kept=16):
    centred = np.float64(latents) - latents.mean(0, dtype=float)
    _, singular, directions = np.linalg.svd(centred, full_matrices=False)
    errors = centred * np.random.default_rng(1).random(WIDTH)

    def geometry(projection):
        return np.sqrt(
            np.mean(((errors @ projection) ** 2).mean(0) / (centred @ projection).var(0))
        )

    assert basis.kept.sum() == kept
    found = geometry(np.float64(basis.projection[:, :kept]))
    assert found == pytest.approx(geometry(directions[:kept].T), rel=1e-4)
    is_kept, variances = basis.leading.kept, singular[:32] ** 2 / len(latents)
    np.testing.assert_allclose(basis.leading.variances[is_kept], variances[is_kept], rtol=1e-3)
    shares = singular[singular > 3e-4 * singular[0]]
    shares = shares / shares.sum()
    assert basis.effective_rank == pytest.approx(np.exp(-shares @ np.log(shares)), rel=0.05)


@pytest.mark.parametrize("count", [COUNT, 4 * WIDTH], ids=["rows", "covariance"])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_the_search_finds_the_exact_score(spectrum, count):
    latents = latents_of(SPECTRA[spectrum], count)
    basis = basis_of(latents)
    assert basis.is_rank_estimated
    check_against_float64(basis, latents)


def test_a_huge_dimension_hides_no_direction_from_the_search():
    latents = latents_of(RANKS**-0.5) * np.float32(np.r_[1e4, np.ones(WIDTH - 1)])
    check_against_float64(basis_of(latents), latents)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_the_search_takes_no_rounding_for_a_direction(dtype):
    latents = np.float32((latents_of(1.0 * (RANKS <= 5) / RANKS) + 0.1).astype(dtype))
    basis = basis_of(latents)
    assert basis.is_rank_estimated
    assert basis.kept.sum() == 5


@pytest.mark.parametrize("value", [0, 2.5, np.nan, np.inf])
def test_the_search_finds_nothing_in_constant_or_broken_latents(value):
    assert not basis_of(np.full((COUNT, WIDTH), value, np.float32)).kept.any()


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_search_that_does_not_converge_gives_way_to_the_exact_method(is_traced, monkeypatch):
    def search(rows, _count):
        ones = jnp.ones(64, np.float32)
        return lanczos.Eigen(ones[:32], rows[:32].T), lanczos.Spectrum(ones, ones), jnp.array(False)

    monkeypatch.setattr(pca, "_search_rows", jax.jit(search))
    latents = latents_of(SPECTRA["slow"])
    traced = jax.jit(lambda rows: pca.fit_basis(rows.__getitem__, jnp.arange(COUNT), 128))
    basis = jax.device_get(traced(jax.device_put(latents))) if is_traced else basis_of(latents)
    assert not basis.is_rank_estimated
    check_against_float64(basis, latents)


def test_residuals_beyond_reach_are_reported():
    variances = np.float32(1 - RANKS / 1e4)
    search = jax.jit(lambda: lanczos.lanczos(lambda x: x * variances[None], WIDTH, np.zeros(4), 0))
    assert not search()[2]


def test_the_search_runs_under_vmap_and_grad():
    def projected(rows):
        basis = pca.fit_basis(jax.lax.stop_gradient(rows).__getitem__, jnp.arange(COUNT), 128)
        return (rows @ basis.projection).sum(), basis

    stacked = np.stack([latents_of(SPECTRA[name]) for name in ("slow", "one wide direction")])
    run = jax.jit(jax.vmap(jax.grad(projected, has_aux=True)))
    slopes, bases = jax.device_get(run(jax.device_put(stacked)))
    assert np.isfinite(slopes).all()
    assert bases.is_rank_estimated.all()
    for index, latents in enumerate(stacked):
        check_against_float64(jax.tree.map(lambda leaf, i=index: leaf[i], bases), latents)


def test_a_flag_says_that_the_rank_is_estimated():
    plan = plan_on_host(twins.episodes(), resamples=50, controls=False)
    scores = score_on_host(twins.JAX_MODEL, twins.weights(), twins.episodes(), plan)
    for is_estimated in (scores.is_rank_estimated, True):
        flags = opf.flags(scores._replace(is_rank_estimated=is_estimated))
        assert ("estimated_rank" in [flag.code for flag in flags]) == (is_estimated is True)
