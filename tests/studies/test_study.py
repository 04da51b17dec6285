"""`opf study` on tables: its figures, what it says of uneven data, and its files."""

import copy
import json
import pickle
import re
import shutil
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

import opf_jax
from opf_jax.studies.latex import as_latex, escaped
from tests.helpers import codes, messages

AWKWARD = ["_a & 100% $x^2$", "=[b] #1\\{~<script>", "TD(λ) Müller 世界"]


def table(methods=("a", "b", "c"), steps=(100,), levels=(0, 0.1, 5)):
    """Returns of three methods on five tasks with three seeds. The last method is far ahead."""
    index = pd.MultiIndex.from_product(
        [methods, list("vwxyz"), range(3), steps], names=["method", "task", "seed", "step"]
    )
    frame = index.to_frame(index=False)
    noise = np.random.default_rng(0).normal(size=len(frame))
    level = frame["method"].map(dict(zip(methods, levels, strict=True)))
    return frame.assign(**{"return": frame["step"] / 10 + level + noise})


def study(frame, **options):
    return opf_jax.study(frame, "return", resamples=1000, **options)


def by_name(result):
    return {method["name"]: method for method in result["methods"]}


def test_values_pairs_and_curves():
    frame = table(steps=(50, 100))
    result = study(frame)
    assert result["methods"][0]["name"] == "c"
    assert not result["flags"] and result["verdict"]["conclusive"]
    for name, method in by_name(result).items():
        early, last = (frame.query(f"method == {name!r} and step == {x}") for x in (50, 100))
        iqms = [stats.trim_mean(rows["return"], 0.25) for rows in (early, last)]
        assert method["iqm"]["value"] == pytest.approx(iqms[1])
        assert method["mean"]["value"] == pytest.approx(last["return"].mean())
        assert method["tasks"]["w"]["mean"]["value"] == pytest.approx(last["return"][3:6].mean())
        assert method["curve"]["value"] == pytest.approx(iqms)
        assert [method["curve"][end][1] for end in ("low", "high")] == method["iqm"]["ci"]
    assert [pair["differs"] for pair in result["pairs"]] == [True, True, False]
    assert result["pairs"][0]["probability_of_improvement"]["value"] == 1


def test_pairs_are_corrected_for_their_number():
    frame = table()
    among_three = study(frame)["pairs"][0]
    (alone,) = study(frame[frame["method"].isin(["c", among_three["worse"]])])["pairs"]
    assert among_three["p_value"] == pytest.approx(3 * alone["p_value"], abs=0)
    assert among_three["difference"]["ci"][0] < alone["difference"]["ci"][0]


def test_a_file_as_people_save_it_equals_the_frame(tmp_path):
    frame = table(steps=(50, 100))
    saved = frame.sample(frac=1, random_state=0).astype({"seed": float})
    saved.columns = ["Algorithm", "Env", "Seed", "Step", "Return"]
    saved.to_csv(tmp_path / "x.csv", sep=";", decimal=",", encoding="utf-8-sig", index=False)
    assert study(tmp_path / "x.csv") == study(frame) == study(frame.set_index(["method", "task"]))


@pytest.mark.parametrize(
    ("metric", "better", "best", "is_guessed"),
    [
        ("full_f", None, "a", False),
        ("rank_agreement", None, "c", False),
        ("val_loss", None, "a", True),
        ("speed", None, "c", True),
        ("fid_score", None, "a", True),
        ("time_to_success", None, "c", True),
        ("rollout/success_rate", None, "c", False),
        ("speed", "lower", "a", False),
    ],
)
def test_direction(metric, better, best, is_guessed):
    frame = table(levels=(0, 5, 10)).rename(columns={"return": metric})
    result = opf_jax.study(frame, metric, better=better, resamples=1000)
    assert result["methods"][0]["name"] == best
    assert result["pairs"][0]["probability_of_improvement"]["value"] == 1
    assert ("assumed_direction" in codes(result)) == is_guessed


