import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import stats

import opf_jax
from opf_jax.architectures.discovery import discover
from opf_jax.jobs import cache
from opf_jax.jobs.play import PlayEnv
from tests.helpers import KILLED_AFTER, codes, compilations, edited, messages, save_torch, values

NASTY = "=1+1 <b onclick='x'>$\\frac{&\x1b[31m日本.pt"


@pytest.fixture
def folder(sample, tmp_path):
    (tmp_path / "models").mkdir()
    for step in (1000, 12000, 40000):
        shutil.copy(sample / f"models/step_{step}.pt", tmp_path / "models")
    return tmp_path / "models"


def test_the_demo(opf, tmp_path, request):
    text = opf("demo", "--out", tmp_path).stdout
    results, html = (
        json.loads((tmp_path / "results.json").read_text()),
        (tmp_path / "report.html").read_text(),
    )
    assert text.startswith("What to keep\n  Keep step_40000.pt.")
    assert "count as about 4 independent ones" in " ".join(text.split())
    assert "Device: " in text
    assert results["verdict"]["conclusive"]
    findings = {
        name: results["spearman"][name]["doubt"]
        for name in ("full_f", "bellman_residual", "reward_error", "regret")
    }
    assert list(findings.values()) == ["dependent", "dependent", "chance", "dependent"]
    assert {of_metric["finding"] for of_metric in results["spearman"].values()} == {"inconclusive"}
    assert len(results["verdict"]["sentences"]) == 5
    in_plain_view = re.sub("<details>.*?</details>", "", html, flags=re.DOTALL)
    for folded in ("kernel_divergence", "certified", "Bellman residual"):
        assert folded in html
        assert folded not in in_plain_view
    flagged = {row["name"]: codes(row) for row in results["checkpoints"] if row["flags"]}
    assert flagged == {"step_1000.pt": {"worse_than_mean"}}
    assert results["spearman"]["bellman_residual"]["return_lost"] == pytest.approx(
        {"top_1": 413.5, "top_3": 357}
    )
    figures = {
        "overview",
        "bellman",
        "horizon",
        "functionals",
        "episodes",
        "regret",
        "regret_horizon",
    }
    assert (
        {p.stem for p in tmp_path.glob("*.png")}
        == {p.stem for p in tmp_path.glob("*.pdf")}
        == figures
    )
    assert html.count("data:image/svg") == len(figures)
    assert "relative to these candidates" in html
    again = opf_jax.stats(tmp_path, "return")["spearman"]["full_f"]
    assert again == {key: results["spearman"]["full_f"][key] for key in again}
    assert (
        opf_jax.stats(tmp_path / "results.csv", "return")["spearman"]["full_f"]["value"]
        == again["value"]
    )
    request.getfixturevalue("no_figures")
    by_latent_mse = opf_jax.report(tmp_path, metric="latent_mse", out=tmp_path / "other")
    assert "usually below 5%" in results["verdict"]["certainty"][1]
    assert "latent_mse are often too narrow" in by_latent_mse["verdict"]["certainty"][1]


def test_failures_become_rows_and_names_stay_text(
    opf, folder, best, data, short_episodes, tmp_path
):
    (folder / "broken.pt").write_bytes(b"PK")
    edited(best, folder / "collapsed.pt", _encoder__state__1__weight=0)
    shutil.copy(data / "tdmpc2/single_old.pt", folder / NASTY)
    result = opf("sweep", folder, "--episodes", short_episodes, "--out", tmp_path / "out", code=1)
    results = json.loads((tmp_path / "out/results.json").read_text())
    rows = {row["name"]: row for row in results["checkpoints"]}
    assert "truncated" in rows["broken.pt"]["error"]
    assert (results["ranking"][0], results["ranking"][-2:]) == (
        "step_40000.pt",
        ["broken.pt", "collapsed.pt"],
    )
    assert values(rows["step_40000.pt"]) == values(opf_jax.score(best, short_episodes))
    assert "\x1b" not in result.output
    with (tmp_path / "out/results.csv").open(encoding="utf-8") as stream:
        assert next(csv.DictReader(stream))["name"] == f"'{NASTY}"
    parser, tags = HTMLParser(), set()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(html := (tmp_path / "out/report.html").read_text())
    assert "b" not in tags
    assert "&lt;b onclick" in html


