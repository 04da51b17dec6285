"""The one way in which the rows of every layout become padded episodes in our alignment."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.data.frames import Frames
from opf_jax.data.layouts.source import RawEpisode, Rows, Source
from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes

MAX_PADDED_BYTES = 16 << 30
_ROWS_LATE = {"leaving": 0, "arriving": 1}


def _unless_plain(entries: dict[str, Any], plain_key: str) -> Any:
    """Return a field's entries as a dict, or as one array if the file has it as one."""
    if list(entries) == [plain_key]:
        return entries[plain_key]
    return entries or None


class _Assembler:
    """A reader of some of a source's episodes. Floats become float32; integers keep their type."""

    def __init__(self, path: Path, source: Source, numbers: Sequence[int]) -> None:
        self._path = path
        self._action_late = _ROWS_LATE[source.action_alignment]
        self._reward_late = _ROWS_LATE[source.reward_alignment]
        self.raws = [source.episode(number) for number in numbers]
        self.length = np.array([self._count_steps(raw) for raw in self.raws])

    def _count_steps(self, raw: RawEpisode) -> int:
        counts = [sum(rows.size for rows in raw.pieces(key)) - 1 for key in raw.obs]
        counts += [rows.size - self._action_late for rows in raw.action.values()]
        if raw.reward is not None:
            counts.append(raw.reward.size - self._reward_late)
        return max(0, min(counts))

    def _padded(
        self, name: str, episodes: list[list[Rows]], counts: np.ndarray, first: int = 0
    ) -> np.ndarray:
        """Read `counts` [E] rows of each episode's pieces, from its row `first` on."""
        example = episodes[0][0]
        dtypes = {rows.array.dtype for pieces in episodes for rows in pieces}
        if any(dtype.kind not in "biuf" for dtype in dtypes):
            raise InputError(
                f"{self._path}: {name} holds {example.array.dtype}, not numbers; see --obs-keys."
            )
        dtype = np.result_type(*dtypes)
        shape = (len(episodes), counts.max(), *example.item_shape)
        padded = np.zeros(shape, np.float32 if dtype.kind == "f" else dtype)
        for index, pieces in enumerate(episodes):
            written = 0
            for rows in pieces if self.length[index] else ():
                count = min(rows.size - first, counts[index] - written)
                with np.errstate(over="ignore"):  # An infinity is refused later.
                    padded[index, written : written + count] = rows.read(first, count)
                written += count
        return padded

    def frames(self, key: str, *, channels_last: bool) -> Frames:
        episodes = [raw.pieces(key) for raw in self.raws]
        return Frames(self._path, episodes, int(self.length.max()) + 1, channels_last=channels_last)

    def obs(self, key: str) -> np.ndarray | Frames:
        if self.raws[0].obs[key].is_image:
            return self.frames(key, channels_last=False)
        return self._padded(key, [raw.pieces(key) for raw in self.raws], self.length + 1)

    def action(self, key: str) -> np.ndarray:
        episodes = [[raw.action[key]] for raw in self.raws]
        return self._padded("the action", episodes, self.length, self._action_late)

    def reward(self) -> np.ndarray | None:
        episodes = [[raw.reward] for raw in self.raws if raw.reward is not None]
        if not episodes:
            return None
        rewards = self._padded("the reward", episodes, self.length, self._reward_late)
        return rewards.reshape(rewards.shape[:2]).astype(np.float32)


def _pixels_key(path: Path, first: RawEpisode, chosen: Sequence[str]) -> str | None:
    """Choose the frames that a pixel model reads: the first that was asked for, or "pixels"."""
    pixels = first.obs.get("pixels")
    if pixels is not None and not pixels.is_image and (not chosen or "pixels" in chosen):
        raise InputError(
            f"{path}: its pixels are {pixels.array.dtype} {pixels.item_shape}; "
            "save them as uint8 (H, W, 3), from 0 to 255."
        )
    preferred = [key for key in (*chosen, "pixels", *first.obs) if key in first.obs]
    return next((key for key in preferred if first.obs[key].is_image), None)


def _check_size(path: Path, first: RawEpisode, obs_keys: Sequence[str], length: np.ndarray) -> None:
    in_memory = [first.obs[key] for key in obs_keys if not first.obs[key].is_image]
    width = 1 + sum(math.prod(rows.item_shape) for rows in (*in_memory, *first.action.values()))
    if 4 * len(length) * (int(length.max()) + 1) * width > MAX_PADDED_BYTES:
        raise InputError(
            f"{path}: its episodes, padded to the longest, pass the limit of "
            f"{MAX_PADDED_BYTES >> 30} GiB; take fewer with --max-episodes."
        )


def assemble(
    path: Path,
    source: Source,
    numbers: Sequence[int],
    obs_keys: Sequence[str] | None,
    steps: np.ndarray | None = None,
) -> Episodes:
    """Read these episodes, or their first `steps`, into arrays that are padded with zeros."""
    assembler = _Assembler(path, source, numbers)
    if steps is not None:
        assembler.length = steps
    first = assembler.raws[0]
    unknown = [key for key in obs_keys or () if key not in first.obs]
    if unknown:
        raise InputError(f"{path}: --obs-keys names {unknown}, but it has {list(first.obs)}.")
    pixels_key = _pixels_key(path, first, obs_keys or ())
    keys = obs_keys or [key for key in first.obs if key not in source.frame_keys]
    _check_size(path, first, keys, assembler.length)
    return Episodes(
        obs=_unless_plain({key: assembler.obs(key) for key in keys}, "obs"),
        action=_unless_plain({key: assembler.action(key) for key in first.action}, "action"),
        reward=assembler.reward(),
        length=assembler.length,
        pixels=assembler.frames(pixels_key, channels_last=True) if pixels_key else None,
    )
