"""Episodes from a file, and the one way in which every layout's rows become them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opf_jax.errors import Flag, InputError
from opf_jax.formats.arrays import reading
from opf_jax.formats.files import array_digest
from opf_jax.kernel.episodes import Episodes

ALIGNMENTS = ("leaving", "arriving")
MAX_PADDED_BYTES = 16 << 30


class Rows(NamedTuple):
    """One episode within a column of a file, not yet read: `array[*lead, start:stop]`."""

    array: Any
    start: int = 0
    stop: int | None = None
    lead: tuple[int, ...] = ()

    @property
    def held(self) -> int:
        return (self.array.shape[len(self.lead)] if self.stop is None else self.stop) - self.start

    @property
    def item_shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[len(self.lead) + 1 :])

    def read(self, first: int, count: int) -> np.ndarray:
        rows = slice(self.start + first, self.start + first + count)
        return np.asarray(self.array[(*self.lead, rows)])


class RawEpisode(NamedTuple):
    """One episode as its file aligns it. `final` holds an observation after the last row."""

    obs: Mapping[str, Rows]
    action: Sequence[Rows]
    reward: Rows | None = None
    final: Mapping[str, Rows] | None = None


class Source(NamedTuple):
    """What a layout makes of a file: its episodes on demand, and what the file says of them."""

    layout: str
    size: int
    episode: Callable[[int], RawEpisode]
    action_alignment: str = "leaving"
    reward_alignment: str = "leaving"
    task: str | None = None
    action_repeat: int | None = None
    policy: str | None = None
    flags: tuple[Flag, ...] = ()


class Recording(NamedTuple):
    """Episodes with their provenance. `numbers` are the episodes' places in the file."""

    episodes: Episodes
    name: str
    obs_names: tuple[str, ...]
    numbers: Sequence[int]
    task: str | None = None
    action_repeat: int | None = None
    policy: str | None = None
    flags: tuple[Flag, ...] = ()

    def digest(self) -> str:
        """Of the numbers that were read, so that equal data in any layout has one digest."""
        obs, action, reward, _, _ = self.episodes
        arrays = (obs, action, reward, self.episodes.lengths())
        return array_digest(x for x in arrays if x is not None)


class Frames:
    """uint8 frames [E, T+1, H, W, C] that stay in their file until `frames[episodes, times]`."""

    dtype = np.dtype(np.uint8)

    def __init__(self, path: Path, episodes: Sequence[Sequence[Rows]], rows: int) -> None:
        self._path, self._episodes = path, episodes
        item = episodes[0][0].item_shape
        self._channels_first = item[-1] not in (3, 9)
        self.shape = (len(episodes), rows, *(item[1:] + item[:1] if self._channels_first else item))

    def _read(self, episode: int, first: int, count: int) -> np.ndarray:
        pieces = []
        for rows in self._episodes[episode]:
            if (held := min(count, rows.held - first)) > 0:
                with reading(self._path):
                    pieces.append(rows.read(first, held))
                count -= held
            first = max(0, first - rows.held)
        frames = [np.moveaxis(x, 1, -1) if self._channels_first else x for x in pieces]
        return np.concatenate([*frames, np.zeros((count, *self.shape[2:]), np.uint8)])

    def __getitem__(self, index: tuple[Any, Any]) -> np.ndarray:
        episodes, times = np.broadcast_arrays(*index)
        wanted, places = np.unique(episodes * (self.shape[1] + 1) + times, return_inverse=True)
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1)
        frames = [self._read(*divmod(int(run[0]), self.shape[1] + 1), len(run)) for run in runs]
        return np.concatenate(frames)[places.reshape(episodes.shape)]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self[np.arange(self.shape[0])[:, None], np.arange(self.shape[1])]


def _is_image(rows: Rows) -> bool:
    shape = rows.item_shape
    return rows.array.dtype == np.uint8 and len(shape) == 3 and bool({shape[0], shape[-1]} & {3, 9})


def _numbers(path: Path, what: str, rows: Rows, first: int, count: int) -> np.ndarray:
    """Rows as finite float32 [count, width]."""
    if rows.array.dtype.kind not in "biuf":
        raise InputError(f"{path}: {what} holds {rows.array.dtype}, not numbers; see --obs-keys.")
    with np.errstate(over="ignore"):
        values = rows.read(first, count).astype(np.float32)
    values = values.reshape(count, int(np.prod(rows.item_shape)))
    if not np.isfinite(values).all():
        row = first + np.flatnonzero(~np.isfinite(values).all(1))[0]
        raise InputError(
            f"{path}: {what} holds NaN or inf in row {row}. Mend the data, mark padding with "
            "`length`, or if the row is filler, set --action-alignment and --reward-alignment."
        )
    return values


