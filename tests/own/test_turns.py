"""How a user's code is run: one checkpoint at a time, with its prints and exits contained."""

import json
import threading
import weakref

import numpy as np
import pytest

import opf_jax
from tests.own.linear_run import ADAPTER, episodes, errors, save, sweep, true_error, write

GAINS = (0.3, 0.5, 0.99, 0.8)
COMMAND = "sweep run --episodes episodes.npz --model adapter.py --out out --no-controls"


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    for step, gain in enumerate(GAINS):
        save(f"step_{step}", gain=gain, k=0)
    np.savez("episodes.npz", obs=episodes().obs, action=episodes().action)


@pytest.mark.parametrize("refills_one_network", [True, False])
def test_each_checkpoint_is_loaded_once_and_run_before_the_next(refills_one_network):
    torch = pytest.importorskip("torch")
    shared = torch.nn.Linear(2, 2, bias=False)
    alive, loads, threads = weakref.WeakSet(), [], set()

    def load(path):
        loads.append(len(alive))
        threads.add(threading.current_thread())
        net = shared if refills_one_network else torch.nn.Linear(2, 2, bias=False)
        net.weight.data = float(opf_jax.load_weights(path)["gain"]) * torch.eye(2)
        if not refills_one_network:
            net.cycle = [net]
            alive.add(net)
        return net

    def step(net, state, action):
        threads.add(threading.current_thread())
        return 0.9 * state + net(action)

    model = opf_jax.TorchWorldModel(encode=lambda net, obs: obs, step=step)
    found = errors(sweep(model=model, load=load))
    assert found == pytest.approx([true_error(0.9, gain) for gain in GAINS], rel=1e-3)
    assert (loads, threads) == ([0] * len(GAINS), {threading.current_thread()})


def test_functionals_of_a_built_in_model_run_on_the_callers_thread_and_are_in_the_key(
    best, short_episodes
):
    threads, scale = set(), [1.0]

    def first_entry(params, state):
        threads.add(threading.current_thread())
        return state[0] + scale[0] * state[1]

    def custom_f():
        functionals = [opf_jax.Functional("mix", first_entry)]
        results = opf_jax.sweep(
            best, short_episodes, out="out", functionals=functionals, controls=False
        )
        return results["checkpoints"][0]["metrics"]["custom_f"]["value"]

    before = custom_f()
    scale[0] = -3.0
    assert custom_f() != before
    assert threads == {threading.current_thread()}


def with_statement(statement, place):
    """Write an adapter that runs a statement in one place."""
    write(
        "adapter.py",
        ADAPTER,
        f"""
        import dataclasses, sys
        def at(place, result=None):
            if place == {place!r}:
                {statement}
            return result
        at("running it")
        load = lambda path: at("load", opf.load_weights(path))
        model = dataclasses.replace(model, encode=lambda p, o: at("the model", o))
        """,
    )


@pytest.mark.parametrize("place", ["running it", "load", "the model"])
def test_prints_stay_out_of_the_json(opf, place):
    with_statement("print('Hello.')", place)
    printed = opf(*COMMAND.split(), "--resamples", 0, "--json")
    assert json.loads(printed.stdout)["best"] == "step_2.npz"
    assert "Hello." in printed.stderr


@pytest.mark.parametrize("place", ["running it", "load", "the model"])
@pytest.mark.parametrize(
    "statement", ["sys.exit()", "import argparse; argparse.ArgumentParser().parse_args(['-x'])"]
)
def test_an_exit_is_a_fault_of_the_users_code(opf, place, statement):
    with_statement(statement, place)
    printed = opf(*COMMAND.split(), code=2)
    assert 'adapter.py", line' in printed.stderr
    assert f"{place} tried to exit" in printed.stderr.splitlines()[-1]


def test_so_is_one_that_comes_only_with_a_larger_batch():
    pytest.importorskip("torch")

    def step(net, state, action):
        if len(state) > 8:
            raise SystemExit(3)
        return state

    model = opf_jax.TorchWorldModel(encode=lambda net, obs: obs, step=step)
    with pytest.raises(opf_jax.InputError, match="the model tried to exit"):
        opf_jax.score({}, episodes(), model=model)
