"""The files from which a sweep resumes. Each holds one finished piece of work."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opf_jax.files.arrays import Npz, write_npz
from opf_jax.files.digests import current_digest
from opf_jax.results.to_json import FORMAT, Json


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
    about = {"result": part.result, "dependencies": part.dependencies}
    text = np.frombuffer(json.dumps(about, allow_nan=False).encode(), np.uint8)
    write_npz(path, {"format": FORMAT, "json": text, **part.arrays})


def read_part(path: Path) -> Part | None:
    """Read a part, or give None if it is missing or damaged and so has to be computed."""
    try:
        file = Npz(path)
        arrays = {name: file[name] for name in file if name not in ("format", "json")}
        about = json.loads(file["json"].tobytes())
        return Part(about["result"], arrays, about["dependencies"])
    except (ValueError, KeyError):
        return None
