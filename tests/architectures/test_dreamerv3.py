"""DreamerV3 against upstream's own outputs, and the files that must be refused."""

import json
import os
import pickle
import pickletools
import shutil
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml

import opf_jax as opf
from opf_jax.architectures.discovery import discover, locate
from opf_jax.architectures.dreamerv3 import networks
from opf_jax.architectures.dreamerv3.config import ObsField
from opf_jax.architectures.dreamerv3.inputs import joined_action, joined_vector
from opf_jax.architectures.dreamerv3.model import world_model
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.architectures.refs import ref_at
from opf_jax.data.episodes import read_recording
from opf_jax.files.pickle_file import PickleFile
from tests.helpers import mutate, read_weights

close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)


@pytest.fixture(scope="module")
def folder(data):
    return data / "dreamerv3"


def under(golden, prefix):
    return {key.removeprefix(prefix): golden[key] for key in golden if key.startswith(prefix)}


def readings(config, params, deter, logits, rule):
    """What upstream's golden files hold of one state, and that state."""
    stoch = networks.probabilities(config, logits)
    if rule == "mode":
        stoch = jax.nn.one_hot(stoch.argmax(-1), config.classes)
    latent = jnp.concatenate([deter, stoch.ravel()])
    found = {"deter": deter, "logit": logits, "stoch": stoch}
    found |= world_model(config, False).heads(params, latent)
    found["cont"] = networks.continues(config, params, latent)
    for field, head in zip(config.actions, networks.policy(config, params, latent), strict=True):
        outputs = {"logits": head} if field.is_integer else head._asdict()
        found |= {f"policy_{kind}/{field.name}": value for kind, value in outputs.items()}
    return latent, found


@partial(jax.jit, static_argnums=(0, 1))
def observed_and_imagined(config, start, params, tokens, actions, is_first):
    def of_sequence(rule, tokens, actions, is_first):
        def observe(latent, row):
            token, action, first = row
            deter = networks.advance(config, params, latent * ~first, action * ~first)
            logits = networks.posterior_logits(config, params, deter, token)
            latent, found = readings(config, params, deter, logits, rule)
            return latent, (latent, found)

        def imagine(latent, action):
            deter = networks.advance(config, params, latent, action)
            return readings(
                config, params, deter, networks.prior_logits(config, params, deter), rule
            )

        encoded = jax.vmap(partial(joined_action, config))(actions)
        zeros = jnp.zeros(config.deter + config.stoch * config.classes)
        rows = (tokens, jnp.roll(encoded, 1, axis=0), is_first)
        _, (latents, posterior) = jax.lax.scan(observe, zeros, rows)
        _, prior = jax.lax.scan(imagine, latents[start], encoded[start : start + 5])
        return {"post": posterior, "prior": prior}

    rules = ("probs", "mode")
    return {rule: jax.vmap(partial(of_sequence, rule))(tokens, actions, is_first) for rule in rules}


@pytest.mark.parametrize("name", ["cartpole", "pinpad", "options"])
def test_outputs_match_upstream(folder, name):
    golden, (_, config, params, _) = (
        np.load(folder / f"{name}_golden.npz"),
        read_weights(folder / name),
    )
    assert locate(folder / name).parent.name == golden["checkpoint"]
    model = world_model(config, reads_pixels=False)
    actions = under(golden, "action/")
    with jax.default_matmul_precision("highest"):
        encode = jax.jit(jax.vmap(jax.vmap(partial(model.encode, params))))
        tokens = encode(under(golden, "obs/"))
        start = int(golden["start"])
        found = observed_and_imagined(config, start, params, tokens, actions, golden["is_first"])
    close(tokens, golden["tokens"])
    for rule, kinds in found.items():
        for kind, outputs in kinds.items():
            expected = under(golden, f"{rule}/{kind}/")
            unused = ("reward_f32", "value_f32", "slow_value", "reward_logits", "value_logits")
            assert outputs.keys() == expected.keys() - set(unused)
            for key, output in outputs.items():
                close(output, expected[key], err_msg=f"{rule}/{kind}/{key}")