def test_a_rerun_does_only_what_is_missing_or_changed(
    folder, sample, short_episodes, tmp_path, read, no_figures
):
    episodes = shutil.copy(short_episodes, tmp_path)

    def rerun(**options):
        read.clear()
        results = opf_jax.sweep(folder, episodes, out=tmp_path / "out", **options)
        return sorted(read), results

    everything, first = rerun()
    assert len(everything) == 3
    with compilations() as seen:
        assert rerun() == ([], first)
        again, results = rerun(chunk=100)
        assert (again, results["checkpoints"][0]["settings"]["chunk"]) == ([], 100)
        assert rerun(seed=1)[0] == everything
    assert not seen
    shutil.copy(sample / "models/step_5000.pt", folder / "step_1000.pt")
    shutil.copy(sample / "models/step_8000.pt", folder)
    assert rerun()[0] == ["step_1000.pt", "step_8000.pt"]
    for file in (tmp_path / "out/parts").iterdir():
        file.write_bytes(file.read_bytes()[:50])
    assert len(rerun()[0]) == 4
    arrays = dict(np.load(episodes))
    arrays["reward"][0, 0] += 1
    np.savez(episodes, **arrays)
    assert len(rerun()[0]) == 4


def test_changed_frames_and_configs_are_noticed(data, tmp_path, computed):
    model, arrays = (
        shutil.copytree(data / "lewm/a_hub", tmp_path / "lewm"),
        dict(np.load(data / "lewm/episodes.npz")),
    )

    def count():
        np.savez(tmp_path / "x.npz", **arrays)
        opf_jax.sweep(model, tmp_path / "x.npz", out=tmp_path / "out", controls=False)
        return len(computed)

    assert (count(), count()) == (1, 1)
    arrays["pixels"] = 255 - arrays["pixels"]
    assert count() == 2
    (model / "config.json").write_text((model / "config.json").read_text() + " ")
    assert count() == 3


def test_a_resumed_sweep_has_the_regret_of_its_own_task(
    data, sample, short_episodes, tmp_path, no_figures
):
    def sweep(task, out):
        model, bank = data / "tdmpc2/mt80_old.pt", data / "stored/v1/bank.npz"
        options = {"out": tmp_path / out, "task": task, "bank": bank, "controls": False}
        return opf_jax.sweep(model, short_episodes, **options)["checkpoints"][0]

    other, resumed = sweep("cheetah-jump", "same"), sweep("cheetah-run", "same")
    assert resumed == sweep("cheetah-run", "fresh")
    assert values(resumed)["mse"] != values(other)["mse"]
    assert ("task_mismatch" in codes(other), "task_mismatch" in codes(resumed)) == (True, False)


def test_a_resumed_sweep_names_the_files_of_this_run(
    folder, short_episodes, finished, tmp_path, read
):
    renamed = shutil.copy(short_episodes, tmp_path / "renamed.npz")
    results = opf_jax.sweep(folder, renamed, out=finished)
    assert not read
    assert results == opf_jax.sweep(folder, renamed, out=tmp_path / "fresh")


def test_a_discount_that_the_bank_cannot_follow_is_flagged(
    best, data, short_episodes, tmp_path, no_figures
):
    bank = data / "stored/v1/bank.npz"
    results = opf_jax.sweep(best, short_episodes, out=tmp_path, bank=bank, discount=0.5)
    assert "the discount 0.99" in messages(results, "discount_mismatch")


