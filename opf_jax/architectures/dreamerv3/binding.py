"""Hold DreamerV3's weights against some episodes or a simulator, and name every difference."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from opf_jax.agents.agent import Acting, Agent, Spec
from opf_jax.agents.player import model_agent
from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights, count_parameters
from opf_jax.architectures.dreamerv3.config import DreamerConfig, ObsField, stored
from opf_jax.architectures.dreamerv3.decoder import slots_of
from opf_jax.architectures.dreamerv3.inputs import flat_order, images_in, pick
from opf_jax.architectures.dreamerv3.model import Dreamer, Kind, acting_model, world_model
from opf_jax.architectures.fit import (
    action_range_flags,
    check_can_act,
    check_frames,
    training_env_flags,
)
from opf_jax.data.recording import Recording, is_frames, named_leaves
from opf_jax.errors import Flag, InputError
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import PyTree
from opf_jax.models.frames import inputs_of
from opf_jax.models.model import WorldModel

_RULE = Flag(
    "latent_probabilities",
    "DreamerV3 samples its latent. It is scored with the probabilities in place of each sample, "
    "which its networks were not trained on, because one sample would score mostly its own noise. "
    "--samples 32 scores its samples instead.",
)


def _item(tree: PyTree) -> PyTree:
    """Make zeros in the shape of one observation or action."""
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape[2:], leaf.dtype), tree)


def _check_classes(fields: Sequence[ObsField], tree: PyTree, name: str) -> None:
    """Refuse integers for which the model has no class, as they would encode as nothing."""
    if not any(field.is_integer for field in fields):
        return
    arrays = {key: leaf for key, leaf in named_leaves(tree, "").items() if not is_frames(leaf)}
    for field in (field for field in fields if field.is_integer):
        values = arrays.get(field.name, next(iter(arrays.values())))
        classes = field.width // values[0, 0].size
        # One-hot rows from a straight-through sample are a rounding error away from 0 and 1.
        whole = values.round(4) if values.dtype.kind == "f" else values
        if not np.isin(whole, np.arange(-1, max(classes, 2))).all():
            raise InputError(
                f"The model's {field.name} has {classes} classes, but the episodes' {name} has "
                "other values. Check that they are of the model's task."
            )


def _check_fit(config: DreamerConfig, model: WorldModel, params: Any, recording: Recording) -> None:
    episodes = recording.episodes
    jax.eval_shape(model.encode, params, _item(inputs_of(model, episodes)))
    pick(config.actions, _item(episodes.action), "action")
    _check_classes(config.vectors, episodes.obs, "obs")
    _check_classes(config.actions, episodes.action, "action")


def _action_flags(config: DreamerConfig, recording: Recording) -> list[Flag]:
    if any(field.is_integer for field in config.actions):
        return []
    outside = np.mean(np.abs(recording.action_rows) > 1)
    if not outside > 0.001:
        return action_range_flags(recording, -1, 1)
    message = (
        f"{outside:.0%} of the actions' values lie outside -1 to 1 and are clipped, as DreamerV3 "
        "clips its own samples. If they are on another scale, rescale them."
    )
    return [Flag("clipped_actions", message)]


def _assumptions(config: DreamerConfig, recording: Recording) -> list[Flag]:
    """Flag what the episodes do not state, and would fit every shape if it were otherwise."""
    flags = []
    is_flat = len(named_leaves(recording.episodes.obs, "")) == 1
    order = flat_order(config)
    if is_flat and order and order != sorted(order) and recording.policy is None:
        message = f"The observation was taken to join {', '.join(order)}, in dm_control's order."
        flags.append(Flag("assumed_obs_order", message))
    if config.is_dm_control and recording.action_repeat is None:
        message = (
            f"The episodes were taken to have the model's action repeat of "
            f"{config.training_env.action_repeat}. Store `action_repeat` with them to have "
            "that checked."
        )
        flags.append(Flag("assumed_setting", message))
    side = config.training_env.frame_size
    sizes = {frames.shape[2:4] for frames in recording.frame_arrays}
    if side and sizes != {(side, side)}:
        message = f"The frames were resized to the {side}×{side} that the model reads."
        flags.append(Flag("resized_frames", message))
    return flags


def bind(weights: Weights, request: BindRequest, kind: Kind = Dreamer) -> Checkpoint:
    config: DreamerConfig = weights.config
    recording = request.recording
    has_images_in_obs = recording is not None and images_in(_item(recording.episodes.obs))
    reads_pixels = bool(config.channels) and not has_images_in_obs
    model = world_model(config, reads_pixels, kind=kind)
    flags = [_RULE]
    if recording is not None:
        if model.reads_pixels:
            check_frames(request.path, recording, (config.channels,))
        try:
            _check_fit(config, model, weights.params, recording)
        except InputError as error:
            raise InputError(f"{request.path} does not fit {recording.name}. {error}") from None
        slots = slots_of(_item(recording.episodes.obs))
        slots += slots_of(_item(recording.episodes.pixels)) if reads_pixels else ()
        model = world_model(config, reads_pixels, slots, kind)
        flags += training_env_flags(config.training_env, recording)
        flags += _assumptions(config, recording)
        flags += _action_flags(config, recording)
    return Checkpoint(
        model=model,
        params={name: tree for name, tree in weights.params.items() if name != "pol"},
        num_parameters=count_parameters(weights.params | {"dec": None}),
        discount=request.discount if request.discount_is_given else config.discount,
        reads_vectors=False,
        frame_size=config.training_env.frame_size,
        settings={"config": stored(config), "latent": "probabilities"},
        flags=tuple(flags),
    )


def _check_actions(config: DreamerConfig, spec: Spec) -> None:
    if config.cannot_act:
        raise InputError(f"Its {config.cannot_act}.")
    if len(config.actions) > 1:
        raise InputError("Its action has several fields.")
    (action,) = config.actions
    if action.is_integer:
        fits = spec.is_discrete and not spec.action_shape and spec.action_low == 0
        if not (fits and spec.action_high == action.width - 1):
            raise InputError(f"It chooses one of {action.width} discrete actions.")
    elif spec.is_discrete or spec.action_shape != (action.width,):
        raise InputError(f"Its actions are continuous and {action.width} wide.")


def make_agent(
    weights: Weights, request: BindRequest, acting: Acting, kind: Kind = Dreamer
) -> Agent:
    """Return an agent that follows its policy, and never plans."""
    config: DreamerConfig = weights.config
    model, side = acting_model(config, kind), config.training_env.frame_size
    pixels = np.zeros((side, side, 3), np.uint8) if side else None
    try:
        _check_actions(config, acting.spec)
        inputs = inputs_of(model, Episodes(acting.spec.obs, None, pixels=pixels))
        jax.eval_shape(model.encode, weights.params, inputs)
    except InputError as error:
        raise InputError(f"{request.path} cannot act in {acting.spec.task}. {error}") from None
    check_can_act(request.path, weights.params)
    by_policy = acting._replace(planner=False)
    return model_agent(
        request.path.name,
        model,
        weights.params,
        by_policy,
        discount=config.discount,
        frame_size=side,
    )
