"""The manual lists every flag, and each flag is raised by its cause and not without it."""

import ast
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import opf_jax as opf
from opf_jax.data.episodes import read_recording
from opf_jax.kernel.scores import Design
from opf_jax.results.across.conclude import Run, conclude
from opf_jax.results.records.checkpoint import CheckpointResult
from opf_jax.results.records.regret import Resampling, regret_on_bank
from opf_jax.results.records.summarise import summarise
from opf_jax.results.words.flags import Described
from tests.helpers import codes, messages

ROOT = Path(__file__).parents[2]
EPISODES = 16
STATUS = opf.Status(np.True_, np.True_, np.True_, np.True_, collapsed=np.False_)
PROBES = opf.ProbeScores(
    r2=np.array([0.9, 0.9]),
    strength=np.array([1.0, 1.0]),
    converged=np.True_,
    squared_errors={"": np.full((1, 2), 0.1)},
)


def test_the_manual_lists_each_flag_of_the_source_once_and_no_other():
    in_source = set()
    for path in (ROOT / "opf_jax").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "Flag":
                code = node.args[0]
                if not isinstance(code, ast.Subscript):  # A stored flag is read as flag["code"].
                    in_source.add(ast.literal_eval(code))
    section = (ROOT / "docs/report.md").read_text().partition("\n## Flags\n")[2]
    rows = re.findall(r"^\| (`.*?) \| (.+?) \| (.+?) \|$", section, re.MULTILINE)
    in_manual = [code for cell, _meaning, _advice in rows for code in re.findall(r"`(\w+)`", cell)]
    assert "worse_than_mean" in in_source
    assert sorted(in_manual) == sorted(in_source)


def scores_with(metrics=None, **changes):
    """The scores of a good model with two probes, which earn no flag unless they are changed."""
    values = {"full_f": 0.3, "persistence.full_f": 0.9, "logged_reward_error": 0.1}
    values |= metrics or {}
    design = Design(
        protocol="episode",
        horizon=5,
        probe="ridge",
        fit_anchors=400,
        evaluated_anchors=400,
        control_anchors=400,
        usable_episodes=2 * EPISODES,
        num_units=EPISODES,
    )
    scores = opf.Scores(
        metrics={name: opf.Estimate(np.float32(x), np.nan, np.nan) for name, x in values.items()},
        resampled={name: np.zeros(0, np.float32) for name in values},
        status=STATUS,
        functionals={"geometry": np.full(16, 0.3), "probes": np.full(2, 0.3)},
        curve={},
        episodes=np.arange(EPISODES) + 100,
        episode_errors={},
        episode_shares={"error": np.full(EPISODES, 1 / EPISODES)},
        alignment={},
        probes=PROBES,
        design=design,
    )
    return replace(scores, **changes)


def test_a_good_model_has_no_flag():
    assert opf.flags(scores_with()) == []


CAUSES = {
    "plan_mismatch": ({"status": STATUS._replace(matches_plan=False)}, "other lengths"),
    "no_better_than_persistence": ({"metrics": {"persistence.full_f": 0.3}}, "no change"),
    "non_finite_reward": ({"metrics": {"logged_reward_error": np.nan}}, "NaN"),
    "dominant_episode": (
        {"episode_shares": {"error": np.r_[0.04, 0.4, np.full(EPISODES - 2, 0.04)]}},
        "Episode 101 alone carries 40%",
    ),
    "constant_observable": (
        {"probes": PROBES._replace(squared_errors={"": np.array([[0.1, np.nan]])})},
        "probe: observables[1].",
    ),
    "flipped_reward": ({"reward_products": np.float32([1, -1, 1]) / 400}, "wrong sign"),
    "probe_not_converged": ({"probes": PROBES._replace(converged=np.False_)}, "still improving"),
}


@pytest.mark.parametrize("code", CAUSES)
def test_flags_on_one_model(code):
    changes, words = CAUSES[code]
    (flag,) = opf.flags(scores_with(**changes))
    assert flag.code == code
    assert words in flag.message


def test_a_penalty_at_the_end_of_its_grid_matters_only_for_a_poor_probe():
    at_edge = PROBES._replace(strength=np.float32([1e-3, 1e-3]))
    assert opf.flags(scores_with(probes=at_edge)) == []
    poor, edge = opf.flags(scores_with(probes=at_edge._replace(r2=np.array([0.5, 1]))))
    assert (poor.code, edge.code) == ("poor_probe", "probe_grid_edge")
    assert edge.message.endswith("for observables[0].")


