"""The command line and its exit codes. Nothing heavy is imported until a command runs."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

import opf_jax
from opf_jax import option_values
from opf_jax.errors import CodeFault, InputError
from opf_jax.jobs import startup
from opf_jax.options import INPUTS, OptionRow, rows_of, spelled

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
    function = getattr(opf_jax, command)
    try:
        return getattr(function, "plain", function)(**given)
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
    with redirect_stdout(sys.stderr) if as_json else nullcontext():  # A watch prints as it goes.
        result = with_listener.run(_call, command, keywords)
    if keywords.get("watch") and not as_json and not result["checkpoints"]:
        return  # It has said why there is no report.
    if as_json or "ranking" not in result:
        _print(command, as_json, result)
    else:
        source = Path(keywords.get("source") or ".")
        if keywords.get("watch"):
            source = Path(result["settings"]["watch"]["out"])
        folder = keywords["out"] or (source.parent if source.is_file() else source)
        click.echo(printable(f"Report: {folder}/report.html"))
        if command == "demo":
            click.echo(printable(f"What the best checkpoint gets wrong: {folder}/explain.html"))
    failures = terminal.failures(result)
    if failures:
        click.echo(failures, err=True)
        sys.exit(SOME_FAILED)


def _parse_repeated(row: OptionRow, _: Any, __: Any, texts: Sequence[str]) -> Any:
    try:
        return row.value.parse(texts) or None
    except ValueError:
        raise click.BadParameter(f"write {row.value.metavar}.") from None


def _click_option(name: str, row: OptionRow) -> click.Option:
    """Return a row's option. Its value is None unless it is given, so Python's default applies."""
    names = [spelled([name]), name]
    value = row.value
    if value is option_values.SWITCH:
        return click.Option(names, flag_value=not row.default, default=None, help=row.help)
    default = row.default_means or row.default
    text = row.help if default is None else f"{row.help}  [default: {default}]"
    option = partial(
        click.Option, names, help=text, metavar=value.metavar, required=row.is_required
    )
    if value.is_repeated:
        return option(multiple=True, callback=partial(_parse_repeated, row))
    return option(type=click.Choice(value.choices) if value.choices else value.parse)


class TableCommand(click.Command):
    """A command whose options come from the table.

    If it names its `usual` options, `--help` lists those first and the others under headings.
    """

    def __init__(self, name: str, usual: Sequence[str] = (), **details: Any) -> None:
        super().__init__(name, **details)
        rows = rows_of(name)
        self.headings = dict.fromkeys(usual, "Usual options")
        for keyword, row in rows.items():
            if row.value is not option_values.OBJECT:
                self.headings.setdefault(keyword, row.heading if usual else "Options")
        self.params += [_click_option(keyword, rows[keyword]) for keyword in self.headings]
        json_help = "Print JSON instead of a table."
        self.params.append(click.Option(["--json", "as_json"], is_flag=True, help=json_help))
        self.other_heading = INPUTS if usual else "Options"  # The place of --json and --help.

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (line := parameter.get_help_record(ctx)):
                heading = self.headings.get(str(parameter.name), self.other_heading)
                sections.setdefault(heading, []).append(line)
        for heading, lines in sections.items():
            with formatter.section(heading):
                formatter.write_dl(lines)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(opf_jax.__version__)
def main() -> None:
    """Judge world models by their own rollouts: operator-on-F and planning regret.

    CKPT is a checkpoint's file or folder, the log folder of a DreamerV3 or tdmpc2-jax run, or
    hf://owner/repo/path. For a model of your own, add --model adapter.py.
    """


def _command(*usual: str) -> Callable[[Callable[..., None]], click.Command]:
    return main.command(cls=TableCommand, usual=usual)


@_command()
def demo(**keywords: Any) -> None:
    """Sweep the bundled checkpoints and write the report, offline."""
    # The models are so small that optimising their programs takes longer than running them.
    startup.compile_lightly()
    _run("demo", **keywords)


@_command("episodes", "model", "task")
@click.argument("checkpoint", metavar="[CKPT]", required=False)
def score(**keywords: Any) -> None:
    """Score one checkpoint, with intervals."""
    _run("score", **keywords)


@_command("episodes", "out", "returns", "model", "task")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
def sweep(**keywords: Any) -> None:
    """Score files, folders and globs on the same episodes, and write a verdict and a report."""
    _run("sweep", **keywords)


@_command("episodes", "out", "against", "model", "task")
@click.argument("checkpoint", metavar="CKPT")
def explain(**keywords: Any) -> None:
    """Show what a checkpoint gets wrong, when and where: imagined against real."""
    _run("explain", **keywords)


@_command("episodes", "out", "groups", "model", "task")
@click.argument("checkpoints", metavar="PATH...", nargs=-1, required=True)
def compare(**keywords: Any) -> None:
    """Compare architectures on shared observables, and write the same report."""
    _run("compare", **keywords)


@_command()
@click.argument("source", metavar="DIR")
def report(**keywords: Any) -> None:
    """Redo a finished sweep's verdict and report, with new returns or another metric."""
    _run("report", **keywords)


@_command("task", "bank", "out", "policy", "model")
@click.argument("checkpoints", metavar="[CKPT]...", nargs=-1)
def regret(**keywords: Any) -> None:
    """Measure what choosing by a model's predictions loses against the simulator."""
    _run("regret", **keywords)


@_command()
@click.argument("table", metavar="TABLE|SWEEP...", nargs=-1, required=True)
def stats(**keywords: Any) -> None:
    """Compute rank statistics across models, from a table or from one sweep for each task."""
    _run("stats", **keywords)


@_command()
@click.argument("sources", metavar="SWEEP|TABLE...", nargs=-1, required=True)
def study(**keywords: Any) -> None:
    """Compare methods over tasks and seeds, and write the table for a paper."""
    _run("study", **keywords)
    if keywords["out"] and not keywords["as_json"]:
        click.echo(f"Report: {click.format_filename(keywords['out'])}/study.html")


@_command("task", "out", "policy", "num_episodes")
def collect(**keywords: Any) -> None:
    """Record episodes, and print their mean return."""
    _run("collect", **keywords)


@_command("episodes", "out", "model", "task")
@click.argument("checkpoint", metavar="CKPT")
def export(**keywords: Any) -> None:
    """Write a model's latents for every anchor."""
    _run("export", **keywords)


@_command()
@click.argument("checkpoint", metavar="CKPT")
@click.argument("out", metavar="DIR")
def convert(**keywords: Any) -> None:
    """Store a checkpoint as a Flax parameter tree in Orbax."""
    _run("convert", **keywords)


@main.command()
@click.argument("framework", type=click.Choice(["torch", "jax"]))
@click.argument("out", metavar="[FILE.py]", default="adapter.py")
def adapter(**keywords: Any) -> None:
    """Write a commented adapter for a model of your own, by default to adapter.py."""
    file = click.format_filename(_call("adapter", keywords)["out"])
    click.echo(f"Wrote {file}. Fill in its three steps, and then pass it as --model.")
