"""tdmpc2-jax against upstream's own outputs, and the branches that must be refused."""

import shutil
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.architectures.tdmpc2.model import apply
from opf_jax.files.orbax_folders import restore_tree, save_tree
from tests.helpers import read_weights

close = partial(np.testing.assert_allclose, rtol=2e-6, atol=2e-6)


@pytest.fixture(scope="module")
def folder(data):
    return data / "tdmpc2_jax"


@partial(jax.jit, static_argnums=0)
def outputs(config, params, obs, actions):
    def call(method, *arguments):
        return apply(config, method, params, *arguments)

    first = jax.vmap(partial(call, "encode"))(obs)
    _, rolled = jax.lax.scan(lambda z, action: (call("step", z, action),) * 2, first, actions)
    latents = jnp.concatenate([first[None], rolled])
    mean, heads = call("policy", latents), call("heads", latents)
    found = {
        "z0": first,
        "z_roll": rolled,
        "reward": call("reward", latents[:-1], actions),
        "pi_mean": mean,
        "pi_log_std": call("gaussian", latents)[1],
        "q": jnp.stack([call("q", latents, mean, head) for head in range(config.num_q)], axis=1),
        "head_reward": heads["reward"],
        "head_value": heads["value"],
    }
    return found | ({"continue": 1 - call("termination", latents)} if config.termination else {})


@pytest.mark.parametrize("save", ["cheetah/0", "cheetah/2200", "cheetah/4400", "hopper/600"])
def test_outputs_match_upstream(folder, save):
    run, step = save.split("/")
    golden, weights = (
        np.load(folder / "golden.npz"),
        read_weights(folder / run / "checkpoint" / step),
    )
    with jax.default_matmul_precision("highest"):
        inputs = (golden[f"{run}/obs"], golden[f"{run}/actions"])
        found = outputs(weights.config.networks, weights.params, *inputs)
    expected = {key.rpartition("/")[2] for key in golden if key.startswith(f"{save}/")}
    assert found.keys() == expected - {"z0_flipped", "length"}
    for key, output in found.items():
        close(output, golden[f"{save}/{key}"], err_msg=key)
    assert weights.config.discount == 0.99


@pytest.fixture
def hopper(folder, tmp_path):
    """A copy of the run whose files say that a GPU wrote them."""
    assert "cuda:0" in (folder / "hopper/checkpoint/600/agent/_sharding").read_text()
    return shutil.copytree(folder / "hopper", tmp_path / "run")


def change(run, old, new):
    settings = run / ".hydra/config.yaml"
    settings.write_text(settings.read_text().replace(old, new))


def test_the_settings_that_no_shape_shows_are_honoured(folder, hopper):
    golden = np.load(folder / "golden.npz")

    def encoded():
        model, params = opf.load_model(hopper)
        with jax.default_matmul_precision("highest"):
            return np.array(jax.jit(jax.vmap(partial(model.encode, params)))(golden["hopper/obs"]))

    change(hopper, "symlog_obs: false", "symlog_obs: true")
    close(encoded(), golden["hopper/600/z0_flipped"])
    change(hopper, "simnorm_dim: 8", "simnorm_dim: 4")
    close(encoded().reshape(8, 4, 4).sum(-1), 1)
    change(hopper, "simnorm_dim: 4", "simnorm_dim: 5")
    with pytest.raises(opf.InputError, match="simnorm_dim is 5"):
        read_weights(hopper)


def test_a_step_without_its_settings_is_flagged(hopper):
    shutil.rmtree(hopper / ".hydra")
    assert [flag.code for flag in read_weights(hopper).flags] == ["assumed_setting"]


def test_other_branches_are_refused_by_name(hopper):
    agent = hopper / "checkpoint/600/agent"
    original = restore_tree(agent)["model"]
    networks = {
        name: {"params": tree["params"]} for name, tree in original.items() if "_model" in name
    }
    networks["encoder"] = {"params": original["encoder"]["params"]}
    of_state_alone = jax.tree.map(
        lambda leaf: leaf[:, :16] if leaf.shape == (2, 19, 16) else leaf, networks["value_model"]
    )
    changes = {
        "corrected-log-probs": {"temperature_model": {"params": {"value": np.ones(1)}}},
        "bmpc": {"value_model": of_state_alone},
        "encoder is not upstream's": {"encoder": {"params": {"Conv_0": {"kernel": np.ones(1)}}}},
    }
    for message, changed in changes.items():
        shutil.rmtree(agent)
        save_tree(agent, {"model": networks | changed})
        with pytest.raises(opf.InputError, match=f"{message}.*--model"):
            read_weights(hopper)


def test_lost_files_are_no_zeros(hopper):
    for file in (hopper / "checkpoint/600/agent/ocdbt.process_0/d").iterdir():
        file.unlink()
    with pytest.raises(opf.InputError, match="incomplete or damaged"):
        read_weights(hopper)
