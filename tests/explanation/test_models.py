"""Every kind of model and observation can be explained, and the page says how it was read."""

import base64
import io
import re
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import opf_jax as opf
from opf_jax.data.recording import entry_names
from opf_jax.explanation import names
from opf_jax.explanation.fields import pictures_of
from opf_jax.explanation.ridge import Examples, fit_ridge
from opf_jax.kernel.numerics.arrays import take
from tests.explanation import planted
from tests.explanation.planted import DECAY, MODELS, PUSH, faults
from tests.helpers import codes

EPISODES = planted.episodes()


def sources(result):
    return {row["name"]: row["read_by"] for row in result["observables"]}


def errors(result):
    return {row["name"]: row["error"] for row in result["observables"]}


def page_of(result):
    with open(result["page"], encoding="utf-8") as file:
        return BeautifulSoup(file, "html.parser")


def first_strip(result, row):
    """The frames in one row of the worst moment's strip."""
    images = page_of(result).select_one(".strip").find_all("img", alt=re.compile(f"^{row}"))
    contents = (base64.b64decode(image["src"].partition(",")[2]) for image in images)
    return np.stack([Image.open(io.BytesIO(content)) for content in contents])


@pytest.mark.parametrize("memory", [None, "update", "observe"])
def test_a_torch_model_of_a_dict_agrees_with_its_jax_twin(memory, tmp_path):
    torch = pytest.importorskip("torch")
    decay, push = torch.tensor(DECAY), torch.tensor(PUSH)
    remembering = {
        None: {},
        "update": {"initial": lambda _, seen: seen, "update": lambda _, state, action, seen: seen},
        "observe": {"observe": lambda _, seen, actions: seen},
    }
    model = opf.TorchWorldModel(
        encode=lambda _, obs: torch.cat([obs["place"], obs["speed"]], dim=1),
        step=lambda drift, state, action: state * decay + action @ push + drift,
        decode=lambda _, state: {"speed": state[:, 3:]},
        **remembering[memory],
    )
    lengths = np.array([100, 3, 50, 80] * 3)
    ragged = EPISODES._replace(length=lengths)
    named = ragged._replace(obs={"place": ragged.obs[..., :3], "speed": ragged.obs[..., 3:]})
    drift = [0.1, 0, 0, 0.2]
    result = opf.explain(torch.tensor(drift), named, model=model, out=tmp_path)
    twin = opf.explain(faults(drift=drift), ragged, model=MODELS["decode"], out=tmp_path)
    assert sources(result) == {"speed": "decode"} | {f"place[{i}]": "probe" for i in range(3)}
    assert list(errors(result))[:2] == ["speed", "place[0]"]
    assert list(errors(result).values()) == pytest.approx(list(errors(twin).values()), abs=0.01)
    assert result["anchors"] == (lengths - 4).clip(0).sum()


def test_a_model_that_stacks_frames_and_steps_by_blocks(tmp_path):
    def step(_, state, actions):
        return (state * DECAY + actions[0] @ PUSH) * DECAY + actions[1] @ PUSH

    model = opf.WorldModel(
        encode=lambda _, stack: stack[-1],
        step=step,
        decode=lambda _, state: jnp.stack([0 * state, state]),
        reward=lambda _, state, actions, reached: (state * DECAY + actions[0] @ PUSH + reached)[0],
        action_rows=2,
        frame_stack=2,
    )
    result = opf.explain({}, EPISODES, model=model, horizon=4, stride=3, out=tmp_path)
    assert len(errors(result)) == 5
    assert result["error"] < 1e-5
    assert result["trust"]["steps"] == list(range(2, 33, 2))
    with pytest.raises(opf.InputError, match="multiple of 2"):
        opf.explain({}, EPISODES, model=model, out=tmp_path)


def frame_of(place):
    """A frame with a bright column at some place."""
    return jnp.broadcast_to(255 * (jnp.arange(16) == place)[None, :, None], (16, 16, 3))


