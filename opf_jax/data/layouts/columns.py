"""Find the observations, actions and rewards among a file's named arrays."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.data.layouts.refusals import inventory
from opf_jax.data.layouts.roles import ROW_MARKS, USUAL_NAMES, Roles, members
from opf_jax.data.layouts.source import RawEpisode, Rows, Source, inferred
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.arrays import header_of

Arrays = Mapping[str, Any]

# What a recorder keeps beside the observations: of the agent, the simulator or the log.
_BOOKKEEPING = re.compile(
    r"(discount|value|advantage|return|entropy|success|physics|task|time|step)s?$|"
    r"log[_/]|log_?prob|logits?$|next[_/]|(infos?|dyn|enc|dec)/|.*(action|reward)"
)


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The arrays that episodes are made of.

    Attributes:
        stored: All the file's arrays. Looking at one here does not count as using it.
        obs: The observation's entries, and any frames beside it.
        following: What follows each row's observation, for those keys that the file has it for.
        autoreset: The step in which a reset follows a done flag, if the user has said so.
    """

    path: Path
    stored: Arrays
    roles: Roles
    obs: dict[str, Any]
    following: dict[str, Any]
    action: dict[str, Any]
    reward: Any
    frame_keys: tuple[str, ...]
    flags: tuple[Flag, ...]
    autoreset: str | None = None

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

    @property
    def has_row_marks(self) -> bool:
        """Return whether anything in each row tells if an episode ends there."""
        names = [name for role in (*ROW_MARKS, "next_obs") for name in self.roles[role]]
        return bool(self.following) or any(name in self.stored for name in (*names, "step_type"))

    def viewed(self, view: Callable[[Any], Any]) -> "Columns":
        """Return these columns with each array seen through `view`."""
        obs, following, action = (
            {key: view(array) for key, array in entries.items()}
            for entries in (self.obs, self.following, self.action)
        )
        reward = None if self.reward is None else view(self.reward)
        return replace(self, obs=obs, following=following, action=action, reward=reward)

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
        has_last_obs = {len(array) for array in self.obs.values()} == {total + 1}
        arrays = [*self.per_step.values(), *(() if has_last_obs else self.obs.values())]
        if any(len(array) != total for array in arrays):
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


def _named_vectors(stored: Arrays, roles: Roles, rows: tuple[int, ...]) -> list[str]:
    """List the floats that have a value in each row and no other role, as Dreamer stores obs."""
    others = {*roles.named, *(name for names in USUAL_NAMES.values() for name in names)}
    names = [name for name in stored if name not in others and not _BOOKKEEPING.match(name)]
    headers = {name: header_of(stored, name) for name in names}
    return [
        name
        for name, (shape, kind) in headers.items()
        if shape[: len(rows)] == rows and kind.kind == "f"
    ]


def _following(path: Path, stored: Arrays, roles: Roles, obs: dict[str, str]) -> dict[str, str]:
    """Name the array that holds the next value of each entry of the observation, where one does."""
    usual = roles.entries(stored, "next_obs", "obs")
    if "next_obs" not in roles.stated and roles.states("obs"):
        of_usual_obs = Roles({}).entries(stored, "obs", "obs")
        usual = {
            key: x for key, x in usual.items() if of_usual_obs.get(key) in (None, obs.get(key))
        }
    if roles.states("next_obs") and not usual.keys() <= obs.keys():
        usual = dict(zip(obs, usual.values(), strict=False))
    following: dict[str, str] = {}
    for key, name in obs.items() if roles["next_obs"] else ():
        shape = header_of(stored, name).shape
        for candidate in (usual.get(key, ""), f"next/{name}", f"next_{name}"):
            if candidate in stored and header_of(stored, candidate).shape == shape:
                following.setdefault(key, candidate)
    if roles.states("next_obs") and not following:
        raise InputError(f"{path}: next_obs needs the shapes of obs, in the same order.")
    return following


def _check_marks(columns: Columns) -> None:
    """Refuse marks that the user has named, if they have no value for each row."""
    shapes = (columns.first_obs.shape, columns.first_action.shape)
    sizes = {math.prod(shape[:axes]) for shape in shapes for axes in (1, 2)}
    for role in filter(columns.roles.states, (*ROW_MARKS, "mask", "length", "offsets", "reward")):
        for name in columns.roles[role]:
            if name not in columns.stored:
                entries = listed(members(columns.stored, name))
                raise InputError(f"{columns.path}: as {role}, name one of {entries}.")
            shape = header_of(columns.stored, name).shape
            if role in (*ROW_MARKS, "mask") and math.prod(shape) not in sizes:
                raise columns.mismatch(f"as {role}, {name} {shape} needs one value for each row")


def find_columns(
    path: Path, arrays: Arrays, stored: Arrays, roles: Roles, obs_keys: Sequence[str] | None
) -> Columns:
    """Find the arrays by their roles, or the observation's under `obs_keys`."""
    roles.check(path, stored)
    obs = roles.entries(stored, "obs", "obs")
    if obs_keys and not obs.keys() >= set(obs_keys) and all(key in stored for key in obs_keys):
        obs = {key: key for key in obs_keys}
    frames = roles.entries(stored, "pixels", "pixels")
    action = roles.entries(stored, "action", "action")
    flags = []
    is_dreamers = "is_first" in stored or "image" in frames.values()
    if action and not obs and is_dreamers and "obs" not in roles.stated:
        shape = header_of(stored, next(iter((frames or action).values()))).shape
        obs = {name: name for name in _named_vectors(stored, roles, shape[:-3] or shape[:1])}
        message = f"The observation is taken to be {listed(list(obs), 12)}; --obs-keys sets others."
        flags += [inferred(message)] if obs else []
    if not (obs or frames) or not action:
        needed = [
            role for role, found in {"obs": obs or frames, "action": action}.items() if not found
        ]
        raise InputError(
            f"{path}: episodes need `obs` (or `pixels`) and `action`. "
            f"{inventory(stored, roles, *needed)}"
        )

    def fetched(names: dict[str, str]) -> dict[str, Any]:
        return {key: arrays[name] for key, name in names.items()}

    reward = next((arrays[name] for name in roles["reward"] if name in stored), None)
    columns = Columns(
        path=path,
        stored=stored,
        roles=roles,
        obs=fetched(obs | frames),
        following=fetched(_following(path, stored, roles, obs | frames)),
        action=fetched(action),
        reward=reward,
        frame_keys=tuple(frames),
        flags=tuple(flags),
    )
    for array in (*columns.obs.values(), *columns.per_step.values()):
        if not array.shape or not array.size:
            raise InputError(f"{path}: its observations, actions or rewards are empty.")
    steps_if_padded = math.prod(columns.first_action.shape[:2])
    if reward is not None and reward.size not in (len(reward), steps_if_padded):
        raise InputError(
            f"{path}: reward has the shape {reward.shape}; it needs one number a step."
        )
    _check_marks(columns)
    return columns
