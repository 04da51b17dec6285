"""Set up a process of our own. This imports nothing heavy, since JAX reads these settings once."""

import gc
import importlib.util
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import platformdirs

from opf_jax.simulation.defaults import NO_RENDERER, RENDERER_VARIABLE

PROGRAMS_VARIABLE = "OPF_JAX_PROGRAMS"
# The command line puts a function here that gets a sweep's results as soon as they are saved.
BEFORE_DRAWING: ContextVar[Callable[[Any], None] | None] = ContextVar("listener", default=None)
CACHE_BYTES = 1 << 30
_READ_AHEAD_BYTES = 2 << 30
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def configure() -> None:
    """Choose the defaults, through environment variables so that workers inherit them."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(platformdirs.user_cache_path("opf-jax"))
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
    folder = os.environ["JAX_COMPILATION_CACHE_DIR"]
    is_off = os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() in ("0", "false")
    if folder and "://" not in folder and not is_off:
        os.environ.setdefault(PROGRAMS_VARIABLE, os.path.join(folder, "programs"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Training may share the GPU.
    os.environ[RENDERER_VARIABLE] = NO_RENDERER  # Frames are rendered in workers.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)  # Imports make many objects, and no garbage.


def prefer_xla_flag(flag: str) -> None:
    """Set one of XLA's flags. The user's own come after it, and so win."""
    os.environ["XLA_FLAGS"] = f"{flag} {os.environ.get('XLA_FLAGS', '')}"


def may_have_an_accelerator() -> bool:
    """Say, without starting JAX, whether a backend other than the CPU's is installed."""
    return any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


def _read(paths: Iterable[str]) -> None:
    for path in filter(os.path.isfile, paths):
        with suppress(OSError), open(path, "rb") as stream:
            is_small = os.path.getsize(path) <= _READ_AHEAD_BYTES
            while is_small and stream.read(1 << 24):
                pass


def read_ahead(paths: Iterable[str]) -> None:
    """Bring some files into the system's cache while the libraries are being imported."""
    threading.Thread(target=_read, args=(paths,), daemon=True).start()
