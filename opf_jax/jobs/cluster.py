"""Run a job over many checkpoints, here or as the tasks of an array job."""

import math
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.errors import InputError
from opf_jax.jobs.cache import Cache
from opf_jax.jobs.devices import Job, already_cached, run_here
from opf_jax.jobs.failures import Result
from opf_jax.jobs.models import users_imports
from opf_jax.options import Options
from opf_jax.results.records.checkpoint import Failed
from opf_jax.results.store.to_json import Json, plain

TIMEOUT_MINUTES = 240
_GPUS = "CUDA_VISIBLE_DEVICES"
_SWITCHES = ("exclusive", "stderr_to_stdout", "use_srun")


def read_again(read: Callable[[], Any], key: Json) -> Any:
    """Read a job's data in a task, and refuse them unless they have the key that was sent.

    Records of data are pickled as a call of this, since the data themselves can be huge.
    """
    data = read()
    if plain(data.key) != plain(key):
        raise InputError("The data changed after the array job was submitted.")
    return data


def _minutes(time: str) -> int:
    """Read one of sbatch's forms of a time limit. submitit requeues a task only given minutes."""
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time):
        raise InputError(f"--slurm time={time} is no time limit; write minutes, or as in 01:00:00.")
    days, _, clock = time.rpartition("-")
    numbers = [int(number) for number in clock.split(":")]
    if not days and len(numbers) < 3:
        numbers = [0, *numbers]  # Without days, one number is minutes, and two add the seconds.
    hours, minutes, seconds = [*numbers, 0, 0][:3]
    return (24 * int(days or 0) + hours) * 60 + minutes + math.ceil(seconds / 60)


def _converted(name: str, value: Any) -> Any:
    if name in _SWITCHES and str(value).lower() in ("true", "false", "1", "0"):
        return str(value).lower() in ("true", "1")
    if not isinstance(value, str):
        return value
    if name in ("setup", "teardown"):
        return value.splitlines()
    if name == "time":
        return _minutes(value)
    if name not in ("srun_args", "additional_parameters"):
        return value
    try:
        words = shlex.split(value)
    except ValueError as error:
        raise InputError(f"--slurm {name}={value} cannot be read ({error}).") from None
    if name == "srun_args":
        return words
    pairs = [word.removeprefix("--").partition("=") for word in words]
    return {key: setting or True for key, _, setting in pairs}


def for_submitit(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Turn Slurm parameters as people type them into what submitit takes."""
    return {name: _converted(name, value) for name, value in parameters.items()}


def _executor(options: Options, logs: Path) -> Any:
    try:
        import submitit
    except ImportError:
        raise InputError("Array jobs need submitit; install the `slurm` extra.") from None
    # submitit reads % in a folder's name as a placeholder, and has no way to escape it.
    if "%" in str(logs):
        raise InputError(f"{logs}: an array job needs an --out without % in its path.")
    given = options.slurm or {}
    parameters = {f"slurm_{name}": value for name, value in for_submitit(given).items()}
    if "time" not in given or options.cluster != "slurm":
        parameters["timeout_min"] = TIMEOUT_MINUTES
    if options.cluster == "local":  # submitit would hide every GPU from its tasks.
        visible = os.environ.get(_GPUS)
        restore = f"unset {_GPUS}" if visible is None else f"export {_GPUS}={shlex.quote(visible)}"
        parameters["local_setup"] = [restore, "export XLA_PYTHON_CLIENT_PREALLOCATE=false"]
    try:
        executor = submitit.AutoExecutor(logs, cluster=options.cluster)
        executor.update_parameters(name="opf", **parameters)
    except (RuntimeError, NameError) as error:  # srun is missing, or a parameter is unknown.
        raise InputError(f"The array job cannot be set up: {error}") from None
    return executor


def _run_task(
    job: Job[Result], refs: Sequence[CheckpointRef], cache: Cache, options: Options
) -> list[Result | Failed]:
    with users_imports(options):
        return run_here(job, refs, cache)


def _run_tasks(
    job: Job[Result], refs: Sequence[CheckpointRef], cache: Cache, options: Options
) -> dict[str, Result | Failed]:
    """Deal the checkpoints out to the tasks. Those of a task that dies get its log as a cause."""
    assert options.array and cache.folder
    executor = _executor(options, cache.folder.with_name("logs"))
    from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

    shares = [refs[task :: options.array] for task in range(min(options.array, len(refs)))]
    try:
        with executor.batch():
            tasks = [executor.submit(_run_task, job, share, cache, options) for share in shares]
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(f"Slurm refused the array job: {error}") from None
    outcomes: dict[str, Result | Failed] = {}
    try:
        for task, share in zip(
            tqdm(tasks, job.kind, unit="task", disable=None), shares, strict=True
        ):
            try:
                outcomes |= zip([ref.name for ref in share], task.result(), strict=True)
            except UncompletedJobError:
                cause = f"its task did not finish (see {task.paths.stderr}); run the sweep again."
                outcomes |= {ref.name: Failed(f"{ref.location}: {cause}") for ref in share}
                outcomes |= already_cached(job, share, cache)
    except KeyboardInterrupt:
        for task in tasks:
            task.cancel(check=False)
        raise
    return outcomes


def run_job(
    job: Job[Result], refs: Sequence[CheckpointRef], cache: Cache, options: Options
) -> list[Result | Failed]:
    """Return each checkpoint's outcome. With `--array`, tasks compute those that are missing."""
    if options.array is None:
        return run_here(job, refs, cache)
    outcomes: dict[str, Result | Failed] = {**already_cached(job, refs, cache)}
    if missing := [ref for ref in refs if ref.name not in outcomes]:
        outcomes |= _run_tasks(job, missing, cache, options)
    return [outcomes[ref.name] for ref in refs]
