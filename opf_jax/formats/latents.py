"""Latents files: one row for each anchor, written by `opf export` or by any framework."""

import numpy as np

from opf_jax.errors import InputError
from opf_jax.formats.arrays import Npz, check_version

FORMAT = 1
_SIDES = ("predicted", "target", "start")
_HEADS = tuple(f"{head}_{side}" for head in ("reward", "value") for side in _SIDES)


def read_latents(file: Npz) -> dict[str, np.ndarray]:
    """The per-anchor arrays, checked against each other; all but `episode` as float32.

    NaN may stand in what a model computed, where it earns a flag, but not in the observables.
    """
    path = file.path
    check_version(file, path, FORMAT)
    if "predicted" not in file or "target" not in file:
        raise InputError(
            f"{path}: a latents file needs `predicted` and `target`, but it holds "
            f"{', '.join(file) or 'no arrays'}. Episodes go with --episodes."
        )
    shape = file["target"].shape
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"{path}: target has the shape {shape}; it needs (anchors, width).")
    arrays = {}
    for name in (*_SIDES, *_HEADS, "observables", "episode"):
        if name not in file:
            continue
        array = file[name]
        if name not in _SIDES and array.shape in ((shape[0],), (shape[0], 1)):
            array = array.reshape((-1, 1) if name == "observables" else -1)
        wanted = shape if name in _SIDES else shape[:1]
        if name == "observables":
            wanted += (max(1, array.size // shape[0]),)
        if array.shape != wanted or (name != "episode" and array.dtype.kind not in "biuf"):
            raise InputError(
                f"{path}: {name} is {array.dtype} {array.shape}, but target's shape {shape} needs "
                f"numbers of the shape {wanted}."
            )
        with np.errstate(over="ignore"):
            arrays[name] = array if name == "episode" else array.astype(np.float32, copy=False)
    for head in ("reward", "value"):
        if (f"{head}_predicted" in arrays) != (f"{head}_target" in arrays):
            raise InputError(f"{path}: give both {head}_predicted and {head}_target, or neither.")
    for name in ("observables", "episode"):
        if (
            name in arrays
            and arrays[name].dtype.kind == "f"
            and not np.isfinite(arrays[name]).all()
        ):
            row = np.argwhere(~np.isfinite(arrays[name]))[0, 0]
            raise InputError(f"{path}: {name} holds NaN or inf in row {row}; mend the data.")
    return arrays
