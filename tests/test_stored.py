"""Files written at each format version keep opening. Never regenerate `tests/data/stored`."""

import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.data.bank import read_bank
from opf_jax.data.episodes import read_recording
from opf_jax.files.writing import atomic
from tests.helpers import read_weights, values
from tests.released import key_paths


@pytest.fixture
def v1(data):
    return data / "stored" / "v1"


@pytest.mark.parametrize(
    ("name", "source"),
    [("tdmpc2", "tdmpc2/mt80_metadata.pt"), ("lewm", "lewm/b_nested_tf5/weights_epoch_1.pt")],
)
def test_converted_checkpoints(v1, data, name, source):
    stored, fresh = read_weights(v1 / name), read_weights(data / source)
    assert stored.config == fresh.config
    jax.tree.map(np.testing.assert_array_equal, stored.params, fresh.params)


def test_the_later_additions_to_version_1(data, tmp_path, no_figures):
    folder = data / "stored/v1_since_0.4"
    for source in ("dreamerv3/options", "tdmpc2_jax/hopper"):
        stored, fresh = read_weights(folder / source.split("/")[0]), read_weights(data / source)
        if "dec" in fresh.params:  # That release stored no decoder.
            del fresh.params["dec"]
            fresh = fresh._replace(config=replace(fresh.config, decoder=None))
        assert stored.config == fresh.config
        jax.tree.map(np.testing.assert_array_equal, stored.params, fresh.params)
    bank = read_bank(folder / "bank.npz")
    assert bank.has_ended[..., -1].sum() == 11
    assert bank.recording.action_bounds.tolist() == [[-3], [3]]
    race = json.loads((folder / "race/results.json").read_text())["race"]
    assert opf.report(folder / "race", out=tmp_path)["race"] == race


def test_a_bank_of_goals(data):
    """Its dot moves by a tenth of each action, so its costs are known."""
    bank = read_bank(data / "stored/v2/bank.npz")
    assert bank.goal == {
        "goal_offset": 4,
        "goal_radius": 0.1,
        "goal_entries": "0:2",
        "goal_distance": None,
    }
    places = bank.recording.episodes.obs[..., :2]
    to_go = places[bank.goals] - places[bank.starts]
    missed = to_go[:, None, None] - 0.1 * bank.sequences.cumsum(2)
    np.testing.assert_allclose(bank.costs, np.linalg.norm(missed, axis=-1), atol=1e-5)


def test_episodes_latents_banks_and_results(v1, best):
    recording = read_recording(v1 / "episodes.npz")
    assert (recording.task, recording.action_repeat, recording.policy) == (
        "cheetah-run",
        2,
        "random",
    )
    assert recording.episodes.pixels.shape == (4, 13, 8, 8, 3)
    results = json.loads((v1 / "sweep/results.json").read_text())
    then, now = values(results["checkpoints"][-1]), values(opf.score(latents=v1 / "latents.npz"))
    assert now == pytest.approx({name: then[name] for name in now}, rel=1e-3)
    assert read_bank(v1 / "bank.npz").digest == results["settings"]["bank"]["bank_digest"]
    assert (
        opf.stats(v1 / "sweep", "return")["spearman"]["full_f"]["ci"]
        == results["spearman"]["full_f"]["ci"]
    )


def test_later_and_damaged_folders_are_refused(v1, tmp_path):
    folder = shutil.copytree(v1 / "tdmpc2", tmp_path / "x")
    shutil.rmtree(folder / "params")
    with pytest.raises(opf.InputError, match="damaged"):
        read_weights(folder)
    (folder / "opf.json").write_text('{"format": 2}')
    with pytest.raises(opf.InputError, match="upgrade"):
        read_weights(folder)
    with pytest.raises(opf.InputError, match="already exists"):
        opf.convert(v1 / "tdmpc2", folder)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_write_leaves_the_old_file(tmp_path, error):
    (target := tmp_path / "results.json").write_text("old")
    with pytest.raises(type(error)), atomic(target) as scratch:
        scratch.write_text("ne")
        raise error
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("results.json", "old")
    ]


def test_a_full_disk_under_orbax_is_named(v1, tmp_path, monkeypatch):
    def full(*_):
        raise ValueError("RESOURCE_EXHAUSTED: Error writing in OCDBT database")

    monkeypatch.setattr("orbax.checkpoint.StandardCheckpointer.save", full)
    with pytest.raises(OSError, match="No space left"):
        opf.convert(v1 / "tdmpc2", tmp_path / "x")
    assert not list(tmp_path.iterdir())


def test_a_stored_sweep_is_reported_anew(v1, tmp_path):
    stored = json.loads((v1 / "sweep/results.json").read_text())
    again = opf.report(v1 / "sweep", out=tmp_path)
    assert key_paths(stored) <= key_paths(again)
    for before, after in zip(stored["checkpoints"], again["checkpoints"], strict=True):
        kept = before.keys() - {"shortlist", "diagnosis"}  # It has too few resamples for those.
        assert {key: after[key] for key in kept} == {key: before[key] for key in kept}
    assert (again["ranking"], again["regret"]) == (stored["ranking"], stored["regret"])
    assert (tmp_path / "regret.png").exists()
