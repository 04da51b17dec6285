"""Arrays from any framework, posed as a world model so that `evaluate` scores them too.

Each anchor is an episode of one step. Its two observations are the start and the target, its
action is the prediction, and the model's `step` returns that action.
"""

from collections.abc import Mapping

import numpy as np

from opf_jax.kernel.choices import HEADS
from opf_jax.kernel.episodes import Episodes
from opf_jax.models.model import WorldModel

REPLAY = WorldModel(
    encode=lambda _params, obs: obs,
    step=lambda _params, _state, prediction: prediction,
    features=lambda _params, state: state["latent"],
    heads=lambda _params, state: {name: state[name] for name in HEADS if name in state},
)
_PREFIXES = {"latent": "", "reward": "reward_", "value": "value_"}


def as_episodes(arrays: Mapping[str, np.ndarray]) -> Episodes:
    """Pose the arrays of a latents file as episodes for `REPLAY`. A missing start becomes NaN."""
    obs, action = {}, {}
    for name, prefix in _PREFIXES.items():
        target = arrays.get(f"{prefix}target")
        if target is None:
            continue
        no_start = np.broadcast_to(np.float32("nan"), target.shape)
        obs[name] = np.stack([arrays.get(f"{prefix}start", no_start), target], axis=1)
        action[name] = arrays[f"{prefix}predicted"][:, None]
    return Episodes(obs, action)
