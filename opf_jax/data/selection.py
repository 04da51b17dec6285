"""The settings that say what to read from an episode file, and how."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from opf_jax.errors import InputError, check_at_least, check_choice

# A row's action or reward is either leaving that row's observation, or arriving at it.
Alignment = Literal["leaving", "arriving"]
# Resets that nothing marks come after a number of rows, or wherever the observation jumps.
Resets = int | Literal["jumps"]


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

    def episode_numbers(self, count: int) -> list[int]:
        """Choose among `count` episodes."""
        import numpy as np

        shuffled = np.random.default_rng(self.seed).permutation(count)
        return sorted(shuffled[: self.max_episodes].tolist())

    def __post_init__(self) -> None:
        check_at_least(1, max_episodes=self.max_episodes)
        check_at_least(0, seed=self.seed)
        if isinstance(self.resets, int):
            check_at_least(2, resets=self.resets)
        elif self.resets not in (None, "jumps"):
            raise InputError(f"--resets takes a number of rows or `jumps`, not {self.resets!r}.")
        check_choice("action_alignment", self.action_alignment, (None, *get_args(Alignment)))
        check_choice("reward_alignment", self.reward_alignment, (None, *get_args(Alignment)))
