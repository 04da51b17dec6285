"""The commands on the log folders of DreamerV3 and tdmpc2-jax."""

import json
import shutil

import numpy as np
import pytest

import opf_jax
from opf_jax.architectures.discovery import discover, locate, of_own_model
from opf_jax.architectures.steps import steps_of
from opf_jax.data.episodes import read_recording
from opf_jax.jobs import play
from opf_jax.jobs.models import Models
from opf_jax.options import Options
from tests.helpers import codes, messages, read_weights, values

STEPS = ["step_0", "step_2004", "step_8004", "step_20004", "step_39984"]
ADAPTER = """
import opf_jax as opf
model = opf.WorldModel(encode=lambda w, obs: obs["position"], step=lambda w, z, a: w["keep"] * z)
pattern = "mine*"
"""


@pytest.fixture(scope="module")
def cartpole(data):
    return data / "dreamerv3/cartpole"


def test_the_cartpole_sweep_is_as_expected_and_a_converted_save_scores_the_same(
    opf, cartpole, tmp_path, no_figures
):
    episodes = cartpole.with_name("cartpole_episodes.npz")
    options = ("--episodes", episodes, "--returns", cartpole / "scores.jsonl", "--out", tmp_path)
    results = json.loads(
        opf("sweep", cartpole, *options, "--control-anchors", "all", "--json").stdout
    )
    saves = json.loads(cartpole.with_name("expected.json").read_text())["checkpoints"].values()
    assert [row["name"] for row in results["checkpoints"]] == STEPS
    for found, expected in zip(results["checkpoints"], saves, strict=True):
        assert found["step"] == expected["step"]
        for name, value in expected["metrics"].items():
            assert values(found)[name] == (value and pytest.approx(value, rel=1e-3)), name
    assert results["checkpoints"][-1]["return"] == pytest.approx(823, rel=0.1)
    assert codes(results) == {"training_returns"}
    assert "probabilities in place of each sample" in (tmp_path / "report.html").read_text()

    converted = tmp_path / "step_39984"
    opf("convert", cartpole, converted)
    assert read_weights(converted).config == read_weights(cartpole).config
    moved_log = shutil.copy(cartpole / "scores.jsonl", tmp_path)  # It counts four frames a step.
    (again,) = opf_jax.sweep(
        converted, episodes, out=tmp_path / "again", returns=moved_log, control_anchors="all"
    )["checkpoints"]
    assert values(again) == values(results["checkpoints"][-1])
    assert again["return"] == pytest.approx(823, rel=0.1)


class TestFindingSaves:
    @pytest.fixture
    def runs(self, cartpole, tmp_path):
        for name in ("a", "b"):
            shutil.copytree(cartpole, tmp_path / name, ignore=shutil.ignore_patterns("replay"))
        return tmp_path

    def test_any_path_to_a_save_finds_it(self, cartpole):
        newest = max(cartpole.glob("ckpt/2*"))
        for path in (cartpole, cartpole / "ckpt", cartpole / "ckpt/latest", newest):
            assert locate(path) == locate(path, of_own_model(None)) == newest / "agent.pkl"
        assert list(discover(sorted(cartpole.glob("ckpt/*")))) == STEPS
        assert list(discover([cartpole], of_own_model(None))) == STEPS

    def test_several_runs_are_told_apart(self, runs):
        shutil.rmtree(max(runs.glob("b/ckpt/2*")))
        names = [f"a/{step}" for step in STEPS] + [f"b/{step}" for step in STEPS[:-1]]
        assert list(discover([runs])) == list(discover([runs / "b", runs / "a"])) == names
        with pytest.raises(opf_jax.InputError, match="2 runs"):
            locate(runs)

    def test_a_step_that_was_saved_twice_keeps_both(self, runs):
        first, second, *_ = sorted(runs.glob("a/ckpt/2*"))
        shutil.copy(first / "step.pkl", second)
        assert list(discover([runs / "a"]))[:2] == [
            f"step_0_{save.name}" for save in (first, second)
        ]

    def test_a_pickle_that_was_copied_alone_has_the_step_of_its_name(self, runs):
        copy = shutil.copy(locate(runs / "a"), runs / "a/agent_step_5k.pkl")
        assert steps_of(Models(Options()).many(copy)) == {"agent_step_5k.pkl": 5000}

    def test_saves_in_progress_are_skipped(self, data, runs):
        newest = max(runs.glob("a/ckpt/2*"))
        (newest / "done").unlink()
        assert list(discover([runs / "a"])) == STEPS[:-1]
        assert locate(runs / "a").parent == sorted(runs.glob("a/ckpt/2*"))[-2]
        with pytest.raises(opf_jax.InputError, match="not finished"):
            locate(newest)
        run = shutil.copytree(data / "tdmpc2_jax/cheetah", runs / "cheetah")
        (run / "checkpoint/4400").rename(run / "checkpoint/4400.orbax-checkpoint-tmp")
        assert list(discover([run])) == ["step_0", "step_2200"]
        assert opf_jax.load_episodes(run).length.sum() < 2300


