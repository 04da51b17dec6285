"""Run a stage over many checkpoints, on all of this host's devices."""

import os
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
from tqdm import tqdm

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.jobs.blame import as_failure
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.progress import Forecast
from opf_jax.jobs.stage import Result, Stage
from opf_jax.results.records.checkpoint import Failed

# One thread reads its file while the other's checkpoint runs. On a CPU, each also fills the cores
# that the other's serial stretches leave idle.
_FEWEST_THREADS = 2
_MOST_THREADS = 8  # An accelerator scores a checkpoint faster than several threads read one.
_BYTES_IN_FLIGHT = 2 << 30


def _threads_per_device(entries: Sequence[CheckpointRef]) -> int:
    if jax.default_backend() == "cpu":
        return _FEWEST_THREADS
    largest = max((sum(file.size for file in own.revision()) for own in entries), default=0)
    fitting = _BYTES_IN_FLIGHT // largest if largest else 0
    cores = (os.cpu_count() or 1) // jax.local_device_count()
    return max(_FEWEST_THREADS, min(_MOST_THREADS, fitting, cores))


def run_here(stage: Stage[Result], entries: Sequence[CheckpointRef]) -> list[Result | Failed]:
    """Give each checkpoint's result, or the reason why it has none."""
    devices = [SharedDevice(device) for device in jax.local_devices()]
    free: queue.SimpleQueue[SharedDevice] = queue.SimpleQueue()
    threads = _threads_per_device(entries)
    for device in devices * threads:
        free.put(device)

    def run(entry: CheckpointRef) -> Result | Failed:
        device = free.get()
        try:
            return stage.run(entry, device)
        except OSError:
            raise  # The other checkpoints would meet a full disk too.
        except Exception as error:
            return as_failure(entry.location, error)
        finally:
            free.put(device)

    with ThreadPoolExecutor(threads * len(devices)) as pool:
        running = pool.map(run, entries)
        forecast = Forecast(len(entries), stage.advice)
        outcomes: list[Result | Failed] = []
        try:
            for outcome in tqdm(
                running, stage.label, len(entries), unit="checkpoint", disable=None
            ):
                forecast.note(was_computed=entries[len(outcomes)].name in stage.computed)
                outcomes.append(outcome)
            return outcomes
        finally:
            pool.shutdown(cancel_futures=True)  # After an exception or Ctrl-C, begin no others.