@pytest.fixture(scope="module")
def moving_column():
    action = np.random.default_rng(0).integers(-1, 2, (8, 60))
    place = (np.pad(action.cumsum(1), [(0, 0), (1, 0)]) + 2 * np.arange(8)[:, None]) % 16
    pixels = np.uint8([frame_of(x) for x in range(16)])[place]
    return opf.Episodes(None, action, pixels=pixels)


GOES_LEFT = opf.WorldModel(
    encode=lambda _, frame: frame[0, :, 0] / 255,
    step=lambda _, state, action: jnp.roll(state, -1),
    reads_pixels=True,
)


@pytest.mark.parametrize("source", ["decode", "nearest"])
def test_strips_show_the_real_and_the_imagined_frames(moving_column, source, tmp_path):
    decode = (lambda _, state: frame_of(state.argmax())) if source == "decode" else None
    result = opf.explain({}, moving_column, model=replace(GOES_LEFT, decode=decode), out=tmp_path)
    assert sources(result) == {"pixels": source}
    assert result["observables"][0]["latent"] == 0
    assert ("does not decode frames" in page_of(result).text) == (source == "nearest")
    moment = result["moments"][0]
    steps = np.array([x for x in (0, 1, 2, 3, 4, 5, 10, 15) if x in moment["steps"]])
    real, imagined, difference = (first_strip(result, x) for x in ("real", "imagined", "their"))
    np.testing.assert_array_equal(
        real, moving_column.pixels[moment["episode"], moment["step"] + steps]
    )
    np.testing.assert_array_equal(imagined, [np.roll(real[0], -step, axis=1) for step in steps])
    np.testing.assert_array_equal((difference < 255).any(-1), (real != imagined).any(-1))
    spread = np.sqrt(np.float64(moving_column.pixels).var((0, 1)).mean())
    assert moment["error"] == pytest.approx(255 * np.sqrt(2 / 16) / spread, rel=0.02)


def test_frames_from_zero_to_one_are_flagged(moving_column, tmp_path):
    model = replace(GOES_LEFT, decode=lambda _, state: frame_of(state.argmax()) / 255)
    assert "decode_scale" in codes(opf.explain({}, moving_column, model=model, out=tmp_path))


def test_pictures_of_any_layout():
    frames = np.random.default_rng(0).integers(256, size=(2, 192, 192, 9), dtype=np.uint8)
    small = frames[..., 6:].reshape(2, 96, 2, 96, 2, 3).mean((2, 4))
    np.testing.assert_allclose(pictures_of(frames), small)
    np.testing.assert_allclose(pictures_of(np.moveaxis(frames, -1, 1)), small)
    np.testing.assert_allclose(pictures_of(frames[..., -1]), small[..., -1:])


@pytest.mark.parametrize("decode", [lambda _, z: z[:3], lambda _, z: {"position": z}])
def test_a_wrong_decode_is_refused_by_name(decode, tmp_path):
    model = replace(MODELS["probe"], decode=decode)
    with pytest.raises(opf.InputError, match=r"decode returned .* what encode takes \(obs \[4\]\)"):
        opf.explain(faults(), EPISODES, model=model, out=tmp_path)
    assert not (tmp_path / "explain.html").exists()


def test_little_data_is_flagged_or_refused(tmp_path):
    options = {"model": MODELS["probe"], "out": tmp_path}
    one = opf.explain(faults(gain=[1, 1, -1, 1]), planted.episodes(1, 100), **options)
    assert "few_probe_steps" in codes(one)
    assert one["observables"][0]["name"] == "obs[2]"
    with pytest.raises(opf.InputError, match="gives 2 anchors"):
        opf.explain(faults(), planted.episodes(2, 6), **options)
    with pytest.raises(opf.InputError, match="NaN or inf"):
        opf.explain(faults(sees=[np.nan] * 4), EPISODES, **options)


def test_sparse_anchors_and_an_empty_episode(tmp_path):
    options = {"model": MODELS["probe"], "out": tmp_path}
    sparse = opf.explain(
        faults(gain=[1, 1, -1, 1]), planted.episodes(1, 1000), stride=50, **options
    )
    assert (sparse["anchors"], sparse["observables"][0]["name"]) == (20, "obs[2]")
    episodes = planted.episodes()._replace(length=np.array([0, *[100] * 11]))
    episodes.obs[0] = np.nan
    assert opf.explain(faults(), episodes, **options)["error"] < 0.005


