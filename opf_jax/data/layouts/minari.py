"""Minari datasets in HDF5, Arrow or Parquet, read without Minari, which may build their env."""

import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.data.layouts.source import RawEpisode, Rows, Source
from opf_jax.errors import InputError
from opf_jax.files.arrays import open_hdf5

Column = Callable[[tuple[str | int, ...]], Any]  # an episode's array by its field and keys


class _Jpegs:
    """A column of JPEG frames, decoded as they are sliced."""

    dtype = np.dtype(np.uint8)

    def __init__(self, encoded: Any, shape: list[int]) -> None:
        self._encoded = encoded
        self.shape = (len(encoded), *shape)

    def __getitem__(self, index: tuple[slice]) -> np.ndarray:
        from PIL import Image

        return np.array([Image.open(io.BytesIO(bytes(x))) for x in self._encoded[index[0]]])


def data_folder(path: Path) -> Path | None:
    """Find the `data` folder of the Minari dataset that `path` is, or is the HDF5 file of."""
    folders = (path / "data", path) if path.is_dir() else (path.parent,)
    return next((folder for folder in folders if (folder / "metadata.json").is_file()), None)


def _leaves(space: dict[str, Any], keys: tuple = ()) -> Iterator[tuple[tuple, dict[str, Any]]]:
    """Yield the numeric leaves of a serialised Gymnasium space, in the space's own order."""
    inner = space.get("subspaces")
    if inner is None:
        if space["type"] != "Text":
            yield keys, space
    else:
        for key, subspace in inner.items() if isinstance(inner, dict) else enumerate(inner):
            yield from _leaves(subspace, (*keys, key))


def _hdf5(folder: Path) -> Callable[[int], Column]:
    file = open_hdf5(folder / "main_data.hdf5")

    def column(number: int, keys: tuple) -> Any:
        names = (f"_index_{key}" if isinstance(key, int) else key for key in keys)
        return file["/".join([f"episode_{number}", *names])]

    return lambda number: lambda keys: column(number, keys)


def _arrow(folder: Path, kind: str) -> Callable[[int], Column]:
    try:
        import pyarrow.dataset
    except ImportError:
        raise InputError(f"{folder}: a Minari dataset in {kind}; `pip install pyarrow`.") from None

    def episode(number: int) -> Column:
        skipped = [".", "_", "metadata.json"]
        files = pyarrow.dataset.dataset(folder / str(number), format=kind, ignore_prefixes=skipped)
        table = files.to_table()

        def column(keys: tuple) -> np.ndarray:
            values = table[keys[0]].combine_chunks()
            for key in keys[1:]:
                values = values.field(str(key))
            rows = values.to_numpy(zero_copy_only=False)
            return np.stack(rows) if isinstance(rows[0], np.ndarray) else rows

        return column

    return episode


def minari_source(folder: Path) -> Source:
    """Read the dataset whose `metadata.json` lies in `folder`."""

    def damaged(error: Exception) -> InputError:
        return InputError(f"{folder}: not a whole Minari dataset ({error!r}); download it again.")

    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        observation_space = json.loads(metadata["observation_space"])
        action_space = json.loads(metadata["action_space"])
        count = metadata["total_episodes"]
        kind = metadata.get("data_format", "hdf5")
    except (KeyError, TypeError) as error:
        raise damaged(error) from error
    columns_of = _hdf5(folder) if kind == "hdf5" else _arrow(folder, kind)

    def rows(array: Any, space: dict[str, Any]) -> Rows:
        shape = space.get("shape", [])
        if array.shape[1:] == tuple(shape) or len(shape) < 2:
            return Rows(array)
        if isinstance(array, np.ndarray) and array.dtype != object:  # Arrow flattens a Box.
            return Rows(array.reshape(-1, *shape))
        return Rows(_Jpegs(array, shape))

    def entries(column: Column, field: str, space: dict[str, Any], single: str) -> dict[str, Rows]:
        return {
            "/".join(map(str, keys)) or single: rows(column((field, *keys)), leaf)
            for keys, leaf in _leaves(space)
        }

    def episode(number: int) -> RawEpisode:
        try:
            column = columns_of(number)
            return RawEpisode(
                obs=entries(column, "observations", observation_space, "obs"),
                action=entries(column, "actions", action_space, "action"),
                reward=Rows(column(("rewards",))),
            )
        except (KeyError, TypeError) as error:
            raise damaged(error) from error

    return Source(count=count, episode=episode)
