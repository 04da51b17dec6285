"""The kernels lower for accelerators. That needs no hardware, and shows nothing about speed."""

from functools import partial

import jax
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.control.planner import MPPI, plan
from opf_jax.formats.checkpoint import read_weights
from opf_jax.kernel.predictions import predicted_costs


def lowered(function, *arguments):
    """StableHLO for both platforms; lowering raises if either lacks an operation."""
    leaves, structure = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *x: jax.tree.leaves(function(*jax.tree.unflatten(structure, x))))
    exported = jax.export.export(flat, platforms=["cuda", "tpu"])(*leaves)
    assert exported.platforms == ("cuda", "tpu")
    return exported.mlir_module()


@pytest.mark.parametrize("probe", ["ridge", "mlp"])
def test_evaluate_lowers_with_every_product_in_full_float32(best, short_episodes, data, probe):
    if probe == "ridge":
        (model, params), episodes = opf.load_model(best), opf.load_episodes(short_episodes)
    else:
        model, params = opf.load_model(
            data / "lewm/a_lightning", action_stats=data / "lewm/a_golden.npz", context=2
        )
        episodes = jax.tree.map(np.asarray, opf.load_episodes(data / "lewm/episodes.h5"))
    text = lowered(
        opf.evaluate,
        model,
        params,
        episodes,
        opf.make_plan(episodes, probe=probe, protocol="paper"),
    )
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert len(products) > 20
    assert all("HIGHEST" in line for line in products)


def test_the_precision_option_reaches_the_networks_alone(best, short_episodes):
    episodes = opf.load_episodes(short_episodes)
    plan = opf.make_plan(episodes, precision="tf32", controls=False)
    text = lowered(opf.evaluate, *opf.load_model(best), episodes, plan)
    assert "[HIGH, HIGH]" in text
    assert "[HIGHEST, HIGHEST]" in text


def test_the_other_kernels_lower(best, short_episodes):
    (model, params), episodes = opf.load_model(best), opf.load_episodes(short_episodes)
    x, draws, actions = np.ones(200, "f"), np.ones((200, 50), "f"), np.ones((2, 4, 3, 6), "f")
    planner = partial(plan, read_weights(best).config, MPPI())
    for function, *arguments in (
        (opf.spearman_interval, x, draws, x),
        (opf.partial_spearman, x, x, x, np.arange(200)),
        (opf.shortlist, x, draws),
        (opf.planning_regret, draws, draws),
        (predicted_costs, model, params, episodes, np.arange(2), actions, 0.99),
        (planner, params, episodes.obs[:2, 0], actions[:, 0], np.arange(2), 0, 0.99),
    ):
        assert "stablehlo" in lowered(function, *arguments)
