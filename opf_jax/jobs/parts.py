"""The files from which a sweep resumes. Each holds one finished piece of work."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opf_jax.files.arrays import Npz, write_npz
from opf_jax.results.to_json import FORMAT, Json


class Part(NamedTuple):
    """A result as it is saved: its JSON, and the arrays that later statistics need."""

    result: Json
    arrays: Mapping[str, np.ndarray]


def write_part(path: Path, part: Part) -> None:
    text = np.frombuffer(json.dumps(part.result, allow_nan=False).encode(), np.uint8)
    write_npz(path, {"format": FORMAT, "result": text, **part.arrays})


def read_part(path: Path) -> Part | None:
    """Read a part, or give None if it is missing or damaged and so has to be computed."""
    try:
        file = Npz(path)
        arrays = {name: file[name] for name in file if name not in ("format", "result")}
        return Part(json.loads(file["result"].tobytes()), arrays)
    except (ValueError, KeyError):
        return None
