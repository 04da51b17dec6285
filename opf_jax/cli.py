"""Argument parsing and exit codes. Nothing heavy is imported until a command runs."""

import os
import sys
from collections.abc import Callable
from typing import Any

import click
from click import Choice, option

import opf_jax
from opf_jax.errors import InputError

CACHE_BYTES = 1 << 30
Decorator = Callable[[Any], Any]


def _together(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _off(name: str, text: str) -> Decorator:
    """`--no-NAME`, which passes NAME=False."""
    return option(f"--no-{name}", name, flag_value=False, default=None, help=text)


def _pairs(_: Any, parameter: Any, values: tuple[str, ...]) -> list[tuple[str, str]] | None:
    pairs = [value.partition("=")[::2] for value in values]
    if not all(key and value for key, value in pairs):
        raise click.BadParameter(f"write {parameter.metavar}.")
    return pairs or None


def _keys(_: Any, __: Any, value: str | None) -> list[str] | None:
    return [key.strip() for key in value.split(",")] if value else None


# An option that is not given is not passed on, so each default lives with the Python function.
ALIGNMENT = Choice(["leaving", "arriving"])
JSON = option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
TASK = option("--task", metavar="NAME", help="Such as cheetah-run. Picks a multitask model's task.")
SEED = option("--seed", type=int, help="Of everything random.  [default: 0]")
RESAMPLES = option("--resamples", type=int, help="Of the bootstrap.  [default: 1000]")
OUT_FOLDER = option("--out", metavar="DIR", required=True, help="The folder for the results.")
OUT_FILE = option("--out", metavar="FILE", required=True, help="The .npz to write.")
READING = _together(
    option(
        "--episodes", metavar="FILE", help="An .npz, HDF5 file, TD-MPC2 chunk or Minari dataset."
    ),
    option("--max-episodes", type=int, help="Take a seeded subset, without reading the rest."),
    option(
        "--obs-keys", metavar="A,B", callback=_keys, help="The observation's entries, in order."
    ),
    option(
        "--action-alignment", type=ALIGNMENT, help="A row's action, relative to its observation."
    ),
    option("--reward-alignment", type=ALIGNMENT, help="The same for a row's reward."),
    option("--stride", type=int, help="Rows between anchors.  [default: 1]"),
)
LEWM_FILE = _together(
    option("--frameskip", type=int, help="LeWM: actions in a block."),
    option(
        "--action-stats",
        metavar="FILE",
        help="LeWM: an .npz of action_mean and action_std, or the training data.",
    ),
    option("--encoder-heads", type=int, help="LeWM: the ViT's heads, if no config gives them."),
    option("--predictor-heads", type=int, help="LeWM: the predictor's heads, likewise."),
    option("--image-size", type=int, help="LeWM: the side of its input, likewise."),
)
RUNNING = _together(
    TASK,
    option("--horizon", type=int, help="Rows of data to predict ahead.  [default: 5]"),
    option("--discount", type=float, help="γ.  [default: the task's, 0.99 in dm_control]"),
    SEED,
    option(
        "--chunk",
        type=int,
        help="Anchors in a network at once; lower it to save memory.  [default: 512]",
    ),
    option(
        "--precision",
        type=Choice(["float32", "tf32", "bfloat16"]),
        help="Of the networks on accelerators.  [default: float32]",
    ),
    option("--context", type=int, help="LeWM: frames that a rollout starts from.  [default: 1]"),
    LEWM_FILE,
    JSON,
)
SCORING = _together(
    READING,
    option(
        "--protocol",
        type=Choice(["episode", "paper"]),
        help="Split and resample episodes, or anchors.  [default: episode]",
    ),
    RESAMPLES,
    _off("controls", "Skip persistence, shuffled actions, logged reward and the horizon curve."),
    option(
        "--probe", type=Choice(["ridge", "mlp"]), help="Probe the latent for shared observables."
    ),
    RUNNING,
)
SWEEPING = _together(
    click.argument("paths", metavar="PATH...", nargs=-1, required=True),
    OUT_FOLDER,
    option("--returns", metavar="TABLE", help="Known returns, with the columns name and return."),
    option(
        "--plan-episodes", type=int, help="Measure each return over this many planned episodes."
    ),
    option("--bank", metavar="FILE", help="A candidate bank from `opf regret`, to add regret."),
    option(
        "--metric", metavar="NAME", help="What to rank by.  [default: full_f; compare: shared_f]"
    ),
    option(
        "--group",
        "groups",
        metavar="NAME=PATTERN",
        multiple=True,
        callback=_pairs,
        help="Checkpoints that are seeds of one model.",
    ),
    option("--array", type=int, help="Run as an array job of this many tasks."),
    option(
        "--cluster", type=Choice(["slurm", "local"]), help="Where that job runs.  [default: slurm]"
    ),
    option(
        "--slurm",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_pairs,
        help="Such as partition=gpu or time=60.",
    ),
    SCORING,
)
PLAYING = _together(
    option(
        "--policy",
        metavar="CKPT",
        help="A TD-MPC2 checkpoint to act; without it, actions are random.",
    ),
    _off("planner", "Sample the checkpoint's policy instead of planning, which is far faster."),
    option("--steps", type=int, help="Agent steps in an episode.  [default: 500]"),
    option("--pixels", type=int, metavar="SIZE", help="Also render frames of this size."),
    _off("shadows", "Render without shadows and reflections, several times as fast."),
    option(
        "--renderer",
        type=Choice(["egl", "osmesa"]),
        help="[default: MUJOCO_GL, or the first that works]",
    ),
)


def _configure() -> None:
    """Settings for a process of our own, as environment variables so that workers inherit them."""
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = platformdirs.user_cache_path("opf-jax")
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ["MUJOCO_GL"] = "disable"  # frames are rendered in workers, which choose their own


def _run(
    command: str, show: Callable[[Any, Any], str], as_json: bool = False, **given: Any
) -> None:
    """Call the Python function of a command, and print its result."""
    if "renderer" in given and os.environ.get("MUJOCO_GL") in ("egl", "osmesa"):
        given["renderer"] = given["renderer"] or os.environ["MUJOCO_GL"]
    _configure()
    from opf_jax.formats.results import to_json
    from opf_jax.report import tables, terminal

    try:
        result = getattr(opf_jax, command)(**{k: v for k, v in given.items() if v is not None})
    except (InputError, OSError, MemoryError) as error:
        cause = str(error)
        if isinstance(error, OSError):
            where = error.filename or given.get("out") or "a file"
            cause = f"{where}: {error.strerror or error}. Mend that, and run it again."
        elif isinstance(error, MemoryError):
            cause = "Out of memory; lower --chunk, --max-episodes or --resamples."
        click.echo(f"Error: {tables.printable(cause)}", err=True)
        sys.exit(2)
    click.echo(to_json(result) if as_json else show(terminal, result))
    rows = result.get("checkpoints") or result.get("models") or [{"name": "", "flags": []} | result]
    for sentence in tables.caveats(rows, result.get("flags", ()))[: terminal.MOST_ROWS * as_json]:
        click.echo(f"Warning: {sentence}", err=True)
    if failed := sum(bool(row.get("error")) for row in rows):
        click.echo(
            f"{failed} of {len(rows)} checkpoints failed; each one's row has the cause.", err=True
        )
        sys.exit(1)


def _run_sweep(command: str, groups: Any = None, slurm: Any = None, **given: Any) -> None:
    patterns: dict[str, list[str]] = {}
    for name, pattern in groups or ():
        patterns.setdefault(name, []).append(pattern)
    parameters = {key.replace("-", "_"): int(x) if x.isdecimal() else x for key, x in slurm or ()}
    given |= {"groups": patterns or None, "slurm": parameters or None}
    _run(command, lambda text, result: text.sweep(result, given["out"]), **given)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(opf_jax.__version__)
def main() -> None:
    """Judge world models by their own rollouts: operator-on-F and planning regret.

    CKPT is a TD-MPC2 or LeWM Torch file, a LeWM folder, a converted folder or hf://owner/repo/path.
    """


@main.command()
@option(
    "--out",
    metavar="DIR",
    default="opf-demo",
    show_default=True,
    help="The folder for the results.",
)
@JSON
def demo(**given: Any) -> None:
    """Sweep the bundled checkpoints and write the report, offline."""
    # The models are so small that compiling takes longer than running them.
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1 " + os.environ.get(
        "XLA_FLAGS", ""
    )
    _run_sweep("demo", **given)