class TestTheSameResultAnyhow:
    COUNT = 8

    @pytest.fixture
    def run(self, best, short_episodes, tmp_path, read, no_figures):
        """Return a function that sweeps a folder, the same as a command, and its plain result."""
        (folder := tmp_path / "models").mkdir()
        for index in range(self.COUNT):
            changes = {"_dynamics__1__weight": 1 + index / 50, "_dynamics__0__bias": index / 8}
            edited(best, folder / f"epoch_{index}.pt", **changes)
        (folder / "epoch_99.pt").write_text("no checkpoint")

        def sweep(out, **options):
            read.clear()
            return opf_jax.sweep(folder, short_episodes, out=out, controls=False, **options)

        arguments = ["sweep", folder, "--episodes", short_episodes, "--no-controls", "--json"]
        return sweep, [*map(str, arguments), "--out"], sweep(tmp_path / "plain")

    def test_after_a_kill(self, run, tmp_path, read):
        sweep, arguments, plain = run
        code = KILLED_AFTER % 5
        killed = subprocess.run([sys.executable, "-c", code, *arguments, tmp_path / "out"])
        assert killed.returncode == -signal.SIGKILL
        assert sweep(tmp_path / "out") == plain
        assert len(set(read) - {"epoch_99.pt"}) == self.COUNT - 5

    def test_on_several_devices(self, run, tmp_path):
        _, arguments, plain = run
        code = """
import sys
from opf_jax.cli import main
from opf_jax.jobs import score
from opf_jax.render import page
import jax
page.save_figures = lambda *_: {}
scores_of = score.scores_of
def reporting(*arguments, **keywords):
    sys.stderr.write(f"ran on {jax.numpy.zeros(()).device.id}\\n")
    return scores_of(*arguments, **keywords)
score.scores_of = reporting
main(sys.argv[1:])
"""
        flags = os.environ["XLA_FLAGS"] + " --xla_force_host_platform_device_count=2"
        command = [sys.executable, "-c", code, *arguments, tmp_path / "out"]
        done = subprocess.run(
            command, env=os.environ | {"XLA_FLAGS": flags}, capture_output=True, text=True
        )
        assert set(re.findall(r"ran on (\d)", done.stderr)) == set("01")
        assert json.loads(done.stdout) == plain

    def test_as_an_array_job(self, run, tmp_path, read):
        sweep, _, plain = run
        assert sweep(tmp_path / "out", array=2, cluster="local") == plain
        assert not read


def test_the_data_can_be_inconclusive(best, short_episodes, tmp_path, computed):
    for name in "ab":
        weights = opf_jax.load_weights(best)
        weights["model._dynamics.0.bias"][0] += 1e-5 * ord(name)  # Copies would count once.
        save_torch(tmp_path / f"{name}.pt", weights)
    results = opf_jax.sweep(tmp_path / "*.pt", short_episodes, out=tmp_path / "out")
    assert sorted(results["shortlist"]) == ["a.pt", "b.pt"]
    assert results["verdict"]["sentences"][0].startswith("Inconclusive")
    results = opf_jax.sweep(
        tmp_path / "*.pt", short_episodes, out=tmp_path / "out", max_episodes=3, controls=False
    )
    assert (results["shortlist"], results["verdict"]["conclusive"]) == (None, False)


def test_returns_from_the_planner(folder, tmp_path, no_figures, short_cheetah, monkeypatch):
    options = {"out": tmp_path, "task": "cheetah-run", "plan_episodes": 2, "controls": False}
    options |= {"plan_candidates": 16, "plan_iterations": 1}
    results = opf_jax.sweep(folder, **options)
    played = opf_jax.load_episodes(tmp_path / "played.npz").reward.sum(1).reshape(3, 2)
    returns = [row["return"] for row in results["checkpoints"]]
    assert returns == pytest.approx(played.mean(1), rel=1e-5)
    errors = [row["return_error"] for row in results["checkpoints"]]
    assert errors == pytest.approx(stats.sem(played, axis=1), rel=1e-3)
    scores = [values(row)["full_f"] for row in results["checkpoints"]]
    rho = stats.spearmanr(scores, returns).statistic
    assert results["spearman"]["full_f"]["value"] == pytest.approx(rho)
    monkeypatch.setattr(PlayEnv, "record", None)
    assert opf_jax.sweep(folder, **options) == results


