import json
import shutil
from functools import partial

import jax
import numpy as np
import pytest

import opf_jax as opf
from examples.train_lewm import sigreg
from opf_jax.architectures.lewm.vit import preprocess
from opf_jax.kernel.numerics.arrays import take
from tests.architectures.stepping import rollout
from tests.helpers import read_weights, save_torch

FORMS = ["a_hub", "a_run_tf5", "a_object.ckpt", "a_tf5_object.ckpt", "a_lightning", "b_nested_tf5"]


@partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def outputs(config, variables, g):
    call = partial(opf.LeWM(config).apply, variables)
    blocks, n = g["actions"].reshape(-1, config.frameskip, g["actions"].shape[1]), config.history
    unresized = preprocess(g["frame_big"], len(g["frame_big"]))
    found = {
        "emb": call(g["frames"], method="encode"),
        "emb_big": call(g["frame_big"], method="encode"),
        "emb_small": call(g["frame_small"], method="encode"),
        "emb_big_noresize": call(unresized, method=lambda m, x: m.projector(m.encoder(x), False)),
        "pred_full": call(g["emb"][:n], g["action_blocks"][:n], method="predict"),
    }
    model = opf.lewm_world_model(config, n)
    alone = jax.vmap(partial(model.encode, variables))(
        g["frames"].repeat(config.frameskip, 0)[: 1 - config.frameskip]
    )
    states = model.observe(variables, alone, g["actions"][: n * config.frameskip])

    def predictions(start, actions):
        return jax.vmap(partial(model.features, variables))(
            rollout(model, variables, start, actions)
        )

    return found | {
        "rollout_long": predictions(take(alone, 0), blocks),
        "rollout3": predictions(take(states, 0), blocks[:3]),
        "rollout3_full": predictions(take(states, (n - 1) * config.frameskip), blocks[n - 1 :]),
    }


@pytest.mark.parametrize("converted", [False, True], ids=["direct", "converted"])
@pytest.mark.parametrize("form", FORMS)
def test_outputs_match_upstream(data, tmp_path, form, converted):
    path, stats = data / "lewm" / form, data / "lewm" / f"{form[0]}_golden.npz"
    golden = dict(np.load(stats))
    settings = {"action_stats": stats, "frameskip": int(golden["frameskip"])}
    if converted:
        assert not opf.convert(path, tmp_path / "flax", **settings)["flags"]
        path = tmp_path / "flax"
    _, variables = opf.load_model(path, **{} if converted else settings)
    config = read_weights(path, frameskip=settings["frameskip"]).config
    for name, value in outputs(config, variables, golden).items():
        np.testing.assert_allclose(value, golden[name], atol=1e-4, err_msg=name)


def test_a_default_size_model_runs_and_names_what_it_assumed(data, tmp_path):
    rng = np.random.default_rng(0)
    shapes = json.loads((data / "lewm" / "full_size_layout.json").read_text())["shapes"]
    state = {
        k: 0.05 * rng.standard_normal(s, "f") + np.float32("var" in k)
        for k, s in shapes.items()
        if s
    }
    weights = read_weights(save_torch(tmp_path / "weights.pt", state))
    assert weights.config == opf.LeWMConfig(block_dim=10)
    assert sum(x.size for x in jax.tree.leaves(weights.params["params"])) == 18_034_478
    assert [flag.code for flag in weights.flags] == ["assumed_setting"] * 3
    frames = rng.integers(256, size=(2, 224, 224, 3), dtype=np.uint8)
    latents, predicted = jax.jit(opf.LeWM(weights.config).apply)(
        weights.params, frames, np.ones((1, 10))
    )
    assert (latents.shape, predicted.shape) == ((2, 192), (1, 192))
    assert np.isfinite(predicted).all()


def test_settings_that_cannot_be_told_are_asked_for(data, tmp_path):
    bare = shutil.copy(data / "lewm" / "a_hub" / "weights.pt", tmp_path)
    with pytest.raises(opf.InputError, match="--predictor-heads"):
        opf.load_model(bare)
    with pytest.raises(opf.InputError, match="does not fit the width"):
        opf.load_model(bare, predictor_heads=4, encoder_heads=4)
    with pytest.raises(opf.InputError, match="--action-stats"):
        opf.load_model(bare, predictor_heads=4, encoder_heads=3)
    with pytest.warns(UserWarning, match="frameskip, so 5 is assumed"):
        opf.load_model(data / "lewm" / "a_hub", action_stats=data / "lewm" / "episodes.h5")


def test_sigreg_matches_upstream(data):
    golden = np.load(data / "lewm" / "a_golden.npz")
    assert jax.jit(sigreg)(golden["sigreg_z"], golden["sigreg_dirs"]) == pytest.approx(
        golden["sigreg"], rel=1e-4
    )
