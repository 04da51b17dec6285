"""The options of playing episodes. This imports nothing heavy, so that `--help` is quick."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from opf_jax.errors import InputError, as_option, check_at_least
from opf_jax.kernel.choices import GENERAL_PLANNER, PlanSizes

_SIZES = ("plan_horizon", "plan_candidates", "plan_iterations")
MOST_IMAGINED_STEPS = 10**8  # A planner may imagine so many steps for each real one.


@dataclass(frozen=True, kw_only=True)
class PlayOptions:
    """Each field is the keyword of `collect` with the same name."""

    planner: bool = True
    plan_horizon: int | None = None
    plan_candidates: int | None = None
    plan_iterations: int | None = None
    action_repeat: int | None = None

    def __post_init__(self) -> None:
        check_at_least(1, plan_horizon=self.plan_horizon, plan_iterations=self.plan_iterations)
        check_at_least(2, plan_candidates=self.plan_candidates)
        check_at_least(1, action_repeat=self.action_repeat)
        if math.prod(self.sizes.over(GENERAL_PLANNER)) > MOST_IMAGINED_STEPS:  # type: ignore[arg-type]
            raise InputError(
                f"The product of {', '.join(map(as_option, _SIZES))} passes the limit of "
                f"{MOST_IMAGINED_STEPS:,}."
            )

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> "PlayOptions":
        """Pick those of these options that a command has out of its `locals()`."""
        return cls(
            **{own.name: arguments[own.name] for own in fields(cls) if own.name in arguments}
        )

    @property
    def sizes(self) -> PlanSizes:
        return PlanSizes(self.plan_horizon, self.plan_candidates, self.plan_iterations)

    def settings(self) -> dict[str, Any]:
        """Give every option under its key in a result's settings."""
        return {
            "planner": self.planner,
            "plan_horizon": self.plan_horizon,
            "plan_candidates": self.plan_candidates,
            "plan_iterations": self.plan_iterations,
            "action_repeat": self.action_repeat,
        }

    def changed(self) -> list[str]:
        """List the options that do not have their default."""
        return [own.name for own in fields(self) if getattr(self, own.name) != own.default]

    def changed_sizes(self) -> list[str]:
        return [name for name in self.changed() if name in _SIZES]
