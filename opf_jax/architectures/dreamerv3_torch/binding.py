"""Bind dreamerv3-torch's weights as DreamerV3's, with the task that none of its files names."""

from dataclasses import replace
from pathlib import Path

from opf_jax.agents.agent import Acting, Agent
from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights
from opf_jax.architectures.dreamerv3 import binding as dreamerv3
from opf_jax.architectures.dreamerv3_torch import ARCHITECTURE
from opf_jax.architectures.dreamerv3_torch.model import TorchDreamer
from opf_jax.data.logs.dreamerv3_torch import episodes_of
from opf_jax.data.recording import named_leaves
from opf_jax.data.tasks import GYMNASIUM, is_known
from opf_jax.errors import InputError, listed


def _for_task(weights: Weights, task: str) -> Weights:
    training_env = ARCHITECTURE.training_env(weights.config, task)._replace(task=task)
    is_dm_control = is_known(task) and not task.startswith(GYMNASIUM)
    config = replace(weights.config, training_env=training_env, is_dm_control=is_dm_control)
    return weights._replace(config=config)


def bind(weights: Weights, request: BindRequest) -> Checkpoint:
    recording = request.recording
    names = [field.name for field in weights.config.vectors]
    if task := (recording and recording.task) or request.task:
        weights = _for_task(weights, task)
        if recording and episodes_of(Path(recording.name)):
            # A run's episodes cannot state the repeat, and that of the run is flagged as assumed.
            repeat = weights.config.training_env.action_repeat
            request = replace(request, recording=replace(recording, action_repeat=repeat))
    elif recording and len(names) > 1 and list(named_leaves(recording.episodes.obs, "")) == [""]:
        raise InputError(
            f"{request.path} reads {listed(names, 10)}, but {recording.name} has one flat array. "
            "If that is in dm_control's order, give --task; otherwise store each as `obs/NAME`."
        )
    return dreamerv3.bind(weights, request, TorchDreamer)


def make_agent(weights: Weights, request: BindRequest, acting: Acting) -> Agent:
    return dreamerv3.make_agent(_for_task(weights, acting.spec.task), request, acting, TorchDreamer)
