"""Show a model a Gymnasium task's frames as its episodes have them, and say how."""

from dataclasses import replace

import numpy as np

from opf_jax.data.recording import Recording
from opf_jax.errors import Flag
from opf_jax.jobs.play import PlayEnv
from opf_jax.options import unused
from opf_jax.simulation.gymnasium_tasks import GymnasiumTask
from opf_jax.simulation.rendering import working_renderer
from opf_jax.simulation.resizing import filter_of
from opf_jax.simulation.simulator import Camera
from opf_jax.simulation.workers import workers

_COMPARED_FRAMES = 64


def _filter_in(recording: Recording | None, size: int, drawn: np.ndarray) -> str | None:
    pixels = recording.episodes.pixels if recording else None
    if pixels is None or getattr(pixels, "shape", ())[2:] != (size, size, 3):
        return None
    episodes = np.arange(min(pixels.shape[0], _COMPARED_FRAMES))
    return filter_of(np.asarray(pixels[episodes, np.zeros_like(episodes)]), drawn)


def for_frames(
    play_env: PlayEnv, size: int | None, recording: Recording | None = None
) -> tuple[PlayEnv, list[Flag]]:
    """Choose the filter for a model that reads frames of this `size`, unless the user has."""
    task, options = play_env.task, play_env.options
    if not isinstance(task, GymnasiumTask):
        return play_env, unused(options.changed("resize"), "this task draws frames of any size")
    if size is None:
        return play_env, unused(options.changed("resize"), "no model reads frames")
    if options.resize:
        return play_env, []
    with workers(1, working_renderer(task, Camera(renderer=options.renderer))) as pool:
        drawn = pool.submit(task.first_frame).result()
    height, width, _ = drawn.shape
    if (height, width) == (size, size):
        return play_env, []
    reason = "If a model's training frames were resized in another way, choose that with --resize"
    if found := _filter_in(recording, size, drawn):
        task, reason = replace(task, resize=found), "The episodes' frames look as if made by it"
    message = (
        f"The task's frames of {height}×{width} were resized to {size}×{size} by the {task.resize} "
        f"filter. {reason}."
    )
    return replace(play_env, task=task), [Flag("resized_frames", message)]