@main.command()
@click.argument("checkpoint", metavar="[CKPT]", required=False)
@option("--latents", metavar="FILE", help="Score these arrays, from any framework, instead.")
@option("--num-episodes", type=int, help="Episodes to play, with --task and no file.  [default: 8]")
@SCORING
def score(**given: Any) -> None:
    """Score one checkpoint, with intervals."""
    _run("score", lambda text, result: text.score(result), **given)


@main.command()
@SWEEPING
def sweep(**given: Any) -> None:
    """Score files, folders and globs on the same episodes, and write a verdict and a report."""
    _run_sweep("sweep", **given)


@main.command()
@SWEEPING
def compare(paths: tuple[str, ...], **given: Any) -> None:
    """Compare architectures on shared observables, and write the same report."""
    if given["episodes"] is None:
        raise click.UsageError("Missing option '--episodes'.")
    _run_sweep("compare", checkpoints=paths, **given)


@main.command()
@click.argument("checkpoints", metavar="[CKPT]...", nargs=-1)
@option("--bank", metavar="FILE", help="Reused if it exists; otherwise simulated and saved there.")
@option(
    "--costs", metavar="TABLE", help="Instead of models: model, start, candidate, true, predicted."
)
@option("--out", metavar="DIR", help="Write regret.json and the figures there.")
@option("--starts", type=int, help="Start states of a new bank.  [default: 64]")
@option("--candidates", type=int, help="Sequences for each start.  [default: 300]")
@option(
    "--proposal", type=Choice(["uniform", "perturbed"]), help="[default: perturbed with --policy]"
)
@option("--num-episodes", type=int, help="Episodes that the starts lie along.  [default: 16]")
@PLAYING
@RESAMPLES
@RUNNING
def regret(**given: Any) -> None:
    """Measure what choosing by a model's predictions loses against the simulator."""
    _run("regret", lambda text, result: text.regret(result), **given)


