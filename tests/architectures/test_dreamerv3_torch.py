"""dreamerv3-torch against upstream's own outputs, and its log folders."""

import re
import shutil
from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

import opf_jax as opf
from opf_jax.agents.agent import Acting, Seen, Spec
from opf_jax.architectures.checkpoint_file import CheckpointFile
from opf_jax.architectures.discovery import discover, locate
from opf_jax.architectures.dreamerv3 import networks
from opf_jax.architectures.dreamerv3.model import world_model
from opf_jax.architectures.dreamerv3_torch import MARKER
from opf_jax.architectures.dreamerv3_torch.model import TorchDreamer, _transposed_convolution
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.architectures.registry import save_at
from opf_jax.data.episodes import read_recording
from opf_jax.data.returns.reading import read_returns
from opf_jax.data.returns.rows import Choices, ReturnsQuery
from tests.helpers import codes, messages, read_weights, save_torch

close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)
FILES = {"walker": "walker", "vectors": "vectors.pt", "image_discrete": "image_discrete.pt"}


@pytest.fixture(scope="module")
def folder(data):
    return data / "dreamerv3_torch"


@pytest.fixture
def run(folder, tmp_path):
    return shutil.copytree(folder / "walker", tmp_path / "run")


def under(golden, prefix):
    return {key.removeprefix(prefix): golden[key] for key in golden if key.startswith(prefix)}


def inputs(folder, name):
    obs = under(np.load(folder / f"{name}_golden.npz"), "input/")
    del obs["is_first"]
    return obs, obs.pop("action")


def tensors(path):
    return dict(CheckpointFile(path).state_dict(MARKER).tensors)


def saved(path, state):
    return save_torch(path, {"agent_state_dict": state})


def outputs(dreamer, params, latent):
    """What the golden files hold of one state."""
    config = dreamer.config
    found = {"deter": latent[: config.deter], "stoch": latent[config.deter :]}
    found |= dreamer.heads(params, latent) | {"cont": 1 - dreamer.terminal(params, latent)}
    (actor,), action = networks.policy(config, params, latent), dreamer.policy(params, latent, None)
    if config.channels:
        found["action"] = jax.nn.one_hot(action, len(actor))
        found["action_probs"] = 0.99 * jax.nn.softmax(actor) + 0.01 / len(actor)
        return found | {"decoded_last/image": dreamer.unclipped_image(params, latent)}
    decoded = {f"decoded/{name}": x for name, x in dreamer.decode(params, latent).items()}
    return found | decoded | {"action": action, "action_std": actor.std}


@partial(jax.jit, static_argnums=0)
def states(config, params, obs, actions):
    model = world_model(config, False, kind=TorchDreamer)

    def scanned(step, start, rows):
        return jax.lax.scan(lambda z, row: (step(params, z, *row),) * 2, start, rows)[1]

    tokens = jax.vmap(partial(model.encode, params))(obs)
    first = model.initial(params, tokens[0])
    post = jax.numpy.vstack([first, scanned(model.update, first, (actions[1:], tokens[1:]))])
    return {
        "post": post,
        "prior": jax.vmap(partial(model.step, params))(post[:-1], actions[1:]),
        "imagined": scanned(model.step, post[6], (actions[7:],)),
    }


@pytest.mark.parametrize("name", FILES)
def test_outputs_match_upstream(folder, name):
    golden = np.load(folder / f"{name}_golden.npz")
    classes = 5 if name == "vectors" else None
    _, config, params, _ = read_weights(folder / FILES[name], latent_classes=classes)
    dreamer = TorchDreamer(config, reads_pixels=False)
    with jax.default_matmul_precision("highest"):
        latents = states(config, params, *inputs(folder, name))
        joined = np.concatenate(list(latents.values()))
        found = jax.jit(jax.vmap(partial(outputs, dreamer, params)))(joined)
        start = jax.jit(dreamer.start)(params)
    close(start, np.r_[golden["initial/deter"], golden["initial/stoch"].ravel()])
    ends = np.cumsum([len(rows) for rows in latents.values()])
    for (part, rows), end in zip(latents.items(), ends, strict=True):
        expected = under(golden, f"probs/{part}/")
        logits = expected.pop("logit")[-len(rows) :]
        close(
            rows[:, config.deter :].reshape(logits.shape),
            0.99 * softmax(logits, -1) + 0.01 / config.classes,
        )
        for key, wanted in expected.items():
            ours = np.asarray(found[key])[end - len(rows) : end]
            ours, wanted = (ours[-1], wanted) if "last" in key else (ours, wanted[-len(rows) :])
            close(ours.reshape(wanted.shape), wanted, err_msg=f"{part}/{key}")


