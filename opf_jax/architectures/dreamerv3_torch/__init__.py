"""dreamerv3-torch, NM512's PyTorch version of the DreamerV3 of 2023.

Its weights are converted to DreamerV3's tree, so that it runs on most of DreamerV3's networks.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opf_jax.architectures.dreamerv3.config import DreamerConfig, restored, stored
from opf_jax.architectures.interface import Architecture, Option, OptionValues, Save
from opf_jax.data.tasks import TrainingEnv, action_repeat_of
from opf_jax.errors import InputError

if TYPE_CHECKING:
    from opf_jax.agents.agent import Acting, Agent
    from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights
    from opf_jax.architectures.checkpoint_file import CheckpointFile

MARKER = "_wm.dynamics._obs_stat_layer.weight"


class DreamerV3TorchArchitecture(Architecture):
    name = "dreamerv3_torch"
    title = "dreamerv3-torch"
    takes_unit_actions = True
    options = (
        Option(
            name="latent_classes",
            meaning="Classes in each group of dreamerv3-torch's latent: the run's dyn_discrete.",
            affects_acting=True,
        ),
    )

    def save_at(self, path: Path) -> Save | None:
        from opf_jax.architectures.dreamerv3_torch.saves import save_at

        return save_at(path)

    def recognises(self, file: CheckpointFile) -> bool:
        return bool(file.prefixes_of(MARKER))

    def read(self, file: CheckpointFile, options: OptionValues) -> Weights:
        from opf_jax.architectures.dreamerv3_torch.keys import to_flax

        state = file.state_dict(MARKER)
        weights = to_flax(state, options["latent_classes"])
        file.verify(state)
        return weights

    def reopen(self, path: Path, weights: Weights, options: OptionValues) -> Weights:
        if options["latent_classes"] not in (None, weights.config.classes):
            raise InputError(
                f"{path}: it was converted with {weights.config.classes} classes; drop "
                "--latent-classes, or convert the original with it."
            )
        return weights

    def bind(self, weights: Weights, request: BindRequest) -> Checkpoint:
        from opf_jax.architectures.dreamerv3_torch.binding import bind

        return bind(weights, request)

    def agent(self, weights: Weights, request: BindRequest, acting: Acting) -> Agent:
        from opf_jax.architectures.dreamerv3_torch.binding import make_agent

        return make_agent(weights, request, acting)

    def training_env(self, config: DreamerConfig, task: str | None) -> TrainingEnv:
        return config.training_env._replace(action_repeat=action_repeat_of(task) if task else None)

    def store_config(self, config: DreamerConfig) -> dict[str, Any]:
        return stored(config)

    def restore_config(self, stored: Mapping[str, Any]) -> DreamerConfig:
        return restored(stored)


ARCHITECTURE = DreamerV3TorchArchitecture()
