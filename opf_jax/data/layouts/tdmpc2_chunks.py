"""Torch files of episodes, above all TD-MPC2's chunks: TensorDicts that hold many tasks."""

from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.data.layouts.refusals import RECIPE
from opf_jax.data.layouts.source import RawEpisode, Rows, Source
from opf_jax.data.tasks import ACTION_REPEAT, TASKS, canonical
from opf_jax.errors import InputError
from opf_jax.files.inert_pickle import Record
from opf_jax.files.torch_file import TorchFile

_RANKS = {"obs": 3, "action": 3, "reward": 2}


def _entries(node: Any) -> dict[str, Any]:
    """Unwrap a TensorDict. Versions 0.1 and 0.2 set a state, and later ones pass it."""
    if isinstance(node, Record):
        arguments = node.args if isinstance(node.args, tuple) else ()
        states = [state for state in (node.state, *arguments) if isinstance(state, dict)]
        node = next((state["_tensordict"] for state in states if "_tensordict" in state), None)
    if isinstance(node, Record):
        return node.items
    return node if isinstance(node, dict) else {}


def _flattened(node: Any) -> dict[str, np.ndarray]:
    tensors = {}
    for name, entry in _entries(node).items():
        if isinstance(entry, np.ndarray):
            tensors[str(name)] = entry
        else:
            tensors |= {f"{name}/{inner}": tensor for inner, tensor in _flattened(entry).items()}
    return tensors


def tensors_of(path: Path) -> dict[str, np.ndarray]:
    """Read a Torch file's dict or TensorDict. Those inside it give names such as `obs/state`."""
    tensors = _flattened(TorchFile(path, mapped=True).root)
    if not tensors or any(name.endswith((".weight", ".bias")) for name in tensors):
        raise InputError(
            f"{path}: a Torch file, but it has no tensors of episodes. If it is a checkpoint, it "
            f"goes before --episodes. Does it hold lists, NumPy arrays or objects? {RECIPE}"
        )
    return tensors


def is_chunk(tensors: dict[str, np.ndarray]) -> bool:
    """Return whether obs, action and reward have equally many rows for each of their episodes."""
    if any(name not in tensors or tensors[name].ndim != rank for name, rank in _RANKS.items()):
        return False
    has_marks = tensors.keys() - {*_RANKS, "task", "terminated", "episode"}
    has_equal_rows = tensors["obs"].shape[:2] == tensors["action"].shape[:2]
    return "task" in tensors or (has_equal_rows and not has_marks)


def _choose_task(path: Path, task_numbers: np.ndarray, task: str | None) -> int:
    if not np.isin(task_numbers, np.arange(len(TASKS))).all():
        raise InputError(f"{path}: its task numbers are not those of mt30 or mt80.")
    held = {TASKS[int(number)].name: int(number) for number in np.unique(task_numbers)}
    if task is None and len(held) == 1:
        return next(iter(held.values()))
    if task is not None and canonical(task) in held:
        return held[canonical(task)]
    cause = f"has no rows of {task}" if task else "holds several tasks"
    raise InputError(f"{path}: it {cause}; choose one with --task: {', '.join(held)}.")


def chunk_source(path: Path, tensors: dict[str, np.ndarray], task_name: str | None) -> Source:
    """Read the episodes of one task, without the columns that pad them to the widest task."""
    if len({tensors[name].shape[:2] for name in (*_RANKS, "task") if name in tensors}) > 1:
        raise InputError(f"{path}: a chunk's obs, action, reward and task need equally many rows.")
    obs, action, reward = tensors["obs"], tensors["action"], tensors["reward"]
    of_task = np.arange(len(obs))
    task = None
    if "task" in tensors:
        task_numbers = np.array(tensors["task"][:, 0])
        number = _choose_task(path, task_numbers, task_name)
        of_task = np.flatnonzero(task_numbers == number)
        task = TASKS[number]
        obs = obs[..., : task.obs_dim]
        action = action[..., : task.action_dim]

    def episode(number: int) -> RawEpisode:
        lead = (int(of_task[number]),)
        return RawEpisode(
            obs={"obs": Rows(obs, lead=lead)},
            action={"action": Rows(action, lead=lead)},
            reward=Rows(reward, lead=lead),
        )

    return Source(
        count=len(of_task),
        episode=episode,
        action_alignment="arriving",
        reward_alignment="arriving",
        task=task.name if task else None,
        action_repeat=ACTION_REPEAT,
    )