def test_scales(tmp_path):
    frame = table()
    factor = frame["task"].map({"v": 1000}).fillna(1)
    wide = frame.assign(**{"return": frame["return"] * factor})
    assert "on v" in messages(study(wide), "different_scales")
    ends = pd.DataFrame({"task": list("vwxyz"), "low": 0, "high": [1000, 1, 1, 1, 1]})
    ends.to_csv(tmp_path / "ends.csv")
    scaled = study(wide, scale=tmp_path / "ends.csv")
    assert not scaled["flags"]
    assert scaled["methods"][0]["iqm"]["ci"] == pytest.approx(
        study(frame)["methods"][0]["iqm"]["ci"]
    )
    assert scaled["methods"][0]["tasks"]["v"]["mean"]["value"] > 10_000
    in_range = frame.groupby("task")["return"].transform(lambda x: (x - x.min()) / np.ptp(x))
    mean = study(wide, scale="range")["methods"][0]["mean"]["value"]
    assert mean == pytest.approx(in_range[frame["method"] == "c"].mean())
    with pytest.raises(opf_jax.InputError, match="the path of a table"):
        study(wide, scale=ends)
    ends[1:].to_csv(tmp_path / "ends.csv")
    with pytest.raises(opf_jax.InputError, match="one row for v"):
        study(wide, scale=tmp_path / "ends.csv")


def test_a_missing_cell_takes_its_task_from_every_method():
    frame = table()
    result = study(frame.query("not (method == 'a' and task == 'v')"))
    assert "a on v" in messages(result, "missing_cells")
    assert result["pairs"] == study(frame.query("task != 'v'"))["pairs"]
    assert "v" in by_name(result)["c"]["tasks"]


def test_a_task_with_fewer_seeds_weighs_the_same():
    frame = table().query("not (method == 'c' and task == 'v' and seed == 0)")
    result = study(frame)
    assert "from 2 (c on v) to 3" in messages(result, "unequal_seeds")
    by_task = frame.query("method == 'c'").groupby("task")["return"].mean()
    assert by_name(result)["c"]["mean"]["value"] == pytest.approx(by_task.mean())


def test_a_single_seed_leaves_no_interval():
    result = study(table().query("not (method == 'c' and task == 'v' and seed > 0)"))
    c = by_name(result)["c"]
    assert "c on v" in messages(result, "single_seed")
    assert [x["ci"] for x in (c["iqm"], c["mean"], c["tasks"]["v"]["mean"])] == [None] * 3
    assert c["tasks"]["w"]["mean"]["ci"] and by_name(result)["a"]["iqm"]["ci"]
    assert not any(pair["differs"] for pair in result["pairs"])
    assert not result["verdict"]["conclusive"]


def test_runs_that_diverge_stop_early_or_agree_are_named():
    frame = table(steps=(50, 100))
    frame.loc[1, "return"] = np.inf
    frame.loc[3, "return"] = np.nan
    frame.loc[frame.eval("method == 'b' and task == 'z'"), "return"] = 10.1
    result = study(frame)
    assert "seed 0 of a on v" in messages(result, "missing_runs")
    assert "seed 1 of a on v" in messages(result, "unequal_steps")
    assert "b on z" in messages(result, "no_spread")
    assert not result["verdict"]["conclusive"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.drop(columns="seed"), "no values in a column seed"),
        (lambda x: x.drop(columns="return"), "no values in a column return"),
        (lambda x: x.drop(columns="task"), "several values for seed 0"),
        (lambda x: x.assign(task=x["method"]).drop_duplicates(["task", "seed"]), "No task has"),
        (lambda x: x.replace({"b": None}), "line 15: its method is empty"),
        (lambda x: x.assign(**{"return": "high"}), "not a plain number"),
        (lambda x: x.assign(**{"return": np.nan}), "No run ends with a finite return"),
        (lambda x: pd.concat([x] * 3).assign(method=range(135)), "135 methods, above the limit"),
        (lambda x: x[:0], "no values"),
        (lambda x: x.to_dict(), "Give the folders"),
    ],
)
def test_refusals(change, cause):
    with pytest.raises(opf_jax.InputError, match=cause):
        study(change(table()))


def test_the_files_keep_names_as_text_and_spare_a_users_edits(opf, tmp_path):
    table(AWKWARD, steps=(50, 100)).to_csv(tmp_path / "x.csv")
    arguments = ["study", tmp_path / "x.csv", "--metric", "return", "--resamples", 1000]
    printed = opf(*arguments, "--out", tmp_path).stdout
    assert printed.startswith(f"{AWKWARD[2]} is better than") and "study.html" in printed
    result = json.loads((tmp_path / "study.json").read_text())
    assert result == json.loads(opf(*arguments, "--json").stdout)
    page = (tmp_path / "study.html").read_text()
    assert "<script>" not in page and page.count("<img") == len([*tmp_path.glob("*.pdf")]) == 4
    tidy = pd.read_csv(tmp_path / "study.csv")
    assert set(tidy["method"]) == {AWKWARD[0], f"'{AWKWARD[1]}", AWKWARD[2]}
    assert tidy["value"][0] == pytest.approx(result["methods"][0]["iqm"]["value"])
    latex = (tmp_path / "study.tex").read_text()
    assert r"TD($\lambda$) M\"{u}ller ShiJie" in latex and r"\_a \& 100\% \$x" in latex
    assert rf"{{IQM}} & \textbf{{{tidy['value'][0]:.1f}}}" in latex
    (tmp_path / "study.tex").write_text(latex + "% mine")
    assert "has been changed" in opf(*arguments, "--out", tmp_path, code=2).output


