"""The files from which a sweep resumes. Each holds one finished piece of work."""

import json
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opf_jax.files.arrays import Npz, write_npz
from opf_jax.files.digests import current_digest
from opf_jax.results.store.to_json import FORMAT, Json


class Part(NamedTuple):
    """A result as it is saved: its JSON, and the arrays that later statistics need.

    `dependencies` holds the digests of the user's files that the result was computed with.
    """

    result: Json
    arrays: Mapping[str, np.ndarray]
    dependencies: Mapping[str, str | None] = {}

    def is_current(self) -> bool:
        return all(current_digest(Path(file)) == own for file, own in self.dependencies.items())


def write_part(path: Path, part: Part) -> None:
    """Arrays of one shape and type are stacked, since each member of the file is slow to read."""
    alike: dict[Hashable, list[str]] = {}
    for name, array in part.arrays.items():
        alike.setdefault((array.shape, array.dtype), []).append(name)
    groups = list(alike.values())
    about = {"result": part.result, "dependencies": part.dependencies, "groups": groups}
    text = np.frombuffer(json.dumps(about, allow_nan=False).encode(), np.uint8)
    stacks = {
        f"group_{number}": np.stack([part.arrays[name] for name in names])
        for number, names in enumerate(groups)
    }
    write_npz(path, {"format": FORMAT, "json": text, **stacks})


def read_part(path: Path) -> Part | None:
    """Read a part, or give None if it is missing or damaged and so has to be computed."""
    try:
        file = Npz(path)
        about = json.loads(file["json"].tobytes())
        arrays = {
            name: array
            for number, names in enumerate(about["groups"])
            for name, array in zip(names, file[f"group_{number}"], strict=True)
        }
        return Part(about["result"], arrays, about["dependencies"])
    except (ValueError, KeyError):
        return None
