"""`opf sweep`: score many checkpoints on the same episodes, and write a verdict and a report."""

from opf_jax.commands.report import publish
from opf_jax.errors import Flag
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import output_path
from opf_jax.jobs.cluster import ArrayJob
from opf_jax.jobs.models import Checkpoints, Models
from opf_jax.jobs.options import for_jobs
from opf_jax.jobs.returns import ReturnsTable
from opf_jax.jobs.sweep import run_sweep
from opf_jax.jobs.sweep_request import SweepRequest
from opf_jax.jobs.unused import unused
from opf_jax.kernel.episodes import Episodes
from opf_jax.options import Options
from opf_jax.results.store.to_json import Json
from opf_jax.signatures import command


def _unused_options(options: Options) -> list[Flag]:
    flags = []
    if options.array is None:
        flags += unused(
            options.changed("cluster", "slurm"), "there is no array job without --array"
        )
    elif options.cluster != "slurm":
        flags += unused(options.changed("slurm"), "the job does not run on Slurm")
    if not options.screen:
        flags += unused(options.changed("leaders"), "there is no --screen")
    return flags


def sweep_into(out: StrPath, paths: Checkpoints, options: Options) -> Json:
    """Run a sweep, write its files into the folder `out`, and return its `results.json`."""
    options = for_jobs(options)
    folder = output_path(out).absolute()
    job = None
    if options.array is not None:
        job = ArrayJob(
            tasks=options.array,
            cluster=options.cluster,
            parameters=options.slurm or {},
            logs=folder / "logs",
        )
    request = SweepRequest(
        options=options,
        models=Models(options, options.model, options.load, options.functionals),
        episodes=options.episodes,
        out=folder,
        returns=ReturnsTable.of(options.returns, options.returns_column, options.returns_seed),
        plan_episodes=options.plan_episodes,
        race=options.race,
        bank=options.bank,
        metric=options.metric,
        screen=options.screen,
        leaders=options.leaders,
        groups=options.groups,
        job=job,
        flags=_unused_options(options),
    )
    with run_sweep(paths, request) as result:
        return publish(folder, result)


@command
def sweep(
    paths: Checkpoints,
    episodes: StrPath | Episodes | None = None,
    *,
    out: StrPath,
    options: Options,
) -> Json:
    """Score checkpoints on shared episodes, write the report to `out`, and return `results.json`.

    A checkpoint that fails is listed with an "error". A rerun does only what is missing. After a
    `race`, the result has a "pick".

    Without `episodes`, a sample of those that `plan_episodes` plays is used, or else of the run's
    own replay. With `race`, episodes of random actions are the last resort.

    Args:
        paths: The checkpoints, as files, folders or globs. A dict gives each a name, and its
            values can also be the weights of `model`. Latents files can stand in for them all.
    """
    return sweep_into(out, paths, options)
