"""A model of one's own gets the whole product."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import opf_jax
from opf_jax.simulation import registry
from tests import toy
from tests.helpers import codes, compilations, messages, values
from tests.own import twins
from tests.own.twins import JAX_MODEL, SQUARES

ADAPTER = """
from tests.own.twins import JAX_MODEL as model
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Work in a folder with three checkpoints, episodes and an adapter."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    for step in (1, 2, 10):
        np.savez(f"run/step_{step}.npz", **twins.weights(step))
    twins.save_episodes("run/episodes.npz")
    (tmp_path / "adapter.py").write_text(ADAPTER)
    return tmp_path


def sweep(**options):
    options = {"model": "adapter.py", "out": "run/results", "controls": False} | options
    return opf_jax.sweep("run", "run/episodes.npz", **options)


def metrics(results):
    return {checkpoint["name"]: checkpoint["metrics"] for checkpoint in results["checkpoints"]}


def test_files_objects_and_latents_give_the_same_sweep(run, opf, request):
    (run / "returns.csv").write_text("name,return\nstep_1,3\nstep_2,1\nstep_10,2\n")
    data = ("--episodes", "run/episodes.npz", "--model", "adapter.py")
    assert "full_f" in opf("sweep", "run", *data, "--returns", "returns.csv", "--out", "a").stdout
    from_files = json.loads((run / "a/results.json").read_text())
    assert from_files["spearman"]["full_f"]["n"] == 3
    assert (run / "a/overview.png").exists()
    request.getfixturevalue("no_figures")

    weights = {f"step_{step}.npz": twins.weights(step) for step in (1, 2, 10)}
    in_memory = opf_jax.sweep(weights, twins.episodes(), model=JAX_MODEL, out="b")
    assert metrics(in_memory) == metrics(from_files)

    for name in weights:
        opf("export", f"run/{name}", *data, "--out", f"latents/{name}")
    from_latents = json.loads(opf("sweep", "latents", "--out", "latents/out", "--json").stdout)
    assert from_latents["ranking"] == from_files["ranking"]
    for name, found in metrics(from_latents).items():
        for metric, estimate in found.items():
            expected = metrics(from_files)[name][metric]
            assert estimate["value"] == pytest.approx(expected["value"], rel=1e-4)
            assert (estimate["ci"] or []) == pytest.approx(expected["ci"] or [], rel=1e-3)

    opf("export", "run/step_1.npz", *data, "--horizon", 4, "--out", "latents/other.npz")
    assert "are not the" in opf("sweep", "latents", "--out", "latents/out", code=1).stdout


def test_python_objects_resume_unless_they_compute_something_else(run, no_figures):
    def count(scale=1.0, load=None, functionals=()):
        model = replace(JAX_MODEL, step=lambda w, s, a: scale * JAX_MODEL.step(w, s, a))
        options = {"model": model, "load": load, "functionals": functionals, "controls": False}
        opf_jax.sweep("run/step_1.npz", twins.episodes(), out="out", **options)
        return len(list((run / "out/parts").glob("scoring-*")))

    assert [count(), count(), count(0.5)] == [1, 1, 2]
    assert count(load=lambda path: twins.weights(7)) == 3
    assert count(functionals=[SQUARES]) == 4


def test_many_checkpoints_compile_once_and_resume_after_ctrl_c(run, computed):
    (run / "adapter.py").write_text(f"""{ADAPTER}
import os, opf_jax
def load(path):
    if path.name == "step_8.npz" and os.path.exists("impatient"):
        raise KeyboardInterrupt
    return opf_jax.load_weights(path)
""")
    for step in range(20):
        np.savez(f"run/step_{step}.npz", **twins.weights(step))
    (run / "impatient").touch()
    with pytest.raises(KeyboardInterrupt):
        sweep(out=".stopped")
    (run / "impatient").unlink()
    computed.clear()
    with compilations("backend_compile") as seen:
        resumed = sweep(out=".stopped")
    assert len(computed) == 12
    assert len(seen) == len(set(seen))
    assert sweep() == resumed


def test_array_jobs(run, no_figures, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    job = {"array": 1, "cluster": "local"}
    expected = metrics(sweep(out=".plain"))
    assert metrics(sweep(**job)) == expected
    weights = {"step_1.npz": twins.weights(1)}
    options = {"model": JAX_MODEL, "out": "memory", "controls": False}
    found = metrics(opf_jax.sweep(weights, twins.episodes(), **options, **job))
    assert found["step_1.npz"] == expected["step_1.npz"]


def test_own_functionals_rank_a_sweep_and_a_report_is_redone(run, opf, no_figures):
    (run / "adapter.py").write_text(ADAPTER + "from tests.own.twins import SQUARES as functionals")
    by_full_f = sweep()
    custom = {name: found["custom_f"]["value"] for name, found in metrics(by_full_f).items()}
    assert "squares[1]" in by_full_f["checkpoints"][0]["functionals"]
    assert opf_jax.report("run/results", out="copy") == by_full_f
    (run / "returns.csv").write_text("name,return\nstep_1,3\nstep_2,1\nstep_10,2\n")
    direct = sweep(metric="custom_f", returns="returns.csv")
    assert direct["ranking"] == sorted(custom, key=custom.get)
    shutil.rmtree("run")
    printed = opf("report", "copy", "--metric", "custom_f", "--returns", "returns.csv", "--json")
    assert json.loads(printed.stdout) == direct
    assert "not 'shared_f'" in opf("report", "copy", "--metric", "shared_f", code=2).stderr


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("import nothing_like_it", "running it raised ModuleNotFoundError"),
        (ADAPTER + "def load(path):\n    return open('absent.json')", "load raised FileNotFound"),
        (ADAPTER + "def load(path):\n    return {}", "the model raised KeyError: 'place'"),
    ],
)
def test_a_fault_in_the_users_code_comes_with_its_traceback(run, opf, code, shown):
    (run / "adapter.py").write_text(code)
    data = ("--episodes", "run/episodes.npz", "--model", "adapter.py")
    for arguments in (("score", "run/step_1.npz"), ("sweep", "run", "--out", "out")):
        first, place, *_, last = opf(*arguments, *data, code=2).stderr.splitlines()
        assert first == "Traceback (most recent call last):"
        assert 'adapter.py", line' in place or 'twins.py", line' in place
        assert shown in last


