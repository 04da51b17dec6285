"""The settings of a tdmpc2-jax run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opf_jax.architectures.tdmpc2.config import MPPI, STORED_KEYS, TDMPC2Config
from opf_jax.data.tasks import TrainingEnv


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """A model's networks, and how it acts. Unless it `plans`, it acts by its policy."""

    networks: TDMPC2Config
    planner: MPPI
    plans: bool
    discount: float
    training_env: TrainingEnv


# These and the keys below are those of "config" in converted folders and results.
_NETWORK_KEYS = (
    *STORED_KEYS,
    "norm_epsilon",
    "simnorm_group",
    "symlog_obs",
    "lowest_bin",
    "highest_bin",
)
_PLANNER_KEYS = (
    "horizon",
    "candidates",
    "from_policy",
    "elites",
    "iterations",
    "temperature",
    "min_std",
    "max_std",
    "value_heads",
)


def stored(config: RunConfig) -> dict[str, Any]:
    return {key: getattr(config.networks, key) for key in _NETWORK_KEYS} | {
        "planner": {key: getattr(config.planner, key) for key in _PLANNER_KEYS},
        "plans": config.plans,
        "discount": config.discount,
        "task": config.training_env.task,
        "action_repeat": config.training_env.action_repeat,
    }


def restored(keys: Mapping[str, Any]) -> RunConfig:
    return RunConfig(
        networks=TDMPC2Config(**{key: keys[key] for key in _NETWORK_KEYS}),
        planner=MPPI(**{key: keys["planner"][key] for key in _PLANNER_KEYS}),
        plans=keys["plans"],
        discount=keys["discount"],
        training_env=TrainingEnv(keys["task"], keys["action_repeat"]),
    )
