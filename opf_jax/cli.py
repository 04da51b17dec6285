"""The command line and its exit codes. Nothing heavy is imported until a command runs."""

import sys
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, get_args

import click

import opf_jax
from opf_jax import cli_options as options
from opf_jax.cli_options import option
from opf_jax.errors import CodeFault, InputError
from opf_jax.jobs import startup
from opf_jax.jobs.recipe import BankRecipe
from opf_jax.simulation.defaults import (
    COLLECTED_EPISODES,
    OWN_EPISODES,
    Proposal,
)

SOME_FAILED = 1
REFUSED = 2


def _refuse(cause: str, traceback: str = "") -> NoReturn:
    from opf_jax.render.text import printable

    for line in [*traceback.splitlines(), f"Error: {cause}"]:
        click.echo(printable(line), err=True)
    sys.exit(REFUSED)


def _call(command: str, keywords: dict[str, Any]) -> dict[str, Any]:
    """Call the Python function of a command, and exit with one message if it refuses."""
    given = {name: value for name, value in keywords.items() if value is not None}
    try:
        return getattr(opf_jax, command)(**given)
    except CodeFault as fault:
        _refuse(str(fault), fault.traceback)
    except InputError as error:
        _refuse(str(error))
    except OSError as error:
        where = error.filename or given.get("out") or "a file"
        _refuse(f"{where}: {error.strerror or error}. Mend that, and run it again.")
    except MemoryError:
        _refuse("Out of memory; lower --chunk, --max-episodes or --resamples.")


def _print(command: str, as_json: bool, result: dict[str, Any]) -> None:
    from opf_jax.render import terminal
    from opf_jax.results.store.to_json import as_text

    if as_json:
        click.echo(as_text(result))
        for warning in terminal.warnings(result):
            click.echo(f"Warning: {warning}", err=True)
    else:
        click.echo(terminal.show(command, result))


def _run(command: str, as_json: bool, **keywords: Any) -> None:
    """Run a command, and print its result. A verdict is printed before its figures are drawn."""
    startup.configure()
    startup.read_ahead(filter(None, [keywords.get("checkpoint"), keywords.get("episodes")]))
    with startup.importing():
        from opf_jax.render import terminal
        from opf_jax.render.text import printable

        getattr(opf_jax, command)
    with_listener = copy_context()
    if not as_json:
        with_listener.run(startup.BEFORE_DRAWING.set, partial(_print, command, as_json))
    result = with_listener.run(_call, command, keywords)
    if as_json or "verdict" not in result:
        _print(command, as_json, result)
    else:
        source = Path(keywords.get("source") or ".")
        folder = keywords["out"] or (source.parent if source.is_file() else source)
        click.echo(printable(f"Report: {folder}/report.html"))
    failures = terminal.failures(result)
    if failures:
        click.echo(failures, err=True)
        sys.exit(SOME_FAILED)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(opf_jax.__version__)
def main() -> None:
    """Judge world models by their own rollouts: operator-on-F and planning regret.

    CKPT is a checkpoint's file or folder, the log folder of a DreamerV3 or tdmpc2-jax run, or
    hf://owner/repo/path. For a model of your own, add --model adapter.py.
    """


@main.command()
@option(
    "--out",
    metavar="DIR",
    default="opf-demo",
    show_default=True,
    help="Write the results into this folder.",
)
@options.JSON
def demo(**keywords: Any) -> None:
    """Sweep the bundled checkpoints and write the report, offline."""
    # The models are so small that optimising their programs takes longer than running them.
    startup.compile_lightly()
    _run("demo", **keywords)


@main.command()
@click.argument("checkpoint", metavar="[CKPT]", required=False)
@option("--latents", metavar="FILE", help="Score these stored predictions instead of a model.")
@option(
    "--num-episodes",
    type=int,
    help="Play this many episodes of --task, if there is no --episodes.",
    usual=OWN_EPISODES,
)
@options.SCORING
@options.ACTING
def score(**keywords: Any) -> None:
    """Score one checkpoint, with intervals."""
    _run("score", **keywords)


