"""Set up a process of our own. This imports nothing heavy, since JAX reads these settings once."""

import gc
import importlib.util
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import platformdirs

from opf_jax.simulation.defaults import NO_RENDERER, RENDERER_VARIABLE

# The command line puts a function here that gets a sweep's results as soon as they are saved.
BEFORE_DRAWING: ContextVar[Callable[[Any], None] | None] = ContextVar("listener", default=None)
CACHE_BYTES = 1 << 30
_READ_AHEAD_BYTES = 2 << 30


def configure() -> None:
    """Choose the defaults, through environment variables so that workers inherit them."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(platformdirs.user_cache_path("opf-jax"))
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Training may share the GPU.
    os.environ[RENDERER_VARIABLE] = NO_RENDERER  # Frames are rendered in workers.


@contextmanager
def importing() -> Iterator[None]:
    """Spare the garbage collector all that is imported here, which lives until the exit anyway."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def compile_lightly() -> None:
    """Have XLA optimise less, unless an accelerator's backend is installed, which rejects that."""
    if not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))):
        users_flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=1 {users_flags}"


def _read(paths: Iterable[str]) -> None:
    for path in filter(os.path.isfile, paths):
        with suppress(OSError), open(path, "rb") as stream:
            is_small = os.path.getsize(path) <= _READ_AHEAD_BYTES
            while is_small and stream.read(1 << 24):
                pass


def read_ahead(paths: Iterable[str]) -> None:
    """Bring some files into the system's cache while the libraries are being imported."""
    threading.Thread(target=_read, args=(paths,), daemon=True).start()
