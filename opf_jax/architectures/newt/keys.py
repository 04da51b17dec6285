"""Turn Newt's state dicts into Flax parameter trees, and infer their widths from the shapes."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from opf_jax.architectures.checkpoint import Weights
from opf_jax.architectures.newt.config import NewtConfig
from opf_jax.architectures.state_dict import StateDict, Tree
from opf_jax.architectures.tdmpc2.config import SIMNORM_GROUP, TDMPC2Config
from opf_jax.architectures.tdmpc2.keys import assumptions, mlp, networks
from opf_jax.data.tasks import NEWT_TASKS, canonical
from opf_jax.errors import InputError

# Every task's observations and actions are padded with zeros to these widths.
_OBS_DIM = 128
_ACTION_DIM = 16
_IMAGE_FEATURES = 768


def _infer(state: StateDict) -> TDMPC2Config:
    latent_dim, hidden_dim = state.shape("_dynamics.2.weight", 2)
    task_dim = state.shape("_pi.0.weight", 2)[1] - latent_dim
    encoder_dim, inputs = state.shape("_encoder.state.0.weight", 2)
    if inputs - task_dim == _OBS_DIM + _IMAGE_FEATURES:
        raise InputError(
            f"{state.path}: this Newt also reads DINOv2's features of each frame, and that network "
            "is not in the file. Use a state model, or score it through --model adapter.py."
        )
    if latent_dim % SIMNORM_GROUP or task_dim < 0:
        raise InputError(
            f"{state.path}: its latent of width {latent_dim} does not fit upstream's Newt; score "
            "it through --model adapter.py."
        )
    return TDMPC2Config(
        obs_dim=_OBS_DIM,
        action_dim=_ACTION_DIM,
        latent_dim=latent_dim,
        hidden_dim=hidden_dim,
        encoder_dim=encoder_dim,
        encoder_layers=state.count("_encoder.state.{}.weight") - 1,
        num_q=state.count("_Qs.online._Qs.{}.0.weight"),
        num_bins=state.shape("_reward.2.weight", 2)[0],
        task_dim=task_dim,
    )


def _task_tables(state: StateDict, task_dim: int) -> Tree:
    """Take the tables with a row for each task. If all rows are equal, there is only one task."""
    rows, _ = state.shape("_action_masks", 2)
    masks = state.take("_action_masks", rows, _ACTION_DIM)
    if (masks != (np.arange(_ACTION_DIM) < masks.sum(1, keepdims=True))).any():
        raise InputError(f"{state.path}: its _action_masks are not ones followed by zeros.")
    tables = {"action_masks": masks}
    if task_dim:
        tables["task_embedding"] = state.take("_task_emb.weight", rows, task_dim)
    if all((table == table[0]).all() for table in tables.values()):
        return {name: table[:1] for name, table in tables.items()}
    if rows != len(NEWT_TASKS):
        raise InputError(
            f"{state.path}: it has {rows} tasks, and only the order of Newt's {len(NEWT_TASKS)} is "
            "known; score it through --model adapter.py."
        )
    return tables


def _task_in(path: Path) -> str | None:
    """Find the task in TASK.pt, TASK-SEED.pt or TASK/SEED/EXPERIMENT/models/STEP.pt."""
    folders = Path(os.path.abspath(path)).parts[:-1]
    names = [re.sub(r"(-(seed-?)?\d+)+$", "", canonical(path.stem))]
    names += folders[-4:-3] if folders[-1] == "models" else ()
    return next((name for name in names if name in NEWT_TASKS), None)


def to_flax(state: StateDict) -> Weights:
    """Take the online networks. Target Q is never touched."""
    c = _infer(state)
    params = networks(state, c) | _task_tables(state, c.task_dim)
    widths = [c.latent_dim + c.task_dim + c.action_dim, c.hidden_dim, c.hidden_dim, c.num_bins]
    for head in range(max(c.num_q, 1)):  # A model without any is refused here.
        params[f"q_head_{head}"] = mlp(state, f"_Qs.online._Qs.{head}", widths)
    state.refuse_leftovers(r"_(encoder|dynamics|reward|pi|Qs|termination)\.", r"^_Qs\.target\.")
    c = replace(c, num_tasks=len(params["action_masks"]))
    config = NewtConfig(networks=c, task=_task_in(state.path) if c.num_tasks == 1 else None)
    return Weights("newt", config, params, assumptions(state, c))
