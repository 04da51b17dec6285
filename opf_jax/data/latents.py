"""Latents files, which have one row for each anchor. `opf export` or any framework writes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.data.recording import entry_names
from opf_jax.errors import InputError
from opf_jax.files.arrays import Npz, check_version, scalar, write_npz
from opf_jax.files.paths import StrPath
from opf_jax.kernel.choices import HEADS

FORMAT = 1
_SIDES = ("predicted", "target", "start")


@dataclass(frozen=True, kw_only=True)
class Latents:
    """The content of a latents file.

    Attributes:
        arrays: The latents [N, D] and heads [N] as float32, under their names in the file. They
            may hold NaN, which earns a flag when they are scored.
        episode: A label [N] for each anchor's episode.
        observables: What probes predict [N, O].
    """

    arrays: Mapping[str, np.ndarray]
    episode: np.ndarray | None = None
    observables: np.ndarray | None = None
    observable_names: list[str]
    discount: float | None = None
    horizon: int | None = None

    @property
    def num_anchors(self) -> int:
        return len(self.arrays["target"])


def write_latents(path: StrPath, latents: Latents) -> None:
    has_observables = latents.observables is not None
    about: dict[str, Any] = {
        "format": FORMAT,
        "episode": latents.episode,
        "observables": latents.observables,
        "observable_names": latents.observable_names if has_observables else None,
        "discount": latents.discount,
        "horizon": latents.horizon,
    }
    write_npz(path, {**latents.arrays, **about})


def _with_shape(file: Npz, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Read an array that must have this shape. A vector may also be stored as one column."""
    array = file[name]
    anchors = shape[0]
    vectors = ((anchors,), (anchors, 1))
    if array.shape in vectors and shape in vectors:
        array = array.reshape(shape)
    if array.shape != shape or (name != "episode" and array.dtype.kind not in "biuf"):
        raise InputError(
            f"{file.path}: {name} is {array.dtype} {array.shape}, but target's shape "
            f"{file['target'].shape} needs numbers of the shape {shape}."
        )
    return array


def _floats(file: Npz, name: str, shape: tuple[int, ...]) -> np.ndarray:
    with np.errstate(over="ignore"):
        return _with_shape(file, name, shape).astype(np.float32, copy=False)


def _finite(path: Path, name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(f"{path}: {name} holds NaN or inf in row {row}; mend the data.")
    return array


def _model_arrays(file: Npz) -> dict[str, np.ndarray]:
    shape = file["target"].shape
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"{file.path}: target has the shape {shape}; it needs (anchors, width).")
    arrays = {side: _floats(file, side, shape) for side in _SIDES if side in file}
    for head in HEADS:
        if (f"{head}_predicted" in file) != (f"{head}_target" in file):
            raise InputError(
                f"{file.path}: give both {head}_predicted and {head}_target, or neither."
            )
        names = [f"{head}_{side}" for side in _SIDES]
        arrays |= {name: _floats(file, name, shape[:1]) for name in names if name in file}
    return arrays


def holds_latents(path: Path) -> bool:
    try:
        file = Npz(path)
    except InputError:
        return False
    return "predicted" in file and "target" in file


def read_latents(path: StrPath) -> Latents:
    """Read a latents file, and check its arrays against each other."""
    file = Npz(path)
    check_version(file, file.path, FORMAT)
    if "predicted" not in file or "target" not in file:
        raise InputError(
            f"{file.path}: a latents file needs `predicted` and `target`, but it holds "
            f"{', '.join(file) or 'no arrays'}. Episodes go with --episodes."
        )
    arrays = _model_arrays(file)
    anchors = len(arrays["target"])
    episode = None
    if "episode" in file:
        episode = _finite(file.path, "episode", _with_shape(file, "episode", (anchors,)))
    observables = None
    names: list[str] = []
    if "observables" in file:
        width = max(1, file["observables"].size // anchors)
        observables = _floats(file, "observables", (anchors, width))
        _finite(file.path, "observables", observables)
        names = entry_names({"observables": width})
        if "observable_names" in file and file["observable_names"].shape == (width,):
            names = [str(name) for name in file["observable_names"]]
    return Latents(
        arrays=arrays,
        episode=episode,
        observables=observables,
        observable_names=names,
        discount=scalar(file, "discount"),
        horizon=scalar(file, "horizon"),
    )
