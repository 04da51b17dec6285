"""The PyTorch versions and the benchmarks, which need the `dev` extra."""

import json
from pathlib import Path

import jax
import pytest

import opf_jax as opf
from tests.helpers import read_weights

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    "name",
    [
        "tdmpc2/mt80_old.pt",
        "tdmpc2/single_new.pt",
        "tdmpc2/rgb.pt",
        "lewm/a_object.ckpt",
        "lewm/b_nested_tf5",
    ],
)
def test_conversions_hold_against_pytorch(data, name):
    from conversion import verify

    assert verify.main([str(data / name), "--task", "reacher-easy"]) == 0


def test_verify_notices_a_wrong_conversion(data, monkeypatch, capsys):
    from conversion import verify

    load = verify.store.load

    def swapped(path):
        weights = load(path)
        return weights._replace(params=weights.params | {"q_head_0": weights.params["q_head_1"]})

    monkeypatch.setattr(verify.store, "load", swapped)
    assert verify.main([str(data / "tdmpc2/single_new.pt")]) == 1
    assert "DIFFERS" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("size", "parameters"), [("1M", 1_435_067), ("5M", 5_389_930), ("19M", 18_970_218)]
)
def test_released_shapes_are_inferred(tmp_path, size, parameters):
    from benchmarks.workloads import SIZES, write_checkpoint

    weights = read_weights(write_checkpoint(tmp_path / "x.pt", SIZES[size], 0, multitask=True))
    assert sum(x.size for x in jax.tree.leaves(weights.params)) == parameters


def test_a_regression_is_named(tmp_path, capsys):
    from benchmarks import compare

    old = Path(compare.__file__).parent / "results" / "cpu.json"
    assert compare.main([str(old)] * 2) == 0
    result = json.loads(old.read_text())
    result["measurements"]["each.against_stock"]["value"] /= 2
    (new := tmp_path / "new.json").write_text(json.dumps(result))
    capsys.readouterr()
    assert compare.main([str(old), str(new)]) == 1
    assert capsys.readouterr().out.startswith("each.against_stock")


@pytest.mark.example
def test_calibration_shows_the_paper_protocol_too_narrow(best, sample):
    from benchmarks.calibration import calibrate

    report = calibrate(
        opf.load_episodes(sample / "episodes.npz"), [best], trials=12, size=16, stride=8
    )
    assert report["paper"]["interval"][best.name] < report["episode"]["interval"][best.name]