def silu(x):
    return x * expit(x)


def test_a_model_of_images_and_vectors_reads_both_in_upstreams_order(folder, tmp_path):
    state, rng = tensors(folder / "image_discrete.pt"), np.random.default_rng(0)
    state |= {k: x for k, x in tensors(folder / "vectors.pt").items() if "coder._mlp" in k}
    weight = state["_wm.dynamics._obs_out_layers.0.weight"]
    weight = np.hstack([weight, rng.normal(size=(20, 18)).astype("f")])
    state["_wm.dynamics._obs_out_layers.0.weight"] = weight
    _, config, params, _ = read_weights(saved(tmp_path / "both.pt", state))
    assert config.decoder is None  # The vectors' decoder is of another latent.

    images, vectors = (np.load(folder / f"{x}_golden.npz") for x in ("image_discrete", "vectors"))
    x = weight @ np.r_[images["probs/post/deter"][0], images["embed"][0], vectors["embed"][0]]
    x = (x - x.mean()) / np.sqrt(x.var() + 1e-3)
    dynamics = under(state, "_wm.dynamics.")
    x = silu(x * dynamics["_obs_out_layers.1.weight"] + dynamics["_obs_out_layers.1.bias"])
    logits = dynamics["_obs_stat_layer.weight"] @ x + dynamics["_obs_stat_layer.bias"]

    model = world_model(config, False, kind=TorchDreamer)
    obs = inputs(folder, "image_discrete")[0] | inputs(folder, "vectors")[0]
    first = jax.jit(lambda obs: model.initial(params, model.encode(params, obs)))
    found = first({name: rows[0] for name, rows in obs.items()})
    close(found[14:], (0.99 * softmax(logits.reshape(5, 5), -1) + 0.002).ravel())


