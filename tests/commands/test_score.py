import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import opf_jax
from opf_jax.jobs import score
from tests.helpers import codes, compilations, edited, values


@pytest.mark.parametrize("protocol", ["paper", "episode"])
def test_the_trained_sweep_matches_the_authors_code(data, sample, tmp_path, protocol, no_figures):
    expected = json.loads((data / "cheetah_sweep/expected.json").read_text())
    options = {
        "returns": sample / "returns.csv",
        "protocol": protocol,
        "probe": "ridge",
        "resamples": 100,
        "control_anchors": "all",
    }
    if protocol == "paper":  # the controls and probes cost most of the time, and run once
        options |= {"controls": False, "probe": None}
        for of_checkpoint in expected.values():
            for name in ("logged_reward_error", "persistence.full_f", "shared_f"):
                del of_checkpoint["paper"][name]
    results = opf_jax.sweep(sample / "models", sample / "episodes.npz", out=tmp_path, **options)
    assert [row["name"] for row in results["checkpoints"]] == list(expected)
    for row in results["checkpoints"]:
        known = expected[row["name"]][protocol]
        assert {name: values(row)[name] for name in known} == pytest.approx(known, rel=1e-3)
        assert not {"shifted_actions", "shifted_rewards"} & codes(row)
    rho = {name: round(estimate["value"], 2) for name, estimate in results["spearman"].items()}
    assert (rho["full_f"], rho["bellman_residual"]) == (-0.98, 0.93)


def test_the_table_and_the_json(opf, best, short_episodes, sample):
    result = json.loads(opf("score", best, "--episodes", short_episodes, "--json").stdout)
    low, high = result["metrics"]["full_f"]["ci"]
    assert low < values(result)["full_f"] < high
    assert codes(result) == {"few_episodes"}
    assert list(result["functionals"]) == ["reward", "value", *(f"pc_{i}" for i in range(1, 17))]
    assert result["settings"]["checkpoint_digest"] != result["settings"]["episodes_digest"]
    with compilations() as seen:
        text = opf("score", sample / "models/step_1000.pt", "--episodes", short_episodes).stdout
    assert not seen
    assert "worse_than_mean: full_f is 1 or more" in text


def test_exported_latents_score_as_the_checkpoint_does(opf, best, short_episodes, tmp_path):
    opf("export", best, "--episodes", short_episodes, "--out", tmp_path / "z.npz")
    direct = opf_jax.score(best, short_episodes, probe="ridge")
    replayed = opf_jax.score(latents=tmp_path / "z.npz", probe="ridge")
    assert {"persistence.full_f", "shared_f", "bellman_residual"} < replayed["metrics"].keys()
    assert replayed["probes"].keys() == direct["probes"].keys()
    for name, estimate in replayed["metrics"].items():
        assert estimate["value"] == pytest.approx(values(direct)[name], rel=1e-3)
        assert (estimate["ci"] or []) == pytest.approx(
            direct["metrics"][name]["ci"] or [], rel=2e-3
        )


