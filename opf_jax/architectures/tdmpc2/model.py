"""TD-MPC2 as a world model. Flax is imported only once something is traced.

The model is always single-task: `fold_task` folds a multitask model's task vector into the
first bias of each network, so every task of every checkpoint of one shape runs the same program.
"""

from functools import cache, partial
from typing import Any

import numpy as np

from opf_jax.architectures.tdmpc2.config import FRAME_STACK, TDMPC2Config
from opf_jax.models.model import WorldModel

Params = dict[str, Any]


def apply(config: TDMPC2Config, method: str, params: Params, *args: Any) -> Any:
    """Call one method of `TDMPC2` as a pure function."""
    from opf_jax.architectures.tdmpc2.networks import TDMPC2

    return TDMPC2(config).apply({"params": params}, *args, method=method)


@cache
def world_model(config: TDMPC2Config) -> WorldModel:
    """Make the model for single-task parameters. Equal configurations share one compilation."""
    return WorldModel(
        encode=lambda params, obs: apply(config, "encode", params, obs),
        step=lambda params, z, action: apply(config, "step", params, z, action),
        heads=lambda params, z: apply(config, "heads", params, z),
        reward=lambda params, z, action, _: apply(config, "reward", params, z, action),
        policy=lambda params, z: apply(config, "policy", params, z),
        terminal=partial(apply, config, "termination") if config.termination else None,
        frame_stack=FRAME_STACK if config.channels else 1,
        reads_pixels=bool(config.channels),
    )


def select_task(config: TDMPC2Config, tree: Params, task: int, action_dim: int) -> Params:
    """Turn a multitask tree into the single-task parameters of the task with this number."""
    vector = tree["task_embedding"][task]
    norm = np.linalg.norm(vector)
    vector = vector / (norm + np.float32(1e-7)) if norm > 1 else vector
    return fold_task(config, tree, vector, action_dim)


def fold_task(config: TDMPC2Config, tree: Params, vector: np.ndarray, action_dim: int) -> Params:
    """Return the networks of one task, which has this vector and so many actions."""
    params: Params = {"action_mask": np.float32(np.arange(config.action_dim) < action_dim)}
    for name, network in tree.items():
        if not isinstance(network, dict):
            continue
        start = config.obs_dim if name == "encoder" else config.latent_dim
        first = network["dense_0"]
        # Kernels are transposed views of Torch's weights, so this copies whole rows.
        cuts = [start, start + config.task_dim]
        before, on_task, after = np.split(first["kernel"].T, cuts, axis=1)
        folded = {"kernel": np.hstack([before, after]).T, "bias": first["bias"] + on_task @ vector}
        params[name] = network | {"dense_0": folded}
    return params
