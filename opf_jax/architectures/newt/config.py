"""The shape of a Newt model, and what is known of its task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opf_jax.architectures.tdmpc2.config import STORED_KEYS, TDMPC2Config
from opf_jax.data.tasks import ACTION_REPEAT, NEWT_TASKS, TrainingEnv, canonical

_DM_CONTROL = list(NEWT_TASKS)[:37]  # The suite's own tasks, and Newt's additions to it.


@dataclass(frozen=True, kw_only=True)
class NewtConfig:
    """A model's networks, and for a single-task model any `task` that its path names."""

    networks: TDMPC2Config
    task: str | None

    @property
    def is_multitask(self) -> bool:
        return self.networks.num_tasks > 1


def training_env_of(config: NewtConfig, task: str | None) -> TrainingEnv:
    is_dm_control = canonical(config.task or task or "") in _DM_CONTROL
    return TrainingEnv(config.task, ACTION_REPEAT if is_dm_control else None)


def stored(config: NewtConfig) -> dict[str, Any]:
    return {key: getattr(config.networks, key) for key in STORED_KEYS} | {"task": config.task}


def restored(keys: Mapping[str, Any]) -> NewtConfig:
    networks = TDMPC2Config(**{key: keys[key] for key in STORED_KEYS})
    return NewtConfig(networks=networks, task=keys["task"])
