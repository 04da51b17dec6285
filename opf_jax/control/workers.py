"""Simulation and rendering in worker processes.

dm_control fixes its GL backend when it is imported. Rendering elsewhere leaves this process's
choice alone, and uses every core.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import loky
import numpy as np
from tqdm import tqdm

from opf_jax.control.environment import Environment
from opf_jax.errors import InputError

_PACKAGES = {"egl": "libegl1 libegl-mesa0 libgl1-mesa-dri", "osmesa": "libosmesa6"}


class Camera(NamedTuple):
    """How frames are drawn. Without a renderer, EGL is tried and then OSMesa."""

    size: int = 64
    shadows: bool = True
    renderer: str | None = None


@contextmanager
def workers(count: int, renderer: str = "disable") -> Iterator[Any]:
    """An executor of up to `count` processes with that GL backend, killed on leaving."""
    env = {"MUJOCO_GL": renderer, "XLA_PYTHON_CLIENT_PREALLOCATE": "false", "LP_NUM_THREADS": "1"}
    if renderer in _PACKAGES:
        env["PYOPENGL_PLATFORM"] = renderer
    pool = loky.ProcessPoolExecutor(min(count, loky.cpu_count()), env=env)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _frames(task: str, seed: int, actions: np.ndarray, camera: Camera) -> np.ndarray:
    env = Environment(task, seed)
    frames = [env.render(camera.size, camera.shadows)]
    for action in actions:
        env.step(action)
        frames.append(env.render(camera.size, camera.shadows))
    return np.stack(frames)


def working_renderer(task: str, camera: Camera) -> str:
    """The first allowed backend that draws a frame of this task."""
    causes = []
    for renderer in [camera.renderer] if camera.renderer in _PACKAGES else list(_PACKAGES):
        assert renderer is not None
        with workers(1, renderer) as pool:
            error = pool.submit(_frames, task, 0, np.empty(0), camera).exception()
        if error is None:
            return renderer
        if isinstance(error, InputError):
            raise error
        causes.append(f"{renderer} failed ({error}): apt-get install {_PACKAGES[renderer]}")
    raise InputError(f"Frames cannot be rendered. On Debian or Ubuntu, {'; or '.join(causes)}.")


def render(task: str, seeds: Sequence[int], actions: np.ndarray, camera: Camera) -> np.ndarray:
    """Frames [E, T+1, size, size, 3] from replaying actions [E, T, A], held on disk."""
    shape = (len(seeds), actions.shape[1] + 1, camera.size, camera.size, 3)
    renderer = camera.renderer or working_renderer(task, camera)
    with workers(len(seeds), renderer) as pool, tempfile.TemporaryFile() as scratch:
        jobs = pool.map(_frames, [task] * len(seeds), seeds, actions, [camera] * len(seeds))
        for frames in tqdm(jobs, "rendering", len(seeds), disable=None):
            scratch.write(frames.tobytes())  # through a map, a full disk would be a crash
        scratch.flush()
        return np.memmap(scratch, np.uint8, "r", shape=shape)


def true_costs(
    task: str, seed: int, state: np.ndarray, sequences: np.ndarray, discount: float
) -> np.ndarray:
    """`Environment.costs` from one start, as a job for a worker."""
    return Environment(task, seed).costs(state, sequences, discount)
