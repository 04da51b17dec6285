"""Bind Newt's weights to a task, and hold them against some episodes or a simulator."""

from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from opf_jax.agents.agent import Acting, Agent
from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights
from opf_jax.architectures.fit import action_range_flags, check_width, training_env_flags
from opf_jax.architectures.newt.config import NewtConfig, stored, training_env_of
from opf_jax.architectures.tdmpc2.agent import make_agent
from opf_jax.architectures.tdmpc2.binding import count_learned
from opf_jax.architectures.tdmpc2.model import fold_task, world_model
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import NEWT_TASKS, TASKS, canonical, discount_of, is_same_task
from opf_jax.errors import Flag, InputError, joined

# The widths of the observations of dm_control's own tasks. The file holds only the padded width.
_OBS_DIMS = {task.name: task.obs_dim for task in TASKS[:19]}
_OBS_DIMS |= {"quadruped-walk": 78, "quadruped-run": 78}


def _row_of(task: str | None, source: object) -> int:
    """Find a task in a multitask model's tables."""
    if task and canonical(task) in NEWT_TASKS:
        return list(NEWT_TASKS).index(canonical(task))
    cause = f"has no task {task!r}" if task else f"holds {len(NEWT_TASKS)} tasks"
    similar = get_close_matches(canonical(task or ""), NEWT_TASKS) or ["cheetah-run"]
    raise InputError(
        f"{source}: it {cause}; choose one with --task, such as {joined(similar, 'or')}."
    )


def _single_task_flags(trained: str | None, given: str | None, recorded: str | None) -> list[Flag]:
    """Say how far the task is known, since padding lets the episodes of many tasks fit."""
    if trained and given and not is_same_task(trained, given):
        message = f"By its path, the model was trained on {trained}, but --task is {given}."
        return [Flag("task_mismatch", message)]
    if given or (trained and recorded):
        return []
    if trained:
        message = f"By its path, this Newt is taken to be of {trained}. --task confirms that."
    else:
        message = (
            "A single-task Newt does not name its task, and takes observations of any width. It is "
            "taken to be of the episodes' task. --task confirms that."
        )
    return [Flag("assumed_setting", message)]


def _fit_flags(
    config: NewtConfig, request: BindRequest, recording: Recording, task: str | None, actions: int
) -> list[Flag]:
    path, c, obs = request.path, config.networks, recording.flat.obs
    any_width = c.obs_dim if obs is None else min(obs.shape[-1], c.obs_dim)
    obs_dim = _OBS_DIMS.get(canonical(task or ""), any_width)
    flags = [
        *check_width(path, recording, "obs", obs_dim, padded=c.obs_dim),
        *check_width(path, recording, "action", actions, padded=c.action_dim),
        *training_env_flags(training_env_of(config, task), recording),
        *action_range_flags(recording, -1, 1),
    ]
    if config.is_multitask:
        return flags
    return flags + _single_task_flags(config.task, request.task, recording.task)


def bind(weights: Weights, request: BindRequest) -> Checkpoint:
    config: NewtConfig = weights.config
    tree, recording = weights.params, request.recording
    task = config.task or request.task or (recording.task if recording else None)
    row = _row_of(task, request.path) if config.is_multitask else 0
    # TD-MPC2 limits the vector's norm to 1, and Newt takes it as it is.
    vector = tree["task_embedding"][row] if config.networks.task_dim else np.zeros(0, np.float32)
    actions = int(tree["action_masks"][row].sum())
    flags = _fit_flags(config, request, recording, task, actions) if recording else []
    return Checkpoint(
        model=world_model(config.networks),
        params=fold_task(config.networks, tree, vector, actions),
        num_parameters=count_learned(tree),
        discount=request.discount if request.discount_is_given else discount_of(task),
        settings={"config": stored(config)},
        flags=tuple(flags),
    )


def agent(weights: Weights, request: BindRequest, acting: Acting) -> Agent:
    """Return an agent that plans by plain MPPI, as upstream does outside of training."""
    config: NewtConfig = weights.config
    spec = acting.spec
    checkpoint = bind(weights, replace(request, task=spec.task))
    width = np.size(spec.obs)
    trained = (
        _OBS_DIMS.get(config.task or "", min(width, config.networks.obs_dim)),
        int(checkpoint.params["action_mask"].sum()),
    )
    return make_agent(request.path.name, config.networks, checkpoint, acting, widths=trained)
