"""DreamerV3's decoder against a version in float64 NumPy, which reads the saved weights itself."""

import pickle
import shutil

import jax
import numpy as np
import pytest
import yaml
from scipy.signal import correlate
from scipy.special import expit

import opf_jax as opf
from opf_jax.architectures.discovery import locate
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.data.episodes import read_recording
from tests.helpers import read_weights


class Reference:
    def __init__(self, run):
        saved = pickle.loads(locate(run).read_bytes())["params"]
        self.weights = {name.removeprefix("dec/"): np.float64(x) for name, x in saved.items()}
        self.settings = yaml.safe_load((run / "config.yaml").read_text())["agent"]["dec"]["simple"]

    def affine(self, name, x):
        return x @ self.weights[f"{name}/kernel"] + self.weights[f"{name}/bias"]

    def activate(self, norm, x):
        x = x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-4) * self.weights[f"{norm}/scale"]
        return x * expit(x)

    def convolve(self, name, x, enlarges=True):
        if enlarges:
            cell = [[0, 0], [0, 1]] if self.settings["strided"] else [[1, 1], [1, 1]]
            x = np.kron(x, np.array(cell)[..., None])
        padded, kernels = np.pad(x, [(2, 2), (2, 2), (0, 0)]), self.weights[f"{name}/kernel"]
        planes = [correlate(padded, kernel, "valid") for kernel in np.moveaxis(kernels, -1, 0)]
        return np.concatenate(planes, axis=-1) + self.weights[f"{name}/bias"]

    def head(self, name, deter, stoch):
        x = np.r_[stoch, deter]
        for index in range(self.settings["layers"]):
            x = self.activate(f"mlp/norm{index}", self.affine(f"mlp/linear{index}", x))
        return self.affine(f"vec/{name}", x)

    def image(self, deter, stoch):
        if self.settings["bspace"]:
            blocks = zip(np.split(deter, 8), self.weights["sp0/kernel"], strict=True)
            flat = np.concatenate([x @ kernel for x, kernel in blocks]) + self.weights["sp0/bias"]
            x = np.concatenate([part.reshape(4, 4, -1) for part in np.split(flat, 8)], axis=-1)
            hidden = self.activate("sp1norm", self.affine("sp1", stoch))
            x = self.activate("spnorm", x + self.affine("sp2", hidden).reshape(x.shape))
        else:
            x = self.affine("space", np.r_[stoch, deter]).reshape(-1, 8, 8)
            x = self.activate("spacenorm", x)
        for index in (2, 1, 0):
            x = self.activate(f"conv{index}norm", self.convolve(f"conv{index}", x))
        return 255 * expit(self.convolve("imgout", x, enlarges=not self.settings["outer"]))


def decoded(run, episodes):
    """What a model decodes from a random latent, and that latent's two parts."""
    checkpoint = BuiltInLoader().load(locate(run), read_recording(episodes))
    config = read_weights(run).config
    latent = np.random.default_rng(0).random(config.deter + config.stoch * config.classes, "f")
    with jax.default_matmul_precision("highest"):
        obs = jax.jit(checkpoint.model.decode)(checkpoint.params, latent)
    assert jax.eval_shape(checkpoint.model.encode, checkpoint.params, obs).ndim == 1
    return obs, np.split(latent, [config.deter])


def symexp(x):
    return np.sign(x) * np.expm1(abs(x))


def test_floats_integers_and_an_image(data):
    run = data / "dreamerv3/options"
    (obs, latent), reference = decoded(run, run), Reference(run)
    for name, shape in {"count": (), "float2d": (4, 5), "vector": (7,)}.items():
        expected = symexp(reference.head(f"{name}/pred", *latent)).reshape(shape)
        np.testing.assert_allclose(obs[name], expected, rtol=1e-4, atol=1e-5)
    for name, shape in {"int2d": (2, 3), "token": ()}.items():
        expected = reference.head(f"{name}/logits", *latent).reshape(*shape, -1).argmax(-1)
        np.testing.assert_array_equal(obs[name], expected)
    np.testing.assert_allclose(obs["image"], reference.image(*latent), atol=0.51)


def test_a_flat_observation_is_decoded_flat(data):
    run = data / "dreamerv3/cartpole"
    obs, latent = decoded(run, opf.load_episodes(data / "dreamerv3/cartpole_episodes.npz"))
    heads = [Reference(run).head(f"{name}/pred", *latent) for name in ("position", "velocity")]
    np.testing.assert_allclose(obs, symexp(np.concatenate(heads)), rtol=1e-4, atol=1e-5)


def with_decoder(data, folder, **settings):
    run = shutil.copytree(data / "dreamerv3/pinpad", folder / "run")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["agent"]["dec"]["simple"] |= settings
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    return run


def test_the_rarer_settings_and_frames_beside_the_observation(data, tmp_path):
    run = with_decoder(data, tmp_path, strided=True, outer=True, bspace=0)
    saved, rng = pickle.loads(locate(run).read_bytes()), np.random.default_rng(0)
    saved["params"] = {k: x for k, x in saved["params"].items() if not k.startswith("dec/sp")}
    for name, shape in {"space/kernel": (56, 512), "space/bias": 512, "spacenorm/scale": 8}.items():
        saved["params"][f"dec/{name}"] = rng.standard_normal(shape, np.float32)
    locate(run).write_bytes(pickle.dumps(saved))
    frames, latent = decoded(run, opf.load_episodes(run, flatten=False)._replace(obs=None))
    np.testing.assert_allclose(frames, Reference(run).image(*latent), atol=0.51)


@pytest.mark.parametrize("settings", [{"attention": True}, {"depth": 5}, {"act": "swiglu"}])
def test_a_changed_decoder_is_left_out(data, tmp_path, settings):
    checkpoint = BuiltInLoader().load(locate(with_decoder(data, tmp_path, **settings)))
    whole = BuiltInLoader().load(locate(data / "dreamerv3/pinpad"))
    assert checkpoint.model.decode is None
    assert checkpoint.num_parameters == whole.num_parameters


def test_a_converted_folder_keeps_the_decoder(data, tmp_path):
    run = data / "dreamerv3/options"
    opf.convert(run, tmp_path / "converted")
    jax.tree.map(
        np.testing.assert_array_equal, *(decoded(x, run) for x in (run, tmp_path / "converted"))
    )
