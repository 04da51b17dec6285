"""The settings that say what to read from an episode file, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from opf_jax.errors import InputError, check_at_least, check_choice

# A row's action or reward is either leaving that row's observation, or arriving at it.
Alignment = Literal["leaving", "arriving"]
# Resets that nothing marks come after a number of rows, or wherever the observation jumps.
# After a done flag they come in the same step, or in the next one as in Gymnasium 1.0.
Resets = int | Literal["jumps", "same_step", "next_step"]
_AUTORESETS = ("same_step", "next_step")
# The arrays that play each role, as "obs=position+velocity,action=ctrl" or as a dict.
ArrayRoles = str | Mapping[str, str | Sequence[str]]
ROLES = (
    *("obs", "next_obs", "pixels", "action", "reward"),
    *("done", "first", "episode", "length", "offsets", "mask"),
)
_JOINED_ROLES = ("obs", "next_obs", "action", "done", "first", "episode")


def stated_roles(arrays: ArrayRoles | None) -> dict[str, list[str]]:
    """Return the names that `--arrays` gives for each role. No name means that there is none."""
    if isinstance(arrays, str):
        pairs = [item.partition("=") for item in arrays.split(",") if item.strip()]
        is_well_formed = all(equals for _, equals, _ in pairs)
        if not is_well_formed or len({role.strip() for role, _, _ in pairs}) < len(pairs):
            raise InputError(
                f"--arrays takes ROLE=NAME+NAME,… with each role once, not {arrays!r}."
            )
        arrays = {role.strip(): names.split("+") for role, _, names in pairs}
    if not isinstance(arrays, Mapping | None):
        raise InputError(f"arrays must be a dict of roles, not a {type(arrays).__name__}.")
    stated = {}
    for role, given in (arrays or {}).items():
        check_choice("A role in --arrays", role, ROLES)
        names = given if isinstance(given, list | tuple) else [given or ""]
        stated[role] = [text for name in names if (text := str(name).strip())]
        if len(stated[role]) > 1 and role not in _JOINED_ROLES:
            raise InputError(f"--arrays takes one array as {role}, not {len(stated[role])}.")
    return stated


def check_resets(resets: object) -> None:
    if isinstance(resets, int):
        check_at_least(2, resets=resets)
    elif resets not in (None, "jumps", *_AUTORESETS):
        raise InputError(
            f"--resets takes a number of rows, `jumps`, `same_step` or `next_step`, not {resets!r}."
        )


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The keywords of `load_episodes`, which describes them."""

    task: str | None = None
    max_episodes: int | None = None
    seed: int = 0
    obs_keys: Sequence[str] | None = None
    action_alignment: Alignment | None = None
    reward_alignment: Alignment | None = None
    resets: Resets | None = None
    arrays: ArrayRoles | None = None

    @property
    def autoreset(self) -> str | None:
        """Return the step in which a reset follows a done flag, if `resets` says that."""
        return str(self.resets) if self.resets in _AUTORESETS else None

    def episode_numbers(self, count: int) -> list[int]:
        """Choose among `count` episodes."""
        import numpy as np

        shuffled = np.random.default_rng(self.seed).permutation(count)
        return sorted(shuffled[: self.max_episodes].tolist())

    def __post_init__(self) -> None:
        check_at_least(1, max_episodes=self.max_episodes)
        check_at_least(0, seed=self.seed)
        stated_roles(self.arrays)
        check_resets(self.resets)
        check_choice("action_alignment", self.action_alignment, (None, *get_args(Alignment)))
        check_choice("reward_alignment", self.reward_alignment, (None, *get_args(Alignment)))
