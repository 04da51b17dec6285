"""An option that has no effect is flagged, and one with an impossible value is refused."""

import json

import click
import jax
import pytest

import opf_jax
from opf_jax.cli import main
from tests.helpers import messages


@pytest.fixture
def latents(data):
    return data / "stored/v1/latents.npz"


def unused(result):
    return messages(result, "unused_option")


def test_latents_have_no_episodes_to_choose_and_no_model_to_set(latents):
    result = opf_jax.score(
        latents=latents, max_episodes=6, horizon=9, task="walker-walk", context=2
    )
    for option in ("--max-episodes", "--horizon", "--task", "--context"):
        assert option in unused(result)
    assert not unused(opf_jax.score(latents=latents, horizon=5))


@pytest.mark.parametrize(
    ("arguments", "option"),
    [
        (("--frameskip", 5), "--frameskip had no effect, because no checkpoint is a LeWM"),
        (("--num-episodes", 3), "--num-episodes had no effect"),
        (("--discount", 0.9), None),
    ],
)
def test_scoring(opf, best, short_episodes, arguments, option):
    result = json.loads(
        opf("score", best, "--episodes", short_episodes, "--json", *arguments).stdout
    )
    assert option in unused(result) if option else not unused(result)


def test_a_discount_needs_a_value_head_and_a_precision_an_accelerator(data):
    options = {"controls": False, "resamples": 0, "discount": 0.5, "precision": "tf32"}
    result = opf_jax.score(data / "lewm/a_hub", data / "lewm/episodes.h5", **options)
    assert "--discount" in unused(result)
    assert ("--precision" in unused(result)) == (jax.default_backend() == "cpu")


def test_a_sweep_without_an_array_job(opf, best, short_episodes, tmp_path, no_figures):
    arguments = ("--episodes", short_episodes, "--out", tmp_path, "--slurm", "time=5")
    text = opf("sweep", best, *arguments, "--cluster", "local").stdout
    assert "--cluster, --slurm had no effect" in text


def test_random_actions_and_no_frames(opf, tmp_path, simulator):
    arguments = ("--task", "cheetah-run", "--steps", 2, "--num-episodes", 1, "--json")
    arguments += ("--out", tmp_path / "x.npz")
    printed = opf("collect", *arguments, "--no-planner", "--noise", 1, "--no-shadows")
    for option in ("--no-planner", "--noise", "--no-shadows"):
        assert option in unused(json.loads(printed.stdout))
        assert option in printed.stderr


def test_the_options_of_other_commands(best, data, short_episodes, tmp_path):
    assert "--resamples" in unused(
        opf_jax.export(best, short_episodes, tmp_path / "z.npz", resamples=9)
    )
    assert "--horizon" in unused(opf_jax.convert(best, tmp_path / "converted", horizon=9))
    assert "--stride" in unused(opf_jax.regret(best, bank=data / "stored/v1/bank.npz", stride=2))
    with pytest.warns(UserWarning, match="--probe had no effect"):
        opf_jax.load_model(best, probe="ridge")


def test_impossible_values_and_typos(best, short_episodes, tmp_path):
    with pytest.raises(opf_jax.InputError, match="probe must be one of 'ridge', 'mlp'"):
        opf_jax.load_model(best, probe="nonsense")
    with pytest.raises(opf_jax.InputError, match="precision must be one of"):
        opf_jax.export(best, short_episodes, tmp_path / "z.npz", precision="fp16")
    with pytest.raises(TypeError, match=r"score\(\) got an unexpected keyword argument 'horizn'"):
        opf_jax.score(best, short_episodes, horizn=3)


def test_all_help_begins_with_a_capital_and_ends_with_a_stop():
    for command in main.commands.values():
        options = [x for x in command.params if isinstance(x, click.Option)]
        for text in [command.help, *(option.help.split("  [default")[0] for option in options)]:
            assert text[0].isupper()
            assert text.strip().endswith(".")
