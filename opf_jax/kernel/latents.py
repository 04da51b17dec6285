"""Arrays from any framework, posed as a world model so that `evaluate` scores them too.

Each anchor is an episode of one step. Its two observations are the start and the target, its
action is the prediction, and the model's `step` returns that action.
"""

from collections.abc import Mapping

import numpy as np

from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.functionals import HEADS
from opf_jax.kernel.model import WorldModel

REPLAY = WorldModel(
    encode=lambda _, obs: obs,
    step=lambda _, __, prediction: prediction,
    features=lambda _, state: state["latent"],
    heads=lambda _, state: {name: state[name] for name in HEADS if name in state},
)


def as_episodes(arrays: Mapping[str, np.ndarray]) -> Episodes:
    """The arrays of a latents file as episodes for `REPLAY`. A missing start is NaN."""
    obs, action = {}, {}
    for name, prefix in {"latent": "", **{head: f"{head}_" for head in HEADS}}.items():
        if (target := arrays.get(f"{prefix}target")) is not None:
            start = arrays.get(f"{prefix}start", np.broadcast_to(np.float32("nan"), target.shape))
            obs[name] = np.stack([start, target], axis=1)
            action[name] = arrays[f"{prefix}predicted"][:, None]
    return Episodes(obs, action)
