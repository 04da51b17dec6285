"""Draw the frames of episodes that have been played."""

import math
import tempfile
from collections.abc import Sequence
from functools import partial

import numpy as np
from tqdm import tqdm

from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes
from opf_jax.simulation.simulator import Camera, Task
from opf_jax.simulation.workers import replay_frames, workers


def working_renderer(task: Task, camera: Camera) -> str:
    """Find the first allowed renderer that draws a frame of this task."""
    causes = []
    for renderer, advice in task.renderers(camera.renderer).items():
        with workers(1, renderer) as pool:
            error = pool.submit(replay_frames, task, camera, 0, np.empty(0)).exception()
        if error is None:
            return renderer
        if isinstance(error, InputError):
            raise error
        causes.append(f"{renderer} failed ({error}); {advice}.")
    raise InputError(f"Frames of {task.name} cannot be rendered. {' '.join(causes)}")


def render(task: Task, seeds: Sequence[int], episodes: Episodes, camera: Camera) -> np.ndarray:
    """Replay some episodes, and give their frames [E, T+1, size, size, 3] from the disk."""
    count, steps = episodes.shape
    shape = (count, steps + 1, camera.size, camera.size, 3)
    actions = [own[:length] for own, length in zip(episodes.action, episodes.length, strict=True)]
    with workers(count, str(camera.renderer)) as pool, tempfile.TemporaryFile() as scratch:
        replays = pool.map(partial(replay_frames, task, camera), seeds, actions)
        for frames in tqdm(replays, "rendering", count, disable=None):
            # Through a memory map, a full disk would be a crash.
            scratch.write(frames.tobytes().ljust(math.prod(shape[1:]), b"\0"))
        scratch.flush()
        return np.memmap(scratch, np.uint8, "r", shape=shape)
