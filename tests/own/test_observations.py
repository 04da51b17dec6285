"""A model gets the same observations from a simulator as from its episode files."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pytest

import opf_jax
from opf_jax.agents.agent import Acting, Seen, Spec
from opf_jax.architectures.checkpoint import InMemory
from opf_jax.architectures.own.loader import AdapterLoader
from opf_jax.architectures.own.matching import Form, like_file
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import suite_shapes
from opf_jax.simulation.registry import open_task
from tests.helpers import codes, messages, values
from tests.own.linear_run import ENV, QUICK, write

RNG = np.random.default_rng(0)
WALKER = {
    "orientations": np.float32(RNG.uniform(-1, 1, (4, 9, 14))),
    "height": np.float32(RNG.uniform(1.2, 1.3, (4, 9))),
    "velocity": np.float32(RNG.uniform(2, 9, (4, 9, 9))),
}
IMAGES = RNG.integers(256, size=(4, 9, 8, 8, 3), dtype=np.uint8)
FRAMES = 255 - IMAGES
WEIGHTS = {"only": {"k": np.float32(0.5)}}


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)


def flat(*names):
    return np.concatenate([WALKER[name].reshape(4, 9, -1) for name in names], axis=2)


def episodes(obs, pixels=None):
    return opf_jax.Episodes(obs, np.zeros((4, 8, 2), np.float32), pixels=pixels)


def converted(file, task, simulated, reads_pixels=False):
    reads = {"reads_obs": not reads_pixels, "reads_pixels": reads_pixels}
    conversion = next(like_file(Form.of(file), task, simulated, **reads))
    return conversion(simulated), [flag.code for flag in conversion.flags]


def assert_same(found, expected):
    jax.tree.map(lambda *pair: np.testing.assert_array_equal(*pair, strict=True), found, expected)


SUITE, SORTED = flat(*WALKER), flat(*sorted(WALKER))
GRID = RNG.integers(2, size=(4, 9, 5, 5, 3), dtype=np.uint8)
COUNTS = RNG.integers(9, size=(4, 9))
APART = {name: WALKER["velocity"] + 10 * index for index, name in enumerate("abc")}
ORDER = ["assumed_obs_order"]
CASES = {
    "the suite's dict": ("walker-run", SUITE, WALKER, []),
    "some keys": ("walker-run", SUITE, {"height": WALKER["height"][..., None]}, []),
    "the suite's vector": ("walker-run", SUITE, SUITE, []),
    "under one key": ("walker-run", SUITE, {"state": SUITE}, []),
    "joined by sorted keys": ("walker-run", SUITE, SORTED, ORDER),
    "other names": ("walker-run", SUITE, {"z": SUITE[..., :15], "a": SUITE[..., 15:]}, ORDER),
    "a dict flattened": ("gym:x", WALKER, SORTED, ORDER),
    "the only order that fits": ("gym:x", APART, np.dstack([APART[x] for x in "cab"]), ORDER),
    "either order fits": ("walker-run", 0 * SUITE, 0 * SUITE, ORDER),
    "a vector split": ("gym:x", SUITE, WALKER, ORDER),
    "split by sorted keys": ("gym:x", SORTED, WALKER, ORDER),
    "nested": ("gym:x", {"a/b": SUITE, "c/0": COUNTS}, {"a": {"b": SUITE}, "c": (COUNTS,)}, []),
    "integers": ("gym:x", COUNTS, np.int8(COUNTS), []),
    "floats": ("gym:x", {"n": COUNTS}, {"n": np.float32(COUNTS)}, []),
    "channels first": ("gym:x", IMAGES, {"rgb": np.moveaxis(IMAGES, -1, 2)}, []),
    "from 0 to 1": ("gym:x", IMAGES, IMAGES / np.float32(255), []),
    "grey from 0 to 1": ("gym:x", IMAGES[..., 0], IMAGES[..., 0] / np.float32(255), []),
    "a grid of bits": ("gym:x", GRID, np.float32(GRID), []),
    "a rendered image": ("walker-run", SUITE, WALKER | {"image": FRAMES}, []),
}


@pytest.mark.parametrize(("task", "simulated", "in_file", "flags"), CASES.values(), ids=CASES)
def test_the_same_moments_become_the_files_arrays(task, simulated, in_file, flags):
    found, flagged = converted(episodes(in_file), task, episodes(simulated, FRAMES))
    assert_same(found.obs, in_file)
    assert flagged == flags


@pytest.mark.parametrize(
    ("in_file", "expected"),
    [(episodes(None, IMAGES), IMAGES), (episodes(IMAGES, FRAMES), FRAMES)],
    ids=["observed", "rendered"],
)
def test_pixels_come_from_where_the_files_came_from(in_file, expected):
    found, _ = converted(in_file, "gym:x", episodes(IMAGES, FRAMES), reads_pixels=True)
    assert_same(found.pixels, expected)


@pytest.mark.parametrize("in_file", [SUITE / 100, {"velocity": WALKER["velocity"] / 10}])
def test_scaled_values_get_a_flag(in_file):
    assert "simulator_obs" in converted(episodes(in_file), "walker-run", episodes(SUITE))[1]


def test_a_file_that_was_recorded_here_keeps_its_order_whatever_its_ranges():
    played = {"task": "walker-run", "policy": "random", "action_repeat": 2}
    agent = agent_of(lambda p, o: o[:9], episodes(SORTED), stated=played)
    assert_same(np.asarray(action_of(agent)), SUITE[:, 0, :9])
    assert not agent.flags


def test_values_that_never_change_are_within_their_ranges():
    constant = {name: np.tile(x[:1, :1], (4, 9, 1)) for name, x in WALKER.items() if x.ndim == 3}
    assert not agent_of(lambda p, o: o["velocity"], episodes(constant)).flags


def test_frames_of_another_size_are_resized_with_a_flag():
    grey = np.full((4, 9, 16, 16, 3), 7, np.uint8)
    found, flags = converted(episodes(None, FRAMES), "x", episodes(SUITE, grey), reads_pixels=True)
    assert_same(found.pixels, grey[:, :, :8, :8])
    assert flags == ["resized_frames"]


@pytest.mark.parametrize("task", ["walker-run", "finger-turn-easy", "stacker-stack-2", "fish-swim"])
def test_the_table_of_shapes_is_the_suites(simulator, task):
    played = open_task(task).start(0)
    arrays = played._task.get_observation(played._physics)
    expected = [(name, np.shape(array)) for name, array in arrays.items()]
    assert list(suite_shapes(task, len(played.observe())).items()) == expected


def agent_of(
    encode, in_file=None, kind=opf_jax.WorldModel, params=WEIGHTS["only"], stated=(), **fields
):
    model = kind(encode=encode, step=lambda p, z, a: z, policy=lambda p, z: z, **fields)
    loader = AdapterLoader(model)
    if in_file:
        loader.observe_as_in(
            Recording(episodes=in_file, name="file", numbers=range(4), **dict(stated))
        )
    spec = Spec("walker-run", SUITE[0, 0], -np.ones(9), np.ones(9), 2)
    return loader.open_agent(InMemory("only", params), lambda: Acting(spec, 2)).load()


def action_of(agent, pixels=None):
    keys = jax.random.split(jax.random.key(0), 4)
    return agent.act(agent.params, agent.init(4), Seen(SUITE[:, 0], pixels), keys, 0)[0]


def test_a_torch_model_acts_on_the_keys_in_the_order_in_which_it_is_scored():
    torch, orders = pytest.importorskip("torch"), set()

    def encode(net, obs):
        orders.add(tuple(obs))
        return obs["velocity"]

    net, file = torch.nn.Linear(1, 1), episodes(WALKER)
    agent = agent_of(encode, file, opf_jax.TorchWorldModel, net)
    assert_same(action_of(agent), WALKER["velocity"][:, 0])
    model = opf_jax.TorchWorldModel(encode=encode, step=lambda net, z, a: z)
    opf_jax.score(net, file, model=model, **QUICK)
    assert len(orders) == 1


def test_frames_are_rendered_at_the_files_size_and_only_if_they_are_read():
    assert agent_of(lambda p, o: o[:9], episodes(SUITE, FRAMES)).frame_size is None
    pixels = agent_of(lambda p, o: 1.0 * o.ravel()[:9], episodes(SUITE, FRAMES), reads_pixels=True)
    in_dict = agent_of(lambda p, o: 1.0 * o["image"].ravel()[:9], episodes({"image": FRAMES}))
    for agent in (pixels, in_dict):
        assert agent.frame_size == 8
        assert (action_of(agent, FRAMES[:, 0]) == FRAMES[:, 0].reshape(4, -1)[:, :9]).all()


def test_what_the_simulator_lacks_is_named():
    file = episodes(WALKER | {"clock": COUNTS})
    (flag,) = agent_of(lambda p, o: o["velocity"], file).flags
    assert (flag.code, "clock []" in flag.message) == ("simulator_obs", True)
    with pytest.raises(opf_jax.InputError, match=r"KeyError.*have clock.*from_simulator"):
        agent_of(lambda p, o: o["velocity"] + o["clock"], file)


def test_a_model_that_takes_neither_form_gets_both_causes():
    with pytest.raises(opf_jax.InputError, match=r"TypeError.*KeyError: 'image'.*from_simulator"):
        agent_of(lambda p, o: o["image"])


def test_without_a_file_a_model_that_takes_both_forms_is_told_which_it_got():
    def encode(params, obs):
        return jax.numpy.hstack(jax.tree.leaves(obs))[:9]

    agent = agent_of(encode)
    assert [flag.code for flag in agent.flags] == ORDER
    assert_same(np.asarray(action_of(agent)), SUITE[:, 0, :9])
    assert_same(np.asarray(action_of(agent_of(encode, episodes(WALKER)))), SORTED[:, 0, :9])


def test_another_host_gets_the_form_too():
    loader = AdapterLoader("adapter.py")
    loader.observe_as_in(Recording(episodes=episodes(WALKER), name="file", numbers=range(4)))
    assert repr(pickle.loads(pickle.dumps(loader))._form) == repr(loader._form)


ADAPTER = """
import jax.numpy as jnp, numpy as np, opf_jax as opf
model = opf.WorldModel(
    encode=lambda p, o: %s,
    step=lambda p, z, a: z + p["k"] * a[0],
    reward=lambda p, z, a, reached: reached[-1],
    policy=lambda p, z: jnp.tanh(p["k"] * z[-%d:]),
)
"""


def everything(adapter, task, file):
    """Run each command that simulates, and return the numbers that depend on the observations."""
    shared, out = {"model": adapter, "task": task, "planner": False}, Path(adapter).stem
    opf_jax.collect(out=f"{out}.npz", policy=WEIGHTS["only"], num_episodes=4, **shared)
    sizes = {} if Path("bank.npz").exists() else {"starts": 4, "candidates": 4, "horizon": 2}
    regret = opf_jax.regret(WEIGHTS, bank="bank.npz", model=adapter, task=task, **sizes)
    both = {"race": 3, "plan_episodes": 4, "horizon": 2, **QUICK, **shared}
    on_file = opf_jax.sweep(WEIGHTS, file, out=f"{out}/file", bank="bank.npz", **both)
    on_played = opf_jax.sweep(WEIGHTS, out=f"{out}/played", **both)
    rows = [on_file["checkpoints"][0], on_played["checkpoints"][0]]
    numbers = [np.load(f"{out}.npz")["action"].tolist(), values(regret["models"][0])]
    numbers += [on_file["race"]["return"], *([values(row), row["return"]] for row in rows)]
    return np.array(jax.tree.leaves(numbers)), on_file


def test_a_model_of_dicts_plays_dm_control_as_its_twin_of_vectors_does(short_cheetah):
    opf_jax.collect("cheetah-run", "vector_file.npz", num_episodes=4)
    obs, action = (np.load("vector_file.npz")[name] for name in ("obs", "action"))
    arrays = {"obs/velocity": obs[..., 8:], "obs/position": obs[..., :8], "action": action}
    np.savez("dict_file.npz", **arrays)
    write("vectors.py", ADAPTER % ("o[:17]", 6))
    write("dicts.py", ADAPTER % ('jnp.hstack([o["position"], o["velocity"]])', 6))
    expected, _ = everything("vectors.py", "cheetah-run", opf_jax.Episodes(obs, action))
    found, results = everything("dicts.py", "cheetah-run", "dict_file.npz")
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    assert not codes(results) & {"assumed_obs_order", "simulator_obs"}


def test_a_model_of_vectors_plays_an_environment_of_dicts_and_may_make_its_own():
    pytest.importorskip("gymnasium")
    as_dict = ENV.replace("return self.x, ", 'return {"y": self.x[1], "x": self.x[:1]}, ')
    write("flat_env.py", ENV)
    write("env.py", as_dict)
    obs = np.float32(RNG.normal(0, 3, (4, 9, 2)))

    def race(env, encode, function=""):
        write("adapter.py", ADAPTER % (encode, 2), function)
        options = {"model": "adapter.py", "task": f"gym:{env}.py:make", "planner": False}
        return opf_jax.sweep(WEIGHTS, episodes(obs), out="out", race=3, **options, **QUICK)

    straight, swapped = (race("flat_env", x)["race"]["return"] for x in ("o[:2]", "o[::-1]"))
    joined = race("env", "o[:2]")
    assert joined["race"]["return"] == straight != swapped
    assert messages(joined, "assumed_obs_order").count("simulator's x, y was taken") == 1
    for names, expected in [("xy", straight), ("yx", swapped)]:
        function = f"from_simulator = lambda obs, _: np.hstack([obs[key] for key in {names!r}])"
        own = race("env", "o[:2]", function)
        assert own["race"]["return"] == expected
        assert "assumed_obs_order" not in codes(own)