def test_saves_are_found_and_read_beside_an_own_model(data, cartpole, tmp_path):
    np.savez(tmp_path / "mine.npz", keep=np.float32(0.9))
    (tmp_path / "adapter.py").write_text(ADAPTER)
    models = Models(Options(model=tmp_path / "adapter.py"))
    refs = models.many([tmp_path, cartpole], mixed=True)
    assert [ref.name for ref in refs] == [*(f"cartpole/{x}" for x in STEPS), "mine.npz"]
    recording = read_recording(data / "dreamerv3/cartpole_episodes.npz")
    loaded = [ref.load(recording).settings["architecture"] for ref in refs[-2:]]
    assert loaded == ["dreamerv3", "own"]


def test_a_run_is_swept_on_its_own_buffer(data, tmp_path, no_figures):
    run = shutil.copytree(data / "tdmpc2_jax/hopper", tmp_path / "run")
    (run / "checkpoint/1200.orbax-checkpoint-tmp").mkdir()
    opf_jax.convert(run, tmp_path / "converted")
    options = {"out": tmp_path / "out", "controls": False, "resamples": 0}
    results = opf_jax.sweep(run, **options)
    assert "training_data" in codes(results)
    assert messages(results, "skipped_files").endswith(": checkpoint/1200.orbax-checkpoint-tmp.")
    again = opf_jax.sweep(tmp_path / "converted", data / "tdmpc2_jax/hopper", **options)
    assert values(again["checkpoints"][0]) == values(results["checkpoints"][0])
    assert read_weights(tmp_path / "converted").config == read_weights(run).config


def test_a_run_is_exported_on_the_episodes_that_it_is_scored_on(opf, data, best, tmp_path):
    run, file = data / "tdmpc2_jax/hopper", tmp_path / "z.npz"
    assert "training_data" in codes(json.loads(opf("export", run, "--out", file, "--json").stdout))
    scored = opf_jax.score(run, controls=False, resamples=0)
    exported = opf_jax.score(latents=file, resamples=0)
    assert values(exported)["full_f"] == pytest.approx(values(scored)["full_f"], rel=1e-4)
    with pytest.raises(opf_jax.InputError, match="Give --episodes"):
        opf_jax.export(best, out=file)


def test_a_dreamer_agent_plays_at_its_own_repeat_and_has_regret(cartpole, tmp_path, simulator):
    played = opf_jax.collect(
        "cartpole-swingup", tmp_path / "x.npz", policy=cartpole, num_episodes=4
    )
    assert played["return"] == pytest.approx(823, rel=0.1)
    assert played["policy"] == "step_39984 (policy)"
    stored = np.load(tmp_path / "x.npz")
    assert (stored["action_repeat"], stored["action"].shape) == (4, (4, 250, 1))
    result = opf_jax.regret(cartpole, starts=8, candidates=20, steps=40, num_episodes=4)
    first, *_, last = (values(model) for model in result["models"])
    assert result["settings"]["task"] == "cartpole-swingup"
    assert last["rank_agreement"] > 0.5
    assert first["rank_agreement"] is None


def test_learning_the_task_takes_one_save_for_a_run_and_no_other_weights(
    cartpole, data, best, read, monkeypatch
):
    monkeypatch.setattr(play, "open_task", lambda name, _: name)
    converted = data / "stored/v1_since_0.4/tdmpc2_jax"

    def task_of(*paths):
        refs = Models(Options()).many(paths)
        return play.PlayEnv.of(refs, Options(), "to play", share_episodes=False).task

    assert (task_of(converted, best), read) == ("gym:Hopper-v4", [])
    assert (task_of(cartpole), read) == ("cartpole-swingup", ["agent.pkl"])


def test_another_action_repeat_is_flagged(cartpole, tmp_path, simulator):
    opf_jax.collect("cartpole-balance", tmp_path / "x.npz", num_episodes=2, steps=10)
    result = opf_jax.export(cartpole, tmp_path / "x.npz", tmp_path / "latents.npz")
    assert {"action_repeat_mismatch", "task_mismatch"} <= codes(result)