class TestLatents:
    @staticmethod
    def score(tmp_path, predicted, target, **more):
        np.savez(tmp_path / "z.npz", predicted=predicted, target=target, **more)
        return opf_jax.score(latents=tmp_path / "z.npz")

    @pytest.fixture
    def target(self):
        return np.random.default_rng(0).normal(size=(400, 24))

    def test_an_offset_is_not_centred_away(self, tmp_path, target):
        result = self.score(tmp_path, target + 3, target)
        assert values(result)["full_f"] > 2
        assert values(result)["latent_mse"] == pytest.approx(9)
        assert codes(result) == {"worse_than_mean", "paper_protocol"}

    def test_low_rank(self, tmp_path, target):
        target = target[:, :4] @ target[:4]
        noise = 1e-3 * target.std() * np.random.default_rng(1).normal(size=target.shape)
        result = self.score(tmp_path, target + noise, target)
        assert (result["directions"], "low_rank" in codes(result)) == (4, True)
        assert values(result)["full_f"] < 0.01

    def test_a_perfect_model(self, tmp_path, target):
        assert self.score(tmp_path, target, target)["metrics"]["full_f"] == {
            "value": 0,
            "ci": [0, 0],
        }

    def test_collapse_and_nan(self, tmp_path, target):
        assert "collapsed" in codes(
            result := self.score(tmp_path, 0 * target + 0.3, 0 * target + 0.3)
        )
        assert set(values(result).values()) == {None}
        assert "non_finite" in codes(
            self.score(tmp_path, np.where(target > 2.5, np.nan, target), target)
        )

    def test_a_dominant_episode_and_heads_without_a_start(self, tmp_path, target):
        episode = np.arange(400) // 10 + 100
        loud = np.random.default_rng(0).permutation(40)[-1] + 100
        error = np.where(episode == loud, 0.5, 0.01)[:, None]
        heads = {"value_target": target[:, 0], "value_predicted": target[:, 0]}
        result = self.score(
            tmp_path, target + error, target, episode=episode, start=-target, **heads
        )
        assert [f["message"][:11] for f in result["flags"]] == [f"Episode {loud}"]
        assert values(result)["persistence.full_f"] is None
        assert values(result)["persistence.geometry"] == pytest.approx(2, rel=0.05)

    def test_mismatched_arrays(self, tmp_path, target):
        with pytest.raises(opf_jax.InputError, match=r"predicted is float64 \(399, 24\)"):
            self.score(tmp_path, target[1:], target)
        with pytest.raises(opf_jax.InputError, match="both value_predicted and value_target"):
            self.score(tmp_path, target, target, value_target=target[:, 0])


@pytest.mark.parametrize(
    ("changes", "code", "missing"),
    [
        ({"_encoder__state__1__weight": 0}, "collapsed", "full_f"),
        ({"_dynamics__0__bias": np.nan}, "non_finite", "full_f"),
        ({"_Qs__params__2__weight": 0}, "constant_functional", "bellman_residual"),
    ],
)
def test_broken_weights_give_flags(best, short_episodes, tmp_path, changes, code, missing):
    result = opf_jax.score(edited(best, tmp_path / "x.pt", **changes), short_episodes)
    assert code in codes(result)
    assert result["metrics"][missing] == {"value": None, "ci": None}


@pytest.mark.parametrize("field", ["action", "reward"])
def test_data_shifted_by_a_row_are_noticed(best, short_episodes, tmp_path, field):
    arrays = dict(np.load(short_episodes))
    np.savez(tmp_path / "x.npz", **arrays | {field: np.roll(arrays[field], 1, axis=1)})
    flags = {
        flag["code"]: flag["message"] for flag in opf_jax.score(best, tmp_path / "x.npz")["flags"]
    }
    assert f"--{field}-alignment arriving" in flags[f"shifted_{field}s"]


def test_padding_is_harmless_and_a_files_own_task_is_checked(best, short_episodes, tmp_path):
    arrays = dict(np.load(short_episodes))
    padded = np.pad(arrays["obs"], [(0, 0), (0, 0), (0, 22)]).astype(float)
    np.savez(tmp_path / "x.npz", **arrays | {"obs": padded}, task="cheetah-jump", action_repeat=1)
    result = opf_jax.score(best, tmp_path / "x.npz", task="cheetah-run")
    assert values(result) == pytest.approx(values(opf_jax.score(best, short_episodes)), rel=1e-4)
    assert {"task_mismatch", "action_repeat_mismatch"} <= codes(result)


def test_other_tools_files_give_the_same_latents(data, tmp_path):
    def latents(checkpoint, episodes, **options):
        opf_jax.export(data / checkpoint, episodes, tmp_path / "z.npz", **options)
        return dict(np.load(tmp_path / "z.npz"))

    chunk = {name: x[[0, 2]] for name, x in np.load(data / "tdmpc2/chunk_mt80.npz").items()}
    np.savez(
        tmp_path / "own.npz",
        obs=chunk["obs"][..., :17],
        action=chunk["action"][:, 1:],
        reward=chunk["reward"][:, 1:],
    )
    ours, theirs = (
        latents("tdmpc2/mt80_old.pt", x, task="cheetah-run")
        for x in (tmp_path / "own.npz", data / "tdmpc2/chunk_mt80_td0_2.pt")
    )
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)

    known = np.load(data / "lewm/episodes_blosc.npz")
    obs, action, reward, pixels = (
        known[k].reshape(2, 21, *known[k].shape[1:])
        for k in ("observation", "action", "reward", "pixels")
    )
    np.savez(
        tmp_path / "own.npz", obs=obs, action=action[:, :-1], reward=reward[:, 1:], pixels=pixels
    )
    stats = data / "lewm/a_golden.npz"
    ours, theirs = (
        latents("lewm/a_hub", x, action_stats=stats)
        for x in (tmp_path / "own.npz", data / "lewm/episodes_blosc.h5")
    )
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


