"""Whatever a user edits, a rerun gives what a fresh run gives."""

import importlib
import os
import py_compile
import sys
from collections import UserDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from opf_jax.architectures.own.weights import weights_digest
from tests.own.linear_run import ADAPTER, errors, save, sweep, true_error, write

# The model's decay is the product of numbers that reach it in all the usual ways.
EDITED_ADAPTER = """
import functools, importlib.util, json, os, opf_jax as opf
from net import FACTOR
spec = importlib.util.spec_from_file_location("by_path", "elsewhere/by_path.py")
by_path = importlib.util.module_from_spec(spec)
spec.loader.exec_module(by_path)
LOADED = {}

@functools.cache
def settings():
    return json.load(open("settings.json")) if os.path.exists("settings.json") else 1.0

def step(p, z, a):
    import lazy
    decay = %.2f * FACTOR * by_path.FACTOR * lazy.FACTOR * float(os.environ["FACTOR"])
    return decay * LOADED["factor"] * p["factor"] * z + p["gain"] * a

def load(path):
    weights = {key: float(x) for key, x in opf.load_weights(path).items()}
    LOADED["factor"] = weights.pop("factor")
    return weights | {"factor": settings()}

model = opf.%s(encode=lambda p, o: o, step=step)
"""
PLACES = ("adapter", "module", "by path", "lazy", "variable", "settings", "global", "weights")
NET_ADAPTER = """
import opf_jax as opf
from net import DECAY
model = opf.WorldModel(encode=lambda p, o: o, step=lambda p, z, a: DECAY * z + p["gain"] * a)
"""
GLOBAL_ADAPTER = """
import jax, opf_jax as opf
LOADED = {}

def load(path):
    weights = opf.load_weights(path)
    LOADED["decay"] = float(weights["decay"])
    return weights["gain"]

def move(gain, z, a):
    return LOADED["decay"] * z + gain * a

model = opf.WorldModel(encode=lambda p, o: o, step=%s)
"""
WINDOW_ADAPTER = """
import os, torch, opf_jax as opf

def observe(net, seen, actions):
    context = int(os.environ["CONTEXT"])
    means = [seen[:, max(0, t - context) : t + 1].mean(1) for t in range(seen.shape[1])]
    return torch.stack(means, 1)

load = lambda path: {}
model = opf.TorchWorldModel(encode=lambda n, o: o, observe=observe, step=lambda n, z, a: z + a)
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)


def edit_unseen(name, text):
    """Edit a module so that Python takes its bytecode for current: of equal size and time."""
    if not Path(name).exists():
        return write(name, text)
    before = os.stat(name)
    py_compile.compile(name, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    write(name, text)
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(("seed", "kind"), [(0, "WorldModel"), (1, "TorchWorldModel")])
def test_a_rerun_equals_a_fresh_run_after_random_edits(seed, kind, monkeypatch, computed):
    if kind == "TorchWorldModel":
        pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    now = dict.fromkeys(PLACES, 1.0)

    def edit(place, value):
        now[place] = value
        modules = {"module": "net.py", "by path": "elsewhere/by_path.py", "lazy": "lazy.py"}
        if place in modules:
            edit_unseen(modules[place], f"FACTOR = {value:.2f}")
        elif place == "adapter":
            write("adapter.py", EDITED_ADAPTER % (value, kind))
        elif place == "variable":
            monkeypatch.setenv("FACTOR", str(value))
        elif place == "settings":
            write("settings.json", str(value))
        else:
            save("step_2", gain=now["weights"], factor=now["global"])

    save("step_1", gain=0.5, factor=1)
    for place in set(PLACES) - {"settings"}:  # That file appears only later.
        edit(place, 1.0)
    sweep()
    for number, place in enumerate([*rng.permutation(PLACES), *rng.choice(PLACES, 2)]):
        edit(place, rng.integers(85, 100) / 100)
        rerun = sweep()
        assert rerun == sweep(f"fresh_{number}"), place
        decay = np.prod([now[place] for place in PLACES[:-2]])
        expected = [true_error(decay, 0.5), true_error(decay * now["global"], now["weights"])]
        assert errors(rerun) == pytest.approx(expected, rel=1e-4), place
    computed.clear()
    assert (sweep(), computed) == (rerun, [])


@pytest.mark.parametrize(
    "step", ["jax.jit(move)", "lambda *x: jax.lax.cond(True, move, move, *x)"], ids=["jit", "cond"]
)
def test_a_global_reaches_code_that_jax_has_traced_before(step):
    write("adapter.py", GLOBAL_ADAPTER % step)
    save("step_1", gain=0.5, decay=0.7)
    save("step_2", gain=0.5, decay=0.8)
    assert errors(sweep()) == pytest.approx([true_error(0.7, 0.5), true_error(0.8, 0.5)], rel=1e-4)


def test_a_rerun_notices_how_far_a_torch_model_remembers(monkeypatch):
    pytest.importorskip("torch")
    write("adapter.py", WINDOW_ADAPTER)
    save("step_1", gain=0.5)
    monkeypatch.setenv("CONTEXT", "3")
    before = errors(sweep())
    monkeypatch.setenv("CONTEXT", "5")
    assert before != errors(sweep()) == errors(sweep("fresh"))


def test_only_an_edit_that_matters_scores_a_jax_model_again(computed):
    save("step_1", gain=0.5, k=0)

    def scored_again(addition):
        write("adapter.py", ADAPTER, addition)
        computed.clear()
        results = sweep()
        count = len(computed)
        assert results == sweep(f"fresh_{len(addition)}")
        return count

    functional = "functionals = [opf.Functional('x', lambda p, z: z[0], %s)]"
    additions = ["", "# A remark.", "discount = 0.5", "action_range = (0, 1)"]
    additions += [functional % 1, functional % 2.5]
    assert list(map(scored_again, additions)) == [1, 0, 1, 1, 1, 1]


def test_a_branch_of_a_torch_model_that_few_anchors_take_is_noticed():
    pytest.importorskip("torch")
    save("step_1", gain=1)
    write(
        "adapter.py",
        """
        import opf_jax as opf, net
        model = opf.TorchWorldModel(encode=lambda p, o: o, step=net.step)
        load = lambda path: {}
        """,
    )
    for gain in (0.5, 0.7):
        write("net.py", f"step = lambda p, z, a: 0.9 * z + ({gain} if len(z) > 8 else 1) * a")
        assert errors(sweep()) == pytest.approx([true_error(0.9, gain)], rel=1e-4)


def test_adapters_keep_their_modules_apart_and_leave_none_behind():
    save("step_1", gain=1)
    decays = {"v1": 0.5, "v2": 0.7}
    for folder, decay in decays.items():
        write(f"{folder}/adapter.py", NET_ADAPTER)
        write(f"{folder}/net/__init__.py", "from net.settings import DECAY")
        write(f"{folder}/net/settings.py", f"DECAY = {decay}")
    path = list(sys.path)
    for folder in ("v1", "v2", "v1"):
        found = errors(sweep(model=f"{folder}/adapter.py"))
        assert found == pytest.approx([true_error(decays[folder], 1)], rel=1e-4)
    assert (sys.path, {"net", "net.settings"} & sys.modules.keys()) == (path, set())


def test_the_callers_module_is_shared_unless_it_is_edited_or_of_another_folder(
    monkeypatch, request
):
    save("step_1", gain=1)
    for folder in ("mine", "other"):
        write(f"{folder}/adapter.py", NET_ADAPTER)
        write(f"{folder}/net.py", "DECAY = 0.7")
    monkeypatch.syspath_prepend(Path("mine").absolute())
    net = importlib.import_module("net")
    request.addfinalizer(lambda: sys.modules.pop("net"))
    net.DECAY = 0.5
    found = errors(sweep(model="mine/adapter.py")) + errors(sweep(model="other/adapter.py"))
    write("mine/net.py", "DECAY = 0.25")
    found += errors(sweep(model="mine/adapter.py"))
    assert found == pytest.approx([true_error(decay, 1) for decay in (0.5, 0.7, 0.25)], rel=1e-4)
    assert sys.modules["net"] is net


class Slotted:
    __slots__ = ("content", "itself")

    def __init__(self, content):
        self.content, self.itself = content, self


class Config(UserDict):
    def items(self):
        raise KeyError("A value is unset.")


@pytest.mark.parametrize(
    "hide",
    [
        lambda x: {"a": [(SimpleNamespace(inner={1: x, "b": None}),)]},
        Slotted,
        lambda x: Config(value=x),
        lambda x: lambda: x,
    ],
)
def test_the_digest_of_weights_sees_every_leaf_at_any_depth(hide):
    def leaves():
        return [np.ones(2), np.ones(3), np.zeros(2), np.ones(2, "f4"), 1, 1.5, "1", None]

    digests = [weights_digest(hide(leaf)) for leaf in leaves()]
    assert len(set(digests)) == len(digests)
    assert digests == [weights_digest(hide(leaf)) for leaf in leaves()]


def test_the_digest_of_a_network_sees_its_buffers_and_attributes_but_not_its_mode():
    torch = pytest.importorskip("torch")
    norm = torch.nn.BatchNorm1d(2).bfloat16()
    agent = SimpleNamespace(parts=[torch.nn.Sequential(norm)])
    digests = [weights_digest(agent)]
    norm.eval()
    assert weights_digest(agent) == digests[0]
    norm.running_mean += 1
    digests.append(weights_digest(agent))
    norm.eps = 0.1
    digests.append(weights_digest(agent))
    norm.loose = {"scale": torch.ones(())}
    assert len({*digests, weights_digest(agent)}) == 4
