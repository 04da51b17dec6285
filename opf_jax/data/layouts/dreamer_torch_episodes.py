"""dreamerv3-torch's episodes: a compressed file for each, whose actions and rewards arrive."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from opf_jax.data.layouts.dreamer_replay import Member
from opf_jax.data.layouts.episode_files import joined_source
from opf_jax.data.layouts.source import RawEpisode, Rows, Source, training_data_flag
from opf_jax.data.logs.dreamerv3_torch import TRAINING_EPISODES
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.arrays import Npz, header_of

_IMAGE = "image"
_NOT_OBSERVED = ("action", "reward", "discount", "logprob", "is_first", "is_last", "is_terminal")
_IMAGES_HELD = 32


@dataclass(frozen=True)
class _Packed:
    """An array that is unpacked only when it is indexed."""

    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    member: Member

    def __getitem__(self, index: tuple[slice]) -> np.ndarray:
        return self.member(self.file, self.name)[index]


def _episode_source(file: Path, member: Member) -> Source:
    arrays = Npz(file)
    names = [name for name in arrays if name not in _NOT_OBSERVED and not name.startswith("log_")]
    if not (names and "action" in arrays and "reward" in arrays):
        raise InputError(
            f"{file}: an episode of dreamerv3-torch has observations, `action` and `reward`, but "
            f"it has {listed(list(arrays), 12)}. Give the arrays their roles with --arrays."
        )

    def rows(name: str) -> Rows:
        if name != _IMAGE:
            return Rows(arrays[name])
        # The frames are most of the file, and are there even if the model reads none.
        return Rows(_Packed(file, name, *header_of(arrays, name), member), is_frames=True)

    obs = {name: rows(name) for name in names}
    episode = RawEpisode(obs, {"action": rows("action")}, rows("reward"))
    is_rgb = _IMAGE in obs and obs[_IMAGE].item_shape[-1:] == (3,)
    return Source(
        count=1,
        episode=lambda _: episode,
        frame_keys=(_IMAGE,) if is_rgb else (),
        action_alignment="arriving",
        reward_alignment="arriving",
        is_one_episode=True,
        marks_all_resets=True,
    )


def episodes_source(files: Sequence[Path]) -> Source:
    """Return the episodes of one folder, without any that training is still writing."""
    member = lru_cache(_IMAGES_HELD)(lambda file, name: Npz(file)[name])
    whole = list(filter(zipfile.is_zipfile, files))
    source = joined_source(whole or files, lambda file: _episode_source(file, member))
    flags = [training_data_flag("replay")] if files[0].parent.name == TRAINING_EPISODES else []
    if unfinished := sorted(file.name for file in set(files) - set(whole)):
        message = f"Unfinished or damaged episodes were left out: {listed(unfinished, 3)}."
        flags.append(Flag("unused_rows", message))
    return replace(source, flags=tuple(flags))