def test_dreamers_errors_are_those_that_were_measured_apart(data, tmp_path):
    """When the fixture was made, its decoded observation gave 0.21 here, and its reward 0.081."""
    folder = data / "dreamerv3"
    episodes = folder / "cartpole_episodes.npz"
    result = opf.explain(folder / "cartpole", episodes, stride=3, out=tmp_path)
    found = errors(result)
    assert found.pop("reward") == pytest.approx(0.081, abs=0.005)
    assert np.sqrt(np.mean(np.square(list(found.values())))) == pytest.approx(0.21, abs=0.01)
    assert set(sources(result).values()) == {"decode", "reward"}


@pytest.mark.parametrize(
    ("checkpoint", "episodes", "read_by", "has_strips"),
    [
        ("dreamerv3/pinpad", None, {"decode"}, True),
        ("lewm/a_hub", "lewm/episodes.npz", {"probe"}, True),
        ("tdmpc2_jax/cheetah", "tdmpc2_jax/cheetah_episodes.npz", {"probe", "reward"}, False),
    ],
)
def test_the_other_built_in_models(data, tmp_path, checkpoint, episodes, read_by, has_strips):
    result = opf.explain(data / checkpoint, episodes and data / episodes, out=tmp_path)
    assert set(sources(result).values()) == read_by
    assert all(error > 0 for error in errors(result).values())
    assert bool(page_of(result).select(".strip img")) == has_strips


def test_the_names_are_the_suites(simulator):
    from opf_jax.simulation.registry import open_task

    tasks = "acrobot-swingup cartpole-swingup cartpole-two-poles cheetah-run cup-catch finger-spin"
    tasks += " finger-turn-easy fish-swim hopper-hop humanoid-run pendulum-swingup reacher-easy"
    for task in [*tasks.split(), "walker-run"]:
        played = open_task(task).start(0)
        obs = played._task.get_observation(played._physics)
        widths = {key: np.size(array) for key, array in obs.items()}
        assert entry_names(names.suite_layout(task, sum(widths.values()))) == entry_names(widths)
        if task in ("cheetah-run", "hopper-hop", "walker-run"):
            model = played._physics.model
            joints = " ".join(model.id2name(index, "joint") for index in range(model.njnt))
            meanings = names.meanings(task, widths)
            said = " ".join(meanings[f"velocity[{index}]"] for index in range(model.njnt))
            short = {"forward": "rootx", "height": "rootz", "pitch": "rooty", "back ": "b"}
            short |= {"front ": "f", "left ": "left_", "right ": "right_"}
            assert re.sub("|".join(short), lambda word: short[word[0]], said) == joints  # noqa: B023
    assert names.suite_layout("cheetah-run", 18) is names.suite_layout("cheetah-x", 17) is None


@pytest.mark.parametrize("width", [6, 90])
def test_the_ridge_fit_is_scikit_learns(width):
    rng = np.random.default_rng(0)
    latents = rng.normal(5, 2, (120, width)).astype(np.float32)
    observables = np.column_stack([3 * latents[:, 0] - latents[:, 1], rng.normal(size=120)])
    examples = Examples(latents, observables.astype(np.float32))
    training, held_out = take(examples, slice(60)), take(examples, slice(60, None))
    probe = fit_ridge(training, held_out)
    for predicted, known, actual in zip(
        probe.predict(held_out.latents).T, training[1].T, held_out[1].T, strict=True
    ):
        fits = (make_pipeline(StandardScaler(), Ridge(60 * x)) for x in np.logspace(3, -3, 7))
        guesses = [fit.fit(np.float64(training[0]), known).predict(held_out[0]) for fit in fits]
        best = min(guesses, key=lambda guess: ((guess - actual) ** 2).mean())
        np.testing.assert_allclose(predicted, best, atol=2e-3)
