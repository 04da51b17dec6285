"""Find the training step of each checkpoint, from its name or its file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opf_jax.architectures.refs import CheckpointRef, SaveRef
from opf_jax.files.arrays import Npz, scalar
from opf_jax.files.names import differing_numbers, stated_step, step_in_name
from opf_jax.files.torch_file import MAX_PICKLE_BYTES, is_torch_file, plain_entries
from opf_jax.files.weights import is_safetensors

_KEYS = ("env_step", "env_steps", "step", "global_step", "_global_step", "steps", "total_steps")


def _metadata_of(file: Path) -> Mapping[Any, Any]:
    if is_safetensors(file):
        with file.open("rb") as stream:
            size = min(int.from_bytes(stream.read(8), "little"), MAX_PICKLE_BYTES)
            return dict(json.loads(stream.read(size)).get("__metadata__", {}))
    if is_torch_file(file):
        return plain_entries(file)
    arrays = Npz(file)
    return {key: scalar(arrays, key) for key in _KEYS}


def _step_in_file(source: object) -> int | None:
    if not isinstance(source, Path):
        return None
    try:
        metadata = _metadata_of(source)
    except Exception:  # Another format has no step, and a damaged file fails when it is loaded.
        return None
    steps = [metadata.get(key) for key in _KEYS]
    texts = [str(step) for step in steps if isinstance(step, int | str)]
    return next((int(text) for text in texts if text.isdecimal()), None)


def steps_of(refs: Sequence[CheckpointRef]) -> dict[str, int | None]:
    """Take a save's own step, one that the name states, the file's, or any number in the name."""
    differing = differing_numbers([ref.name for ref in refs])

    def step_of(ref: CheckpointRef) -> int | None:
        if isinstance(ref, SaveRef) and ref.save.step is not None:
            return ref.save.step
        step = stated_step(ref.name)
        if step is None:
            step = _step_in_file(ref.source)
        if step is None:
            step = step_in_name(ref.name)
        return differing.get(ref.name) if step is None else step

    return {ref.name: step_of(ref) for ref in refs}
