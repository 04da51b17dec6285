"""Run a stage over many checkpoints as an array job. Results come back as saved parts."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tqdm import tqdm

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.errors import InputError
from opf_jax.jobs.runner import run_here
from opf_jax.jobs.slurm import for_submitit
from opf_jax.jobs.stage import Result, Stage
from opf_jax.results.records.checkpoint import Failed

Cluster = Literal["slurm", "local"]
TIMEOUT_MINUTES = 240
_GPUS = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True, kw_only=True)
class ArrayJob:
    """A job of up to `tasks` tasks. `parameters` are submitit's, without the prefix `slurm_`."""

    tasks: int
    cluster: Cluster
    parameters: Mapping[str, Any]
    logs: Path


def _run_task(stage: Stage[Any], entries: Sequence[CheckpointRef]) -> dict[str, Failed]:
    """Run one task of the job, and give its failures by the checkpoints' names."""
    outcomes = zip(entries, run_here(stage, entries), strict=True)
    return {entry.name: outcome for entry, outcome in outcomes if isinstance(outcome, Failed)}


def _executor(job: ArrayJob) -> Any:
    try:
        import submitit
    except ImportError:
        raise InputError("Array jobs need submitit; install the `slurm` extra.") from None
    # submitit reads % in a folder's name as a placeholder, and has no way to escape it.
    if "%" in str(job.logs):
        raise InputError(f"{job.logs}: an array job needs an --out without % in its path.")
    parameters = {f"slurm_{name}": value for name, value in for_submitit(job.parameters).items()}
    if "time" not in job.parameters or job.cluster != "slurm":
        parameters["timeout_min"] = TIMEOUT_MINUTES
    if job.cluster == "local":  # submitit would hide every GPU from its tasks.
        visible = os.environ.get(_GPUS)
        restore = f"unset {_GPUS}" if visible is None else f"export {_GPUS}={shlex.quote(visible)}"
        parameters["local_setup"] = [restore, "export XLA_PYTHON_CLIENT_PREALLOCATE=false"]
    try:
        executor = submitit.AutoExecutor(job.logs, cluster=job.cluster)
        executor.update_parameters(name="opf", **parameters)
    except (RuntimeError, NameError) as error:  # srun is missing, or a parameter is unknown.
        raise InputError(f"The array job cannot be set up: {error}") from None
    return executor


def _run_tasks(
    stage: Stage[Any], shares: list[list[CheckpointRef]], job: ArrayJob
) -> dict[str, Failed]:
    executor = _executor(job)
    from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

    try:
        tasks = executor.map_array(_run_task, [stage] * len(shares), shares) if shares else []
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(f"Slurm refused the array job: {error}") from None
    failures: dict[str, Failed] = {}
    try:
        progress = tqdm(tasks, stage.label, unit="task", disable=None)
        for task, share in zip(progress, shares, strict=True):
            try:
                failures |= task.result()
            except UncompletedJobError:
                cause = f"its task did not finish (see {task.paths.stderr}); run the sweep again."
                failures |= {entry.name: Failed(f"{entry.location}: {cause}") for entry in share}
    except KeyboardInterrupt:
        for task in tasks:
            task.cancel(check=False)
        raise
    return failures


def run_stage(
    stage: Stage[Result], entries: Sequence[CheckpointRef], job: ArrayJob | None
) -> list[Result | Failed]:
    """Run a stage on this host, or deal the missing checkpoints out to the tasks of a job."""
    if job is None:
        return run_here(stage, entries)
    missing = [entry for entry in entries if stage.saved(entry) is None]
    shares = [missing[task :: job.tasks] for task in range(min(job.tasks, len(missing)))]
    failures = _run_tasks(stage, shares, job)

    def outcome(entry: CheckpointRef) -> Result | Failed:
        result = stage.saved(entry)
        if result is not None:
            return result
        changed = f"{entry.location}: it or the data changed while the job ran; run it again."
        return failures.get(entry.name, Failed(changed))

    return [outcome(entry) for entry in entries]
