"""LeWM (Maes et al. 2026), and PLDM, which has the same networks."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opf_jax.architectures.interface import Architecture, Option, OptionValues
from opf_jax.architectures.lewm.config import STORED_KEYS, LeWMConfig
from opf_jax.data.tasks import TrainingEnv

if TYPE_CHECKING:
    from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights
    from opf_jax.architectures.checkpoint_file import CheckpointFile

MARKER = "predictor.pos_embedding"
CONFIG_NAMES = ("config.json", "config.yaml")


class LeWMArchitecture(Architecture):
    name = "lewm"
    title = "LeWM"
    companions = CONFIG_NAMES
    options = (
        Option(
            name="context",
            meaning="Frames from which LeWM starts each rollout.",
            default=1,
            is_stored=False,
            affects_acting=True,
        ),
        Option(
            name="frameskip", meaning="Actions that LeWM takes in one block.", affects_acting=True
        ),
        Option(
            name="action_stats",
            meaning="The scale of LeWM's actions: an .npz of action_mean and action_std, or the "
            "training dataset.",
            is_file=True,
            affects_acting=True,
        ),
        Option(
            name="encoder_heads",
            meaning="Attention heads in LeWM's image encoder.",
            affects_acting=True,
        ),
        Option(
            name="predictor_heads",
            meaning="Attention heads in LeWM's predictor.",
            affects_acting=True,
        ),
        Option(
            name="image_size",
            meaning="The side of the frames that LeWM encodes, in pixels.",
            affects_acting=True,
        ),
    )

    def recognises(self, file: CheckpointFile) -> bool:
        return bool(file.prefixes_of(MARKER))

    def read_options(self, options: OptionValues) -> OptionValues:
        if not options["action_stats"]:
            return options
        from opf_jax.architectures.lewm.settings import read_action_stats

        stats = read_action_stats(options["action_stats"])
        return {**options, "action_stats": {name: stats[name].tolist() for name in stats}}

    def read(self, file: CheckpointFile, options: OptionValues) -> Weights:
        from opf_jax.architectures.lewm.binding import read

        return read(file, options)

    def reopen(self, path: Path, weights: Weights, options: OptionValues) -> Weights:
        from opf_jax.architectures.lewm.binding import reopen

        return reopen(path, weights, options)

    def bind(self, weights: Weights, request: BindRequest) -> Checkpoint:
        from opf_jax.architectures.lewm.binding import bind

        return bind(weights, request)

    def training_env(self, config: LeWMConfig, task: str | None) -> TrainingEnv:
        return TrainingEnv(frame_size=config.image_size)

    def store_config(self, config: LeWMConfig) -> dict[str, Any]:
        return {key: getattr(config, key) for key in STORED_KEYS}

    def restore_config(self, stored: Mapping[str, Any]) -> LeWMConfig:
        return LeWMConfig(**{key: stored[key] for key in STORED_KEYS})


ARCHITECTURE = LeWMArchitecture()