def codes_of_a_sweep(architectures, metric="full_f", restricted_to=None):
    scored = summarise(scores_with({"shared_f": 0.3}), Described(observables=["x", "y"]))
    checkpoints = [
        CheckpointResult(name=str(number), scored=replace(scored, settings={"architecture": name}))
        for number, name in enumerate(architectures)
    ]
    run = Run(metric=metric, units=EPISODES, restricted_to=restricted_to, settings={})
    return [flag.code for flag in conclude(checkpoints, run).flags]


def test_only_shared_observables_rank_several_architectures():
    assert codes_of_a_sweep(["tdmpc2", "lewm"]) == ["mixed_architectures"]
    assert codes_of_a_sweep(["tdmpc2", "lewm"], metric="shared_f") == []
    assert codes_of_a_sweep(["lewm", "lewm"]) == []


def test_no_probe_is_good_in_every_model():
    assert codes_of_a_sweep(["lewm", "lewm"], restricted_to=[]) == ["no_restricted_f"]
    assert codes_of_a_sweep(["lewm", "lewm"], restricted_to=["x"]) == []


def test_a_model_that_gives_all_candidates_one_cost():
    true = np.tile(np.float32([3, 1, 2])[:, None], (4, 1, 1))
    found = regret_on_bank(true, np.zeros_like(true), Resampling.of(np.arange(4), 0, 0))
    assert [flag.code for flag in found.flags] == ["constant_costs"]
    assert found.metrics["regret"].value == 2


@pytest.mark.parametrize(
    ("table", "code", "words"),
    [
        ("name,return\nstep_100,1\nstep_200,2", None, ""),
        ("name,return\nstep_100,1", "missing_returns", "step_200"),
        ("name,return\nstep_100,1\nstep_200,2\nstep_300,3", "unmatched_returns", "'step_300'"),
        ("step,return\n100,1\n210,2", "inexact_steps", "210 for step_200"),
    ],
)
def test_returns_that_do_not_quite_match(tmp_path, no_figures, table, code, words):
    (tmp_path / "returns.csv").write_text(table)
    named = {"step_100": scores_with(), "step_200": scores_with({"full_f": 0.2})}
    results = opf.report(named, out=tmp_path / "out", returns=tmp_path / "returns.csv")
    assert codes(results) == {code} - {None}
    assert words in messages(results, code)


def test_a_users_file_with_a_figures_name(tmp_path, no_figures):
    (tmp_path / "overview.png").write_text("mine")
    results = opf.report({"step_100": scores_with()}, out=tmp_path)
    assert "overview.png" in messages(results, "kept_files")


def test_a_column_without_numbers(tmp_path):
    (tmp_path / "x.csv").write_text("name,error,size,return\na,3,small,1\nb,2,big,2\nc,1,big,3")
    assert "out: size." in messages(opf.stats(tmp_path / "x.csv", "return"), "ignored_columns")


@pytest.mark.parametrize(("first", "expected"), [(0, []), (-(2**63), ["suspect_rewards"])])
def test_rewards_from_a_recorder_with_a_known_fault(tmp_path, first, expected):
    obs, action = np.random.default_rng(0).normal(size=(2, 6, 2))
    reward = np.array([first, 1, 1] * 2)
    np.savez(
        tmp_path / "x.npz", obs=obs, action=action, reward=reward, ep_offset=[0, 3], ep_len=[3, 3]
    )
    assert [flag.code for flag in read_recording(tmp_path / "x.npz").flags] == expected


def test_options_for_a_bank_that_exists(data, best):
    result = opf.regret(best, bank=data / "stored/v1/bank.npz", starts=7)
    assert "--starts" in messages(result, "bank_reused")


def test_dreamerv3_names_its_latent_and_clips_actions(data, tmp_path):
    arrays = dict(np.load(data / "dreamerv3/cartpole_episodes.npz"))
    np.savez(tmp_path / "x.npz", **arrays | {"action": 3 * arrays["action"]})
    result = opf.score(data / "dreamerv3/cartpole", tmp_path / "x.npz")
    outside = np.mean(np.abs(3 * arrays["action"]) > 1)
    assert f"{outside:.0%} of" in messages(result, "clipped_actions")
    assert "latent_probabilities" in codes(result)


def test_frames_of_another_size(data):
    quick = {"controls": False, "resamples": 0}
    result = opf.score(data / "tdmpc2/rgb.pt", data / "stored/v1/episodes.npz", **quick)
    assert "8×8" in messages(result, "resized_frames")
