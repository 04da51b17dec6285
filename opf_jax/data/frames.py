"""Frames that stay in their file until they are indexed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.data.layouts.source import Rows
from opf_jax.files.arrays import reading


class Frames:
    """uint8 frames [E, T+1, ...], which `frames[episodes, times]` reads.

    Padding reads as zeros. With `channels_last`, frames that are stored channels first are turned.
    """

    dtype = np.dtype(np.uint8)

    def __init__(
        self, path: Path, episodes: Sequence[Sequence[Rows]], num_rows: int, *, channels_last: bool
    ) -> None:
        self._path = path
        self._episodes = episodes
        item = episodes[0][0].item_shape
        self._turned = channels_last and item[0] in (3, 9) and item[-1] not in (3, 9)
        if self._turned:
            item = (*item[1:], item[0])
        self.shape = (len(episodes), num_rows, *item)

    def of_episodes(self, numbers: Sequence[int] | np.ndarray) -> "Frames":
        episodes = [self._episodes[number] for number in numbers]
        return Frames(self._path, episodes, self.shape[1], channels_last=self._turned)

    def pieces(self, numbers: np.ndarray, starts: np.ndarray, num_rows: int) -> "Frames":
        """Return the frames of these episodes, each from its row in `starts` on."""

        def later(pieces: Sequence[Rows], start: int) -> list[Rows]:
            first, *rest = pieces
            return [first._replace(start=first.start + start), *rest]

        pairs = zip(numbers.tolist(), starts.tolist(), strict=True)
        episodes = [later(self._episodes[number], start) for number, start in pairs]
        return Frames(self._path, episodes, num_rows, channels_last=self._turned)

    def _read(self, episode: int, first: int, count: int) -> np.ndarray:
        """Read `count` successive frames of one episode, which may lie in several pieces."""
        pieces = []
        for rows in self._episodes[episode]:
            available = min(count, rows.size - first)
            if available > 0:
                with reading(self._path):
                    piece = rows.read(first, available)
                pieces.append(np.moveaxis(piece, 1, -1) if self._turned else piece)
                count -= available
            first = max(0, first - rows.size)
        padding = np.zeros((count, *self.shape[2:]), np.uint8)
        return np.concatenate([*pieces, padding])

    def __getitem__(self, index: tuple[Any, Any]) -> np.ndarray:
        episode, time = np.broadcast_arrays(*index)
        pairs = np.column_stack([episode.ravel(), time.ravel()])
        distinct, places = np.unique(pairs, axis=0, return_inverse=True)
        breaks = (np.diff(distinct, axis=0) != [0, 1]).any(1)
        frames = []
        for run in np.split(distinct, np.flatnonzero(breaks) + 1):
            run_episode, first = run[0].tolist()
            frames.append(self._read(run_episode, first, len(run)))
        return np.concatenate(frames)[places.reshape(episode.shape)]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        count, num_rows = self.shape[:2]
        return self[np.arange(count)[:, None], np.arange(num_rows)]
