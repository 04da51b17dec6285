"""Find the observations, actions and rewards among a file's named arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.data.layouts.source import RawEpisode, Rows, Source
from opf_jax.errors import InputError

Arrays = Mapping[str, Any]

OBS = ("obs", "observations", "observation", "state", "proprio", "states")
NEXT_OBS = ("next_obs", "next_observations", "next_observation", "next_state", "next_states")
FRAMES = ("pixels", "image", "images")
ACTIONS = ("action", "actions")
REWARDS = ("reward", "rewards")
ENDS = (
    "terminals",
    "timeouts",
    "dones",
    "done",
    "terminations",
    "truncations",
    "terminated",
    "truncated",
    "terminal",
    "is_last",
    "is_terminal",
    "timeout",
    "truncation",
    "termination",
    "dones_float",
    "episode_end",
)
STARTS = ("is_first", "episode_starts", "episode_start", "first", "is_init")
EPISODE_NUMBERS = ("episode", "episode_idx", "episode_index", "episode_id", "ep_idx", "traj_id")


def entries_of(arrays: Arrays, names: Sequence[str], single: str) -> dict[str, Any]:
    """Take the first of these fields that exists.

    A dict is stored as `field/key`. A plain array gets the key `single`.
    """
    for name in names:
        if name in arrays:
            return {single: arrays[name]}
        keys = [key for key in arrays if key.startswith(f"{name}/")]
        if keys:
            return {key.removeprefix(f"{name}/"): arrays[key] for key in keys}
    return {}


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The arrays that episodes are made of. `obs` includes any frames beside the observation."""

    path: Path
    obs: dict[str, Any]
    action: dict[str, Any]
    reward: Any
    frame_keys: tuple[str, ...]

    @property
    def first_obs(self) -> Any:
        return next(iter(self.obs.values()))

    @property
    def first_action(self) -> Any:
        return next(iter(self.action.values()))

    @property
    def per_step(self) -> dict[str, Any]:
        """Return the actions' entries and the reward, by name."""
        return self.action if self.reward is None else self.action | {"reward": self.reward}

    def mismatch(self, rule: str) -> InputError:
        arrays = self.obs | self.per_step
        shapes = ", ".join(f"{name} {tuple(array.shape)}" for name, array in arrays.items())
        return InputError(f"{self.path}: its shapes do not fit together ({shapes}); {rule}.")

    def episode(
        self, obs_rows: Callable[[Any], Rows], step_rows: Callable[[Any], Rows]
    ) -> RawEpisode:
        """Cut one episode out of every array, with one function for each kind of array."""
        return RawEpisode(
            obs={key: obs_rows(array) for key, array in self.obs.items()},
            action={key: step_rows(array) for key, array in self.action.items()},
            reward=None if self.reward is None else step_rows(self.reward),
        )

    def check_equal_rows(self) -> None:
        total = len(self.first_action)
        if any(len(array) != total for array in (*self.obs.values(), *self.per_step.values())):
            raise self.mismatch("the columns of a table need equally many rows")

    def end_to_end(self, starts: np.ndarray, stops: np.ndarray) -> Source:
        """Return the episodes that are these ranges of rows, if all arrays are equally long."""
        self.check_equal_rows()
        total = len(self.first_action)
        if ((starts < 0) | (stops < starts) | (stops > total)).any():
            raise InputError(
                f"{self.path}: its episodes' offsets and lengths point outside its {total} rows."
            )

        def episode(number: int) -> RawEpisode:
            def rows(array: Any) -> Rows:
                return Rows(array, int(starts[number]), int(stops[number]))

            return self.episode(rows, rows)

        return Source(count=len(starts), episode=episode, frame_keys=self.frame_keys)


def next_observations(arrays: Arrays, columns: Columns) -> dict[str, Any]:
    """Find the arrays that hold what follows each row's observation, by the observation's keys."""
    return {
        key: array
        for key, array in entries_of(arrays, NEXT_OBS, "obs").items()
        if key in columns.obs and array.shape == columns.obs[key].shape
    }


def find_columns(path: Path, arrays: Arrays, obs_keys: Sequence[str] | None) -> Columns:
    """Find the arrays under their usual names, or the observation's under `obs_keys`."""
    obs = entries_of(arrays, OBS, "obs")
    if obs_keys and not obs.keys() >= set(obs_keys) and all(key in arrays for key in obs_keys):
        obs = {key: arrays[key] for key in obs_keys}
    frames = entries_of(arrays, FRAMES, "pixels")
    action = entries_of(arrays, ACTIONS, "action")
    if not (obs or frames) or not action:
        raise InputError(
            f"{path}: episodes need `obs` (or `pixels`) and `action`, but it holds "
            f"{', '.join(list(arrays)[:20]) or 'no arrays'}. Rename them, or name the "
            "observation's arrays with --obs-keys."
        )
    reward = next((arrays[name] for name in REWARDS if name in arrays), None)
    columns = Columns(
        path=path, obs=obs | frames, action=action, reward=reward, frame_keys=tuple(frames)
    )
    for array in (*columns.obs.values(), *columns.per_step.values()):
        if not array.shape or not array.size:
            raise InputError(f"{path}: its observations, actions or rewards are empty.")
    steps_if_padded = math.prod(columns.first_action.shape[:2])
    if reward is not None and reward.size not in (len(reward), steps_if_padded):
        raise InputError(
            f"{path}: reward has the shape {reward.shape}; it needs one number a step."
        )
    return columns
