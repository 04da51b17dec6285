import json
from functools import partial

import jax
import ml_dtypes
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.architectures.tdmpc2 import model as tdmpc2
from opf_jax.architectures.tdmpc2.networks import mish
from opf_jax.data import tasks
from tests.architectures.stepping import rollout
from tests.helpers import read_weights, save_torch, state_dict

MODELS = [
    "single_old",
    "single_new",
    "single_new_dup",
    "mt80_old",
    "mt80_new",
    "mt80_metadata",
    "rgb",
    "episodic",
]


@partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def outputs(config, params, obs, actions):
    model, call = tdmpc2.world_model(config), partial(tdmpc2.apply, config)
    start = model.encode(params, obs)
    z = jax.numpy.vstack([start, rollout(model, params, start, actions)])
    mean = model.policy(params, z)
    found = {
        "z0": start,
        "z_roll": z[1:],
        "reward": model.reward(params, z[:-1], actions, None),
        "pi_mean": mean,
    }
    found["pi_log_std"] = call("gaussian", params, z)[1]
    found["q"] = jax.numpy.stack([call("q", params, z, mean, k) for k in range(config.num_q)], 1)
    return found | ({"termination": call("termination", params, z)} if config.termination else {})


@pytest.mark.parametrize("converted", [False, True], ids=["direct", "converted"])
@pytest.mark.parametrize("name", MODELS)
def test_outputs_match_upstream(data, tmp_path, name, converted):
    path, golden = data / "tdmpc2" / f"{name}.pt", np.load(data / "tdmpc2" / f"{name}.npz")
    if converted:
        opf.convert(path, path := tmp_path / "flax")
    config, stated = read_weights(path).config, json.loads(str(golden["config"]))
    assert (config.latent_dim, config.hidden_dim, config.num_q) == (
        stated["latent_dim"],
        stated["mlp_dim"],
        stated["num_q"],
    )
    for row, obs in enumerate(golden["obs"]):
        _, params = opf.load_model(
            path, task=tasks.TASKS[golden["task"][row]].name if "task" in golden else None
        )
        obs = obs.reshape(3, 3, 64, 64).transpose(0, 2, 3, 1) if name == "rgb" else obs
        for key, value in outputs(config, params, obs, golden["actions"][:, row]).items():
            expected = golden[key].take(row, {"z0": 0, "q": 2}.get(key, 1))
            np.testing.assert_allclose(value, expected, atol=1e-4, rtol=1e-4, err_msg=key)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"model": {f"_orig_mod.{k}": x for k, x in state.items()}},
        lambda state: {"model": {f"module._orig_mod.{k}": x for k, x in state.items()}},
        lambda state: {"model": {k.replace(".", ".module.", 1): x for k, x in state.items()}},
        lambda state: {"agent": {"weights": state}, "step": 7, "unknown": np.random.default_rng(0)},
    ],
    ids=["bare", "compiled", "parallel", "distributed", "nested"],
)
def test_wrappers_do_not_matter(data, tmp_path, wrap):
    source = data / "tdmpc2" / "single_old.pt"
    found = read_weights(save_torch(tmp_path / "model.pt", wrap(state_dict(source))))
    jax.tree.map(np.testing.assert_array_equal, found.params, read_weights(source).params)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_precisions_become_float32(data, tmp_path, dtype):
    source = data / "tdmpc2" / "single_old.pt"
    found = read_weights(
        save_torch(
            tmp_path / "model.pt", {k: x.astype(dtype) for k, x in state_dict(source).items()}
        )
    )
    expected = jax.tree.map(
        lambda x: x.astype(dtype).astype(np.float32), read_weights(source).params
    )
    jax.tree.map(partial(np.testing.assert_array_equal, strict=True), found.params, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.pop("_reward.1.ln.bias"), "no plain tensor _reward.1.ln.bias"),
        (lambda s: s.update({"_pi.1.bias": np.zeros(3, "f")}), "other weights need"),
        (lambda s: s.update({"_pi.1.weight": s["_pi.1.weight"].astype("i1")}), "unquantised"),
        (lambda s: s.update({"_dynamics.3.weight": np.zeros((2, 2), "f")}), "has no place"),
        (lambda s: s.clear(), "no checkpoint of TD-MPC2, LeWM.*--model"),
    ],
)
def test_other_architectures_are_refused(data, tmp_path, change, message):
    change(state := state_dict(data / "tdmpc2" / "single_old.pt"))
    with pytest.raises(opf.InputError, match=message):
        read_weights(save_torch(tmp_path / "model.pt", state))


def test_mish_matches_its_definition():
    x = np.r_[np.linspace(-30, 30, 601), -1e4, 1e4]
    np.testing.assert_allclose(
        mish(np.float32(x)), x * np.tanh(np.logaddexp(0, x)), rtol=1e-5, atol=1e-12
    )


def test_the_task_table():
    assert len({task.name for task in tasks.TASKS}) == 80
    assert [tasks.TASKS[i].name for i in (3, 29, 63, 79)] == [
        "cheetah-run",
        "pendulum-spin",
        "mw-push",
        "mw-hand-insert",
    ]
    assert [tasks.discount_of(name) for name in ("cheetah-run", "mw-push", None)] == [
        0.99,
        0.95,
        0.99,
    ]
