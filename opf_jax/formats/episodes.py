"""Read episodes in any known layout, told apart by content; write them in ours."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.errors import InputError
from opf_jax.formats.array_layouts import FORMAT, array_source
from opf_jax.formats.arrays import Npz, datasets, open_hdf5, reading
from opf_jax.formats.files import StrPath, existing_file
from opf_jax.formats.hub import local_path
from opf_jax.formats.minari import data_folder, minari_source
from opf_jax.formats.recording import ALIGNMENTS, Recording, Source, assemble
from opf_jax.formats.tdmpc2_chunks import chunk_source
from opf_jax.kernel.episodes import Episodes


def _source(
    path: Path, task: str | None, obs_keys: Sequence[str] | None, aligned: tuple[bool, bool]
) -> Source:
    if path.is_dir():
        if folder := data_folder(path):
            return minari_source(folder)
        remedy = "convert it to HDF5" if path.suffix == ".lance" else "give an episode file"
        raise InputError(f"{path}: a folder, but no Minari dataset; {remedy}.")
    with existing_file(path).open("rb") as stream:
        head = stream.read(4)
    if head == b"\x89HDF":
        file = open_hdf5(path)
        if "episode_0" in file and (folder := data_folder(path)):
            return minari_source(folder)
        return array_source(path, datasets(file), obs_keys, aligned)
    if not head.startswith(b"PK"):
        raise InputError(
            f"{path}: not an episode file. Give an .npz, an HDF5 file, a TD-MPC2 chunk or a "
            "Minari dataset; unpack an archive first."
        )
    with zipfile.ZipFile(path) as archive:
        torch = any(name.endswith("/data.pkl") for name in archive.namelist())
    return chunk_source(path, task) if torch else array_source(path, Npz(path), obs_keys, aligned)


def read_recording(
    path: StrPath,
    *,
    task: str | None = None,
    max_episodes: int | None = None,
    seed: int = 0,
    obs_keys: Sequence[str] | None = None,
    action_alignment: str | None = None,
    reward_alignment: str | None = None,
) -> Recording:
    """`load_episodes`, with what the file says about them."""
    if not {action_alignment, reward_alignment} <= {None, *ALIGNMENTS}:
        raise InputError(f"An alignment is one of {ALIGNMENTS}.")
    if max_episodes is not None and max_episodes < 1:
        raise InputError(f"max_episodes must be at least 1, not {max_episodes}.")
    file = local_path(path)
    with reading(file):
        source = _source(file, task, obs_keys, (bool(action_alignment), bool(reward_alignment)))
        if not source.size:
            raise InputError(f"{file}: it holds no episodes.")
        source = source._replace(
            action_alignment=action_alignment or source.action_alignment,
            reward_alignment=reward_alignment or source.reward_alignment,
        )
        numbers = np.sort(np.random.default_rng(seed).permutation(source.size)[:max_episodes])
        return assemble(file, source, numbers.tolist(), obs_keys)


def load_episodes(path: StrPath, **options: Any) -> Episodes:
    """Episodes from an `.npz`, an HDF5 file, a TD-MPC2 dataset chunk or a Minari dataset.

    Frames stay on disk: index `pixels[episodes, times]`, or read all with `np.asarray(pixels)`.

    Keyword Args:
        task: which rows of a chunk to take.
        max_episodes: take a random subset of this size, without reading the rest.
        seed: of that subset.
        obs_keys: the entries that make up the observation, in order.
        action_alignment: whether the action in a row is "leaving" its observation or "arriving"
            at it. Each known layout has its default.
        reward_alignment: the same for the reward.
    """
    return read_recording(path, **options).episodes


def as_arrays(recording: Recording) -> dict[str, Any]:
    """The arrays of our own episode file."""
    about = {name: getattr(recording, name) for name in ("task", "action_repeat", "policy")}
    return {"format": FORMAT, **recording.episodes._asdict(), **about}
