"""TD-MPC2's dataset chunks: one TensorDict of many tasks, mapped from disk."""

from pathlib import Path

import numpy as np

from opf_jax.errors import InputError
from opf_jax.formats.inert_pickle import Record
from opf_jax.formats.recording import RawEpisode, Rows, Source
from opf_jax.formats.torch_file import TorchFile
from opf_jax.models.tasks import ACTION_REPEAT, TASKS, canonical


def _tensors(path: Path) -> dict[str, np.ndarray]:
    node = TorchFile(path).root
    if isinstance(node, Record):  # tensordict 0.1 and 0.2 set a state; later ones pass it
        states = [node.state, *(node.args if isinstance(node.args, tuple) else ())]
        node = next(
            (x["_tensordict"] for x in states if isinstance(x, dict) and "_tensordict" in x), None
        )
    entries = node.items if isinstance(node, Record) else node if isinstance(node, dict) else {}
    tensors = {name: x for name, x in entries.items() if isinstance(x, np.ndarray)}
    ranks = {"obs": 3, "action": 3, "reward": 2}
    if any(name not in tensors or tensors[name].ndim != rank for name, rank in ranks.items()):
        raise InputError(
            f"{path}: a Torch file, but no TD-MPC2 dataset chunk with obs, action and reward. "
            "If it is a checkpoint, it goes before --episodes."
        )
    if len({tensors[name].shape[:2] for name in (*ranks, "task") if name in tensors}) > 1:
        raise InputError(f"{path}: a chunk's obs, action, reward and task need equally many rows.")
    return tensors


def chunk_source(path: Path, task: str | None) -> Source:
    """The rows of one task, without their padding. Rows are never joined."""
    tensors = _tensors(path)
    obs, action, reward = (tensors[name] for name in ("obs", "action", "reward"))
    rows, name = np.arange(len(obs)), None
    if "task" in tensors:
        indices = np.array(tensors["task"][:, 0])
        if not np.isin(indices, np.arange(len(TASKS))).all():
            raise InputError(f"{path}: its task numbers are not those of mt30 or mt80.")
        held = {TASKS[int(index)].name: int(index) for index in np.unique(indices)}
        name = canonical(task) if task else next(iter(held)) if len(held) == 1 else None
        if name not in held:
            cause = f"has no rows of {task}" if task else "holds several tasks"
            raise InputError(f"{path}: it {cause}; choose one with --task: {', '.join(held)}.")
        rows, (_, obs_dim, action_dim) = np.flatnonzero(indices == held[name]), TASKS[held[name]]
        obs, action = obs[..., :obs_dim], action[..., :action_dim]

    def episode(index: int) -> RawEpisode:
        seen, acted, earned = (Rows(x, lead=(int(rows[index]),)) for x in (obs, action, reward))
        return RawEpisode({"obs": seen}, [acted], earned)

    return Source("TD-MPC2 chunk", len(rows), episode, "arriving", "arriving", name, ACTION_REPEAT)