def test_a_full_disk_stops_the_sweep_with_its_cause(
    opf, folder, short_episodes, tmp_path, monkeypatch
):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache, "write_result", full)
    result = opf("sweep", folder, "--episodes", short_episodes, "--out", tmp_path / "out", code=2)
    assert "No space left" in result.stderr
    assert [file.name for file in (tmp_path / "out").iterdir()] == [".opf.lock"]


def test_discovery(data, tmp_path):
    for name in (
        "a/epoch_10.pt",
        "a/epoch_9.pt",
        "a/notes.txt",
        "a/.partial-1/x.pt",
        "b/epoch_9.pt",
        "b/c/x.ckpt",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    shutil.copytree(data / "stored/v1/tdmpc2", tmp_path / "b/flax")

    def names(*paths):
        return list(discover([tmp_path / path for path in paths]))

    assert names("a", "a/*.pt") == ["epoch_9.pt", "epoch_10.pt"]
    assert names("a", "b") == ["a/epoch_9.pt", "b/epoch_9.pt", "c/x.ckpt", "epoch_10.pt", "flax"]
    with pytest.raises(opf_jax.InputError, match="no checkpoint is there"):
        names("a", "typo")


def test_compare_architectures(opf, data, sample, tmp_path):
    models = [tmp_path / "seed_3.pt", tmp_path / "seed_4.pt", data / "lewm/a_hub"]
    shutil.copy(sample / "models/step_30000.pt", models[0])
    shutil.copy(sample / "models/step_40000.pt", models[1])
    arrays = {
        name: x[24:, 100 : 160 + (name == "obs")]
        for name, x in np.load(sample / "episodes.npz").items()
    }
    pixels = np.uint8(128 + 100 * np.tanh(arrays["obs"][..., :12])).reshape(8, 61, 2, 2, 3)
    np.savez(tmp_path / "x.npz", **arrays, pixels=pixels)
    text = opf(
        "compare",
        *models,
        "--episodes",
        tmp_path / "x.npz",
        "--group",
        "TD-MPC2=seed_*",
        "--out",
        tmp_path,
    ).stdout
    results = json.loads((tmp_path / "results.json").read_text())
    *seeds, lewm = rows = sorted(results["checkpoints"], key=lambda row: row["name"])
    shared = [values(row)["shared_f"] for row in seeds]
    group, (pair,) = results["comparison"]["groups"][0], results["comparison"]["ratios"]
    assert group["shared_f"] == pytest.approx(
        {"mean": np.mean(shared), "sd": np.std(shared, ddof=1)}, rel=1e-4
    )
    assert pair["ratio"]["value"] == pytest.approx(
        np.mean(shared) / values(lewm)["shared_f"], rel=1e-5
    )
    assert pair["disjoint"]
    assert group["full_f"]["mean"] == pytest.approx(np.mean([values(x)["full_f"] for x in seeds]))
    assert {"assumed_action_stats", "assumed_setting", "poor_probe"} <= codes(lewm)
    good = [
        name for name in lewm["probes"] if all(row["probes"][name]["r2"] >= 0.7 for row in rows)
    ]
    assert results["restricted_to"] == good
    for row in rows:
        expected = (
            np.sqrt(np.mean([row["probes"][name]["error"] ** 2 for name in good])) if good else None
        )
        assert values(row)["restricted_f"] == pytest.approx(expected, rel=1e-5)
    (restricted,) = results["comparison"]["restricted_ratios"]
    expected = (
        np.mean([values(row)["restricted_f"] for row in seeds]) / values(lewm)["restricted_f"]
    )
    assert restricted["ratio"]["value"] == pytest.approx(expected, rel=1e-5)
    assert "TD-MPC2 has" in text
    assert (tmp_path / "comparison.pdf").exists()


def test_the_papers_statistics(opf, data):
    arguments = (
        "stats",
        data / "paper_sweep.csv",
        "--against",
        "return",
        "--given",
        "reward_error",
    )
    result = json.loads(opf(*arguments, "--json").stdout)
    rho = {
        name: result["spearman"][name]["value"]
        for name in ("full_f", "reward_error", "bellman_residual")
    }
    assert list(rho.values()) == pytest.approx([-0.9, -0.3, -0.1])
    assert result["spearman"]["full_f"]["leave_one_out"] == pytest.approx(
        [-0.8, -1, -0.8, -1, -0.8]
    )
    assert result["spearman"]["full_f"]["ci"] is None
    assert result["partial"]["full_f"]["value"] == pytest.approx(-0.892, abs=5e-4)
    assert "-0.892" in opf(*arguments).stdout
    with_bellman = result["between_metrics"]["bellman_residual"]
    assert (with_bellman["full_f"], with_bellman["value_only_error"]) == pytest.approx((0.3, 1))


def test_pooling_controls_for_the_task(tmp_path):
    rows = [f"{task},{1e9 + 10 * task + i},{100 * task - i}" for task in range(3) for i in range(4)]
    (tmp_path / "x.csv").write_text("\n".join(["Task,Error,Return", *rows]))
    result = opf_jax.stats(tmp_path / "x.csv", "return", group="task")
    assert result["spearman"]["error"]["value"] > 0.7
    assert result["partial"]["error"]["value"] == pytest.approx(-1)
    (tmp_path / "x.csv").write_text("\n".join(["Task,Error,Return", *rows, "Mean,5,98"]))
    with pytest.raises(opf_jax.InputError, match=r"line 14.*summary"):
        opf_jax.stats(tmp_path / "x.csv", "return")


def test_a_sweep_in_which_everything_fails_is_refused(opf, short_episodes, tmp_path):
    (tmp_path / "step_1000.pt").touch()
    (tmp_path / "step_2000.pt").touch()
    result = opf("sweep", tmp_path, "--episodes", short_episodes, "--out", tmp_path / "out", code=2)
    assert "All 2 checkpoints failed" in result.stderr
    assert "the file is empty" in result.stderr


def test_stats_pools_one_sweep_for_each_task(opf, finished, tmp_path):
    returns = {"easy": 1000 + np.arange(8.0), "hard": np.float64([3, 1, 2, 5, 4, 8, 6, 7])}
    first = json.loads((finished / "results.json").read_text())
    names = [row["name"] for row in first["checkpoints"]]
    for task, means in returns.items():
        opf_jax.report(finished, out=tmp_path / task, returns=dict(zip(names, means, strict=True)))
    folders = [tmp_path / task for task in returns]
    result = json.loads(opf("stats", *folders, "--against", "return", "--json").stdout)
    errors = [values(row)["full_f"] for row in first["checkpoints"]] * 2
    ranks = stats.rankdata([errors, np.concatenate([*returns.values()])], axis=1).reshape(2, 2, 8)
    within = np.corrcoef((ranks - ranks.mean(2, keepdims=True)).reshape(2, 16))[0, 1]
    assert result["within_groups"]["full_f"]["value"] == pytest.approx(within)
    assert result["partial"]["full_f"]["value"] == pytest.approx(within, abs=1e-5)
    pooled = np.corrcoef(ranks.reshape(2, 16))[0, 1]
    assert result["spearman"]["full_f"]["value"] == pytest.approx(pooled, abs=1e-5)
    assert "within task" in opf("stats", *folders, "--against", "return").stdout
    assert (
        "given twice" in opf("stats", folders[0], folders[0], "--against", "return", code=2).output
    )
