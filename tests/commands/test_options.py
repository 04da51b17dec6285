"""The command line, the Python commands and the stub for editors all follow the table."""

import inspect
import pickle
import re

import numpy as np
import pytest

import opf_jax
from opf_jax import cli
from opf_jax.options import Options, rows_of, spelled, table
from opf_jax.signatures import command
from tests import write_stub


@command
def sweep(paths, episodes=None, *, out, options):
    return options


@pytest.fixture
def keywords_from(opf, monkeypatch):
    """Parse a command line, and return the keywords that its Python function would get."""

    def parse(*arguments):
        calls = []
        monkeypatch.setattr(cli, "_run", lambda name, as_json, **keywords: calls.append(keywords))
        opf(*arguments)
        return {name: value for name, value in calls[0].items() if value is not None}

    return parse


def test_the_stub_is_current():
    assert write_stub.STUB.read_text() == write_stub.stub(), "Run `python -m tests.write_stub`."


@pytest.mark.parametrize("function", write_stub.commands(), ids=lambda function: function.__name__)
def test_signatures_and_docstrings_have_every_option(function):
    parameters = inspect.signature(function).parameters
    for name, row in rows_of(function.__name__).items():
        assert re.search(rf"^    (\w+, )?{name}: ", function.__doc__, re.MULTILINE)
        if not row.is_required:
            assert parameters[name].default == row.default


@pytest.mark.parametrize("name", ["make_plan", "evaluate_rollouts", "load_episodes"])
def test_functions_share_the_defaults_of_commands(name):
    parameters = inspect.signature(getattr(opf_jax, name)).parameters
    # In a training loop, no checkpoint or task could supply the discount.
    shared = [key for key, row in table().items() if row.purpose and key in parameters]
    shared = [key for key in shared if key != "discount"]
    assert len(shared) > 5
    assert Options().settings(*shared) == {key: parameters[key].default for key in shared}


def test_defaults_differ_by_command():
    counts = {name: Options.of(name).num_episodes for name in ("score", "regret", "collect")}
    assert counts == {"score": 8, "regret": 16, "collect": 20}
    assert Options.of("compare", probe="ridge").changed("probe", "metric") == []
    assert Options.of("sweep", probe="ridge").changed("probe", "metric") == ["probe"]
    assert Options.of("regret", horizon=None).passed == set()
    assert Options.of("regret", horizon=5).passed == {"horizon"}
    assert Options.of("regret", policy=np.zeros(3)).changed("policy", "starts") == ["policy"]


def test_options_are_flat_and_survive_pickling():
    options = sweep("run", "episodes.npz", out="out", frameskip=5, plan_horizon=2)
    copy = pickle.loads(pickle.dumps(options))
    assert copy == options
    assert (copy.episodes, copy.out, copy.plan_horizon) == ("episodes.npz", "out", 2)
    assert (copy.frameskip, copy.context, copy.weights) == (5, 1, None)


def test_group_has_two_keywords():
    patterns = {"mine": "seed_*"}
    assert sweep("run", out="out", group=patterns).groups == patterns
    assert sweep("run", out="out", groups=patterns).groups == patterns
    with pytest.raises(opf_jax.InputError, match="give only one"):
        sweep("run", out="out", group=patterns, groups=patterns)


def test_messages_spell_options_as_the_command_line():
    keywords = ["curve", "groups", "max_episodes", "screen"]
    assert spelled(keywords) == "--no-curve, --group, --max-episodes, --screen"


def test_the_command_line_passes_only_what_is_given(keywords_from):
    assert keywords_from("sweep", "run", "--out", "out") == {"paths": ("run",), "out": "out"}
    line = (
        "sweep run --out out --no-curve --screen --steps 9 --discount .5 --obs-keys a,b "
        "--resets 60 --control-anchors all --group a=x --group a=y "
        "--slurm time=5 --slurm setup=one --slurm setup=two --slurm cpus-per-task=2"
    )
    assert keywords_from(*line.split()) == {
        "paths": ("run",),
        "out": "out",
        "curve": False,
        "screen": True,
        "steps": 9,
        "discount": 0.5,
        "obs_keys": ["a", "b"],
        "resets": 60,
        "control_anchors": "all",
        "groups": {"a": ["x", "y"]},
        "slurm": {"time": 5, "setup": "one\ntwo", "cpus_per_task": 2},
    }


def test_a_pair_without_its_value_is_refused(opf):
    assert "write NAME=PATTERN" in opf("sweep", "run", "--out", "x", "--group", "a", code=2).output


def test_help_begins_with_the_usual_options(opf):
    _, _, usual, *others = opf("sweep", "--help").output.split("\n\n")
    names = re.findall(r"^  (--\S+)", usual, re.MULTILINE)
    assert names == ["--episodes", "--out", "--returns", "--model", "--task"]
    assert "Scoring" in [section.split(":")[0] for section in others]