def test_latex_has_only_our_own_commands():
    text = "".join(map(chr, [*range(0x3100), *range(0x3100, 0x20000, 37)])) + "---"
    ours = (
        r"\\[#$%&_{}]|\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{\}|\$\\[a-z]+\$"
        r"|\\texttt\{\\char34\}|\\[`'^~\"rvc]\{[a-zA-Z]?\}|(?<=-)\{\}"
    )
    assert re.fullmatch(r"[^\\{}$&#^_%~]*", rest := re.sub(ours, "", escaped(text)))
    assert rest.isascii() and rest.isprintable()


def test_a_notebook_shows_a_verdict_and_a_table_of_the_same_dict(finished, data):
    result, sweep = study(table(AWKWARD)), opf_jax.report(finished)
    shown = result._repr_html_()
    assert "is better than" in shown and "<table>" in shown and "<script>" not in shown
    assert sweep["verdict"]["sentences"][0] in sweep._repr_html_()
    assert "<td>full_f" in opf_jax.score(latents=data / "stored/v1/latents.npz")._repr_html_()
    plain = json.loads(json.dumps(result))
    assert isinstance(result, dict) and result == plain and repr(result) == repr(dict(result))
    assert yaml.safe_load(yaml.safe_dump(result)) == jax.tree.map(lambda x: x, result) == plain
    assert type(pickle.loads(pickle.dumps(result))) is type(copy.deepcopy(result)) is dict


def on_one_task(**values):
    return pd.DataFrame(
        {"method": method, "seed": seed, "success": value}
        for method, of_seeds in values.items()
        for seed, value in enumerate(of_seeds)
    )


@pytest.mark.parametrize("seeds", [2, 3, 4, 5])
def test_seeds_that_all_agree_get_fishers_p_and_no_interval(seeds):
    result = opf_jax.study(on_one_task(a=[True] * seeds, b=[False] * seeds), "success")
    (pair,) = result["pairs"]
    assert pair["p_value"] == pytest.approx(stats.fisher_exact([[seeds, 0], [0, seeds]]).pvalue)
    assert pair["differs"] == (seeds > 3)
    assert pair["difference"] == result["methods"][0]["iqm"] == {"value": 1, "ci": None}


def test_a_success_rate_stays_between_0_and_1():
    result = opf_jax.study(on_one_task(a=[1, 1, 1, 1, 0], b=[0, 0, 1, 0, 1]), "success")
    assert [method["mean"]["ci"] for method in result["methods"]] == [[0, 1], [0, 1]]


def test_a_run_whose_values_stop_is_named_unless_it_logs_sparsely():
    frame = table(steps=(98, 99, 99.5, 100))
    frame.loc[3, "return"] = np.nan
    result = study(frame)
    assert "seed 0 of a on v" in messages(result, "missing_ends")
    assert not result["verdict"]["conclusive"]
    frame.loc[1, "return"] = np.nan
    assert not study(frame)["flags"]


def test_the_verdict_says_if_the_mean_prefers_another_method():
    frame = table()
    assert "By the mean" not in str(study(frame)["verdict"])
    frame.loc[frame.eval("method == 'a' and task == 'z'"), "return"] += 100
    first, second, *_ = study(frame)["verdict"]["sentences"]
    assert first.startswith("c is better") and "a is ahead" in second


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_a_large_table_fits_the_page(tmp_path):
    frame = pd.concat(
        table(AWKWARD).assign(task=lambda x, n=n: x["task"] + n) for n in "abcdefghijkl"
    )
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{graphicx}\begin{document}"
        + as_latex(study(frame))
        + r"\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"Overfull" not in log and b"too large" not in log


def test_the_command_line_does_not_import_yaml(tmp_path):
    on_one_task(a=[0, 1, 1]).to_csv(tmp_path / "x.csv")
    command = ["-X", "importtime", "-m", "opf_jax", "study", tmp_path / "x.csv", "--metric=success"]
    imports = subprocess.run([sys.executable, *command], capture_output=True, check=True).stderr
    assert b" pandas" in imports and b" yaml" not in imports
