"""Check that some episodes have the shapes that a model takes."""

from pathlib import Path

from opf_jax.data.recording import Recording
from opf_jax.errors import Flag, InputError


def check_width(
    path: Path, recording: Recording, field: str, wanted: int, padded: int | None = None
) -> list[Flag]:
    """Accept "obs" or "action" in the model's width, with any zeros after it.

    A multitask model also takes its `padded` width, with a flag if the padding is not zero.
    """
    array = recording.flat.obs if field == "obs" else recording.flat.action
    width = 0 if array is None else array.shape[-1]
    if width >= wanted and not array[..., wanted:].any():
        return []
    if width == padded:
        message = (
            f"The task uses {wanted} entries of {field}, but the rest are not zero; check --task."
        )
        return [Flag("task_mismatch", message)]
    for_task = " for this task" if padded else ""
    raise InputError(
        f"{recording.name}: its {field} has width {width}, but {path} takes {wanted}{for_task}. "
        "Check that the episodes are of the model's task."
    )


def check_frames(path: Path, recording: Recording, channels: tuple[int, ...]) -> tuple[int, ...]:
    """Require frames with one of these numbers of channels, and give the shape of one frame."""
    pixels = recording.episodes.pixels
    if pixels is None or pixels.shape[-1] not in channels:
        raise InputError(
            f"{recording.name}: {path} reads RGB frames, and these episodes have none; "
            "record some with `opf collect --pixels SIZE`."
        )
    return tuple(pixels.shape[2:])
