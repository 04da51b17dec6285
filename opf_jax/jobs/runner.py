"""Run a stage over many checkpoints, on all of this host's devices."""

import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
from tqdm import tqdm

from opf_jax.architectures.entries import Entry
from opf_jax.jobs.blame import as_failure
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.stage import Result, Stage
from opf_jax.results.records import Failed

# One thread reads its file while the other's checkpoint runs. On a CPU, each also fills the cores
# that the other's serial stretches leave idle.
THREADS_PER_DEVICE = 2


def run_here(stage: Stage[Result], entries: Sequence[Entry]) -> list[Result | Failed]:
    """Give each checkpoint's result, or the reason why it has none."""
    devices = [SharedDevice(device) for device in jax.local_devices()]
    free: queue.SimpleQueue[SharedDevice] = queue.SimpleQueue()
    for device in devices * THREADS_PER_DEVICE:
        free.put(device)

    def run(entry: Entry) -> Result | Failed:
        device = free.get()
        try:
            return stage.run(entry, device)
        except OSError:
            raise  # The other checkpoints would meet a full disk too.
        except Exception as error:
            return as_failure(entry.location, error)
        finally:
            free.put(device)

    with ThreadPoolExecutor(THREADS_PER_DEVICE * len(devices)) as pool:
        outcomes = pool.map(run, entries)
        try:
            return list(tqdm(outcomes, stage.label, len(entries), unit="checkpoint", disable=None))
        finally:
            pool.shutdown(cancel_futures=True)  # After an exception or Ctrl-C, begin no others.
