"""From a checkpoint to a model that is ready for these episodes, with every mismatch named."""

import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.commands.options import LEWM_SHAPE, Options
from opf_jax.errors import Flag, InputError
from opf_jax.formats.action_stats import Stats, read_action_stats, stats_of
from opf_jax.formats.checkpoint import locate, read_weights
from opf_jax.formats.files import StrPath
from opf_jax.formats.recording import Recording
from opf_jax.formats.results import Json, number
from opf_jax.formats.weights import Weights
from opf_jax.kernel.model import PyTree, WorldModel
from opf_jax.models import lewm, tasks, tdmpc2


class Loaded(NamedTuple):
    """A checkpoint bound to a task. `about` holds what was inferred, for a result's settings."""

    path: Path
    model: WorldModel
    params: PyTree
    config: Any
    discount: float
    parameters: int
    about: Json
    flags: tuple[Flag, ...]


def _check_width(
    path: Path, recording: Recording, field: str, wanted: int, padded: int = 0
) -> list[Flag]:
    """Accept the model's width, with any zero padding; or a multitask model's `padded` one."""
    array = getattr(recording.episodes, field)
    width = 0 if array is None else array.shape[-1]
    if width >= wanted and not array[..., wanted:].any():
        return []
    if width == padded:
        message = (
            f"The task uses {wanted} entries of {field}, but the rest are not zero; check --task."
        )
        return [Flag("task_mismatch", message)]
    raise InputError(
        f"{recording.name}: its {field} has width {width}, but {path} takes {wanted}"
        f"{' for this task' if padded else ''}. Check that the episodes are of the model's task."
    )


def _check_frames(path: Path, recording: Recording, channels: tuple[int, ...]) -> tuple[int, ...]:
    pixels = recording.episodes.pixels
    if pixels is None or pixels.shape[-1] not in channels:
        raise InputError(
            f"{recording.name}: {path} reads RGB frames, and these episodes have none; "
            "record some with `opf collect --pixels SIZE`."
        )
    return tuple(pixels.shape[2:])


def _bind_tdmpc2(
    path: Path, weights: Weights, options: Options, recording: Recording | None
) -> tuple[WorldModel, Weights]:
    config, params, flags = weights.config, weights.params, list(weights.flags)
    model = tdmpc2.world_model(config)
    widths = {"obs": (config.obs_dim, 0), "action": (config.action_dim, 0)}
    if config.num_tasks:
        index = tasks.task_index(options.task, config.num_tasks, path)
        _, obs_dim, action_dim = tasks.TASKS[index]
        if obs_dim > config.obs_dim or action_dim > config.action_dim:
            raise InputError(f"{path}: it is too narrow for {options.task}; check --task.")
        params = tdmpc2.select_task(config, params, index, action_dim)
        widths = {"obs": (obs_dim, config.obs_dim), "action": (action_dim, config.action_dim)}
    if recording is None:
        return model, weights._replace(params=params)
    if config.channels:
        del widths["obs"]
        *sides, channels = _check_frames(path, recording, (3, 3 * tdmpc2.FRAME_STACK))
        model = model if channels == 3 else replace(model, frame_stack=1)
        if sides != [tdmpc2.FRAME_SIZE] * 2:
            message = (
                f"Frames of {sides[0]}×{sides[1]} were resized to the 64×64 that TD-MPC2 reads."
            )
            flags.append(Flag("resized_frames", message))
    for field, (wanted, padded) in widths.items():
        flags += _check_width(path, recording, field, wanted, padded)
    repeat = 1 if tasks.canonical(options.task or recording.task or "").startswith("myo-") else 2
    if recording.action_repeat not in (None, repeat):
        message = (
            f"The episodes have an action repeat of {recording.action_repeat}, and TD-MPC2 is "
            f"trained with {repeat}; its steps then span another time than a row does."
        )
        flags.append(Flag("action_repeat_mismatch", message))
    return model, weights._replace(params=params, flags=tuple(flags))


def _bind_lewm(
    path: Path, weights: Weights, options: Options, recording: Recording | None, stats: Stats | None
) -> tuple[WorldModel, Weights]:
    config, flags = weights.config, list(weights.flags)
    stats = stats or weights.params.get("action_stats")
    if stats is None:
        if recording is None:
            raise InputError(
                f"{path}: LeWM needs its training actions' statistics; pass --action-stats."
            )
        stats = stats_of(recording.episodes)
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
        _check_frames(path, recording, (3,))
        _check_width(path, recording, "action", width)
    config = replace(config, frameskip=frameskip)
    params = weights.params | {"action_stats": stats}
    return lewm.lewm_world_model(config, options.context), Weights(
        "lewm", config, params, tuple(flags)
    )


def given_stats(options: Options) -> Stats | None:
    return read_action_stats(options.action_stats) if options.action_stats else None


def load(
    path: Path, options: Options, recording: Recording | None = None, stats: Stats | None = None
) -> Loaded:
    """A located checkpoint, checked against the episodes if there are any."""
    return bind(path, read_weights(path, **options.pick(*LEWM_SHAPE)), options, recording, stats)


def bind(
    path: Path,
    weights: Weights,
    options: Options,
    recording: Recording | None = None,
    stats: Stats | None = None,
) -> Loaded:
    """`load`, for weights that have been read already."""
    learned = weights.params.get("params", weights.params)
    parameters = sum(
        np.size(x)
        for name in learned.keys() - {"action_mask"}
        for x in jax.tree.leaves(learned[name])
    )
    about: Json = {"architecture": weights.architecture}
    if weights.architecture == "tdmpc2":
        model, weights = _bind_tdmpc2(path, weights, options, recording)
    else:
        model, weights = _bind_lewm(
            path, weights, options, recording, stats or given_stats(options)
        )
        about |= {f"action_{k}": number(x) for k, x in weights.params["action_stats"].items()}
    flags, recorded = weights.flags, recording.task if recording else None
    if options.task and recorded and tasks.canonical(options.task) != tasks.canonical(recorded):
        message = f"The episodes were recorded on {recorded}, but --task is {options.task}."
        flags += (Flag("task_mismatch", message),)
    discount = (
        tasks.discount_of(options.task or recorded)
        if options.discount is None
        else options.discount
    )
    about |= {"config": asdict(weights.config), "discount": discount}
    return Loaded(path, model, weights.params, weights.config, discount, parameters, about, flags)


def load_model(checkpoint: StrPath, **options: Any) -> tuple[WorldModel, PyTree]:
    """A TD-MPC2 or LeWM checkpoint as `(model, params)` for `evaluate`.

    A multitask model needs `task`. LeWM takes `action_stats`, `frameskip` and `context`; whatever
    had to be assumed comes as a warning.
    """
    loaded = load(locate(checkpoint), Options(**options))
    for flag in loaded.flags:
        warnings.warn(f"{loaded.path}: {flag.message}", stacklevel=2)
    return loaded.model, loaded.params
