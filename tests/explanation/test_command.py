"""`opf explain` as it is typed, and the worst moment on a sweep's page."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup

import opf_jax
from tests.explanation import planted
from tests.explanation.planted import MODELS, faults


@pytest.fixture(autouse=True)
def no_matplotlib(monkeypatch):
    monkeypatch.setattr("opf_jax.render.page.save_figures", lambda *_: {})


def report_in(folder):
    return BeautifulSoup((folder / "report.html").read_text(), "html.parser")


def test_the_findings_are_printed_and_the_page_stands_alone(opf, best, short_episodes, tmp_path):
    rival = best.with_name("step_1000.pt")
    arguments = ("explain", best, "--episodes", short_episodes, "--out", tmp_path)
    arguments += ("--task", "cheetah-run", "--against", rival)
    printed, result = opf(*arguments).stdout, json.loads(opf(*arguments, "--json").stdout)
    page = BeautifulSoup((tmp_path / "explain.html").read_text(), "html.parser")
    for sentence in (sentence for lines in result["findings"].values() for sentence in lines):
        assert sentence in " ".join(printed.split())
        assert sentence in page.text
    assert not page.select("script, link, img:not([src^='data:'])")
    assert len(page.select("svg g.against")) == 4 * 4 + 1
    labels = {row["name"]: row["label"] for row in result["observables"]}
    assert len(labels) == 18
    assert labels["velocity[0]"] == "velocity[0] (forward)"
    for key in ("observables", "moments"):
        errors = [row["error"] for row in result[key]]
        assert errors == sorted(errors, reverse=True)
    assert result["error"] < result["against"]["error"]


def test_episodes_keep_their_numbers_in_the_file_and_names_stay_text(tmp_path):
    obs, action, *_ = planted.episodes()
    obs[9, 50, 0] += 30
    key = "<script>alert(1)"
    np.savez(tmp_path / "episodes.npz", action=action, **{f"obs/{key}": obs})
    model = replace(MODELS["probe"], encode=lambda _, obs: obs[key], decode=lambda _, z: {key: z})
    options = {"model": model, "max_episodes": 10, "out": tmp_path}
    result = opf_jax.explain(faults(), tmp_path / "episodes.npz", **options)
    assert (result["moments"][0]["episode"], result["moments"][0]["step"]) == (9, 45)
    for html in ((tmp_path / "explain.html").read_text(), result._repr_html_()):
        page = BeautifulSoup(html, "html.parser")
        assert page.td.text.strip() == f"{key}[0]"
        assert result["findings"]["when"][0] in page.text
        assert not page.select("script")


def test_a_users_page_is_not_overwritten(opf, best, short_episodes, tmp_path):
    (tmp_path / "explain.html").write_text("mine")
    refused = opf("explain", best, "--episodes", short_episodes, "--out", tmp_path, code=2)
    assert "not overwritten" in refused.stderr
    assert (tmp_path / "explain.html").read_text() == "mine"
    assert "--episodes" in opf("explain", best, "--out", tmp_path / "other", code=2).stderr


def test_a_sweep_shows_the_worst_moment_and_a_command_that_finds_it_again(
    opf, best, short_episodes, tmp_path, read
):
    out, rival = tmp_path / "my results", best.with_name("step_1000.pt")
    arguments = ("sweep", best, rival, "--episodes", short_episodes, "--out", out, "--seed", 3)
    opf(*arguments)
    page = report_in(out)
    program, *command = shlex.split(page.pre.text)
    assert program == "opf"
    worst = json.loads(opf(*command, "--json").stdout)["moments"][0]
    assert f"step {worst['step']} of episode {worst['episode']}. {worst['sentence']}" in page.text
    assert len(page.select("svg g.imagined")) == 4

    read.clear()
    for again in (arguments, ("report", out)):
        opf(*again)
        assert report_in(out).select("svg") == page.select("svg")
    assert read == []
    opf(*arguments, "--horizon", 2)
    assert "After 2 steps" in report_in(out).text


def test_the_demo_explains_its_best_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("opf_jax.commands.demo.sweep", lambda *_, **__: {"best": "step_40000.pt"})
    opf_jax.demo(tmp_path)
    assert "The worst is velocity[8] (front foot)" in (tmp_path / "explain.html").read_text()


def test_a_failing_decode_costs_a_sweep_only_its_moment(tmp_path):
    def sweep(decode):
        weights = {"good": faults(gain=[1, 1, 0.5, 1]), "bad": faults(gain=[0, 0, 0, 0])}
        model = replace(MODELS["probe"], decode=decode)
        results = opf_jax.sweep(weights, planted.episodes(), model=model, out=tmp_path)
        assert results["best"] == "good"
        return report_in(tmp_path).text

    failed = sweep(lambda _, state: 1 / 0)
    assert "could not be drawn" in failed
    assert "ZeroDivisionError" in failed
    assert "opf.explain(checkpoint, episodes=..., model=..., out=" in failed
    assert "obs[2] is imagined as" in sweep(lambda _, state: state)
    assert "obs[0] is imagined as" in sweep(lambda _, state: state.at[0].add(5))


def test_a_fault_in_drawing_the_moment_leaves_the_page(best, short_episodes, tmp_path, monkeypatch):
    monkeypatch.setattr("opf_jax.render.explanation.line_chart", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="lacks the worst moment"):
        opf_jax.sweep(best, short_episodes, out=tmp_path)
    assert best.name in report_in(tmp_path).text
