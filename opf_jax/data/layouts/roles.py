"""The roles that arrays play in an episode file, and the names under which each is looked for."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from opf_jax.errors import InputError, listed

_LENGTH_STEMS = (
    *("length", "len", "episode_length", "episode_len", "ep_length", "ep_len", "path_length"),
    *("seq_len", "seq_length", "sequence_length", "traj_len", "traj_length", "trajectory_length"),
)
USUAL_NAMES = {
    "obs": ("obs", "observations", "observation", "state", "proprio", "states"),
    "next_obs": ("next_obs", "next_observations", "next_observation", "next_state", "next_states"),
    "pixels": ("pixels", "image", "images"),
    "action": ("action", "actions"),
    "reward": ("next/reward", "reward", "rewards"),
    "done": (
        *("terminals", "timeouts", "dones", "done", "terminations", "truncations", "terminated"),
        *("truncated", "terminal", "is_last", "is_terminal", "timeout", "truncation"),
        *("termination", "dones_float", "episode_end"),
        *("next/done", "next/terminated", "next/truncated"),
    ),
    "first": ("is_first", "episode_starts", "episode_start", "first", "is_init"),
    "episode": (
        *("episode", "episode_idx", "episode_index", "episode_id", "ep_idx", "traj_id"),
        "collector/traj_ids",
    ),
    "length": (
        *(stem + plural for stem in _LENGTH_STEMS for plural in ("", "s")),
        *("num_steps", "n_steps"),
    ),
    "offsets": (),  # They are known by their content, and by a word in their name.
    "mask": (
        *("mask", "valid", "valids", "is_valid", "valid_mask", "filled", "alive", "attention_mask"),
        *("pad_mask", "padding_mask", "padding", "padded", "is_pad", "is_padding", "masks"),
    ),
}
ROW_MARKS = ("done", "first", "episode")  # the roles that mark ends with one value for each row
_GOES_ON = re.compile(r"(not|non)_?(done|term)|(^|/)(masks|cont|continues?|discounts?)$", re.I)


def is_done(name: str, values: np.ndarray) -> np.ndarray:
    """Read done flags as booleans. Under a name such as `not_done`, it is a zero that marks."""
    if _GOES_ON.search(name):
        return values == 0
    return (values != 0) & (values == values)  # TD-MPC2 has NaN in first rows.


def members(names: Collection[str], name: str) -> list[str]:
    """List the array that has a name, or else the entries `name/KEY` of a dict."""
    return [name] if name in names else [key for key in names if key.startswith(f"{name}/")]


class Roles:
    """The names for each role: those that `--arrays` states, or else the usual ones."""

    def __init__(self, stated: Mapping[str, Sequence[str]]) -> None:
        self.stated = stated
        self.named = [name for names in stated.values() for name in names]

    def __getitem__(self, role: str) -> Sequence[str]:
        if role in self.stated:
            return self.stated[role]
        return [name for name in USUAL_NAMES[role] if name not in self.named]

    def states(self, *roles: str) -> bool:
        """Return whether the user has named an array for any of these roles."""
        return any(self.stated.get(role) for role in roles)

    def entries(self, names: Collection[str], role: str, single: str) -> dict[str, str]:
        """Return the name in the file of each entry of a role. A plain array's key is `single`."""
        if len(self.stated.get(role, ())) > 1:
            return {key: key for name in self[role] for key in members(names, name)}
        for name in self[role]:
            if found := members(names, name):
                return {key[len(name) + 1 :] or single: key for key in found}
        return {}

    def check(self, path: Path, names: Collection[str]) -> None:
        if missing := [name for name in self.named if not members(names, name)]:
            raise InputError(
                f"{path}: --arrays names {listed(missing)}, but it has {listed(list(names), 40)}."
            )