def test_a_discrete_model_begins_without_an_action_and_then_follows_upstream(folder):
    golden, (model, params) = np.load(folder / "pinpad_golden.npz"), load_quietly(folder / "pinpad")

    @jax.jit
    def first_states(frames, actions):
        first = model.initial(params, model.encode(params, frames[0]))
        return first, model.update(params, first, actions[0], model.encode(params, frames[1]))

    with jax.default_matmul_precision("highest"):
        states = np.array(first_states(golden["obs/image"][0], golden["action/action"][0]))
    close(states[:, :32], golden["probs/post/deter"][0, :2])
    close(states[:, 32:], golden["probs/post/stoch"][0, :2].reshape(2, -1))


def load_quietly(path):
    with pytest.warns(UserWarning):
        return opf.load_model(path)


def test_an_untrained_head_gives_exactly_zero(folder):
    _, config, params, flags = read_weights(min((folder / "cartpole/ckpt").glob("2*")))
    latent = np.random.default_rng(0).random(128, np.float32)
    assert jax.jit(world_model(config, False).heads)(params, latent) == {"reward": 0, "value": 0}
    assert [flag.code for flag in flags] == ["untrained"]


def test_a_flat_observation_is_split_in_dm_controls_order(folder):
    config = read_weights(folder / "cartpole").config
    entries = (
        ObsField("height", 1, False),
        ObsField("orientations", 14, False),
        ObsField("velocity", 9, False),
    )
    training_env = config.training_env._replace(task="walker-walk")
    walker = replace(config, vectors=entries, training_env=training_env, symlog=False)
    flat = np.arange(24, dtype=np.float32)
    assert joined_vector(walker, flat).tolist() == [14, *range(14), *range(15, 24)]
    with pytest.raises(opf.InputError, match="obs/NAME"):
        joined_vector(replace(walker, is_dm_control=False), flat)


def test_the_table_of_orders_is_the_suites(simulator):
    from opf_jax.data.tasks import in_suite_order
    from opf_jax.simulation.registry import open_task

    tasks = "walker-run finger-turn-easy fish-swim hopper-hop humanoid-run humanoid-run-pure-state"
    tasks += " quadruped-fetch swimmer-swimmer6 manipulator-bring-ball stacker-stack-2 reacher-easy"
    for name in tasks.split():
        played = open_task(name).start(0)
        keys = list(played._task.get_observation(played._physics))
        assert in_suite_order(name, keys) == keys


@pytest.fixture
def run(folder, tmp_path):
    """A copy of the pinpad run."""
    return shutil.copytree(folder / "pinpad", tmp_path / "run")


@pytest.mark.parametrize("name", ["checkpoint.pkl", "numpy2_protocol4.pkl", "numpy2_protocol5.pkl"])
def test_other_containers_hold_the_same_weights(folder, run, name):
    expected = read_weights(run)
    shutil.rmtree(run / "ckpt")
    shutil.copy(folder / "variants" / name, run)
    found = read_weights(run)
    assert found.config == expected.config
    jax.tree.map(np.testing.assert_array_equal, found.params, expected.params)


def test_a_parallel_run_has_only_the_agents_saves(run):
    """`--script parallel` saves the agent, the replay and the logger in a folder each."""
    newest = locate(run)
    weights, time = newest.read_bytes(), newest.parent.name
    shutil.rmtree(run / "ckpt")
    for owner, name in [("agent", "agent"), ("replay", "limiter"), ("logger", "counter")]:
        save = run / "ckpt" / owner / time
        save.mkdir(parents=True)
        (save / f"{name}.pkl").write_bytes(weights if owner == "agent" else pickle.dumps({}))
        (save / "done").touch()
        save.with_name("latest").write_text(time)
    assert list(discover([run]).values()) == [run / "ckpt/agent" / time / "agent.pkl"]


def test_older_layouts_are_refused_by_name(folder):
    layouts = {
        folder / "variants/refused_2023.ckpt": "DreamerV3 of 2023",
        folder / "variants/refused_2024.ckpt": "April to December 2024",
    }
    for path, layout in layouts.items():
        with pytest.raises(opf.InputError, match=f"{layout}.*--model"):
            read_weights(path)


