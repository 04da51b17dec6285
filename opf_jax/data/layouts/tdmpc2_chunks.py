"""The chunks of TD-MPC2's datasets: one TensorDict with the episodes of many tasks."""

from pathlib import Path
from typing import Any

import numpy as np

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


def _tensors(path: Path) -> dict[str, np.ndarray]:
    entries = _entries(TorchFile(path).root)
    tensors = {name: entry for name, entry in entries.items() if isinstance(entry, np.ndarray)}
    if any(name not in tensors or tensors[name].ndim != rank for name, rank in _RANKS.items()):
        raise InputError(
            f"{path}: a Torch file, but no TD-MPC2 dataset chunk with obs, action and reward. "
            "If it is a checkpoint, it goes before --episodes."
        )
    if len({tensors[name].shape[:2] for name in (*_RANKS, "task") if name in tensors}) > 1:
        raise InputError(f"{path}: a chunk's obs, action, reward and task need equally many rows.")
    return tensors


def _choose_task(path: Path, task_numbers: np.ndarray, wanted: str | None) -> int:
    if not np.isin(task_numbers, np.arange(len(TASKS))).all():
        raise InputError(f"{path}: its task numbers are not those of mt30 or mt80.")
    held = {TASKS[int(number)].name: int(number) for number in np.unique(task_numbers)}
    if wanted is None and len(held) == 1:
        return next(iter(held.values()))
    if wanted is not None and canonical(wanted) in held:
        return held[canonical(wanted)]
    cause = f"has no rows of {wanted}" if wanted else "holds several tasks"
    raise InputError(f"{path}: it {cause}; choose one with --task: {', '.join(held)}.")


def chunk_source(path: Path, wanted_task: str | None) -> Source:
    """Read the episodes of one task, without the columns that pad them to the widest task."""
    tensors = _tensors(path)
    obs, action, reward = tensors["obs"], tensors["action"], tensors["reward"]
    own = np.arange(len(obs))
    task = None
    if "task" in tensors:
        task_numbers = np.array(tensors["task"][:, 0])
        number = _choose_task(path, task_numbers, wanted_task)
        own = np.flatnonzero(task_numbers == number)
        task = TASKS[number]
        obs = obs[..., : task.obs_dim]
        action = action[..., : task.action_dim]

    def episode(number: int) -> RawEpisode:
        lead = (int(own[number]),)
        return RawEpisode(
            obs={"obs": Rows(obs, lead=lead)},
            action={"action": Rows(action, lead=lead)},
            reward=Rows(reward, lead=lead),
        )

    return Source(
        count=len(own),
        episode=episode,
        action_alignment="arriving",
        reward_alignment="arriving",
        task=task.name if task else None,
        action_repeat=ACTION_REPEAT,
    )
