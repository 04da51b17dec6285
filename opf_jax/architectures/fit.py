"""Check that some episodes have the shapes and the actions that a model takes."""

from pathlib import Path

import jax
import numpy as np

from opf_jax.data.recording import Recording
from opf_jax.data.tasks import TrainingEnv, is_same_task
from opf_jax.errors import Flag, InputError
from opf_jax.kernel.numerics.arrays import PyTree


def check_width(
    path: Path, recording: Recording, field: str, expected: int, padded: int | None = None
) -> list[Flag]:
    """Accept "obs" or "action" in the model's width, with any zeros after it.

    A multitask model also takes its `padded` width, with a flag if the padding is not zero.
    """
    array = recording.flat.obs if field == "obs" else recording.flat.action
    width = 0 if array is None else array.shape[-1]
    if width >= expected and not array[..., expected:].any():
        return []
    if width == padded:
        message = (
            f"The task uses {expected} columns of {field}, but the rest are not zero; check --task."
        )
        return [Flag("task_mismatch", message)]
    if array is None:
        unused = [flag.message for flag in recording.flags if flag.code == "ignored_arrays"]
        raise InputError(
            f"{recording.name}: it has only frames, but {path} takes a vector of {expected}. Name "
            f"the arrays that make it up with --obs-keys. {''.join(unused).partition(' If ')[0]}"
        )
    for_task = " for this task" if padded else ""
    raise InputError(
        f"{recording.name}: its {field} has width {width}, but {path} takes {expected}{for_task}. "
        "Check that the episodes are of the model's task."
    )


def training_env_flags(training_env: TrainingEnv, recording: Recording) -> list[Flag]:
    """Flag episodes of another task or action repeat than the model's, which fit all its shapes."""
    flags = []
    if training_env.task and recording.task and not is_same_task(training_env.task, recording.task):
        task = training_env.task
        message = f"The model was trained on {task}, but the episodes are of {recording.task}."
        flags.append(Flag("task_mismatch", message))
    trained, recorded = training_env.action_repeat, recording.action_repeat
    if trained and recorded and trained != recorded:
        message = (
            f"The episodes have an action repeat of {recorded}, and the model is trained with "
            f"{trained}; its steps then span another time than a row does."
        )
        flags.append(Flag("action_repeat_mismatch", message))
    return flags


def check_can_act(source: object, params: PyTree) -> None:
    """Refuse broken weights, which a planner or a sampled policy would hide."""
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise InputError(f"{source}: its weights hold NaN or inf, so it cannot act.")


def action_range_flags(recording: Recording, low: float, high: float) -> list[Flag]:
    """Flag actions that pass a model's range, or that seem to fill another one."""
    actions = recording.action_rows
    actions = actions[:, (actions != actions[:1]).any(0)]
    if not actions.size:
        return []
    least, most = float(actions.min()), float(actions.max())
    middle, slack = (low + high) / 2, (high - low) / 100
    is_outside = np.mean((actions < low - slack) | (actions > high + slack)) > 0.001
    is_one_sided = least >= middle or most <= middle
    is_narrower = least > low + 5 * slack and most < high - 5 * slack
    saturates = least == -most and np.mean(np.abs(actions) == most) > 0.01
    if not (is_outside or is_one_sided or (is_narrower and saturates)):
        return []
    message = (
        f"The actions lie between {least:.3g} and {most:.3g}, but the model takes {low:g} to "
        f"{high:g}. If they are on another scale, rescale them, or the scores mean little."
    )
    return [Flag("action_range", message)]


def action_spread_flags(recording: Recording, mean: np.ndarray, std: np.ndarray) -> list[Flag]:
    """Flag actions that lie far from the mean and SD of a model's training actions."""
    standardised = (recording.action_rows[:, : len(mean)] - mean) / std
    if not standardised.size:
        return []
    offset, spread = np.abs(standardised.mean(0)).max(), standardised.std(0).max()
    if offset < 3 and 0.1 < spread < 5:
        return []
    message = (
        f"In SDs of the training actions, these are off centre by up to {offset:.3g} and vary by "
        f"up to {spread:.3g}. If they are on another scale, rescale them."
    )
    return [Flag("action_range", message)]


def check_frames(path: Path, recording: Recording, channels: tuple[int, ...]) -> tuple[int, ...]:
    """Require frames with one of these numbers of channels, and return the shape of one frame."""
    pixels = recording.episodes.pixels
    if pixels is None or pixels.shape[-1] not in channels:
        raise InputError(
            f"{recording.name}: {path} reads RGB frames, and these episodes have none; "
            "record some with `opf collect --pixels SIZE`."
        )
    return tuple(pixels.shape[2:])
