"""What every layout gives: episodes whose rows have been found, but not yet read."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from opf_jax.data.selection import Alignment
from opf_jax.errors import Flag

_ENTRIES = 8192  # Of a larger frame, about so many numbers show how it changes.


class Rows(NamedTuple):
    """One episode within an array of a file. It stands for `array[*lead, start:stop]`.

    `is_frames` marks rows that the layout knows to be frames, whatever their channels.
    """

    array: Any
    start: int = 0
    stop: int | None = None
    lead: tuple[int, ...] = ()
    is_frames: bool = False

    @property
    def size(self) -> int:
        stop = self.array.shape[len(self.lead)] if self.stop is None else self.stop
        return stop - self.start

    @property
    def item_shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[len(self.lead) + 1 :])

    @property
    def is_image(self) -> bool:
        """Return whether each row is an RGB frame, or three stacked, in either channel order."""
        shape = self.item_shape
        if self.array.dtype != np.uint8 or len(shape) != 3:
            return False
        return self.is_frames or shape[0] in (3, 9) or shape[-1] in (3, 9)

    def read(self, first: int, count: int) -> np.ndarray:
        """Read `count` rows, beginning with the episode's row `first`."""
        rows = slice(self.start + first, self.start + first + count)
        return np.asarray(self.array[(*self.lead, rows)])


def as_vectors(entries: Iterable[Rows], first: int, count: int) -> np.ndarray:
    """Read some rows of an observation as vectors [count, D]. Frames are a last resort."""
    numeric = [rows for rows in entries if rows.array.dtype.kind in "biuf"]
    vectors = [np.zeros((count, 1))]  # in case no entry is a number
    for rows in [rows for rows in numeric if rows.array.dtype != np.uint8] or numeric[:1]:
        stride = math.prod(rows.item_shape) // _ENTRIES | 1
        vectors.append(rows.read(first, count).reshape(count, -1)[:, ::stride])
    with np.errstate(over="ignore"):
        return np.concatenate(vectors, 1, dtype=np.float32)


class RawEpisode(NamedTuple):
    """One episode, aligned as its file has it.

    Attributes:
        obs: The observation's entries and any frames, by key. A plain array has the key "obs".
        action: The action's entries, by key. A plain array has the key "action".
        reward: The rewards, if the file has them.
        final: One more observation after the last row, if the file keeps it apart.
    """

    obs: Mapping[str, Rows]
    action: Mapping[str, Rows]
    reward: Rows | None = None
    final: Mapping[str, Rows] | None = None

    def pieces(self, key: str) -> list[Rows]:
        """List the stretches of rows that make up one entry of the observation."""
        return [self.obs[key], self.final[key]] if self.final else [self.obs[key]]


def inferred(message: str) -> Flag:
    """Say how a file was read where it does not state that itself."""
    return Flag("inferred_layout", message)


def training_data_flag(store: str) -> Flag:
    message = (
        f"These episodes are a run's own {store}. Its checkpoints were trained on them, and later "
        "ones on more of them, which flatters their scores; `opf collect` records fresh ones."
    )
    return Flag("training_data", message)


@dataclass(frozen=True, kw_only=True)
class Source:
    """The episodes of a file, and what the file says about them.

    Attributes:
        count: The number of episodes.
        episode: A function from an episode's number to its rows.
        frame_keys: The keys of `RawEpisode.obs` that are frames beside the observation, not in it.
        alignment_is: Whether the file has "stated" its alignment, has the "usual" one of its
            layout, or leaves it "unknown".
        may_be_padded: Whether its episodes may end in padding that nothing marks.
        is_table: Whether its episodes were cut from a stream of rows.
        is_one_episode: Whether the file has no means to hold more than one episode.
        inventory: A function that lists the arrays, and suggests one that marks the ends.
        marks_all_resets: Whether its writer is known to leave no reset unmarked.
        action_bounds: The lowest and highest actions [2, A] that the environment takes.
    """

    count: int
    episode: Callable[[int], RawEpisode]
    frame_keys: tuple[str, ...] = ()
    action_alignment: Alignment = "leaving"
    reward_alignment: Alignment = "leaving"
    alignment_is: Literal["stated", "usual", "unknown"] = "stated"
    may_be_padded: bool = False
    is_table: bool = False
    is_one_episode: bool = False
    inventory: Callable[[], str] = str
    marks_all_resets: bool = False
    action_bounds: np.ndarray | None = None
    task: str | None = None
    action_repeat: int | None = None
    policy: str | None = None
    flags: tuple[Flag, ...] = ()

    @property
    def conventions(self) -> tuple[Any, ...]:
        """Return what files must agree on if their episodes are to be joined."""
        alignment = (self.action_alignment, self.reward_alignment, self.alignment_is)
        return (*alignment, self.task, self.action_repeat)
