"""Keep the scoring program on the disk, so that a later run need not trace it.

A program is found by the digest of all that went into it. So a changed model, adapter, release or
device is simply a program that does not exist yet. JAX's own cache then spares the compilation.
"""

import importlib.metadata
import json
import os
import pickle
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import export

from opf_jax.files.digests import array_digest, text_digest
from opf_jax.files.writing import atomic
from opf_jax.jobs.startup import PROGRAMS_VARIABLE
from opf_jax.kernel.numerics.chunks import PyTree
from opf_jax.kernel.precision import gains_from
from opf_jax.kernel.sizing import held_state_bytes
from opf_jax.results.to_json import plain
from opf_jax.version import __version__

_MOST_PROGRAMS = 100
_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")
_WITHOUT_TUNING = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
Program = Callable[..., PyTree]


class _Layout(NamedTuple):
    """How flat arrays make up a function's arguments. Some come with their axes reversed."""

    function: Callable[..., PyTree]
    structure: Any
    transposed: tuple[bool, ...]


_loaded: dict[Hashable, Program] = {}


@cache
def _jit() -> Callable[..., Program]:
    """Give `jax.jit`, on a GPU without the search for kernels that slows compilation so much."""
    if jax.default_backend() == "gpu":
        with suppress(TypeError, ValueError, RuntimeError):  # Another JAX may lack these options.
            untuned = partial(jax.jit, compiler_options=_WITHOUT_TUNING)
            untuned(lambda: 0).lower().compile()
            return untuned
    return jax.jit


@lru_cache(maxsize=_MOST_PROGRAMS)
def _traced(layout: _Layout) -> Program:
    return _jit()(partial(_call, layout))


def _call(layout: _Layout, *arrays: jax.Array) -> PyTree:
    pairs = zip(arrays, layout.transposed, strict=True)
    leaves = [array.T if is_transposed else array for array, is_transposed in pairs]
    return layout.function(*jax.tree.unflatten(layout.structure, leaves))


def _is_transposed(leaf: Any) -> bool:
    """Tell a view of Torch's weights, which the host would have to copy in order to send it."""
    return isinstance(leaf, np.ndarray) and leaf.flags.f_contiguous and not leaf.flags.c_contiguous


@cache
def _installation() -> dict[str, Any]:
    """Describe this code and the device. An edited checkout is another release."""
    statuses = [file.stat() for file in sorted(_PACKAGE.rglob("*.py"))]
    return {
        "version": __version__,
        "sources": [(own.st_size, own.st_mtime_ns) for own in statuses],
        "libraries": [importlib.metadata.version(name) for name in _LIBRARIES],
        "device": jax.local_devices()[0].device_kind,
        "bfloat16": gains_from("bfloat16"),
        "held": held_state_bytes(),
    }


def _export(layout: _Layout, arrays: list[jax.Array]) -> bytes:
    skeletons = []

    def flat(*own: jax.Array) -> list[jax.Array]:
        leaves, structure = jax.tree.flatten(_call(layout, *own))
        skeletons.append(jax.tree.unflatten(structure, range(len(leaves))))
        return leaves

    program = export.export(jax.jit(flat))(*arrays).serialize()
    return pickle.dumps((skeletons[0], program))


def _checksum(content: bytes) -> bytes:
    return array_digest([np.frombuffer(content, np.uint8)]).encode()


def _keep(file: Path, content: bytes) -> None:
    with suppress(OSError):  # A cache that cannot be written costs only time.
        with atomic(file) as scratch:
            scratch.write_bytes(_checksum(content) + b"\n" + content)
        newest_first = sorted(file.parent.glob("*.program"), key=os.path.getmtime, reverse=True)
        for old in newest_first[_MOST_PROGRAMS:]:
            old.unlink()


def _kept(file: Path) -> bytes | None:
    with suppress(OSError):
        checksum, _, content = file.read_bytes().partition(b"\n")
        if checksum == _checksum(content):
            return content
    return None


def _program(file: Path, layout: _Layout, arrays: list[jax.Array]) -> Program:
    content = _kept(file)
    if content is None:
        try:
            content = _export(layout, arrays)
        except (NotImplementedError, ValueError):
            # Callbacks and custom kernels cannot be exported. Any other fault is raised again.
            return _traced(layout)
        _keep(file, content)
    skeleton, program = pickle.loads(content)
    flat = _jit()(export.deserialize(program).call)
    structure = jax.tree.structure(skeleton)
    return lambda *own: jax.tree.unflatten(structure, flat(*own))


def run_program(
    function: Callable[..., PyTree], arguments: tuple, device: Any, name: Callable[[], Any] | None
) -> PyTree:
    """Compute `function(*arguments)` on a device, as one compiled program.

    `name()` gives, as JSON, all that decides the program besides the arrays' shapes and types.
    Without it, or outside the command line, nothing is kept on the disk.
    """
    leaves, structure = jax.tree.flatten(arguments)
    layout = _Layout(function, structure, tuple(map(_is_transposed, leaves)))
    arrays = jax.device_put([leaf.T if _is_transposed(leaf) else leaf for leaf in leaves], device)
    folder = os.environ.get(PROGRAMS_VARIABLE)
    if not folder or name is None:
        return _traced(layout)(*arrays)
    shapes = tuple((array.shape, array.dtype, array.weak_type) for array in arrays)
    if (layout, shapes) not in _loaded:
        paths = [path for path, _ in jax.tree_util.tree_leaves_with_path(arguments)]
        settings = {key: own for key, own in jax.config.values.items() if "cache" not in key}
        key = [_installation(), settings, name(), str((paths, shapes, layout.transposed))]
        digest = text_digest(json.dumps(plain(key), sort_keys=True, default=str))
        _loaded[layout, shapes] = _program(Path(folder) / f"{digest}.program", layout, arrays)
    return _loaded[layout, shapes](*arrays)
