"""Each page's `python` and `sh` examples run in order, among the files that they name."""

import ast
import re
import shlex
import shutil
from pathlib import Path

import pytest

import opf_jax
from opf_jax.results.records.metrics import METRICS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda x: x.name)
def test_examples_run(
    page, opf, sample, best, short_episodes, tmp_path, monkeypatch, no_figures, simulator
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(sample / "models", "checkpoints")
    shutil.copy(sample / "returns.csv", ".")
    shutil.copy(best, "model.pt")
    shutil.copy(short_episodes, "episodes.npz")
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        for program, *arguments in map(shlex.split, code.splitlines() if language == "sh" else ()):
            assert program == "opf"
            assert opf(*arguments).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def flag_codes():
    """The code of every flag that the source makes. Only stored flags may have a computed one."""
    codes = set()
    for path in (ROOT / "opf_jax").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "Flag":
                code = ast.unparse(node.args[0])
                if code != "flag['code']":
                    codes.add(ast.literal_eval(code))
    return codes


def test_every_public_name_flag_and_metric_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    assert {"worse_than_mean", "shifted_rewards"} <= flag_codes()
    names = [*opf_jax.__all__, *flag_codes(), *METRICS]
    assert [name for name in names if f"`{name}`" not in manual] == []
    assert all(callable(getattr(opf_jax, name)) for name in opf_jax.__all__)
