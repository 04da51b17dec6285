"""The kernels lower for accelerators. That needs no hardware, and shows nothing about speed."""

import re
from functools import partial

import jax
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.agents.agent import Acting, Seen, Spec
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.models import precision
from opf_jax.models.jax_calls import JaxNetworks
from opf_jax.models.params import Params

CHEETAH = Spec("cheetah-run", np.zeros(17), -np.ones(6), np.ones(6), action_repeat=2)


def lowered(function, *arguments, platforms=("cuda", "tpu")):
    """StableHLO for both platforms; lowering raises if either lacks an operation."""
    leaves, structure = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *x: jax.tree.leaves(function(*jax.tree.unflatten(structure, x))))
    return jax.export.export(flat, platforms=platforms)(*leaves).mlir_module()


def products(text):
    found = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert found
    return found


@pytest.mark.parametrize("probe", ["ridge", "mlp"])
def test_evaluate_lowers_with_every_product_in_full_float32(best, short_episodes, data, probe):
    if probe == "ridge":
        (model, params), episodes = opf.load_model(best), opf.load_episodes(short_episodes)
    else:
        model, params = opf.load_model(
            data / "lewm/a_lightning", action_stats=data / "lewm/a_golden.npz", context=2
        )
        episodes = jax.tree.map(np.asarray, opf.load_episodes(data / "lewm/episodes.h5"))
    plan = opf.make_plan(episodes, probe=probe, protocol="paper")
    found = products(lowered(opf.evaluate, model, params, episodes, plan))
    assert len(found) > 20
    assert all("HIGHEST" in line for line in found)


def test_a_gpu_adds_in_a_fixed_order_and_a_cpu_decomposes_one_matrix_at_a_time(
    best, short_episodes
):
    episodes = opf.load_episodes(short_episodes)
    arguments = (*opf.load_model(best), episodes, opf.make_plan(episodes))
    text = lowered(opf.evaluate, *arguments)
    assert not re.search(r"scatter.*unique_indices = false.*\n.*\n.*stablehlo.add", text)
    on_a_cpu = lowered(opf.evaluate, *arguments, platforms=["cpu"])
    shapes = re.findall(r"lapack_ssyevd.*\(tensor<([\dx]+)xf32>\) ->", on_a_cpu)
    assert {shape.count("x") for shape in shapes} == {1}


def test_bfloat16_rounds_the_inputs_of_large_products_alone(monkeypatch):
    monkeypatch.setattr(precision, "gains_from", lambda _: True)
    large, small = np.float32(np.random.default_rng(0).normal(size=(2, 64, 64)))
    small = small[:, :8]

    def compute(x):
        in_a_loop = jax.lax.map(jax.jit(lambda rows: rows @ large), x[None])[0]
        return in_a_loop, x @ small, jax.numpy.matmul(x, large, precision="highest")

    narrow = jax.jit(lambda x: precision.in_precision("bfloat16", partial(compute, x)))
    rounded = np.float64(large.astype(jax.numpy.bfloat16))
    found, _, exact = narrow(large)
    np.testing.assert_allclose(found, rounded @ rounded, atol=1e-4)
    np.testing.assert_allclose(exact, np.float64(large) @ large, atol=1e-4)
    found = products(lowered(narrow, large, platforms=["cuda"]))
    assert sorted("xbf16" in line for line in found) == [False, False, True]


def test_the_precision_option_reaches_the_networks_alone(best, short_episodes):
    episodes = opf.load_episodes(short_episodes)
    plan = opf.make_plan(episodes, precision="tf32", controls=False, resamples=0)
    text = lowered(opf.evaluate, *opf.load_model(best), episodes, plan)
    assert "[HIGH, HIGH]" in text
    assert "[HIGHEST, HIGHEST]" in text


@pytest.mark.parametrize(
    ("planner", "precision", "asked"),
    [(True, "float32", "HIGHEST"), (False, "float32", "HIGHEST"), (True, "tf32", "HIGH")],
)
def test_an_agent_asks_for_its_precision_in_every_product(best, planner, precision, asked):
    agent = BuiltInLoader().agent(best, Acting(CHEETAH, 500, planner, precision))
    obs, keys = np.ones((2, 17), "f"), jax.random.split(jax.random.key(0))
    text = lowered(agent.act, agent.params, agent.init(2), Seen(obs), keys, 0)
    assert all(f"[{asked}, {asked}]" in line for line in products(text))


def test_the_programs_of_a_loop_on_the_host_lower_in_full_float32(best):
    model, params = opf.load_model(best)
    networks = JaxNetworks(model, Params.split(params), np.uint32(0), (), "float32")
    states, actions = np.ones((4, 64), "f"), np.ones((4, 6), "f")
    for method, *arguments in (
        (JaxNetworks.step, states, actions, FrameIndex(np.arange(4), np.arange(4)), 0),
        (JaxNetworks.reward, states, actions, states),
        (JaxNetworks.outputs, states),
    ):
        assert all("HIGHEST" in line for line in products(lowered(method, networks, *arguments)))


def test_the_statistics_lower_without_float64():
    x, draws = np.ones(200, "f"), np.ones((200, 50), "f")
    for function, *arguments in (
        (opf.spearman_interval, x, draws, x),
        (opf.partial_spearman, x, x, x, np.arange(200)),
        (opf.shortlist, x, draws, None),
        (opf.planning_regret, draws, draws),
    ):
        assert "f64" not in lowered(function, *arguments)