def change(run, name, value):
    node = settings = yaml.safe_load((run / "config.yaml").read_text())
    *sections, key = name.split(".")
    for section in sections:
        node = node[section]
    node[key] = value
    (run / "config.yaml").write_text(yaml.safe_dump(settings))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("agent.valnorm.impl", "meanstd", None),
        ("agent.rewhead.output", "symlog_mse", None),
        ("agent.dyn.typ", "transformer", None),
        ("agent.dyn.rssm.act", "swiglu", None),
        ("agent.value.norm", "batch", None),
        ("agent.dyn.rssm.unimix", 2, None),
        ("agent.dyn.rssm.attention", True, None),
        ("agent.horizon", None, None),
        ("agent.dyn.rssm.deter", 64, "config.yaml and the other weights need"),
        ("agent.dyn.rssm.imglayers", 10**9, "no plain tensor dyn/prior"),
        ("agent.policy.norm", "none", "pol/mlp/norm0/scale has no place"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused_by_name(run, name, value, message):
    change(run, name, value)
    with pytest.raises(opf.InputError, match=message or name):
        read_weights(run)


def test_a_save_needs_its_settings(run):
    (run / "config.yaml").unlink()
    with pytest.raises(opf.InputError, match=r"need their run's config\.yaml"):
        read_weights(run)


def test_episodes_that_do_not_fit_are_refused(folder):
    def load(name, episodes):
        return BuiltInLoader().load(locate(folder / name), read_recording(episodes))

    frames = opf.load_episodes(folder / "pinpad", flatten=False)
    assert not load("pinpad", frames).model.reads_pixels
    assert load("pinpad", frames._replace(obs=None)).model.reads_pixels
    small = np.asarray(frames.pixels)[:, :, :32, :32]
    cases = {
        "has 5 classes": ("pinpad", frames._replace(action=frames.action + 1)),
        "other observations than these of 32×32": (
            "pinpad",
            frames._replace(obs=None, pixels=small),
        ),
        "RGB frames": ("pinpad", folder / "cartpole_episodes.npz"),
        "fields position, velocity": ("cartpole", folder / "options"),
    }
    for message, (name, episodes) in cases.items():
        with pytest.raises(opf.InputError, match=message):
            load(name, episodes)


def test_the_optimiser_is_neither_read_nor_hashed(run, monkeypatch):
    read, array = [], PickleFile.array
    monkeypatch.setattr(PickleFile, "array", lambda *args: read.append(args[1]) or array(*args))
    checkpoint = ref_at(locate(run), BuiltInLoader())
    checkpoint.load(None)
    assert not [name for name in read if name.startswith(("opt/", "slowval/"))]
    before = checkpoint.digest()
    assert not [name for name in read if name.startswith("opt/")]
    change(run, "agent.dyn.rssm.unimix", 0.1)
    assert checkpoint.digest() != before


def test_a_pickles_code_is_never_run(run, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    locate(run).write_bytes(pickle.dumps({"params": {"dyn/dyngru/kernel": Trap()}}))
    with pytest.raises(opf.InputError, match="no array"):
        read_weights(run)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("name", ["numpy2_protocol4.pkl", "numpy2_protocol5.pkl", "config.yaml"])
def test_fuzzed_saves_are_read_or_refused(folder, run, name):
    """A pickle is mutated among its opcodes, since a change to a weight's bytes is no fault."""
    is_pickle = name.endswith(".pkl")
    target = locate(run) if is_pickle else run / name
    content = (folder / "variants" / name if is_pickle else target).read_bytes()
    places = None
    if is_pickle:
        places = [position for _, _, position in pickletools.genops(content)]
    rng, refused = np.random.default_rng(0), 0
    rounds = int(os.environ.get("OPF_FUZZ_ROUNDS", 80 if is_pickle else 20))
    for _ in range(rounds):
        target.write_bytes(mutate(content, rng, places))
        try:
            checkpoint = ref_at(locate(run), BuiltInLoader())
            checkpoint.digest()
            json.dumps(checkpoint.load(None).settings)
        except opf.InputError as error:
            assert str(run) in str(error)
            refused += 1
    assert 0 < refused < rounds