@pytest.mark.parametrize(("checkpoint", "context"), [("lewm/a_lightning", 3), ("tdmpc2/rgb.pt", 1)])
def test_streamed_frames_give_what_the_kernel_gives(data, checkpoint, context):
    file, options = data / "lewm/episodes.h5", {"controls": False, "resamples": 0}
    options |= {"protocol": "paper", "chunk": 20}
    model_options = {"action_stats": file, "context": context} if context > 1 else {}
    streamed = opf_jax.score(data / checkpoint, file, **options, **model_options)
    on_disk = opf_jax.load_episodes(file)
    model, params = opf_jax.load_model(data / checkpoint, **model_options)
    plan = opf_jax.make_plan(on_disk, **options)
    for episodes in (on_disk, jax.tree.map(np.asarray, on_disk)):
        found = opf_jax.evaluate(model, params, episodes, plan).metrics["latent_mse"].value
        assert values(streamed)["latent_mse"] == pytest.approx(float(found), rel=1e-4)
    with pytest.raises(opf_jax.InputError, match="on the disk cannot be read"):
        jax.jit(lambda params: opf_jax.evaluate(model, params, on_disk, plan))(params)


def test_a_task_alone_plays_its_own_episodes(best, short_cheetah):
    planning = {"plan_candidates": 16, "plan_iterations": 1}
    result = opf_jax.score(best, task="cheetah-run", num_episodes=2, controls=False, **planning)
    assert result["anchors"] == {"fit": 4, "evaluated": 4}
    assert {"own_episodes", "no_interval"} <= codes(result)


def test_bad_input_exits_2_with_its_cause(opf, data, best, short_episodes, tmp_path):
    (tmp_path / "cut.pt").write_bytes(best.read_bytes()[:100_000])
    (tmp_path / "pointer.pt").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"
    )
    arrays = dict(np.load(short_episodes))
    np.savez(tmp_path / "narrow.npz", **arrays | {"obs": arrays["obs"][..., 1:]})
    np.savez(tmp_path / "nan.npz", **arrays | {"reward": arrays["reward"] * np.nan})
    episodes = ("--episodes", short_episodes)
    for arguments, cause in (
        ((tmp_path / "none.pt", *episodes), "none.pt: no such file"),
        ((tmp_path / "cut.pt", *episodes), "truncated"),
        ((tmp_path / "pointer.pt", *episodes), "git lfs pull"),
        ((data / "tdmpc2/single_flat.pt", *episodes), "flat layout"),
        ((data / "tdmpc2/mt80_old.pt", *episodes), "--task: walker-stand, walker-walk"),
        ((data / "tdmpc2/mt80_old.pt", *episodes, "--task", "hopper-hop"), "width 17, but"),
        ((data / "lewm/a_hub", *episodes), "opf collect --pixels"),
        (
            (data / "lewm/a_hub", "--episodes", data / "lewm/episodes.h5", "--horizon", 3),
            "multiple of 5",
        ),
        ((best, "--episodes", tmp_path / "narrow.npz"), "obs has width 16"),
        ((best, "--episodes", tmp_path / "nan.npz"), "NaN"),
        (
            (best, *episodes, "--horizon", 41),
            "short.npz: The episodes are shorter than the horizon",
        ),
        ((best, *episodes, "--resamples", -1), "--resamples must be at least 0"),
        ((best,), "Give --episodes"),
    ):
        result = opf("score", *arguments, code=2)
        assert cause in result.stderr
        assert (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_running_out_of_memory_names_the_setting(opf, best, short_episodes, monkeypatch):
    monkeypatch.setattr(
        score, "scores_of", lambda *_, **__: jax.numpy.zeros(1 << 50).block_until_ready()
    )
    assert "Lower --chunk" in opf("score", best, "--episodes", short_episodes, code=2).stderr


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "opf_jax", "score", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--no-controls" in result.stdout
    assert "numpy" not in result.stderr
