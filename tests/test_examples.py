import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import opf_jax
from examples import recurrent, train_lewm
from tests.helpers import codes, values

pytestmark = pytest.mark.example
CARTPOLE = Path(__file__).parents[1] / "examples/cartpole"


def test_memory_matters():
    errors = recurrent.main()
    assert errors["with memory"] < 0.15 < 0.6 < errors["without"]


def test_training_inside_jit_compiles_once_and_ends_in_a_report(
    tmp_path, capsys, caplog, no_figures
):
    pytest.importorskip("flashbax")
    pytest.importorskip("gymnax")
    from examples import train_in_jit

    with jax.log_compiles(), jax.numpy_rank_promotion("allow"):  # flashbax promotes ranks.
        results = train_in_jit.main([str(tmp_path), "--logs", "3", "--updates", "100"])
    compiled = [line for line in caplog.messages if line.startswith("Compiling")]
    assert sum("train" in line.split()[1] for line in compiled) == 1
    assert not any("_evaluate" in line for line in compiled)
    logged = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[:3]]
    reported = [values(row)["full_f"] for row in results["checkpoints"]]
    assert logged == pytest.approx(reported, abs=1e-3)
    assert results["best"] == "step_300"


def test_training_logs_what_opf_scores_afterwards(short_episodes, tmp_path, capsys):
    arrays, file = dict(np.load(short_episodes)), str(tmp_path / "x.npz")
    tiles = np.uint8(128 + 100 * np.tanh(arrays["obs"][..., :12])).reshape(8, 41, 2, 2, 3)
    np.savez(file, **arrays, pixels=tiles.repeat(4, 2).repeat(4, 3))
    train_lewm.main([file, file, "--out", str(tmp_path), "--steps", "1", "--batch", "8"])
    words = capsys.readouterr().out.split()
    result = opf_jax.score(tmp_path / "step_1", file, stride=5, controls=False)
    assert values(result)["full_f"] == pytest.approx(
        float(words[words.index("full_f") + 1]), rel=5e-3
    )
    assert not any(code.startswith("assumed") for code in codes(result))


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_cartpole_models_are_trained_swept_and_raced(
    framework, opf, tmp_path, monkeypatch, no_figures
):
    pytest.importorskip(framework)
    monkeypatch.setattr(sys, "path", list(sys.path))
    adapter = CARTPOLE / f"{framework}_adapter.py"
    assert len(adapter.read_text().splitlines()) < 40
    train = [sys.executable, CARTPOLE / f"{framework}_train.py", tmp_path, "--save-at", "5", "100"]
    subprocess.run(train, check=True)
    data = ("--episodes", tmp_path / "episodes.npz", "--model", adapter, "--no-controls")
    race = ("--task", f"gym:{CARTPOLE / 'play.py'}:make_env", "--race", 2, "--plan-candidates", 32)
    options = (*data, *race, "--metric", "custom_f", "--out", tmp_path / "results", "--json")
    results = json.loads(opf("sweep", tmp_path, *options).stdout)
    assert results["pick"] == results["best"]
    assert results["pick"].startswith("step_100.")
    assert results["race"]["return"] > 50
