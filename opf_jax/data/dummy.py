"""An episode in a simulator's shapes, on which a model can be tried before anything is played."""

import jax
import numpy as np

from opf_jax.agents.agent import Spec
from opf_jax.data.recording import Recording
from opf_jax.kernel.episodes import Episodes

_STEPS = 32


def dummy_episode(spec: Spec, frame_size: int | None) -> Recording:
    pixels = np.zeros((1, _STEPS + 1, frame_size, frame_size, 3), np.uint8) if frame_size else None
    episodes = Episodes(
        obs=jax.tree.map(lambda leaf: np.stack([leaf] * (_STEPS + 1))[None], spec.obs),
        action=spec.applicable(spec.random_actions(np.random.default_rng(0), 1, _STEPS)),
        reward=np.zeros((1, _STEPS), np.float32),
        pixels=pixels,
    )
    return Recording(
        episodes=episodes,
        name=spec.task,
        numbers=[0],
        task=spec.task,
        action_bounds=spec.action_bounds,
    )
