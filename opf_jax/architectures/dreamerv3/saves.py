"""Find DreamerV3's saves in a log folder, and the weights inside their pickles."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.architectures.dreamerv3 import ARCHITECTURE
from opf_jax.architectures.interface import Save
from opf_jax.data.logs.dreamerv3 import TIME, WEIGHTS, run_settings, settings_path
from opf_jax.errors import InputError
from opf_jax.files.digests import array_digest
from opf_jax.files.paths import existing_file, first_bytes
from opf_jax.files.pickle_file import PickleFile

_FOLDER = re.compile(rf"{TIME}(-(?P<step>\d{{12}}))?")
_NOT_WEIGHTS = ("step", "replay", "logger", "limiter")  # How a run's other pickles begin.


def _inside(tree: Any, key: str) -> Any:
    return tree.get(key) if isinstance(tree, dict) else None


def agent_in(file: PickleFile) -> Any:
    """Return the agent in a pickle. Until January 2025, one pickle held the whole save."""
    return _inside(file.root, "agent") or file.root


def named_weights(file: PickleFile) -> dict[str, Any]:
    """Return the unread arrays by name, in any of upstream's layouts."""
    agent = agent_in(file)
    weights = _inside(agent, "params") or agent
    names = weights if isinstance(weights, dict) else ()
    return {name: weights[name] for name in names if isinstance(name, str)}


def updates_in(file: PickleFile) -> Any:
    return _inside(_inside(agent_in(file), "counters"), "updates")


def _step_of(weights: Path) -> int | None:
    is_in_a_folder = weights.name == WEIGHTS
    named = _FOLDER.fullmatch(weights.parent.name)
    step = None
    with suppress(InputError, OSError):
        root = PickleFile(weights.with_name("step.pkl") if is_in_a_folder else weights).root
        step = root if is_in_a_folder else _inside(root, "step")
    if step is None and named and named["step"]:
        return int(named["step"])
    return step if isinstance(step, int) and 0 <= step < 1 << 63 else None


def _weights_at(path: Path) -> Path | None:
    """Return the pickle of weights that a path stands for, which may still be unwritten."""
    if path.name == "latest" and path.is_file():
        newest = first_bytes(path, 64).decode("ascii", "replace").strip()
        return _weights_at(path.with_name(newest)) if _FOLDER.fullmatch(newest) else None
    if path.is_dir():
        is_begun = _FOLDER.fullmatch(path.name) and path.parent.name in ("ckpt", "agent")
        return _weights_at(path / WEIGHTS) if is_begun or (path / WEIGHTS).is_file() else None
    if path.suffix != ".pkl" or path.name.startswith(_NOT_WEIGHTS):
        return None
    if _FOLDER.fullmatch(path.parent.name):  # Such a folder has a pickle for each thing it saves.
        return path if path.name == WEIGHTS else None
    return path if run_settings(path) else None


def save_at(path: Path) -> Save | None:
    weights = _weights_at(path)
    if weights is None:
        return None
    settings = settings_path(weights)
    has_a_folder = weights.name == WEIGHTS
    is_marked = not _FOLDER.fullmatch(weights.parent.name) or weights.with_name("done").exists()
    return Save(
        architecture=ARCHITECTURE.name,
        source=weights,
        files=(weights, settings) if settings else (weights,),
        run=(settings or weights).parent,
        place=weights.parent if has_a_folder else weights,
        step=_step_of(weights),
        is_finished=is_marked,
    )


def digest(save: Save) -> str:
    """Hash the settings and the weights, without reading the optimiser's two thirds of the file."""
    weights, *settings = save.files
    file = PickleFile(existing_file(weights))
    nodes = {
        name: node for name, node in named_weights(file).items() if not name.startswith("opt/")
    }
    texts = [str(list(nodes)).encode(), *(path.read_bytes() for path in settings)]

    def arrays() -> Iterator[np.ndarray]:
        yield from (np.frombuffer(text, np.uint8) for text in texts)
        yield from (file.array(name, node) for name, node in nodes.items())

    return array_digest(arrays())
