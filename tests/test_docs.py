"""Each page's `python` and `sh` examples run in order, among the files that they name."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import opf_jax
from opf_jax import cli
from opf_jax.options import rows_of, spelled
from opf_jax.results.records.metrics import METRICS
from tests.helpers import codes, values

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def check_result(result, arguments, printed):
    """An example uses all its options, writes its output, and prints a plausible answer."""
    assert "unused_option" not in codes(result)
    if "--out" in arguments:
        assert Path(arguments[arguments.index("--out") + 1]).exists()
    if arguments[0] == "score":  # Each example scores the best bundled checkpoint.
        full_f = values(result)["full_f"]
        assert 0.1 < full_f < 0.6
        assert pytest.approx(full_f, abs=1e-3) in map(float, re.findall(r"\d\.\d+", printed))
    if arguments[0] == "sweep":
        ranking = [Path(name).stem for name in result["ranking"]]
        assert ranking.index("step_40000") < ranking.index("step_1000")
        assert result["best"] in printed


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda x: x.name)
def test_examples_run(
    page, opf, sample, best, short_episodes, tmp_path, monkeypatch, no_figures, simulator
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(sample / "models", "checkpoints")
    shutil.copy(sample / "returns.csv", ".")
    shutil.copy(best, "model.pt")
    shutil.copy(short_episodes, "episodes.npz")
    results, call = [], cli._call
    monkeypatch.setattr(cli, "_call", lambda *args: results.append(call(*args)) or results[-1])
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        for program, *arguments in map(shlex.split, code.splitlines() if language == "sh" else ()):
            assert program == "opf"
            printed = opf(*arguments).stdout
            check_result(results.pop(), arguments, printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_every_command_line_has_real_options(page):
    text = page.read_text().replace("\\\n", "")
    for name, rest in re.findall(r"(?:^|\$ |`)opf ([a-z]+)\b([^`\n]*)", text, re.MULTILINE):
        known = {spelling for option in cli.main.commands[name].params for spelling in option.opts}
        assert set(re.findall(r"--[a-z-]+", rest)) <= known | {"--help"}, rest


def test_the_list_of_options_agrees_with_the_table():
    text = (ROOT / "docs/commands.md").read_text()
    listed = re.findall(r"^\| `(--[a-z-]+).*?` \|(.*?)\|(.*?)\|", text, re.MULTILINE)
    defaults = {option: re.findall(r"[\w.-]+", default) for option, _, default in listed}
    documented = {
        (command, option)
        for option, commands, _ in listed
        for command in commands.replace("sweep", "sweep compare")
        .replace("sweep compare alone", "sweep")
        .replace("export", "export explain")
        .replace(",", " ")
        .split()
    }
    offered = set()
    for name, command in cli.main.commands.items():
        rows = rows_of(name)
        for keyword in rows.keys() & {parameter.name for parameter in command.params}:
            option, default = spelled([keyword]), rows[keyword].default
            offered.add((name, option))
            if default is not None and not isinstance(default, bool):
                assert str(default) in defaults[option], option
    assert documented == offered


def test_every_public_name_and_metric_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    names = [*opf_jax.__all__, *METRICS]
    assert [name for name in names if f"`{name}`" not in manual] == []
    assert all(callable(getattr(opf_jax, name)) for name in opf_jax.__all__)