def _split_keys(
    path: Path, first: RawEpisode, chosen: Sequence[str] | None
) -> tuple[list[str], str | None]:
    """The entries that are joined into the observation, and the one that holds the frames."""
    if unknown := [key for key in chosen or () if key not in first.obs]:
        raise InputError(f"{path}: --obs-keys names {unknown}, but it has {list(first.obs)}.")
    images = [key for key in (*(chosen or ()), *first.obs) if _is_image(first.obs[key])]
    vectors = [key for key in chosen or first.obs if key not in images]
    if "pixels" in vectors:
        rows = first.obs["pixels"]
        raise InputError(
            f"{path}: its pixels are {rows.array.dtype} {rows.item_shape}; "
            "save them as uint8 (H, W, 3), from 0 to 255."
        )
    return vectors, "pixels" if "pixels" in images and not chosen else next(iter(images), None)


def entry_names(widths: Mapping[str, int]) -> tuple[str, ...]:
    """A name for each entry of the joined observation."""
    return tuple(f"{key}[{i}]" if n > 1 else key for key, n in widths.items() for i in range(n))


def assemble(
    path: Path, source: Source, numbers: Sequence[int], obs_keys: Sequence[str] | None
) -> Recording:
    """Read the episodes with these numbers into zero-padded arrays, in our alignment."""
    raws = [source.episode(number) for number in numbers]
    keys, image = _split_keys(path, raws[0], obs_keys)
    late_action, late_reward = (
        int(x == "arriving") for x in (source.action_alignment, source.reward_alignment)
    )

    def pieces(raw: RawEpisode, key: str) -> list[Rows]:
        return [raw.obs[key], *([raw.final[key]] if raw.final else [])]

    def steps(raw: RawEpisode) -> int:
        counts = [sum(x.held for x in pieces(raw, key)) - 1 for key in raw.obs]
        counts += [rows.held - late_action for rows in raw.action]
        return max(0, min(counts + ([raw.reward.held - late_reward] if raw.reward else [])))

    length = np.array([steps(raw) for raw in raws])
    widths = {key: int(np.prod(raws[0].obs[key].item_shape)) for key in keys}
    action_dim = sum(int(np.prod(rows.item_shape)) for rows in raws[0].action)
    shape = (len(raws), int(length.max()))
    if 4 * shape[0] * (shape[1] + 1) * (sum(widths.values()) + action_dim + 1) > MAX_PADDED_BYTES:
        raise InputError(
            f"{path}: its episodes, padded to the longest, pass the limit of "
            f"{MAX_PADDED_BYTES >> 30} GiB; take fewer with --max-episodes."
        )
    obs = np.zeros((shape[0], shape[1] + 1, sum(widths.values())), np.float32) if keys else None
    action = np.zeros((*shape, action_dim), np.float32)
    reward = np.zeros(shape, np.float32) if raws[0].reward else None
    for index, (raw, n) in enumerate(zip(raws, length.tolist(), strict=True)):
        of = f"of episode {numbers[index]}"
        if obs is not None and n:
            row = 0
            for part in zip(*(pieces(raw, key) for key in keys), strict=True):
                held = min(part[0].held, n + 1 - row)
                entries = zip(keys, part, strict=True)
                columns = [_numbers(path, f"{key} {of}", rows, 0, held) for key, rows in entries]
                obs[index, row : row + held] = np.hstack(columns)
                row += held
        columns = [_numbers(path, f"the action {of}", x, late_action, n) for x in raw.action]
        action[index, :n] = np.hstack(columns)
        if reward is not None and raw.reward:
            reward[index, :n] = _numbers(path, f"the reward {of}", raw.reward, late_reward, n).sum(
                1
            )
    pixels = Frames(path, [pieces(raw, image) for raw in raws], shape[1] + 1) if image else None
    flags = source.flags
    if len(keys) > 1 and not obs_keys:
        message = f"The observation joins {', '.join(keys)} in that order; --obs-keys sets another."
        flags += (Flag("assumed_obs_order", message),)
    episodes = Episodes(obs, action, reward, length, pixels)
    about = (source.task, source.action_repeat, source.policy, flags)
    return Recording(episodes, str(path), entry_names(widths), list(numbers), *about)
