"""Complete LeWM's weights with the settings that they lack, and check them against episodes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from opf_jax.architectures import store
from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights, count_parameters
from opf_jax.architectures.checkpoint_file import CheckpointFile
from opf_jax.architectures.fit import action_spread_flags, check_frames, check_width
from opf_jax.architectures.interface import OptionValues
from opf_jax.architectures.lewm import ARCHITECTURE, MARKER
from opf_jax.architectures.lewm.config import LeWMConfig
from opf_jax.architectures.lewm.keys import to_flax
from opf_jax.architectures.lewm.model import lewm_world_model
from opf_jax.architectures.lewm.networks import Variables
from opf_jax.architectures.lewm.settings import Settings, read_settings, stats_of
from opf_jax.errors import Flag, InputError
from opf_jax.files.paths import StrPath


def _given_settings(options: OptionValues) -> Settings:
    return Settings(**{name: options[name] for name in Settings._fields})


def _with_given_stats(weights: Weights, options: OptionValues) -> Weights:
    if not options["action_stats"]:
        return weights
    stats = {name: np.array(values, np.float32) for name, values in options["action_stats"].items()}
    return weights._replace(params=weights.params | {"action_stats": stats})


def read(file: CheckpointFile, options: OptionValues) -> Weights:
    """Read a Torch file. The user's settings come before those of the file and its config."""
    state = file.state_dict(MARKER)
    weights = to_flax(state, _given_settings(options).over(read_settings(file)))
    file.verify(state)
    return _with_given_stats(weights, options)


def reopen(path: Path, weights: Weights, options: OptionValues) -> Weights:
    """Apply the user's settings to a converted folder, whose shape they must not contradict."""
    given = _given_settings(options)
    config = replace(weights.config, frameskip=given.frameskip or weights.config.frameskip)
    for name, value in given._asdict().items():
        if value and value != getattr(config, name):
            raise InputError(
                f"{path}: it was converted with {name} = {getattr(config, name)}, not {value}; "
                "convert the original again with that setting."
            )
    return _with_given_stats(weights._replace(config=config), options)


def bind(weights: Weights, request: BindRequest) -> Checkpoint:
    config: LeWMConfig = weights.config
    path, recording = request.path, request.recording
    flags = []
    stats = weights.params.get("action_stats")
    if stats is None:
        if recording is None:
            raise InputError(
                f"{path}: LeWM needs its training actions' statistics; pass --action-stats."
            )
        stats = stats_of(recording.flat)
        message = (
            "No checkpoint holds LeWM's action mean and std, so these episodes' own were assumed. "
            "If it was trained on other data, its predictions are wrong; pass --action-stats."
        )
        flags.append(Flag("assumed_action_stats", message))

    width = len(stats["mean"])
    frameskip = config.frameskip or config.block_dim // width
    if frameskip * width != config.block_dim:
        raise InputError(
            f"{path}: it takes blocks of {config.block_dim} numbers, which {frameskip} actions of "
            f"width {width} do not make; check the episodes, --action-stats and --frameskip."
        )
    if not config.frameskip:
        message = (
            f"No config gives the frameskip, so {frameskip} is assumed: blocks of "
            f"{config.block_dim} over actions of width {width}. Set --frameskip to confirm it."
        )
        flags.append(Flag("assumed_setting", message))
    if recording is not None:
        check_frames(path, recording, channels=(3,))
        check_width(path, recording, "action", width)
        if "action_stats" in weights.params:
            flags += action_spread_flags(recording, stats["mean"], stats["std"])

    config = replace(config, frameskip=frameskip)
    return Checkpoint(
        model=lewm_world_model(config, request.options["context"]),
        params=weights.params | {"action_stats": stats},
        num_parameters=count_parameters(weights.params["params"]),
        discount=request.discount,
        action_stats=(stats["mean"], stats["std"]),
        frame_size=config.image_size,
        settings={
            "action_mean": stats["mean"],
            "action_std": stats["std"],
            "config": ARCHITECTURE.store_config(config),
        },
        flags=tuple(flags),
    )


def save_lewm(path: StrPath, config: LeWMConfig, variables: Variables) -> None:
    """Save a LeWM trained in Flax, with its "action_stats", as a folder that `opf` loads."""
    store.save(path, Weights(ARCHITECTURE.name, config, variables))
