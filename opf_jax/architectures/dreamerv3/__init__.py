"""DreamerV3 (Hafner et al. 2025), as its authors' JAX code has saved it since December 2024."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opf_jax.architectures.dreamerv3.config import DreamerConfig, restored, stored
from opf_jax.architectures.interface import Architecture, OptionValues, Save

if TYPE_CHECKING:
    from opf_jax.agents.agent import Acting, Agent
    from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights
    from opf_jax.architectures.checkpoint_file import CheckpointFile
    from opf_jax.data.tasks import TrainingEnv


class DreamerV3Architecture(Architecture):
    name = "dreamerv3"
    title = "DreamerV3"
    takes_unit_actions = True
    logs_simulator_steps = True

    def save_at(self, path: Path) -> Save | None:
        from opf_jax.architectures.dreamerv3.saves import save_at

        return save_at(path)

    def digest(self, save: Save) -> str:
        from opf_jax.architectures.dreamerv3.saves import digest

        return digest(save)

    def recognises(self, file: CheckpointFile) -> bool:
        from opf_jax.architectures.dreamerv3.keys import is_dreamer

        return is_dreamer(file)

    def read(self, file: CheckpointFile, options: OptionValues) -> Weights:
        from opf_jax.architectures.dreamerv3.keys import to_flax

        return to_flax(file)

    def bind(self, weights: Weights, request: BindRequest) -> Checkpoint:
        from opf_jax.architectures.dreamerv3.binding import bind

        return bind(weights, request)

    def agent(self, weights: Weights, request: BindRequest, acting: Acting) -> Agent:
        from opf_jax.architectures.dreamerv3.binding import make_agent

        return make_agent(weights, request, acting)

    def training_env(self, config: DreamerConfig, task: str | None) -> TrainingEnv:
        return config.training_env

    def store_config(self, config: DreamerConfig) -> dict[str, Any]:
        return stored(config)

    def restore_config(self, stored: Mapping[str, Any]) -> DreamerConfig:
        return restored(stored)


ARCHITECTURE = DreamerV3Architecture()