@main.command()
@options.SWEEPING
def sweep(**keywords: Any) -> None:
    """Score files, folders and globs on the same episodes, and write a verdict and a report."""
    _run("sweep", **keywords)


@main.command()
@options.SWEEPING
def compare(paths: tuple[str, ...], **keywords: Any) -> None:
    """Compare architectures on shared observables, and write the same report."""
    _run("compare", checkpoints=paths, **keywords)


@main.command()
@click.argument("source", metavar="DIR")
@options.RETURNS
@option("--metric", metavar="NAME", help="Rank by this.", usual="the sweep's")
@option("--out", metavar="DIR", help="Write into this folder.", usual="the sweep's own")
@options.JSON
def report(**keywords: Any) -> None:
    """Redo a finished sweep's verdict and report, with new returns or another metric."""
    _run("report", **keywords)


@main.command()
@click.argument("checkpoints", metavar="[CKPT]...", nargs=-1)
@option("--bank", metavar="FILE", help="Reuse this bank, or simulate it if it does not exist.")
@option("--costs", metavar="TABLE", help="Judge the true and predicted costs in this table.")
@option("--out", metavar="DIR", help="Write regret.json and the figures into this folder.")
@option("--starts", type=int, help="Give a new bank so many starts.", usual=BankRecipe.starts)
@option(
    "--candidates",
    type=int,
    help="Try so many action sequences from each start.",
    usual=BankRecipe.candidates,
)
@option(
    "--proposal",
    type=click.Choice(get_args(Proposal)),
    help="Draw the sequences uniformly, or perturb the actions that were played.",
    usual="perturbed if there is a --policy",
)
@option(
    "--num-episodes",
    type=int,
    help="Spread the starts along this many episodes.",
    usual=BankRecipe.num_episodes,
)
@options.RETURNS
@options.PLAYING
@options.RESAMPLES
@options.RUNNING
def regret(**keywords: Any) -> None:
    """Measure what choosing by a model's predictions loses against the simulator."""
    _run("regret", **keywords)


@main.command()
@click.argument("table", metavar="TABLE|SWEEP...", nargs=-1, required=True)
@option("--against", metavar="COLUMN", required=True, help="Correlate every column with this one.")
@option("--given", metavar="COLUMN", help="Also correlate after removing what this one explains.")
@option("--group", metavar="COLUMN", help="Also correlate within its groups, such as tasks.")
@options.JSON
def stats(**keywords: Any) -> None:
    """Compute rank statistics across models, from a table or from one sweep for each task."""
    _run("stats", **keywords)


@main.command()
@option(
    "--task",
    metavar="NAME",
    required=True,
    help="Simulate this task, such as cheetah-run or gym:CartPole-v1.",
)
@options.OUT_FILE
@option("--num-episodes", type=int, help="Record this many episodes.", usual=COLLECTED_EPISODES)
@option("--noise", type=float, help="Add Gaussian noise of this SD to the policy's actions.")
@options.PLAYING
@options.MODEL
@options.PRECISION
@options.SEED
@options.JSON
def collect(**keywords: Any) -> None:
    """Record episodes, and print their mean return."""
    _run("collect", **keywords)


@main.command()
@click.argument("checkpoint", metavar="CKPT")
@options.OUT_FILE
@options.READING
@options.RUNNING
def export(**keywords: Any) -> None:
    """Write a model's latents for every anchor."""
    _run("export", **keywords)


@main.command()
@click.argument("checkpoint", metavar="CKPT")
@click.argument("out", metavar="DIR")
@options.of_architectures(only_stored=True)
@options.JSON
def convert(**keywords: Any) -> None:
    """Store a checkpoint as a Flax parameter tree in Orbax."""
    _run("convert", **keywords)
