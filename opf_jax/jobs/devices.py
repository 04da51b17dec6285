"""Run a job over many checkpoints, on this host's devices."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, Generic, NamedTuple

import jax

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.jobs.cache import Cache
from opf_jax.jobs.failures import Result, as_failure, errors_naming
from opf_jax.progress import Bound, Progress
from opf_jax.results.records.checkpoint import Failed
from opf_jax.users_code import faults_of

# One thread reads its file while the other's checkpoint runs. On a CPU, each also fills the cores
# that the other's serial stretches leave unused.
IN_FLIGHT_ON_A_CPU = 2
MOST_IN_FLIGHT = 8  # An accelerator scores a checkpoint faster than several threads read one.
_BYTES_IN_FLIGHT = 2 << 30


class SharedDevice:
    """A device on which programs overlap freely, except that each one's first run is alone.

    Attributes:
        device: JAX's device, or None for the default one.
        has_run: The names of the checkpoints that have run on it.
    """

    def __init__(self, device: Any = None) -> None:
        self.device = device
        self.has_run: set[str] = set()
        self._lock = threading.Lock()
        self._compiled: set[Hashable] = set()

    @contextmanager
    def running(self, program: Hashable) -> Iterator[None]:
        """Hold other threads back while `program` is new, or each of them would compile it."""
        with jax.default_device(self.device):
            with self._lock:
                if program not in self._compiled:
                    yield
                    self._compiled.add(program)
                    return
            yield

    @contextmanager
    def running_model(self, ref: CheckpointRef, program: Hashable) -> Iterator[None]:
        """Run a checkpoint's model, and name the checkpoint in whatever goes wrong."""
        self.has_run.add(ref.name)
        is_users = ref.loader.runs_users_code
        with (
            faults_of(ref.location, "the model") if is_users else nullcontext(),
            errors_naming(ref.location),
            self.running(program),
        ):
            yield


class Job(NamedTuple, Generic[Result]):
    """One kind of work for each checkpoint. An array job pickles it.

    Attributes:
        kind: Its name in the cache and in progress bars.
        run: A function that returns one checkpoint's result, from the cache if it is there.
        runs_users_code: Whether it does so whatever the checkpoint, as in a user's environment.
        advice: What to tell a user who faces a long wait.
    """

    kind: str
    run: Callable[[CheckpointRef, Cache, SharedDevice], Result]
    runs_users_code: bool = False
    advice: str = ""


def already_cached(
    job: Job[Result], refs: Sequence[CheckpointRef], cache: Cache
) -> dict[str, Result]:
    """Look up built-in checkpoints by name. A user's would have to be loaded for that."""
    results = {}
    for ref in refs if cache.has_any(job.kind) else ():
        if not ref.loader.runs_users_code:
            with suppress(Exception):  # `NotCached`, or a failure that its run will report.
                results[ref.name] = job.run(ref, replace(cache, computes=False), SharedDevice())
    return results


def in_flight_per_device(refs: Sequence[CheckpointRef]) -> int:
    """Choose how many built-in checkpoints are read or run at once for each device."""
    if jax.default_backend() == "cpu":
        return IN_FLIGHT_ON_A_CPU
    largest = max((sum(file.size for file in ref.revision()) for ref in refs), default=0)
    fitting = _BYTES_IN_FLIGHT // largest if largest else 0
    cores = (os.cpu_count() or 1) // jax.local_device_count()
    return max(IN_FLIGHT_ON_A_CPU, min(MOST_IN_FLIGHT, fitting, cores))


def _in_threads(
    run: Callable[[CheckpointRef, SharedDevice], Result],
    refs: Sequence[CheckpointRef],
    devices: list[SharedDevice],
) -> Generator[Result, None, None]:
    free: queue.SimpleQueue[SharedDevice] = queue.SimpleQueue()
    for device in devices * in_flight_per_device(refs):
        free.put(device)

    def run_on_a_free_device(ref: CheckpointRef) -> Result:
        device = free.get()
        try:
            return run(ref, device)
        finally:
            free.put(device)

    pool = ThreadPoolExecutor(free.qsize())
    try:
        yield from pool.map(run_on_a_free_device, refs)
    finally:
        pool.shutdown(cancel_futures=True)  # After an exception or Ctrl-C, begin no others.


def run_here(
    job: Job[Result], refs: Sequence[CheckpointRef], cache: Cache
) -> list[Result | Failed]:
    """Return each checkpoint's result, or the reason why it has none.

    A user's code may keep state between calls, and some of it hangs beside other threads. So it
    runs one checkpoint at a time, on the caller's thread, where Ctrl-C reaches it.
    """
    outcomes: dict[str, Result | Failed] = {**already_cached(job, refs, cache)}
    missing = [ref for ref in refs if ref.name not in outcomes]
    has_users_models = any(ref.loader.runs_users_code for ref in missing)
    bound: Bound = "up to" if has_users_models and cache.has_any(job.kind) else "about"
    progress = Progress(job.kind, len(missing), advice=job.advice, bound=bound, unit="checkpoint")

    def run(ref: CheckpointRef, device: SharedDevice) -> Result | Failed:
        outcome: Result | Failed
        try:
            with progress.doing():
                outcome = job.run(ref, cache, device)
        except Exception as error:
            outcome = as_failure(ref.location, error)
        if ref.name in device.has_run:
            progress.update()
        else:
            progress.skip()
        return outcome

    if job.runs_users_code or has_users_models:
        device = SharedDevice()
        running = (run(ref, device) for ref in missing)
    else:
        running = _in_threads(run, missing, list(map(SharedDevice, jax.local_devices())))
    with progress, closing(running):
        outcomes |= zip([ref.name for ref in missing], running, strict=True)
    return [outcomes[ref.name] for ref in refs]
