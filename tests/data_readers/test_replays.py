"""The replay of DreamerV3 and the buffer of tdmpc2-jax, as episodes and as returns."""

import json
import shutil

import numpy as np
import pytest

import opf_jax as opf
from opf_jax.data.episodes import read_recording
from opf_jax.data.returns.reading import read_returns
from opf_jax.data.returns.rows import Choices, ReturnsQuery


@pytest.mark.parametrize("name", ["cartpole", "pinpad", "options"])
def test_chains_are_followed(data, name):
    chains = json.loads((data / "dreamerv3/expected.json").read_text())["replay"][name]
    expected = [episode for chain in chains for episode in chain["episodes"]]
    recording = read_recording(data / "dreamerv3" / name)
    episodes = recording.episodes
    assert episodes.length.tolist() == [episode["steps"] for episode in expected]
    assert episodes.reward.sum(1) == pytest.approx([x["total_reward"] for x in expected], abs=1e-3)
    assert [flag.code for flag in recording.flags] == ["training_data"]


def test_rows_are_aligned_across_chunks_and_actions_are_clipped(data):
    run = data / "dreamerv3/cartpole"
    chain = json.loads((data / "dreamerv3/expected.json").read_text())["replay"]["cartpole"][0]
    chunks = [np.load(run / "replay" / name) for name in chain["chunks"]]
    rows = {key: np.concatenate([chunk[key] for chunk in chunks])[251:502] for key in chunks[0]}
    for path in (run, run / "replay", run / "replay/*.npz"):
        recording = read_recording(path)
        episodes = recording.episodes
        assert list(episodes.obs) == ["position", "velocity"]
        np.testing.assert_array_equal(episodes.obs["velocity"][1], rows["velocity"])
        np.testing.assert_array_equal(episodes.action[1], rows["action"][:-1].clip(-1, 1))
        np.testing.assert_array_equal(episodes.reward[1], rows["reward"][1:])
        assert (recording.task, recording.action_repeat) == ("cartpole-swingup", 4)
    assert np.abs(rows["action"]).max() > 1


def test_several_actions_are_told_from_the_observations(data):
    episodes = opf.load_episodes(data / "dreamerv3/options", flatten=False)
    assert sorted(episodes.action) == ["act_cont", "act_disc"]
    assert sorted(episodes.obs) == ["count", "float2d", "image", "int2d", "token", "vector"]


def test_grey_frames_stay_on_the_disk_and_a_chunk_in_progress_is_left_out(data, tmp_path):
    replay = shutil.copytree(data / "dreamerv3/pinpad/replay", tmp_path / "eval_replay")
    files = sorted(replay.iterdir())
    for file in files:
        arrays = dict(np.load(file))
        np.savez(file, **arrays | {"image": arrays["image"][..., :1]})
    files[-1].write_bytes(files[-1].read_bytes()[:999])
    recording = read_recording(tmp_path)
    assert recording.flat.obs is None
    frames = recording.episodes.pixels[0, np.arange(31)]
    np.testing.assert_array_equal(frames, np.load(files[0])["image"][:31])
    assert recording.episodes.length.sum() == 6 * 30 + 13 + 5 * 30 + 4
    assert [flag.code for flag in recording.flags] == ["unused_rows"]


@pytest.mark.parametrize("run", ["cheetah", "hopper"])
def test_rings_are_unrolled(data, run):
    recording = read_recording(data / "tdmpc2_jax" / run)
    expected = np.load(data / f"tdmpc2_jax/{run}_episodes.npz")
    for name in ("obs", "action", "reward", "length"):
        np.testing.assert_array_equal(getattr(recording.episodes, name), expected[name])
    assert recording.task == {"cheetah": "cheetah-run", "hopper": "gym:Hopper-v4"}[run]
    assert [flag.code for flag in recording.flags] == ["training_data"]


def test_a_part_filled_and_an_empty_buffer(data):
    steps, golden = data / "tdmpc2_jax/cheetah/checkpoint", np.load(data / "tdmpc2_jax/golden.npz")
    found = opf.load_episodes(steps / "2200/buffer_state").length
    np.testing.assert_array_equal(found, golden["cheetah/2200/length"])
    with pytest.raises(opf.InputError, match="buffer is empty"):
        opf.load_episodes(steps / "0")


class TestTrainingReturns:
    @pytest.fixture
    def saves(self, data, tmp_path):
        """Two runs, whose returns are the agent's step at which they ended, plus 0 and 0.5."""
        saves = []
        for run, extra in {"a": 0, "b": 0.5}.items():
            (tmp_path / run).mkdir()
            shutil.copy(data / "dreamerv3/cartpole/config.yaml", tmp_path / run)
            lines = [{"step": 4 * x, "episode/score": x + extra} for x in range(100, 9001, 10)]
            (tmp_path / run / "scores.jsonl").write_text("\n".join(map(json.dumps, lines)))
            for step in (2005, 8005, 50_000):
                saves.append(
                    ReturnsQuery(f"{run}/step_{step}", str(tmp_path / run / "agent.pkl"), step)
                )
        return saves

    def means(self, path, saves):
        reading = read_returns(path, saves, Choices())
        assert [flag.code for flag in reading.matches.flags] == ["training_returns"]
        return {name: np.mean(logged.values) for name, logged in reading.returns.items()}

    def test_the_log_counts_simulator_steps_and_serves_its_own_run(self, saves, tmp_path):
        of_a = {"a/step_2005": 2005, "a/step_8005": 8005}
        assert self.means(tmp_path / "a/scores.jsonl", saves) == of_a
        assert self.means(tmp_path, saves) == of_a | {"b/step_2005": 2005.5, "b/step_8005": 8005.5}
        with pytest.raises(opf.InputError, match="another run"):
            read_returns(tmp_path / "a/scores.jsonl", saves[3:], Choices())

    def test_a_moved_log_takes_the_repeat_from_the_saves(self, saves, tmp_path):
        moved = shutil.copy(tmp_path / "a/scores.jsonl", tmp_path)
        assert self.means(moved, saves[:3])["a/step_8005"] == 8005
        with pytest.raises(opf.InputError, match="are of several"):
            read_returns(moved, saves, Choices())

    def test_a_log_without_episodes_near_any_save_is_refused_for_that(self, saves, tmp_path):
        with pytest.raises(opf.InputError, match="no training episode in it ended near"):
            read_returns(tmp_path / "a/scores.jsonl", saves[2:3], Choices())

    @pytest.mark.parametrize("others", [[], [10**9]], ids=["alone", "beside a far step"])
    def test_the_parallel_script_is_named_and_the_advice_works(self, saves, tmp_path, others):
        name, run = "20260131T093000F123456", tmp_path / "a"
        saves = [ReturnsQuery(name, str(run / "ckpt/agent" / name / "agent.pkl"))]
        saves += [ReturnsQuery("other", str(run / "other.pkl"), step) for step in others]
        with pytest.raises(opf.InputError, match=f"--script parallel` hold no step.*{name}"):
            read_returns(run / "scores.jsonl", saves, Choices())
        (tmp_path / "table.csv").write_text(f"name,return\n{name},7")
        assert read_returns(tmp_path / "table.csv", saves, Choices()).returns[name].values == [7]
