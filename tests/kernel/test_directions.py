"""Which principal directions are scored, against a float64 decomposition."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from opf_jax.kernel.numerics.pca import fit_basis
from opf_jax.models.running import host_loop

SHAPES = [(600, 40), (60, 90)]


def basis_of(latents):
    with host_loop():
        return fit_basis(latents.__getitem__, np.arange(len(latents)), 128)


def latents_of(shape, rank):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(shape[0], rank)) * np.logspace(0, -0.7, rank)
    return causes @ rng.normal(size=(rank, shape[1]))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [1, 1e3, 1e5])
def test_one_huge_dimension_hides_no_direction(shape, scale):
    latents = np.float32(latents_of(shape, 30) * np.r_[scale, np.ones(shape[1] - 1)])
    centred = np.float64(latents) - latents.mean(0, dtype=float)
    expected = np.linalg.svd(centred, full_matrices=False).U[:, :16] * np.sqrt(len(latents))
    basis = basis_of(latents)
    assert basis.kept.all()
    agreement = np.abs((centred @ np.float64(basis.projection) * expected).mean(0))
    np.testing.assert_allclose(agreement, 1, atol=2e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_finer_scale_is_found_under_jit_too(shape):
    latents = np.float32(latents_of(shape, 30) * np.r_[1e4, np.ones(shape[1] - 1)])
    traced = jax.jit(lambda rows: fit_basis(rows.__getitem__, jnp.arange(len(rows)), 128))
    found, expected = jax.device_get(traced(jax.device_put(latents))), basis_of(latents)
    assert found.kept.all()
    np.testing.assert_allclose(found.leading.variances[:16], expected.leading.variances[:16], 1e-3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("scale", [1, 1e3])
@pytest.mark.parametrize("rank", [2, 30])
def test_rounding_is_no_direction(shape, dtype, scale, rank):
    latents = (latents_of(shape, rank) + 3) * np.r_[scale, np.ones(shape[1] - 1)]
    assert basis_of(np.float32(latents.astype(dtype))).kept.sum() == min(rank, 16)


def test_one_hot_latents_are_not_taken_for_rounded_ones():
    classes = np.random.default_rng(0).integers(8, size=(600, 5))
    assert basis_of(np.eye(8, dtype=np.float32)[classes].reshape(600, 40)).kept.all()
