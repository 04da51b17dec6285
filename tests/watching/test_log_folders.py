"""Watching the log folders of training codebases, which keep only their last save."""

import json
import os
import shutil
from pathlib import Path

import pytest

import opf_jax
from opf_jax.data.episodes import read_recording
from opf_jax.jobs.fixed_episodes import EPISODES, fix_episodes, scoring_on_fixed
from opf_jax.options import Options
from opf_jax.watching.logs import logged_step
from opf_jax.watching.lookout import Sighting
from tests.helpers import codes
from tests.watching.helpers import contents, curve, kept, scores

QUICK = {"controls": False, "resamples": 0}


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_dreamer_run_gives_the_scores_of_a_sweep_of_all_its_saves(follow, data, capsys):
    cartpole = data / "dreamerv3/cartpole"
    first, *later = sorted(cartpole.glob("ckpt/2*"))

    def training():
        shutil.copytree(first, f"run/ckpt/{first.name}")
        shutil.copy(cartpole / "config.yaml", "run")
        yield
        assert "no replay so far" in capsys.readouterr().out
        shutil.copytree(cartpole / "replay", "run/replay")
        yield
        shutil.rmtree("run/replay")
        for before, save in zip([first, *later], later, strict=False):
            shutil.copytree(save, f"run/ckpt/{save.name}", ignore=shutil.ignore_patterns("done"))
            if save == later[0]:
                yield
                assert kept() == ["step_0"]
            Path("run/ckpt", save.name, "done").touch()
            shutil.rmtree(f"run/ckpt/{before.name}")
            yield
        shutil.copy(cartpole / "scores.jsonl", "run")
        written = contents("run")
        yield
        assert contents("run") == written

    results = follow("run", training(), keep=2, **QUICK)
    swept = opf_jax.sweep(cartpole, out="swept", returns=cartpole, **QUICK)
    assert scores(results) == scores(swept)
    assert codes(results) == codes(swept) >= {"training_data", "training_returns"}
    for row, of_sweep in zip(results["checkpoints"], swept["checkpoints"], strict=True):
        assert (row["step"], row["return"]) == (of_sweep["step"], of_sweep["return"])
    assert [step for step, _ in curve()] == [0, 2004, 8004, 20004, 39984]
    again = opf_jax.sweep("out/kept", out="again", **QUICK)
    assert scores(again) == {name: scores(swept)[name] for name in swept["ranking"][:2]}
    assert "training_data" in codes(again)


def test_a_tdmpc2_jax_save_is_kept_without_its_buffer(follow, data):
    run = data / "tdmpc2_jax/hopper"
    results = follow(run, **QUICK)
    assert scores(results) == scores(opf_jax.sweep(run, out="swept", **QUICK))
    assert scores(results) == scores(opf_jax.sweep("out/kept", out="again", **QUICK))
    assert not list(Path("out").rglob("buffer_state"))


def log(*rows):
    with Path("run/metrics.jsonl").open("a") as stream:
        stream.writelines(json.dumps(row) + "\n" for row in rows)


def test_a_dreamerv3_torch_run_needs_no_option(follow, data):
    def training():
        Path("run/latest.pt").write_bytes(weights)
        log({"step": 1200}, {"step": 1200, "eval_return": 4}, {"step": 1400, "train_return": 9})
        os.utime("run/latest.pt", (1, 1))  # The log is the newer, however coarse the clock.
        yield

    walker = data / "dreamerv3_torch/walker"
    weights = (walker / "latest.pt").read_bytes()
    for episodes in ("train_eps", "eval_eps"):
        shutil.copytree(walker / episodes, Path("run", episodes))
    log({"step": 400}, {"step": 400, "eval_return": 3})
    results = follow("run", training(), out=None, **QUICK)
    assert [(row["step"], row["return"]) for row in results["checkpoints"]] == [(1200, 4)]
    swept = opf_jax.sweep(walker, out="swept", **QUICK)
    assert scores(results) == {"step_1200": scores(swept)["latest.pt"]}
    assert contents("opf-watch/run/kept") == {"step_1200/latest.pt": weights}


@pytest.mark.parametrize(
    ("has_openings", "last", "log_is_newer", "is_new", "step"),
    [
        (True, 950, True, False, 800),  # Training has gone on since the save.
        (True, 1200, True, False, 1200),  # The run has finished, and its folder was copied.
        (True, 1150, False, False, 1150),
        (False, 950, True, True, 950),
        (False, 950, True, False, None),
        (False, 950, False, False, 950),
    ],
)
def test_the_logs_step(has_openings, last, log_is_newer, is_new, step):
    os.mkdir("run")
    for opening in (400, 800):
        log(*[{"step": opening}] * has_openings, {"step": opening, "eval_return": 1})
    log({"step": last, "train_return": 2})
    with Path("run/metrics.jsonl").open("a") as stream:
        stream.write('{"step": 9')
    save = Path("run/latest.pt")
    save.touch()
    os.utime(save if log_is_newer else "run/metrics.jsonl", (1, 1))
    sighting = Sighting(save, save.name, "", is_new=is_new, is_replacement=False, seen_at=0)
    assert logged_step(sighting, Path("run/metrics.jsonl")) == step


@pytest.mark.parametrize("source", ["dreamerv3/pinpad", "dreamerv3/options", "lewm/episodes.h5"])
def test_fixed_episodes_are_those_that_were_read(data, source):
    read = read_recording(data / source)
    fix_episodes(Path(EPISODES), read)
    fixed = scoring_on_fixed(Path(EPISODES), Options(horizon=1)).recording
    for name in ("digest", "frames_digest", "structure", "task", "action_repeat"):
        assert getattr(fixed, name) == getattr(read, name)
    assert set(read.flags) <= set(fixed.flags)
