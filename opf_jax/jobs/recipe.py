"""The options of a new bank. This imports nothing heavy, so that `--help` is quick."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from opf_jax.simulation.defaults import EPISODE_STEPS, Proposal


@dataclass(frozen=True, kw_only=True)
class BankRecipe:
    """Each field is the option of `opf regret` with the same name."""

    policy: Any = None
    proposal: Proposal | None = None
    starts: int = 64
    candidates: int = 300
    num_episodes: int = 16
    steps: int | None = None
    pixels: int | None = None
    shadows: bool = True
    renderer: str | None = None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> "BankRecipe":
        """Pick the recipe out of a command's arguments, which it passes as `locals()`."""
        return cls(**{entry.name: arguments[entry.name] for entry in fields(cls)})

    def changed(self) -> list[str]:
        """List the options that do not have their default."""
        others = [own for own in fields(self) if own.name != "policy"]
        changed = [own.name for own in others if getattr(self, own.name) != own.default]
        if self.steps == EPISODE_STEPS:  # Programs pass it, since it is dm_control's default.
            changed.remove("steps")
        return changed if self.policy is None else ["policy", *changed]