def without_norms(state):
    def renumbered(name):
        return re.sub(r"(?<=_cnn\.layers\.)\d+", lambda index: str(int(index[0]) // 3 * 2), name)

    is_norm = re.compile(r"norm|_layers\.1\.|dynamics\.W").search
    return {renumbered(name): x for name, x in state.items() if not is_norm(name)}


def test_a_model_without_norms_or_a_learned_start_skips_them(folder, tmp_path):
    state = without_norms(tensors(folder / "image_discrete.pt"))
    _, config, params, _ = read_weights(saved(tmp_path / "plain.pt", state))
    assert (len(params["enc"]["cnn"]), len(params["dec"]["cnn"])) == (4, 4)
    dreamer = TorchDreamer(config, reads_pixels=False)
    assert not dreamer.start(params).any()

    latent, action = np.random.default_rng(0).random(39, "f"), np.eye(7, dtype="f")[2]
    dynamics = under(state, "_wm.dynamics.")
    x = silu(dynamics["_img_in_layers.0.weight"] @ np.r_[latent[14:], action])
    p, q, u = np.split(dynamics["_cell.layers.GRU_linear.weight"] @ np.r_[x, latent[:14]], 3)
    expected = expit(u - 1) * np.tanh(expit(p) * q) + (1 - expit(u - 1)) * latent[:14]
    close(jax.jit(dreamer.advance)(params, latent, action), expected)


@pytest.mark.parametrize("size", [3, 4, 5])
def test_a_transposed_convolution_spreads_each_pixel(size):
    rng, trim = np.random.default_rng(size), -(-(size - 2) // 2)
    image, kernel = rng.random((3, 3, 2), "f"), rng.random((size, size, 2, 1), "f")
    expected = np.zeros((6 + size, 6 + size, 1))
    for i, j in np.ndindex(3, 3):
        expected[2 * i : 2 * i + size, 2 * j : 2 * j + size] += image[i, j] @ kernel
    found = _transposed_convolution({"kernel": kernel[::-1, ::-1]}, image)
    close(found, expected[trim : trim + 6, trim : trim + 6])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dynamics._obs_stat_layer.weight": (32, 16)}, "Gaussian"),
        ({"heads.reward.mean_layer.bias": (1,)}, "reward head is not symlog_disc"),
        ({"encoder._mlp.layers.Encoder_linear0.weight": (16, 25)}, "reads 25 numbers.*has 24"),
        ({"dynamics._attention.weight": (2, 2)}, "_attention.weight has no place"),
    ],
)
def test_other_models_are_refused_by_name(folder, tmp_path, changes, message):
    state = tensors(folder / "walker/latest.pt")
    state |= {f"_wm.{name}": np.zeros(shape, "f") for name, shape in changes.items()}
    with pytest.raises(opf.InputError, match=message):
        read_weights(saved(tmp_path / "other.pt", state))


def test_the_latents_groups_are_asked_for_and_kept_by_convert(folder, tmp_path):
    source, converted = folder / "vectors.pt", tmp_path / "converted"
    for classes, message in [(None, "set --latent-classes"), (4, "no groups of")]:
        with pytest.raises(opf.InputError, match=message):
            read_weights(source, latent_classes=classes)
    opf.convert(source, out=converted, latent_classes=5)
    found, expected = read_weights(converted), read_weights(source, latent_classes=5)
    assert (found.config, found.flags) == (expected.config, expected.flags)
    jax.tree.map(np.testing.assert_array_equal, found.params, expected.params)
    with pytest.raises(opf.InputError, match="converted with 5 classes"):
        read_weights(converted, latent_classes=3)


def test_the_episodes_are_the_held_out_ones_in_the_order_of_their_names(run):
    files = sorted((run / "eval_eps").iterdir())
    recording = read_recording(run)
    assert not recording.flags
    obs, action, reward, _, pixels = recording.episodes
    assert list(obs) == ["orientations", "height", "velocity"]
    for number, arrays in enumerate(map(np.load, files)):
        np.testing.assert_array_equal(obs["velocity"][number], arrays["velocity"])
        np.testing.assert_array_equal(action[number], arrays["action"][1:])
        np.testing.assert_array_equal(reward[number], arrays["reward"][1:])
        np.testing.assert_array_equal(pixels[number, np.arange(51)], arrays["image"])
    files[-1].write_bytes(files[-1].read_bytes()[:100])
    cut = read_recording(run / "eval_eps")
    assert (len(cut.numbers), [x.code for x in cut.flags]) == (len(files) - 1, ["unused_rows"])
    shutil.rmtree(run / "eval_eps")
    assert [flag.code for flag in read_recording(run).flags] == ["training_data"]


def test_one_hot_actions_may_carry_rounding_errors(folder, tmp_path):
    obs, action = inputs(folder, "image_discrete")
    (tmp_path / "eval_eps").mkdir()
    file = tmp_path / "eval_eps" / f"20260101T000000-{'0' * 32}-12.npz"
    np.savez(file, **obs, action=action * np.float32(1 - 1e-7), reward=np.zeros(12, "f"))
    checkpoint = BuiltInLoader().load(folder / "image_discrete.pt", read_recording(tmp_path))
    assert (checkpoint.model.reads_pixels, checkpoint.frame_size) == (True, 64)


def test_a_flat_observation_needs_the_task_for_its_order(folder):
    named = read_recording(folder / "walker")
    flat, path = read_recording(named.flat), folder / "walker/latest.pt"
    with pytest.raises(opf.InputError, match="give --task"):
        BuiltInLoader().load(path, flat)

    def token(recording):
        checkpoint = BuiltInLoader("walker-walk").load(path, recording)
        obs = jax.tree.map(lambda rows: rows[0, 3], recording.episodes.obs)
        return jax.jit(checkpoint.model.encode)(checkpoint.params, obs)

    close(token(flat), token(named))


def test_the_agent_takes_its_actors_mode_at_a_sampled_state(folder):
    obs, _ = inputs(folder, "walker")
    flat = np.r_[obs["orientations"][0], obs["height"][0], obs["velocity"][0]]
    spec = Spec("walker-walk", flat, -np.ones(6), np.ones(6), 2)
    agent = BuiltInLoader().agent(folder / "walker/latest.pt", Acting(spec, 5, True))
    keys = jax.random.split(jax.random.key(0), 4)
    actions, memory = agent.act(agent.params, agent.init(4), Seen(np.stack([flat] * 4)), keys, 0)
    latents = np.asarray(memory.belief.states)
    assert set(np.unique(latents[:, 16:])) == {0, 1}
    assert len(np.unique(latents, axis=0)) > 1
    close(latents[0, :16], np.load(folder / "walker_golden.npz")["probs/post/deter"][0])
    config = read_weights(folder / "walker").config
    means = jax.vmap(lambda z: networks.policy(config, agent.params, z)[0].mean)(latents)
    close(actions, means)


def test_saves_are_the_latest_and_its_copies(run, tmp_path):
    latest = run / "latest.pt"
    for name in ["step_1200.pt", "saves/step_1600.pt", "a/latest.pt", "b/latest.pt"]:
        (run / name).parent.mkdir(exist_ok=True)
        shutil.copy(latest, run / name)
    assert len(discover([run])) == 5
    assert locate(run) == latest
    assert (save_at(latest).step, save_at(run / "saves/step_1600.pt").run) == (None, run)
    lone = shutil.copy(latest, tmp_path / "kept.pt")
    assert save_at(lone) is None
    assert read_weights(lone).config == read_weights(run).config
    whole = latest.read_bytes()
    assert save_at(saved(latest, {"other": np.zeros(999, "f")})) is None
    for size in (0, 50, len(whole) // 2):
        latest.write_bytes(whole[:size])
        assert not save_at(latest).is_finished


def test_a_sweep_of_a_log_folder_needs_no_option(run, tmp_path):
    sweep = partial(opf.sweep, run, out=tmp_path / "out", controls=False)
    alone = sweep()
    assert "no checkpoint has one" in messages(alone, "missing_returns")
    assert "training_data" not in codes(alone)
    state = tensors(run / "latest.pt")
    for step in (1200, 2000):
        saved(run / f"step_{step}.pt", state | {"_wm.dynamics.W": np.full((1, 16), 1 / step, "f")})
    expected = {
        "latest.pt": None,
        "step_1200.pt": 4.647945940494537,
        "step_2000.pt": 5.564007580280304,
    }
    returns = {row["name"]: row.get("return") for row in sweep()["checkpoints"]}
    assert returns == pytest.approx(expected)


def test_nobody_is_told_to_store_the_repeat_with_a_runs_episodes(run):
    result = opf.score(run, task="walker-walk", controls=False)
    assert "Store" not in messages(result, "assumed_setting")


def test_a_log_folder_without_events_gives_its_evaluations(folder):
    reading = read_returns(folder / "walker", [ReturnsQuery("kept", step=1600)], Choices())
    assert reading.returns["kept"].values == pytest.approx([4.358049780130386])


def test_it_explains_by_its_decoder_and_can_sample(folder, tmp_path):
    explained = opf.explain(folder / "walker", out=tmp_path)
    assert {row["read_by"] for row in explained["observables"]} == {"decode", "reward"}
    sampled = opf.score(folder / "walker", samples=4, controls=False)
    assert sampled["settings"]["latent"] == "samples"
    assert 0 < sampled["metrics"]["crps_f"]["value"] < sampled["metrics"]["full_f"]["value"]