def test_one_broken_checkpoint_keeps_its_traceback_and_the_others_their_scores(
    run, opf, no_figures
):
    np.savez("run/step_5.npz", other=np.ones(3))
    data = ("--episodes", "run/episodes.npz", "--model", "adapter.py", "--no-controls")
    printed = opf("sweep", "run", *data, "--out", "out", "--json", code=1)
    assert "KeyError: 'place'" in json.loads(printed.stdout)["checkpoints"][2]["traceback"]
    assert 'twins.py", line' in printed.stderr


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1", "defines no `model`"),
        ("model = 3", "model must be an opf.WorldModel or opf.TorchWorldModel, not 3"),
        (ADAPTER + "def load(path): pass", "load returned None"),
        (ADAPTER + "pattern = 'epoch_*'", "the adapter's pattern is 'epoch_"),
    ],
)
def test_a_wrong_adapter_is_refused(run, code, message):
    (run / "adapter.py").write_text(code)
    with pytest.raises(opf_jax.InputError, match=message):
        sweep()


def test_a_pattern_makes_folders_checkpoints(run, no_figures):
    (run / "adapter.py").write_text(f"""{ADAPTER}
import opf_jax
pattern = "save_*"
load = lambda path: opf_jax.load_weights(path / "weights.npz")
""")
    (run / "run/save_7").mkdir()
    shutil.copy("run/step_1.npz", "run/save_7/weights.npz")
    assert sweep()["ranking"] == ["save_7"]


class TestInASimulator:
    MODEL = replace(toy.MODEL, policy=lambda w, place: -w["drag"] * place / w["push"])
    WEIGHTS = {  # noqa: RUF012
        "exact": {"drag": toy.DRAG, "push": toy.PUSH},
        "backwards": {"drag": toy.DRAG, "push": -toy.PUSH},
    }

    @pytest.fixture(autouse=True)
    def _puck(self, monkeypatch):
        monkeypatch.setattr(registry, "SIMULATORS", [toy.find_task])

    @pytest.mark.parametrize("framework", ["jax", "torch"])
    def test_regret_and_playing(self, framework, tmp_path):
        model = self.MODEL
        if framework == "torch":
            pytest.importorskip("torch")
            fields = {"encode": model.encode, "step": model.step, "policy": model.policy}
            model = opf_jax.TorchWorldModel(**fields, reward=lambda w, s, a, r: -(r**2).sum(1))
        recipe = {"task": "puck", "starts": 8, "candidates": 10, "steps": 10}
        exact, backwards = opf_jax.regret(self.WEIGHTS, model=model, **recipe)["models"]
        assert values(exact)["regret"] == 0 < values(backwards)["regret"]
        policy = self.WEIGHTS["exact"]
        opf_jax.collect("puck", tmp_path / "x.npz", policy=policy, model=model, planner=False)
        assert np.abs(opf_jax.load_episodes(tmp_path / "x.npz").obs[:, -1]).max() < 1e-6

    def test_a_recurrent_policy_remembers_the_actions_that_were_applied(self, tmp_path):
        model = replace(
            toy.MODEL,
            initial=lambda w, seen: 0 * seen,
            update=lambda w, total, action, seen: total + action,
            policy=lambda w, total: 1 - total,
        )
        options = {
            "policy": self.WEIGHTS["exact"],
            "model": model,
            "planner": False,
            "steps": 2,
            "noise": 0.001,
        }
        opf_jax.collect("puck", tmp_path / "x.npz", **options)
        first, second = opf_jax.load_episodes(tmp_path / "x.npz").action.swapaxes(0, 1)
        np.testing.assert_allclose(first, 1, atol=0.005)
        np.testing.assert_allclose(second, 0, atol=0.01)

    def test_a_model_that_cannot_run_is_refused_before_any_simulating(self, monkeypatch):
        monkeypatch.delattr(toy.Puck, "step")
        model = replace(self.MODEL, step=lambda w, s, a: s[:1])
        with pytest.raises(opf_jax.InputError, match="step returned"):
            opf_jax.regret(self.WEIGHTS, model=model, task="puck")


def test_an_own_model_is_compared_with_a_built_in_one(best, short_episodes, tmp_path, no_figures):
    np.savez(tmp_path / "mine.npz", keep=np.float32(0.9))
    model = opf_jax.WorldModel(encode=lambda w, obs: obs, step=lambda w, z, a: w["keep"] * z)
    options = {"model": model, "out": tmp_path / "out", "controls": False}
    results = opf_jax.compare([tmp_path / "mine.npz", best], short_episodes, **options)
    mine, built_in = results["checkpoints"]
    assert results["ranking"] == [best.name, "mine.npz"]
    assert "tdmpc2" in messages(built_in, "built_in_model")
    assert "built_in_model" not in codes(mine)
