"""tdmpc2-jax, Shane Flandermeyer's Flax version of TD-MPC2. It runs on TD-MPC2's networks."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opf_jax.architectures.interface import Architecture, OptionValues, Save
from opf_jax.architectures.tdmpc2_jax.config import RunConfig, restored, stored

if TYPE_CHECKING:
    from opf_jax.agents.agent import Acting, Agent
    from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights
    from opf_jax.architectures.checkpoint_file import CheckpointFile
    from opf_jax.data.tasks import TrainingEnv

_IN_PROGRESS = ".orbax-checkpoint-tmp"


def _is_agent(folder: Path) -> bool:
    metadata = folder / "_METADATA"
    return metadata.is_file() and b"'model', 'dynamics_model', 'params'" in metadata.read_bytes()


class TDMPC2JaxArchitecture(Architecture):
    name = "tdmpc2_jax"
    title = "tdmpc2-jax"
    takes_unit_actions = True

    def save_at(self, path: Path) -> Save | None:
        from opf_jax.data.logs.tdmpc2_jax import AGENT, STEPS, run_of, settings_path

        step = path.parent if path.name == AGENT else path
        is_finished = _IN_PROGRESS not in step.name
        is_begun = not is_finished and step.parent.name == STEPS and run_of(step) is not None
        if not (is_begun or _is_agent(step / AGENT)):
            return None
        settings = settings_path(step)
        weights = sorted(file for file in (step / AGENT).rglob("*") if file.is_file())
        return Save(
            architecture=self.name,
            source=step,
            files=(*weights, settings) if settings else tuple(weights),
            run=run_of(step) or step.parent,
            place=step,
            step=int(step.name) if step.name.isdecimal() else None,
            is_finished=is_finished,
        )

    def recognises(self, file: CheckpointFile) -> bool:
        return self.save_at(file.path) is not None

    def read(self, file: CheckpointFile, options: OptionValues) -> Weights:
        from opf_jax.architectures.tdmpc2_jax.binding import to_flax

        return to_flax(file.path)

    def bind(self, weights: Weights, request: BindRequest) -> Checkpoint:
        from opf_jax.architectures.tdmpc2_jax.binding import bind

        return bind(weights, request)

    def agent(self, weights: Weights, request: BindRequest, acting: Acting) -> Agent:
        from opf_jax.architectures.tdmpc2.agent import make_agent

        config: RunConfig = weights.config
        acting = acting._replace(planner=acting.planner and config.plans)
        checkpoint = self.bind(weights, request)
        return make_agent(request.path.name, config.networks, checkpoint, acting, config.planner)

    def training_env(self, config: RunConfig, task: str | None) -> TrainingEnv:
        return config.training_env

    def store_config(self, config: RunConfig) -> dict[str, Any]:
        return stored(config)

    def restore_config(self, stored: Mapping[str, Any]) -> RunConfig:
        return restored(stored)


ARCHITECTURE = TDMPC2JaxArchitecture()
