"""Whatever a release made public keeps working. Never edit `tests/data/released`."""

import contextlib
import inspect
import json
import typing

import pytest

import opf_jax as opf
from tests import released, released_scores
from tests.helpers import messages, values

SURFACES = {
    path.stem: json.loads(path.read_text()) for path in released.DATA.glob("released/*.json")
}
SCORES = {
    path.stem: json.loads(path.read_text()) for path in released.DATA.glob("released/scores/*")
}

# At 188fb6a these keywords hid in `**options`, where its description cannot see them.
READING = {"task": None, "max_episodes": None, "seed": 0, "obs_keys": None}
READING |= {"action_alignment": None, "reward_alignment": None}
OPTIONS = READING | {"horizon": 5, "stride": 1, "protocol": "episode", "resamples": 1000}
OPTIONS |= {"controls": True, "probe": None, "discount": None, "chunk": 512, "precision": "float32"}
OPTIONS |= {"frameskip": None, "context": 1, "action_stats": None, "image_size": None}
OPTIONS |= {"encoder_heads": None, "predictor_heads": None}
BANK = {"policy": None, "planner": True, "proposal": None, "starts": 64, "candidates": 300}
BANK |= {"num_episodes": 16, "steps": 500, "pixels": None, "shadows": True}
SWEEP = {"returns": None, "plan_episodes": None, "bank": None, "array": None, "cluster": "slurm"}
SWEEP |= {"slurm": None, "metric": "shared_f"}


@pytest.fixture(params=sorted(SURFACES))
def surface(request):
    return SURFACES[request.param]


def test_names_and_signatures(surface):
    assert set(surface["names"]) <= set(opf.__all__)
    for name, before in surface["signatures"].items():
        now = released.parameters_of(getattr(opf, name))
        by_position = [parameter["name"] for parameter in before if parameter["positional"]]
        assert [x["name"] for x in now if x["positional"]][: len(by_position)] == by_position
        defaults = {parameter["name"]: parameter["default"] for parameter in now}
        for parameter in before:
            default = defaults.pop(parameter["name"])
            if parameter["name"] == "units":  # Leaving it out still means None, with a warning.
                assert default == "Ellipsis"
            elif parameter["name"] == "chunk":  # That is still what a CPU gets.
                assert default in ("512", "None")
            elif parameter["name"] == "steps":  # A whole episode is still so long in dm_control.
                assert default == "None"
            else:
                assert parameter["default"] in (None, default), (name, parameter)
        assert None not in defaults.values(), f"{name} has a new parameter without a default"


def test_the_command_line(surface):
    now = released.command_line()
    for command, options in surface["command_line"].items():
        for spelling, choices in options.items():
            assert set(choices) <= set(now[command][spelling])


def test_the_keys_of_results_and_files(tmp_path, simulator):
    now = released.outputs(tmp_path)
    for release, surface in SURFACES.items():
        for name, keys in surface["outputs"].items():
            assert sorted(set(keys) - set(now[name])) == [], (release, name)


def test_records_unpack_as_before():
    now = released.records()
    for release, surface in SURFACES.items():
        for name, fields in surface["records"].items():
            if name.startswith("scores."):
                assert set(fields) <= set(now[name]), release
            else:
                assert now[name] == fields, release


@pytest.mark.parametrize(
    ("name", "hidden"),
    [("score", OPTIONS), ("sweep", OPTIONS), ("compare", SWEEP), ("load_episodes", READING)],
)
def test_hidden_keywords_are_in_the_signature_with_their_defaults(name, hidden):
    parameters = inspect.signature(getattr(opf, name)).parameters
    hidden = hidden | {"chunk": None} if "chunk" in hidden else hidden
    assert {keyword: parameters[keyword].default for keyword in hidden} == hidden


def test_every_command_still_takes_every_option(best, data, short_episodes, tmp_path, no_figures):
    opf.load_model(best, **OPTIONS)
    compared = opf.compare(best, short_episodes, out=tmp_path, **OPTIONS | {"probe": "ridge"})
    assert values(compared["checkpoints"][0])["shared_f"] > 0
    for result in (
        opf.convert(best, tmp_path / "converted", **OPTIONS),
        opf.export(best, short_episodes, tmp_path / "latents.npz", **OPTIONS),
        opf.regret(best, bank=data / "stored/v1/bank.npz", **OPTIONS | BANK),
    ):
        assert not messages(result, "unused_option")


def test_no_signature_hides_keywords_and_returned_types_are_public():
    for name in set(opf.__all__) - {"InputError"}:
        function = getattr(opf, name)
        kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
        assert inspect.Parameter.VAR_KEYWORD not in kinds, name
        with contextlib.suppress(KeyError, AttributeError):
            returned = typing.get_type_hints(inspect.unwrap(function))["return"]
            if returned.__module__.startswith("opf_jax"):
                assert returned.__name__ in opf.__all__
    assert {"Estimate", "Status", "ProbeScores", "Regret", "RankInterval"} <= set(opf.__all__)


def assert_agrees(now, expected, tolerance):
    for path, value in expected.items():
        if "elite_regret" in path:  # Of this bank's four candidates, both releases gave a wrong 0.
            continue
        # A direction rests on a single small eigenvalue, which rounding moves more than their sum.
        allowed = 2e-3 if "/pc_" in path else tolerance
        if "effective_rank" in path:  # Each zero that rounds to above its floor adds 0.1%.
            allowed = 5e-3
        assert now[path] == pytest.approx(value, rel=allowed, abs=1e-7), path


@pytest.mark.parametrize("kind", released_scores.KINDS)
def test_each_kind_of_model_keeps_its_scores(kind, tmp_path):
    if kind == "Torch":
        pytest.importorskip("torch")
    now = released_scores.KINDS[kind](tmp_path)
    expected = SCORES["4d67d30"][kind]
    # These untrained models have directions that float32 barely resolves.
    tolerance = 2e-4 if kind in ("LeWM", "LeWM with context", "DreamerV3 on frames") else 1e-4
    assert_agrees(now, expected, tolerance)
    # The first release had narrower intervals, and ran its controls on every anchor.
    first = {
        path: x for path, x in SCORES["188fb6a"].get(kind, {}).items() if path.endswith("/value")
    }
    assert_agrees(now, first, tolerance)
