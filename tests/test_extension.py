"""An architecture and a simulator each take one entry in a list, and no other edit."""

import numpy as np
import pytest

import opf_jax as opf
from opf_jax.architectures.registry import ARCHITECTURES
from opf_jax.simulation.registry import SIMULATORS
from tests import toy
from tests.helpers import save_torch, values

PUSHES = {"exact.pt": toy.PUSH, "strong.pt": 3 * toy.PUSH, "backwards.pt": -toy.PUSH}


@pytest.fixture
def models(tmp_path):
    (tmp_path / "models").mkdir()
    for name, push in PUSHES.items():
        save_torch(tmp_path / "models" / name, {"slider.push": np.full(2, push, np.float32)})
    ARCHITECTURES.append(toy.Slider())
    SIMULATORS.insert(0, toy.find_task)
    yield tmp_path / "models"
    ARCHITECTURES.pop()
    SIMULATORS.pop(0)


def test_a_toy_architecture_and_simulator_get_a_sweep_with_regret_and_a_report(models, tmp_path):
    episodes, bank = tmp_path / "episodes.npz", tmp_path / "bank.npz"
    opf.collect("puck", episodes, steps=30)
    assert np.abs(opf.load_episodes(episodes).action).max() > 1.9
    opf.regret(models, task="puck", bank=bank, starts=16, candidates=20, steps=10)
    options = {"out": tmp_path / "out", "bank": bank, "task": "puck", "plan_episodes": 3}
    results = opf.sweep(models, episodes, **options)

    found = {checkpoint["name"]: checkpoint for checkpoint in results["checkpoints"]}
    assert results["shortlist"] == ["exact.pt"]
    assert values(found["exact.pt"])["full_f"] < 1e-5
    assert values(found["exact.pt"])["regret"] == 0
    backwards = values(found["backwards.pt"])
    assert backwards["regret"] > backwards["random_regret"] > 0
    assert (
        found["exact.pt"]["return"] > found["strong.pt"]["return"] > found["backwards.pt"]["return"]
    )
    assert results["settings"]["bank"]["discount"] == toy.PuckTask.discount
    assert "exact.pt" in (tmp_path / "out/report.html").read_text()
    assert (tmp_path / "out/regret.png").exists()


def test_its_options_are_keywords_and_survive_conversion(models, tmp_path):
    episodes = tmp_path / "episodes.npz"
    opf.collect("puck", episodes, steps=30)
    direct = opf.score(models / "exact.pt", episodes, drag_percent=50)
    assert values(direct)["full_f"] > 0.1
    assert direct["settings"]["drag_percent"] == 50
    opf.convert(models / "exact.pt", tmp_path / "converted", drag_percent=50)
    assert values(opf.score(tmp_path / "converted", episodes)) == values(direct)
