"""The statistics by which `benchmarks.tracking` judges a score, and a tiny run of it."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from benchmarks.processes import ROOT
from benchmarks.tracking import judging


def test_spearman_matches_scipy_with_ties_and_ranks_missing_scores_last():
    rng = np.random.default_rng(0)
    scores, returns = rng.integers(6, size=(2, 30)).astype(float)
    expected = stats.spearmanr(scores, returns).statistic
    assert judging.spearman(scores, returns) == pytest.approx(expected)
    assert judging.spearman(np.where(scores, scores, np.nan), returns) == pytest.approx(expected)


def test_the_interval_of_a_paired_difference_matches_scipy():
    rng = np.random.default_rng(0)
    returns, shared, own = rng.normal(size=(3, 60))
    first, second = returns + shared, returns + shared + 0.5 * own

    def difference(first, second, returns, axis):
        x, y, z = (stats.rankdata(column, axis=axis) for column in (first, second, returns))
        return stats.pearsonr(x, z, axis=axis)[0] - stats.pearsonr(y, z, axis=axis)[0]

    expected = stats.bootstrap(
        (first, second, returns), difference, paired=True, method="percentile", random_state=1
    )
    rhos = judging.resampled_spearman({"first": first, "second": second}, returns, seed=0)
    found = judging.with_interval(rhos["first"] - rhos["second"])
    assert found["value"] == pytest.approx(difference(first, second, returns, 0))
    assert found["ci"] == pytest.approx(expected.confidence_interval, abs=0.01)


def test_the_top_tenth_is_the_mean_over_all_ways_to_break_ties():
    returns = np.random.default_rng(0).normal(size=30)
    scores = np.array([np.nan, 3.0] + [2.0] * 5 + [1.0] * 23)
    picks = [returns[[1, *tied]] for tied in itertools.combinations(range(2, 7), 2)]
    assert judging.top_tenth(scores, returns) == pytest.approx(np.mean(picks))


def test_the_ceiling_is_what_the_true_returns_reach_whatever_the_luck_of_the_starts():
    rng = np.random.default_rng(0)
    true = rng.normal(size=400)
    returns = true[:, None] + 10 * rng.normal(size=16) + 3 * rng.normal(size=(400, 16))
    reached = stats.spearmanr(true, returns.mean(1)).statistic
    assert judging.ceiling(returns) == pytest.approx(reached, abs=0.04)


@pytest.mark.example
def test_a_smoke_run_resumes_to_the_same_results(tmp_path):
    def run(out):
        command = [sys.executable, "-m", "benchmarks.tracking", tmp_path, "--smoke"]
        subprocess.run([*command, "--tasks", "CartPole", "--out", out], cwd=ROOT, check=True)
        return json.loads(out.read_text())

    first = run(tmp_path / "first.json")
    for stage in ("models", "played"):
        min(tmp_path.glob(f"*/{stage}/*.npz")).unlink()
    assert run(tmp_path / "second.json") == first
    task = first["tasks"]["CartPole"]
    columns = task["checkpoints"]
    expected = -stats.spearmanr(columns["full_f"], columns["return"]).statistic
    assert task["spearman"]["full_f"]["value"] == pytest.approx(expected)
