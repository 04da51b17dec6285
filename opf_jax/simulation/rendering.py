"""Draw the frames of episodes that have been played."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pickle import PicklingError

import numpy as np

from opf_jax.errors import CodeFault, InputError
from opf_jax.kernel.episodes import Episodes
from opf_jax.progress import Progress
from opf_jax.simulation.defaults import renderers_for
from opf_jax.simulation.simulator import Camera, Problem, Task
from opf_jax.simulation.workers import map_in, replay_frames, workers


def working_renderer(task: Task, camera: Camera) -> str:
    """Find the first allowed renderer that draws a frame of this task."""
    causes, traceback = [], ""
    for renderer, advice in renderers_for(camera.renderer).items():
        with workers(1, renderer) as pool:
            error = pool.submit(replay_frames, task, camera, 0, np.empty(0)).exception()
            if error is None:
                return renderer
            # In an environment's code, a missing library and a mistake raise alike.
            if isinstance(error, CodeFault):
                traceback = error.traceback
            elif isinstance(error, InputError | PicklingError):
                raise error
        causes.append(f"{renderer} failed ({error}); {advice}.")
    raise CodeFault(f"Frames of {task.name} cannot be rendered. {' '.join(causes)}", traceback)


def render(
    task: Task,
    seeds: Sequence[int],
    episodes: Episodes,
    camera: Camera,
    advice: str,
    problems: Mapping[int, Problem] | None = None,
) -> np.ndarray:
    """Replay some episodes, and return their frames [E, T+1, size, size, 3] from the disk."""
    histories = [problems[seed].history if problems else () for seed in seeds]
    count, steps = episodes.shape
    shape = (count, steps + 1, camera.size, camera.size, 3)
    actions = [episodes.action[index, :length] for index, length in enumerate(episodes.length)]
    with (
        workers(count, str(camera.renderer)) as pool,
        tempfile.TemporaryFile() as scratch,
        Progress("rendering", count, advice=advice) as progress,
    ):
        replays = map_in(pool, partial(replay_frames, task, camera), seeds, actions, histories)
        for frames in progress.each(replays):
            # Through a memory map, a full disk would be a crash.
            scratch.write(frames.tobytes().ljust(math.prod(shape[1:]), b"\0"))
        scratch.flush()
        return np.memmap(scratch, np.uint8, "r", shape=shape)
