"""Run a stage over many checkpoints: on all of this host's devices, or as an array job."""

import queue
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
from tqdm import tqdm

from opf_jax.commands.devices import SharedDevice
from opf_jax.commands.stages import Stage
from opf_jax.errors import InputError
from opf_jax.formats.results import Part

Outcome = Part | str  # a result, or why there is none
CLUSTERS = ("slurm", "local")
TIMEOUT_MINUTES = 240


class Array(NamedTuple):
    """An array job of up to `tasks` tasks. `parameters` are submitit's, without `slurm_`."""

    tasks: int
    cluster: str
    parameters: Mapping[str, Any]
    logs: Path


def run_here(stage: Stage, paths: Sequence[Path]) -> list[Outcome]:
    """Two threads feed each device: one reads its file while the other's checkpoint runs.

    On a CPU, each also fills the cores that the other's serial stretches leave idle.
    """
    seats: queue.SimpleQueue[SharedDevice] = queue.SimpleQueue()
    devices = [SharedDevice(device) for device in jax.local_devices()]
    for seat in devices * 2:
        seats.put(seat)

    def run(path: Path) -> Outcome:
        seat = seats.get()
        try:
            return stage.run(path, seat)
        except InputError as error:
            return str(error)
        except OSError:
            raise  # such as a full disk, which the other checkpoints would meet too
        except Exception as error:
            return f"{path}: it could not be run ({error!r:.300})."
        finally:
            seats.put(seat)

    with ThreadPoolExecutor(2 * len(devices)) as pool:
        outcomes = pool.map(run, paths)  # an exception or Ctrl-C cancels those not yet begun
        try:
            return list(tqdm(outcomes, stage.label, len(paths), unit="checkpoint", disable=None))
        finally:
            pool.shutdown(cancel_futures=True)


def _array_task(stage: Stage, paths: Sequence[Path]) -> dict[Path, str]:
    """One task of an array job. Results travel as saved parts, and only failures are returned."""
    outcomes = zip(paths, run_here(stage, paths), strict=True)
    return {path: outcome for path, outcome in outcomes if isinstance(outcome, str)}


def _executor(array: Array) -> Any:
    try:
        import submitit
    except ImportError:
        raise InputError("Array jobs need submitit; install the `slurm` extra.") from None
    # submitit reads % in a folder's name as a placeholder, and has no way to escape it.
    if "%" in str(array.logs):
        raise InputError(f"{array.logs}: an array job needs an --out without % in its path.")
    try:
        executor = submitit.AutoExecutor(array.logs, cluster=array.cluster)
        slurm = {f"slurm_{name}": value for name, value in array.parameters.items()}
        timeout = (
            {}
            if "time" in array.parameters and array.cluster == "slurm"
            else {"timeout_min": TIMEOUT_MINUTES}
        )
        executor.update_parameters(name="opf", **timeout, **slurm)
    except (RuntimeError, NameError) as error:  # no srun on the PATH; an unknown parameter
        raise InputError(f"The array job cannot be set up: {error}") from None
    return executor


def run_array(stage: Stage, paths: Sequence[Path], array: Array) -> list[Outcome]:
    """Deal the checkpoints without a saved result out to the tasks, and merge what they save."""
    executor = _executor(array)
    from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

    missing = [path for path in paths if stage.saved(path) is None]
    shares = [missing[task :: array.tasks] for task in range(min(array.tasks, len(missing)))]
    try:
        jobs = executor.map_array(_array_task, [stage] * len(shares), shares) if shares else []
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(f"Slurm refused the array job: {error}") from None
    causes: dict[Path, str] = {}
    try:
        for job, share in zip(
            tqdm(jobs, stage.label, unit="task", disable=None), shares, strict=True
        ):
            try:
                causes |= job.result()
            except UncompletedJobError:
                cause = f"its task did not finish (see {job.paths.stderr}); run the sweep again."
                causes |= {path: f"{path}: {cause}" for path in share}
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel(check=False)
        raise
    changed = "it or the data changed while the job ran; run the sweep again."
    return [stage.saved(path) or causes.get(path, f"{path}: {changed}") for path in paths]


def run_stage(stage: Stage, paths: Sequence[Path], array: Array | None) -> list[Outcome]:
    return run_here(stage, paths) if array is None else run_array(stage, paths, array)
