"""Candidate banks: start states, action sequences and their true costs, in one `.npz`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.data.episodes import read_recording, stored_arrays
from opf_jax.data.recording import Recording
from opf_jax.errors import InputError
from opf_jax.files.arrays import Npz, check_version, scalar, write_npz
from opf_jax.files.digests import array_digest
from opf_jax.files.paths import StrPath
from opf_jax.kernel.episodes import FrameIndex

FORMAT = 2
_WITHOUT_GOALS = 1  # A bank of rewards keeps this format, which earlier releases read too.
_GOAL_KEYS = ("goal_offset", "goal_radius", "goal_entries", "goal_distance")
_REQUIRED = (
    "bank_format",
    "reward",
    "episode_seed",
    "start_episode",
    "start_time",
    "start_state",
    "sequences",
    "costs",
    "discount",
    "proposal",
)


@dataclass(frozen=True, kw_only=True)
class Bank:
    """B start states with Q candidates each. The source episodes give models their history.

    In a bank with a `goal`, a cost is the distance to what was observed "goal_offset" steps after
    the start. That mapping has the options that decided the distances, by their keywords.
    """

    recording: Recording
    episode_seeds: np.ndarray  # [E], the simulator's seed for each source episode
    starts: FrameIndex  # [B]
    snapshots: np.ndarray  # [B, ...], the simulator's state at each start
    sequences: np.ndarray  # [B, Q, H, ...]
    costs: np.ndarray  # [B, Q, H], minus the discounted reward up to each horizon
    has_ended: np.ndarray  # [B, Q, H], whether the episode is over at each horizon
    dropped_starts: int  # starts that were drawn too, but did not reproduce in the simulator
    discount: float
    proposal: str
    goal: Mapping[str, Any] | None = None

    @property
    def horizon(self) -> int:
        return self.costs.shape[2]

    @property
    def goals(self) -> FrameIndex | None:
        """Return where each start's goal lies in the source episodes."""
        return self.starts.later(self.goal["goal_offset"]) if self.goal else None

    @cached_property
    def digest(self) -> str:
        recording, discount = np.array(self.recording.digest), np.array(self.discount)
        arrays = [recording, *self.starts, self.sequences, self.costs, discount]
        return array_digest([*arrays, *(self.goals or ())])


def write_bank(path: StrPath, bank: Bank) -> None:
    """Write an episode file with the bank's arrays added, so that it also serves as episodes."""
    bank_arrays = {
        "bank_format": FORMAT if bank.goal else _WITHOUT_GOALS,
        "episode_seed": bank.episode_seeds,
        "start_episode": bank.starts.episode,
        "start_time": bank.starts.time,
        "start_state": bank.snapshots,
        "sequences": bank.sequences,
        "costs": bank.costs,
        "has_ended": bank.has_ended if bank.has_ended.any() else None,
        "dropped_starts": bank.dropped_starts or None,
        "discount": bank.discount,
        "proposal": bank.proposal,
        **(bank.goal or {}),
    }
    write_npz(path, stored_arrays(bank.recording) | bank_arrays)


def _check(path: Path, bank: Bank) -> None:
    episodes = bank.recording.episodes
    count, steps = episodes.shape
    fits = (
        bank.costs.ndim == 3
        and bank.costs.size
        and bank.sequences.shape == (*bank.costs.shape, *np.shape(episodes.action)[2:])
        and bank.has_ended.shape == bank.costs.shape
        and bank.starts.episode.shape == bank.starts.time.shape == bank.costs.shape[:1]
        and np.isin(bank.starts.episode, np.arange(count)).all()
        and np.isin(bank.starts.time, np.arange(steps + 1)).all()
        and (bank.starts.time <= episodes.length[bank.starts.episode]).all()
    )
    if fits and bank.goal:
        offset, room = bank.goal["goal_offset"], episodes.length[bank.starts.episode]
        fits = isinstance(offset, int) and 0 < offset <= (room - bank.starts.time).min()
    if not fits:
        raise InputError(f"{path}: its starts, sequences and costs do not match; make it again.")
    for name, array in {"costs": bank.costs, "sequences": bank.sequences}.items():
        bad = np.argwhere(~np.isfinite(array))
        if len(bad):
            start, candidate, *_ = bad[0]
            raise InputError(
                f"{path}: {name} holds NaN or inf at start {start}, candidate {candidate}; "
                "make it again."
            )


def read_bank(path: StrPath) -> Bank:
    file = Npz(path)
    missing = [name for name in _REQUIRED if name not in file]
    if missing:
        raise InputError(
            f"{file.path}: not a candidate bank, as it lacks {missing[0]}; "
            "make one with `opf regret CKPT --task NAME --bank NEW_FILE`."
        )
    check_version(file, file.path, FORMAT, "bank_format")
    has_goals = scalar(file, "bank_format") == FORMAT
    bank = Bank(
        recording=read_recording(path),
        episode_seeds=file["episode_seed"],
        starts=FrameIndex(file["start_episode"], file["start_time"]),
        snapshots=file["start_state"],
        sequences=file["sequences"],
        costs=file["costs"],
        has_ended=file.get("has_ended", np.zeros(file["costs"].shape)).astype(bool),
        dropped_starts=scalar(file, "dropped_starts") or 0,
        discount=scalar(file, "discount"),
        proposal=scalar(file, "proposal"),
        goal={key: scalar(file, key) for key in _GOAL_KEYS} if has_goals else None,
    )
    _check(file.path, bank)
    return bank
