"""Bind TD-MPC2's weights to a task, and name every way in which the episodes differ from it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights, count_parameters
from opf_jax.architectures.fit import (
    action_range_flags,
    check_frames,
    check_width,
    training_env_flags,
)
from opf_jax.architectures.tdmpc2.config import FRAME_SIZE, FRAME_STACK, TDMPC2Config
from opf_jax.architectures.tdmpc2.model import Params, select_task, world_model
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import TASKS, BenchmarkTask, TrainingEnv, action_repeat_of, canonical
from opf_jax.errors import Flag, InputError


def task_number(name: str | None, count: int, source: object) -> int:
    """Find the task `name` among the `count` tasks of the multitask model in `source`."""
    if count not in (30, 80):
        raise InputError(
            f"{source}: it has {count} tasks, and only the order of mt30's and mt80's is known; "
            "use one of those, or a single-task checkpoint."
        )
    names = [task.name for task in TASKS[:count]]
    if name is None or canonical(name) not in names:
        cause = "holds several tasks" if name is None else f"has no task {name!r}"
        raise InputError(f"{source}: it {cause}; choose one with --task: {', '.join(names)}.")
    return names.index(canonical(name))


def _width_flags(
    path: Path, recording: Recording, config: TDMPC2Config, task: BenchmarkTask | None
) -> list[Flag]:
    if task is not None:
        return [
            *check_width(path, recording, "obs", task.obs_dim, padded=config.obs_dim),
            *check_width(path, recording, "action", task.action_dim, padded=config.action_dim),
        ]
    if not config.channels:
        check_width(path, recording, "obs", config.obs_dim)
    return check_width(path, recording, "action", config.action_dim)


def count_learned(params: Params) -> int:
    masks = ("action_mask", "action_masks")
    return count_parameters({name: tree for name, tree in params.items() if name not in masks})


def bind(weights: Weights, request: BindRequest, stored_config: Mapping[str, Any]) -> Checkpoint:
    config: TDMPC2Config = weights.config
    path, recording = request.path, request.recording
    model = world_model(config)
    params = weights.params
    task = None
    if config.num_tasks:
        number = task_number(request.task, config.num_tasks, path)
        task = TASKS[number]
        if task.obs_dim > config.obs_dim or task.action_dim > config.action_dim:
            raise InputError(f"{path}: it is too narrow for {request.task}; check --task.")
        params = select_task(config, params, number, task.action_dim)

    flags = []
    if recording is not None and config.channels:
        height, width, channels = check_frames(path, recording, (3, 3 * FRAME_STACK))
        if channels != 3:  # The file's frames are stacked already.
            model = replace(model, frame_stack=1)
        if (height, width) != (FRAME_SIZE, FRAME_SIZE):
            message = f"Frames of {height}×{width} were resized to the 64×64 that TD-MPC2 reads."
            flags.append(Flag("resized_frames", message))
    if recording is not None:
        flags += _width_flags(path, recording, config, task)
        repeat = action_repeat_of(request.task or recording.task)
        flags += training_env_flags(TrainingEnv(action_repeat=repeat), recording)
        flags += action_range_flags(recording, -1, 1)
    return Checkpoint(
        model=model,
        params=params,
        num_parameters=count_learned(weights.params),
        discount=request.discount,
        settings={"config": stored_config},
        screens_in_bfloat16=not config.channels,
        flags=tuple(flags),
    )
