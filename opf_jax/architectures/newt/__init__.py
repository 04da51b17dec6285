"""Newt (Hansen, Su and Wang 2025), the successor of TD-MPC2. It runs on TD-MPC2's networks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opf_jax.architectures.interface import Architecture, OptionValues
from opf_jax.architectures.newt.config import NewtConfig, restored, stored, training_env_of
from opf_jax.architectures.tdmpc2 import MARKER, NEWT_MARKER

if TYPE_CHECKING:
    from opf_jax.agents.agent import Acting, Agent
    from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights
    from opf_jax.architectures.checkpoint_file import CheckpointFile
    from opf_jax.data.tasks import TrainingEnv


class NewtArchitecture(Architecture):
    name = "newt"
    title = "Newt"
    takes_unit_actions = True

    def recognises(self, file: CheckpointFile) -> bool:
        return bool(file.prefixes_of(NEWT_MARKER))

    def read(self, file: CheckpointFile, options: OptionValues) -> Weights:
        from opf_jax.architectures.newt.keys import to_flax

        state = file.state_dict(MARKER)
        weights = to_flax(state)
        file.verify(state)
        return weights

    def bind(self, weights: Weights, request: BindRequest) -> Checkpoint:
        from opf_jax.architectures.newt.binding import bind

        return bind(weights, request)

    def agent(self, weights: Weights, request: BindRequest, acting: Acting) -> Agent:
        from opf_jax.architectures.newt.binding import agent

        return agent(weights, request, acting)

    def training_env(self, config: NewtConfig, task: str | None) -> TrainingEnv:
        return training_env_of(config, task)

    def store_config(self, config: NewtConfig) -> dict[str, Any]:
        return stored(config)

    def restore_config(self, stored: Mapping[str, Any]) -> NewtConfig:
        return restored(stored)


ARCHITECTURE = NewtArchitecture()
