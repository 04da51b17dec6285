"""`opf sweep`: score many checkpoints on the same episodes, and write a verdict and a report."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from opf_jax.architectures.own.adapter import Load, ModelArgument
from opf_jax.commands.keywords import with_architecture_options
from opf_jax.commands.report import publish
from opf_jax.data.selection import Alignment, Resets
from opf_jax.errors import Flag, check_at_least, check_choice
from opf_jax.files.paths import StrPath
from opf_jax.files.writing import output_path
from opf_jax.jobs.cluster import ArrayJob, Cluster
from opf_jax.jobs.groups import Groups
from opf_jax.jobs.models import Checkpoints, Models
from opf_jax.jobs.options import LEADERS, Options, TaskArgument
from opf_jax.jobs.returns import ReturnsTable
from opf_jax.jobs.sweep import run_sweep
from opf_jax.jobs.sweep_request import SweepRequest
from opf_jax.jobs.unused import those_set, unused
from opf_jax.kernel.choices import CONTROL_ANCHORS, AnchorCount, Precision, ProbeKind, Protocol
from opf_jax.kernel.episodes import Episodes
from opf_jax.models.model import Functional
from opf_jax.results.store.to_json import Json


def _unused_job_options(
    array: int | None, cluster: Cluster, slurm: Mapping[str, Any] | None
) -> list[Flag]:
    if array is None:
        idle = those_set(cluster=cluster != "slurm", slurm=slurm)
        return unused(idle, "there is no array job without --array")
    return unused(those_set(slurm=slurm and cluster != "slurm"), "the job does not run on Slurm")


@with_architecture_options()
def sweep(
    paths: Checkpoints,
    episodes: StrPath | Episodes | None = None,
    *,
    out: StrPath,
    model: ModelArgument | None = None,
    load: Load | None = None,
    functionals: Sequence[Functional] = (),
    returns: StrPath | None = None,
    returns_column: str | None = None,
    returns_seed: int | str | None = None,
    plan_episodes: int | None = None,
    race: int | None = None,
    planner: bool = True,
    plan_horizon: int | None = None,
    plan_candidates: int | None = None,
    plan_iterations: int | None = None,
    action_repeat: int | None = None,
    bank: StrPath | None = None,
    metric: str = "full_f",
    screen: bool = False,
    leaders: int = LEADERS,
    probe: ProbeKind | None = None,
    groups: Groups | None = None,
    array: int | None = None,
    cluster: Cluster = "slurm",
    slurm: Mapping[str, Any] | None = None,
    task: TaskArgument | None = None,
    horizon: int = 5,
    stride: int = 1,
    protocol: Protocol = "episode",
    seed: int = 0,
    resamples: int = 1000,
    controls: bool = True,
    control_anchors: AnchorCount = CONTROL_ANCHORS,
    curve: bool = True,
    discount: float | None = None,
    chunk: int | None = None,
    precision: Precision = "float32",
    max_episodes: int | None = None,
    obs_keys: Sequence[str] | None = None,
    action_alignment: Alignment | None = None,
    reward_alignment: Alignment | None = None,
    resets: Resets | None = None,
    **architecture_options: Any,
) -> Json:
    """Score checkpoints on shared episodes, write the report to `out`, and return `results.json`.

    A checkpoint that fails is listed with an "error". A rerun does only what is missing. The
    keywords that are not described here are those of `score`.

    Args:
        paths: The checkpoints, as files, folders or globs. A dict gives each a name, and its
            values can also be the weights of `model`. Latents files can stand in for them all.
        episodes: A file of episodes, or `Episodes`. Without them, a sample of those that
            `plan_episodes` plays is used, or else of the run's own replay. With `race`, episodes
            of random actions are the last resort.
        out: The folder for the results and the report.
        returns: A table or training log of known returns, by the checkpoints' names or steps.
        returns_column: The column that holds the returns, if several could.
        returns_seed: The seed whose rows to take, if the table has several.
        plan_episodes: Instead of reading the returns, measure each over this many episodes.
        race: Spend so many real episodes on finding the best return among the leaders. The result
            then has a "pick".
        bank: A candidate bank, which adds planning regret.
        metric: The metric to rank by.
        screen: Whether to score all on thinned anchors first, and then only the leaders in full.
        leaders: The most checkpoints that a screened sweep scores in full.
        groups: Patterns of the checkpoints that are seeds of one model, by the model's name.
        array: Run as an array job of this many tasks.
        cluster: The job runs on "slurm", or as "local" processes on this host.
        slurm: submitit's Slurm parameters, such as `{"partition": "gpu"}`.
    """
    options = Options.from_arguments(locals())
    check_at_least(1, array=array)
    check_choice("cluster", cluster, get_args(Cluster))
    folder = output_path(out).absolute()
    job = None
    if array is not None:
        job = ArrayJob(tasks=array, cluster=cluster, parameters=slurm or {}, logs=folder / "logs")
    request = SweepRequest(
        options=options,
        models=Models(options, model, load, functionals),
        episodes=episodes,
        out=folder,
        returns=ReturnsTable.of(returns, returns_column, returns_seed),
        plan_episodes=plan_episodes,
        race=race,
        bank=bank,
        metric=metric,
        screen=screen,
        leaders=leaders,
        groups=groups,
        job=job,
        flags=_unused_job_options(array, cluster, slurm)
        + unused(those_set(leaders=leaders != LEADERS and not screen), "there is no --screen"),
    )
    with run_sweep(paths, request) as result:
        return publish(folder, result)
