"""The shapes that real models have, in the kernel."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opf_jax as opf
from opf_jax.kernel.costs import predicted_costs
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.frames import FrameIds
from opf_jax.models.memory import Lanes
from opf_jax.models.preflight import preflight
from opf_jax.models.running import open_runner
from tests.helpers import compilations
from tests.kernel.on_host import plan_on_host, score_on_host
from tests.own import twins
from tests.own.twins import JAX_MODEL

EPISODES, WEIGHTS = twins.episodes(), twins.weights()


def scores_of(model, params=WEIGHTS, episodes=EPISODES, functionals=(), **options):
    plan = plan_on_host(episodes, **{"resamples": 50, "controls": False} | options)
    return score_on_host(model, params, episodes, plan, functionals)


def full_f(*arguments, **options):
    return scores_of(*arguments, **options).metrics["full_f"].value


def as_observe(model):
    def observe(w, seen, actions):
        def update(state, inputs):
            state = model.update(w, state, *inputs)
            return state, state

        first = model.initial(w, seen[0])
        return jnp.vstack([first, jax.lax.scan(update, first, (actions, seen[1:]))[1]])

    return replace(model, initial=None, update=None, observe=observe)


@pytest.mark.parametrize("chunk", [2, 512])
@pytest.mark.parametrize("model", [JAX_MODEL, as_observe(JAX_MODEL)], ids=["update", "observe"])
def test_memory_on_ragged_episodes_matches_a_loop(model, chunk, tmp_path):
    is_padding = np.arange(31) > twins.LENGTHS[:, None]
    obs = EPISODES.obs | {"place": np.where(is_padding[..., None], np.nan, EPISODES.obs["place"])}
    opf.export(WEIGHTS, EPISODES._replace(obs=obs), tmp_path / "z.npz", model=model, chunk=chunk)
    states = twins.numpy_states(WEIGHTS, EPISODES)
    found = np.load(tmp_path / "z.npz")
    np.testing.assert_allclose(
        found["start"], np.vstack([episode[:-5] for episode in states]), atol=1e-5
    )
    np.testing.assert_allclose(
        found["target"], np.vstack([episode[5:] for episode in states]), atol=1e-5
    )


@pytest.mark.parametrize("model", [JAX_MODEL, as_observe(JAX_MODEL)], ids=["update", "observe"])
def test_memory_is_the_same_in_one_program(model):
    plan = opf.make_plan(EPISODES, resamples=0, controls=False, chunk=40)
    found = opf.evaluate(model, WEIGHTS, EPISODES, plan).metrics["full_f"].value
    assert found == pytest.approx(full_f(JAX_MODEL), rel=1e-5)


def test_memory_without_resets_in_a_lane_matches_a_loop(tmp_path):
    lengths = np.r_[np.full(11, 30), 12]
    episodes = EPISODES._replace(length=lengths)
    opf.export(WEIGHTS, episodes, tmp_path / "z.npz", model=JAX_MODEL, chunk=40)
    expected = np.vstack([states[:-5] for states in twins.numpy_states(WEIGHTS, episodes)])
    np.testing.assert_allclose(np.load(tmp_path / "z.npz")["start"], expected, atol=1e-5)


def test_the_digest_of_a_program_follows_all_that_is_traced():
    settings = {"scale": 1.0, "table": np.ones(5000, np.float32), "gain": 1.0}

    def step(w, state, action):
        return settings["scale"] * state + jnp.asarray(settings["table"])[action]

    model = replace(JAX_MODEL, step=step, policy=lambda w, state: settings["gain"] * state[0])
    digests = [preflight(model, w, EPISODES).program for w in (WEIGHTS, twins.weights(1))]
    assert digests[0] == digests[1]
    for change in ({"scale": 0.5}, {"table": np.float32(np.arange(5000) == 4000)}, {"gain": 2.0}):
        settings |= change
        digests.append(preflight(model, WEIGHTS, EPISODES).program)
    assert len(set(digests)) == 4
    hidden = replace(
        model, step=lambda w, s, a: jax.pure_callback(np.sin, s, s, vmap_method="expand_dims")
    )
    assert preflight(hidden, WEIGHTS, EPISODES) != preflight(hidden, WEIGHTS, EPISODES)


def test_an_observe_that_needs_the_whole_padded_length_still_gets_it():
    model = as_observe(JAX_MODEL)
    rigid = replace(model, observe=lambda w, seen, a: model.observe(w, seen.reshape(31, -1), a))
    assert full_f(rigid) == pytest.approx(full_f(JAX_MODEL), rel=1e-5)


@given(st.lists(st.integers(1, 200), min_size=1, max_size=40), st.integers(1, 50))
def test_lanes_hold_every_episode_whole_with_little_room_to_spare(num_frames, most_lanes):
    lanes = Lanes.pack(np.array(num_frames), most_lanes)
    taken = np.zeros((lanes.number, lanes.length), int)
    for offset, size in zip(lanes.offset, num_frames, strict=True):
        lane, row = divmod(offset, lanes.length)
        taken[lane, row : row + size] += 1
    assert (taken.sum(), taken.max()) == (sum(num_frames), 1)
    assert lanes.number <= most_lanes
    assert lanes.length <= sum(num_frames) / lanes.number + max(num_frames)


def test_rewards_after_a_likely_end_count_for_less():
    sequences = np.random.default_rng(0).integers(4, size=(2, 6, 4))
    starts = FrameIndex(np.array([0, 4]), np.array([3, 9]))
    ids, settings = FrameIds(EPISODES), {"chunk": None, "precision": "float32"}
    start = ids.add(starts)
    with open_runner(JAX_MODEL, WEIGHTS, EPISODES, ids.frame_set(0), **settings) as runner:
        found = predicted_costs(runner, start, sequences, discount=0.5, probe=None)
    f, states = twins.functions(np), twins.numpy_states(WEIGHTS, EPISODES)
    state = np.stack([states[0][3], states[4][9]])[:, None]
    alive, cost = 1, 0
    for step in range(4):
        reached = f["step"](WEIGHTS, state, sequences[..., step])
        cost = cost - 0.5**step * alive * f["reward"](WEIGHTS, state, None, reached)
        alive, state = alive * (1 - f["terminal"](WEIGHTS, reached)), reached
    assert alive.max() < 0.9
    np.testing.assert_allclose(found[..., -1], cost, atol=1e-5)


def test_keys_depend_on_the_seed_alone(tmp_path):
    def step(w, state, action, key):
        return state + jax.random.normal(key, state.shape)

    model = opf.WorldModel(encode=JAX_MODEL.encode, step=step)

    def noise(weights, **options):
        opf.export(weights, EPISODES, tmp_path / "z.npz", model=model, **options)
        arrays = np.load(tmp_path / "z.npz")
        return arrays["predicted"] - arrays["start"]

    first = noise(WEIGHTS)
    assert first.var() == pytest.approx(5, rel=0.1)
    assert len(np.unique(first.round(4), axis=0)) == len(first)
    np.testing.assert_allclose(noise(twins.weights(1), chunk=7), first, atol=1e-5)
    assert np.abs(noise(WEIGHTS, seed=1) - first).max() > 1


def test_a_parameter_named_key_with_a_default_is_left_alone():
    model = replace(JAX_MODEL, step=lambda w, s, a, key=1.0: key * JAX_MODEL.step(w, s, a))
    assert full_f(model) == pytest.approx(full_f(JAX_MODEL), rel=1e-6)


def test_bfloat16_states():
    def initial(w, seen):
        return JAX_MODEL.initial(w, seen).astype(jnp.bfloat16)

    assert full_f(replace(JAX_MODEL, initial=initial)) == pytest.approx(full_f(JAX_MODEL), rel=0.02)


def equinox_model(seed):
    import equinox as eqx

    class Model(eqx.Module):
        encoder: eqx.nn.MLP
        dropout: eqx.nn.Dropout
        width: int

        def __call__(self, place):
            return self.dropout(self.encoder(place))[: self.width]

    mlp = eqx.nn.MLP(3, 8, 8, 1, activation=jnp.tanh, key=jax.random.key(seed))
    return Model(mlp, eqx.nn.Dropout(inference=True), 6)


def nnx_model(seed):
    from flax import nnx

    rngs = nnx.Rngs(seed)
    return nnx.Sequential(
        nnx.Linear(3, 6, rngs=rngs), nnx.Dropout(0.5, deterministic=True), jnp.tanh
    )


@pytest.mark.parametrize("make", [equinox_model, nnx_model])
def test_modules_as_parameters_compile_once(make):
    model = opf.WorldModel(encode=lambda net, obs: net(obs["place"]), step=lambda net, z, a: z / 2)
    first = make(0)
    with jax.numpy_rank_promotion("allow"):
        latents = np.array(jax.vmap(jax.vmap(first))(EPISODES.obs["place"]))
        found = full_f(model, first)
        other = jax.tree.map(lambda x: 2 * x if isinstance(x, jax.Array) else x, first)
        with compilations() as seen:
            assert full_f(model, other) != found
    assert not seen
    plain = replace(model, encode=lambda _, obs: obs)
    assert found == pytest.approx(full_f(plain, None, EPISODES._replace(obs=latents)), rel=1e-4)


class TestAnImageTogetherWithVectors:
    IMAGES = np.random.default_rng(0).integers(256, size=(12, 31, 4, 5, 3), dtype=np.uint8)

    @staticmethod
    def embed(image, place):
        return jnp.append(image.mean((0, 1)) / 50, place)

    def expected(self):
        place = EPISODES.obs["place"]
        joined = np.concatenate([self.IMAGES.mean((2, 3)) / 50, place], axis=-1)
        model = opf.WorldModel(encode=lambda _, obs: obs, step=lambda _, z, a: z + a / 9)
        return full_f(model, None, EPISODES._replace(obs=np.float32(joined))), model

    def check(self, tmp_path, model, expected, **arrays):
        np.savez(tmp_path / "x.npz", action=EPISODES.action, length=twins.LENGTHS, **arrays)
        result = opf.score({}, tmp_path / "x.npz", model=model, controls=False)
        assert result["metrics"]["full_f"]["value"] == pytest.approx(expected, rel=1e-4)
        assert "frames_digest" in result["settings"]

    def test_in_one_dict(self, tmp_path):
        expected, model = self.expected()
        model = replace(model, encode=lambda _, obs: self.embed(obs["view"], obs["place"]))
        arrays = {"obs/view": self.IMAGES, "obs/place": EPISODES.obs["place"]}
        self.check(tmp_path, model, expected, **arrays)

    def test_as_pixels_beside_the_observation(self, tmp_path):
        expected, model = self.expected()
        model = replace(
            model,
            encode=lambda _, seen: self.embed(seen["pixels"], seen["obs"]),
            reads_pixels=True,
            with_obs=True,
        )
        self.check(tmp_path, model, expected, pixels=self.IMAGES, obs=EPISODES.obs["place"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"step": lambda w, s, a: s[:5]},
            r"step returned float32\[5\], but it must return a state like its input, float32\[20\]",
        ),
        ({"step": lambda w, s, a: {"z": s}}, r"step returned \{'z': float32\[20\]\}"),
        ({"update": lambda w, s, a, e: s > 0}, r"update returned bool\[20\]"),
        ({"encode": lambda w, obs: None}, "encode returned None, but it must return an array"),
        ({"heads": lambda w, s: s[0]}, r"heads returned float32\[\], but it must return a dict"),
        ({"heads": lambda w, s: {"reward": s}}, r"heads returned \{'reward': float32\[20\]\}"),
        ({"reward": lambda w, s, a, r: r}, r"reward returned float32\[20\].*one number"),
        ({"terminal": lambda w, s: "no"}, "terminal returned a str"),
        ({"update": None}, "needs both initial and update"),
        ({"step": 3}, "step must be a function"),
    ],
)
def test_a_wrong_result_names_the_function_and_what_was_expected(change, message):
    with pytest.raises(opf.InputError, match=message):
        opf.score(WEIGHTS, EPISODES, model=replace(JAX_MODEL, **change))


@given(st.integers(0, 10**6))
def test_operator_error_is_the_papers_formula(seed):
    rng = np.random.default_rng(seed)
    target = rng.normal(size=(50, 4)) * [1, 10, 0.01, 0] + [0, 100, 0, 3]
    predicted = target + rng.normal(size=target.shape) * [0.5, 2, 0.02, 1] + 0.01
    errors = np.sqrt(((predicted - target) ** 2).mean(0))[:3] / target.std(0)[:3]
    expected = np.sqrt((errors**2).mean())
    assert opf.operator_error(predicted, target) == pytest.approx(expected, rel=1e-4)
    assert opf.operator_error(predicted[:, 0], target[:, 0]) == pytest.approx(errors[0], rel=1e-4)
    assert np.isnan(opf.operator_error(predicted[:, 3], target[:, 3]))
