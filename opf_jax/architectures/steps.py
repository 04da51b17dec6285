"""Find the training step of each checkpoint, from its name or its file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opf_jax.architectures.refs import CheckpointRef, SaveRef
from opf_jax.files.arrays import Npz, scalar
from opf_jax.files.names import steps_in_names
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
    """Take a save's own step, or else the one that the checkpoint's name or its file gives."""
    saved = {
        ref.name: ref.save.step
        for ref in refs
        if isinstance(ref, SaveRef) and ref.save.step is not None
    }
    sources = {ref.name: ref.source for ref in refs}
    return steps_in_names(list(sources), lambda name: _step_in_file(sources[name])) | saved
