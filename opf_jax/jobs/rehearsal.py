"""Find out that no checkpoint can run before episodes or candidates are simulated for them."""

from collections.abc import Sequence

import numpy as np

from opf_jax.architectures.entries import Entry
from opf_jax.data.recording import Recording
from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes
from opf_jax.simulation.simulator import Task

_STEPS = 32


def made_up_episode(task: Task, frame_size: int | None) -> Recording:
    """Make up an episode in the shapes that the task's real ones will have."""
    spec = task.start(0).spec
    rng = np.random.default_rng(0)
    actions = rng.uniform(spec.action_low, spec.action_high, (1, _STEPS, spec.action_dim))
    pixels = np.zeros((1, _STEPS + 1, frame_size, frame_size, 3), np.uint8) if frame_size else None
    episodes = Episodes(
        obs=rng.standard_normal((1, _STEPS + 1, spec.obs_dim), np.float32),
        action=actions.astype(np.float32),
        reward=np.zeros((1, _STEPS), np.float32),
        pixels=pixels,
    )
    return Recording(episodes=episodes, name=task.name, numbers=[0], task=task.name)


def require_one_that_fits(entries: Sequence[Entry], recording: Recording) -> None:
    """Raise the first checkpoint's refusal, unless some checkpoint fits the episodes."""
    refusals = []
    for entry in entries:
        try:
            entry.load(recording)
        except InputError as refusal:
            refusals.append(refusal)
        else:
            return
    raise refusals[0]
