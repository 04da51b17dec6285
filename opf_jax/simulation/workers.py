"""Worker processes, and the jobs that run in them. This loads no JAX, so that they start quickly.

A simulator may fix its renderer when it is imported. Rendering elsewhere leaves this process's
choice alone, and uses every core.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, cast

import loky
import numpy as np

from opf_jax.simulation.defaults import NO_RENDERER, RENDERER_VARIABLE
from opf_jax.simulation.simulator import Camera, Simulator, Task

BATCH = 32  # So many episodes are played side by side.


@contextmanager
def workers(count: int, renderer: str = NO_RENDERER) -> Iterator[Any]:
    """Yield an executor of up to `count` processes with that renderer, and kill them afterwards."""
    variables = {
        RENDERER_VARIABLE: renderer,
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "LP_NUM_THREADS": "1",
    }
    pool = loky.ProcessPoolExecutor(min(count, loky.cpu_count()), env=variables)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def replay_frames(task: Task, camera: Camera, seed: int, actions: np.ndarray) -> np.ndarray:
    """Replay one episode's actions [T, ...], and draw its frames [T+1, size, size, 3]."""
    simulator = task.start(seed)
    frames = [simulator.render(camera)]
    for action in actions:
        simulator.step(action)
        frames.append(simulator.render(camera))
    return np.stack(frames)


@lru_cache(maxsize=BATCH)
def _started(task: Any, seed: int) -> Simulator:
    return task.start(seed)


def frame_at(task: Task, camera: Camera, seed: int, snapshot: np.ndarray) -> np.ndarray:
    """Draw one moment of an episode that another process is playing."""
    simulator = _started(cast(Hashable, task), seed)
    simulator.restore(snapshot)
    return simulator.render(camera)
