"""TD-MPC2 (Hansen, Su and Wang 2024)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opf_jax.architectures.interface import Architecture, OptionValues
from opf_jax.architectures.tdmpc2.config import FRAME_SIZE, STORED_KEYS, TDMPC2Config
from opf_jax.data.tasks import TrainingEnv, action_repeat_of

if TYPE_CHECKING:
    from opf_jax.agents.agent import Acting, Agent
    from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights
    from opf_jax.architectures.checkpoint_file import CheckpointFile

MARKER = "_pi.0.weight"
# Newt has most of TD-MPC2's names, but keeps each Q head as a network of its own.
NEWT_MARKER = "_Qs.online._Qs.0.0.weight"


class TDMPC2Architecture(Architecture):
    name = "tdmpc2"
    title = "TD-MPC2"
    takes_unit_actions = True

    def recognises(self, file: CheckpointFile) -> bool:
        return bool(file.prefixes_of(MARKER)) and not file.prefixes_of(NEWT_MARKER)

    def read(self, file: CheckpointFile, options: OptionValues) -> Weights:
        from opf_jax.architectures.tdmpc2.keys import to_flax

        state = file.state_dict(MARKER)
        weights = to_flax(state)
        file.verify(state)
        return weights

    def bind(self, weights: Weights, request: BindRequest) -> Checkpoint:
        from opf_jax.architectures.tdmpc2.binding import bind

        return bind(weights, request, self.store_config(weights.config))

    def agent(self, weights: Weights, request: BindRequest, acting: Acting) -> Agent:
        from opf_jax.architectures.tdmpc2.agent import make_agent

        return make_agent(request.path.name, weights.config, self.bind(weights, request), acting)

    def training_env(self, config: TDMPC2Config, task: str | None) -> TrainingEnv:
        return TrainingEnv(
            action_repeat=action_repeat_of(task) if task else None,
            frame_size=FRAME_SIZE if config.channels else None,
        )

    def store_config(self, config: TDMPC2Config) -> dict[str, Any]:
        return {key: getattr(config, key) for key in STORED_KEYS}

    def restore_config(self, stored: Mapping[str, Any]) -> TDMPC2Config:
        return TDMPC2Config(**{key: stored[key] for key in STORED_KEYS})


ARCHITECTURE = TDMPC2Architecture()
