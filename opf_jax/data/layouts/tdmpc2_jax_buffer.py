"""tdmpc2-jax's replay buffer: one ring of transitions for each environment."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opf_jax.data.layouts.source import RawEpisode, Rows, Source, training_data_flag
from opf_jax.data.logs.tdmpc2_jax import settings_path, training_env_of
from opf_jax.data.tasks import TrainingEnv
from opf_jax.errors import InputError
from opf_jax.files.orbax_folders import OrbaxLeaves
from opf_jax.files.settings_file import SettingsFile


class _Transitions(NamedTuple):
    """The buffer's arrays, under their own names. Each is [row, environment, ...] or [row, ...]."""

    observation: np.ndarray
    next_observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


def _counter(leaves: OrbaxLeaves, name: str, environments: int) -> np.ndarray:
    """Read a count for each environment. Some versions have one for all, or a plural name."""
    counts = leaves.read(f"{name}s" if f"{name}s" in leaves.names else name)
    return np.broadcast_to(counts, environments).astype(int)


def _unrolled(leaves: OrbaxLeaves) -> Iterator[_Transitions]:
    """Yield each environment's rows, from the oldest on."""
    rings = _Transitions(*(leaves.read(f"data.{name}") for name in _Transitions._fields))
    capacity, environments = rings.reward.shape
    sizes = _counter(leaves, "size", environments)
    cursors = _counter(leaves, "current_ind", environments)
    for environment, (size, cursor) in enumerate(zip(sizes, cursors, strict=True)):
        rows = np.arange(cursor - min(size, capacity), cursor) % capacity
        yield _Transitions(*(ring[rows, environment] for ring in rings))


def _pieces(rows: _Transitions) -> Iterator[RawEpisode]:
    """Cut at the ends, and wherever a resumed run or a stray write has broken the sequence."""
    is_last = (rows.terminated != 0) | (rows.truncated != 0)
    differs = rows.next_observation[:-1] != rows.observation[1:]
    is_last[:-1] |= differs.any(axis=tuple(range(1, differs.ndim)))
    is_last[-1:] = True
    stops = (np.flatnonzero(is_last) + 1).tolist()
    for start, stop in zip([0, *stops], stops, strict=False):
        yield RawEpisode(
            obs={"obs": Rows(rows.observation, start, stop)},
            action={"action": Rows(rows.action, start, stop)},
            reward=Rows(rows.reward, start, stop),
            final={"obs": Rows(rows.next_observation, stop - 1, stop)},
        )


def buffer_source(folder: Path) -> Source:
    episodes = [piece for rows in _unrolled(OrbaxLeaves(folder)) for piece in _pieces(rows)]
    if not episodes:
        raise InputError(f"{folder}: this buffer is empty, as at step 0; give a later step.")
    settings = settings_path(folder.parent)
    training_env = training_env_of(SettingsFile(settings)) if settings else TrainingEnv()
    return Source(
        count=len(episodes),
        episode=episodes.__getitem__,
        marks_all_resets=True,
        task=training_env.task,
        action_repeat=training_env.action_repeat,
        flags=(training_data_flag("buffer"),),
    )
