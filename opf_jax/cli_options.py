"""The options of the command line.

An option that is not given is not passed on, so each default lives with the Python function.
"""

from collections.abc import Callable
from typing import Any, get_args

import click
from click import Choice

from opf_jax.architectures.registry import architecture_options
from opf_jax.data.selection import Alignment
from opf_jax.errors import as_option
from opf_jax.jobs.options import LEADERS, Options
from opf_jax.kernel.choices import GENERAL_PLANNER, Precision, ProbeKind, Protocol

Decorator = Callable[[Any], Any]


def option(*names: str, help: str, usual: object = None, **details: Any) -> Decorator:
    """Declare an option. `usual` is the default that `--help` shows."""
    text = help if usual is None else f"{help}  [default: {usual}]"
    return click.option(*names, help=text, **details)


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _switch_off(name: str, help: str) -> Decorator:
    """Declare `--no-NAME`, which passes NAME=False."""
    return option(f"--no-{name}", name, flag_value=False, default=None, help=help)


def _pairs(parameter: click.Parameter, values: tuple[str, ...]) -> list[tuple[str, str]]:
    pairs = []
    for text in values:
        key, _, value = text.partition("=")
        if not key or not value:
            raise click.BadParameter(f"write {parameter.metavar}.")
        pairs.append((key, value))
    return pairs


def _groups(_: Any, parameter: click.Parameter, values: tuple[str, ...]) -> Any:
    patterns: dict[str, list[str]] = {}
    for name, pattern in _pairs(parameter, values):
        patterns.setdefault(name, []).append(pattern)
    return patterns or None


def _slurm_parameters(_: Any, parameter: click.Parameter, values: tuple[str, ...]) -> Any:
    parameters: dict[str, int | str] = {}
    for key, value in _pairs(parameter, values):
        name = key.replace("-", "_")
        if name in parameters and name in ("setup", "teardown"):
            value = f"{parameters[name]}\n{value}"
        parameters[name] = int(value) if value.isdecimal() else value
    return parameters or None


def _keys(_: Any, __: click.Parameter, value: str | None) -> list[str] | None:
    return [key.strip() for key in value.split(",")] if value else None


def _number_or_word(_: Any, __: click.Parameter, value: str | None) -> int | str | None:
    return int(value) if value and value.isdecimal() else value


def of_architectures(*, only_stored: bool = False) -> Decorator:
    """Declare the options that the architectures have of their own."""
    declared = [
        option(
            as_option(own.name),
            type=int if own.is_number else str,
            metavar="FILE" if own.is_file else None,
            help=own.meaning,
            usual=own.default,
        )
        for own in architecture_options().values()
        if own.is_stored or not only_stored
    ]
    return together(*declared)