@main.command()
@click.argument("table")
@option("--against", metavar="COLUMN", required=True, help="What to correlate every column with.")
@option("--given", metavar="COLUMN", help="Add the partial correlation that controls for this.")
@option(
    "--group", metavar="COLUMN", help="Pool over this column, such as the task, controlling for it."
)
@JSON
def stats(**given: Any) -> None:
    """Rank statistics across models, from a table or a sweep's folder."""
    _run("stats", lambda text, result: text.stats(result), **given)


@main.command()
@option("--task", metavar="NAME", required=True, help="A dm_control task, such as cheetah-run.")
@OUT_FILE
@option("--num-episodes", type=int, help="[default: 20]")
@option(
    "--noise", type=float, help="The SD of Gaussian noise on the policy's actions.  [default: 0]"
)
@PLAYING
@SEED
@JSON
def collect(**given: Any) -> None:
    """Record episodes, and print their mean return."""
    _run("collect", lambda text, result: text.collect(result), **given)


@main.command()
@click.argument("checkpoint", metavar="CKPT")
@OUT_FILE
@READING
@RUNNING
def export(**given: Any) -> None:
    """Write a model's latents for every anchor."""
    if given["episodes"] is None:
        raise click.UsageError("Missing option '--episodes'.")
    _run(
        "export",
        lambda text, result: text.written(result, f"{result['anchors']:,} anchors"),
        **given,
    )


@main.command()
@click.argument("checkpoint", metavar="CKPT")
@click.argument("out", metavar="DIR")
@LEWM_FILE
@JSON
def convert(**given: Any) -> None:
    """Store a Torch checkpoint as a Flax parameter tree in Orbax."""
    _run(
        "convert",
        lambda text, result: text.written(result, f"the {result['architecture']} model"),
        **given,
    )
