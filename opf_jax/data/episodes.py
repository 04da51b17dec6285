"""Read episodes in any known layout, and write them in ours."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opf_jax.data.assemble import assemble
from opf_jax.data.from_memory import recording_of
from opf_jax.data.layouts.detect import FORMAT, open_source
from opf_jax.data.recording import Recording
from opf_jax.data.selection import Alignment, Selection
from opf_jax.errors import InputError
from opf_jax.files.arrays import reading
from opf_jax.files.hub import local_path
from opf_jax.files.paths import StrPath, is_path
from opf_jax.kernel.episodes import Episodes


def read_recording(path: StrPath | Episodes, selection: Selection | None = None) -> Recording:
    """Read episodes, together with what their file says about them."""
    selection = selection or Selection()
    if isinstance(path, Episodes):
        return recording_of(path, selection)
    if not is_path(path):
        raise InputError(f"Episodes must be a path or opf.Episodes, not a {type(path).__name__}.")
    file = local_path(path)
    with reading(file):
        source = open_source(file, selection)
        if not source.count:
            raise InputError(f"{file}: it holds no episodes.")
        source = replace(
            source,
            action_alignment=selection.action_alignment or source.action_alignment,
            reward_alignment=selection.reward_alignment or source.reward_alignment,
        )
        numbers = selection.episode_numbers(source.count)
        episodes = assemble(file, source, numbers, selection.obs_keys)
    return Recording(
        episodes=episodes,
        name=str(file),
        numbers=numbers,
        task=source.task,
        action_repeat=source.action_repeat,
        policy=source.policy,
        flags=source.flags,
        order_is_stated=bool(selection.obs_keys),
    )


def load_episodes(
    path: StrPath,
    *,
    task: str | None = None,
    max_episodes: int | None = None,
    seed: int = 0,
    obs_keys: Sequence[str] | None = None,
    action_alignment: Alignment | None = None,
    reward_alignment: Alignment | None = None,
    flatten: bool = True,
) -> Episodes:
    """Read episodes from an `.npz`, an HDF5 file, a TD-MPC2 dataset chunk or a Minari dataset.

    Frames stay on the disk. `evaluate` reads them as it needs them, `pixels[episodes, times]`
    reads some, and `numpy.asarray(pixels)` reads them all.

    Args:
        path: The file or folder.
        task: The task whose episodes are taken from a chunk.
        max_episodes: The size of a random subset to take, without reading the rest.
        seed: It fixes that subset.
        obs_keys: The entries that make up the observation, in order.
        action_alignment: Whether the action in a row is "leaving" that row's observation or
            "arriving" at it. Each known layout has its default.
        reward_alignment: The same choice for the reward.
        flatten: Whether each observation and action becomes one float32 vector. If false, they
            keep the file's keys, shapes and integer types.
    """
    selection = Selection(
        task=task,
        max_episodes=max_episodes,
        seed=seed,
        obs_keys=obs_keys,
        action_alignment=action_alignment,
        reward_alignment=reward_alignment,
    )
    recording = read_recording(path, selection)
    return recording.flat if flatten else recording.episodes


def stored_arrays(recording: Recording) -> dict[str, Any]:
    """Give the arrays of our own episode file."""
    episodes = recording.flat
    return {
        "format": FORMAT,
        "obs": episodes.obs,
        "action": episodes.action,
        "reward": episodes.reward,
        "length": episodes.length,
        "pixels": episodes.pixels,
        "task": recording.task,
        "action_repeat": recording.action_repeat,
        "policy": recording.policy,
    }