JSON = option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
SEED = option("--seed", type=int, help="Fix all that is random.", usual=Options.seed)
RESAMPLES = option(
    "--resamples",
    type=int,
    help="Draw this many bootstrap resamples for the intervals.",
    usual=Options.resamples,
)
PRECISION = option(
    "--precision",
    type=Choice(get_args(Precision)),
    help="Multiply in this precision inside the networks, where the device can.",
    usual=Options.precision,
)
ACTING = together(
    _switch_off("planner", "Act by the checkpoint's policy, which is far faster than planning."),
    option(
        "--plan-horizon",
        type=int,
        help="Let the planner look this many steps ahead.",
        usual=f"{GENERAL_PLANNER.horizon}, or TD-MPC2's own",
    ),
    option(
        "--plan-candidates",
        type=int,
        help="Let it try this many sequences of actions at once.",
        usual=f"{GENERAL_PLANNER.candidates}, or TD-MPC2's own",
    ),
    option(
        "--plan-iterations",
        type=int,
        help="Let it draw them this many times, each time around the best.",
        usual=f"{GENERAL_PLANNER.iterations}, or TD-MPC2's own",
    ),
    option(
        "--action-repeat",
        type=int,
        help="Apply each action this many times in the simulator.",
        usual="the checkpoint's, or the task's",
    ),
)
MODEL = option(
    "--model",
    metavar="FILE.py",
    help="Run this adapter, which defines a model of your own and how to load its checkpoints.",
)
RETURNS = together(
    option("--returns", metavar="TABLE", help="Read the known returns from this table or log."),
    option("--returns-column", metavar="NAME", help="Take the returns from this column of it."),
    option("--returns-seed", metavar="SEED", help="Take only the rows of this seed from it."),
)
OUT_FILE = option("--out", metavar="FILE", required=True, help="Write this .npz file.")
READING = together(
    option(
        "--episodes", metavar="FILE", help="Read the episodes from this file, glob or (log) folder."
    ),
    option("--max-episodes", type=int, help="Read only a seeded subset of this many episodes."),
    option(
        "--obs-keys",
        metavar="A,B",
        callback=_keys,
        help="Make the observation of these entries, in this order.",
    ),
    option(
        "--action-alignment",
        type=Choice(get_args(Alignment)),
        help="Say whether a row's action is leaving its observation or arriving at it.",
    ),
    option(
        "--reward-alignment",
        type=Choice(get_args(Alignment)),
        help="Say whether a row's reward is for leaving its observation or arriving at it.",
    ),
    option(
        "--resets",
        metavar="ROWS|jumps",
        callback=_number_or_word,
        help="Begin a new episode after so many rows, or at each jump, where nothing marks it.",
    ),
    option("--stride", type=int, help="Start a rollout every so many rows.", usual=Options.stride),
)
RUNNING = together(
    MODEL,
    option(
        "--task",
        metavar="NAME",
        help="Choose the task of a multitask model, a dataset or the simulator, as in cheetah-run, "
        "gym:CartPole-v1 or gym:FILE.py:FUNCTION.",
    ),
    option("--horizon", type=int, help="Predict this many rows ahead.", usual=Options.horizon),
    option("--discount", type=float, help="Discount future rewards by this.", usual="the model's"),
    SEED,
    option(
        "--chunk",
        type=int,
        help="Run this many rollouts at once. Lower it to save memory.",
        usual="what suits the device and the model",
    ),
    PRECISION,
    of_architectures(),
    JSON,
)
SCORING = together(
    READING,
    option(
        "--protocol",
        type=Choice(get_args(Protocol)),
        help="Split and resample whole episodes, or single anchors as the paper does.",
        usual=Options.protocol,
    ),
    RESAMPLES,
    _switch_off("controls", "Skip persistence, shuffled actions, logged reward and the curve."),
    option(
        "--control-anchors",
        metavar="N|all",
        callback=_number_or_word,
        help="Run the controls other than persistence on this many anchors.",
        usual=Options.control_anchors,
    ),
    _switch_off("curve", "Skip the errors after each step of the rollout."),
    option(
        "--probe",
        type=Choice(get_args(ProbeKind)),
        help="Also score the observation and reward, read from the latent by this probe.",
    ),
    RUNNING,
)
SWEEPING = together(
    click.argument("paths", metavar="PATH...", nargs=-1, required=True),
    option("--out", metavar="DIR", required=True, help="Write the results into this folder."),
    RETURNS,
    option(
        "--race", type=int, metavar="N", help="Spend N real episodes on finding the best return."
    ),
    option("--plan-episodes", type=int, help="Measure each return by playing this many episodes."),
    option("--bank", metavar="FILE", help="Add regret on this bank, which `opf regret` made."),
    option("--metric", metavar="NAME", help="Rank by this.", usual="full_f; in compare, shared_f"),
    option(
        "--screen",
        is_flag=True,
        default=None,
        help="Score all on fewer anchors first, and then only the leaders in full.",
    ),
    option("--leaders", type=int, help="Score at most so many of those in full.", usual=LEADERS),
    option(
        "--group",
        "groups",
        metavar="NAME=PATTERN",
        multiple=True,
        callback=_groups,
        help="Treat the checkpoints that match as seeds of one model.",
    ),
    option("--array", type=int, help="Run as an array job of this many tasks."),
    option(
        "--cluster",
        type=Choice(["slurm", "local"]),
        help="Run that job on Slurm, or as processes on this host.",
        usual="slurm",
    ),
    option(
        "--slurm",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_slurm_parameters,
        help="Pass a parameter to Slurm, such as partition=gpu or time=60.",
    ),
    SCORING,
    ACTING,
)
PLAYING = together(
    option("--policy", metavar="CKPT", help="Let this checkpoint act.", usual="random actions"),
    ACTING,
    option("--steps", type=int, help="End each episode after so many steps.", usual="the task's"),
    option("--pixels", type=int, metavar="SIZE", help="Also render frames of this size."),
    _switch_off("shadows", "Render without shadows and reflections, several times as fast."),
    option(
        "--renderer",
        type=Choice(["egl", "osmesa"]),
        help="Render with this library.",
        usual="MUJOCO_GL, or the first that works",
    ),
)
