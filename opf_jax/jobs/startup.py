"""Set up a process of our own. This imports nothing heavy, since JAX reads these settings once."""

import gc
import importlib.util
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import platformdirs

from opf_jax.simulation.defaults import NO_RENDERER, RENDERER_VARIABLE

# The command line puts a function here that gets a sweep's results as soon as they are saved.
BEFORE_DRAWING: ContextVar[Callable[[Any], None] | None] = ContextVar("listener", default=None)
CACHE_BYTES = 1 << 30
CACHE_PROGRAMS = 5000
_READ_AHEAD_BYTES = 2 << 30


def configure() -> None:
    """Choose the defaults, through environment variables so that workers inherit them."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # Older releases use the parent, with a limit in JAX that fails on other programs' files.
        folder = platformdirs.user_cache_path("opf-jax") / "programs"
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        threading.Thread(target=trim_cache, args=(folder,), daemon=True).start()
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Training may share the GPU.
    # OpenBLAS's threads would spin long after each call, on the cores that XLA needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    os.environ[RENDERER_VARIABLE] = NO_RENDERER  # Frames are rendered in workers.
    _mend_the_cache_on_errors()


def trim_cache(folder: Path) -> None:
    """Delete the oldest programs beyond the limits. A limit in JAX scans all at each write."""
    with suppress(OSError):  # Another command may be trimming too.
        programs = {file: file.stat() for file in folder.glob("*-cache")}
        total = 0
        for number, file in enumerate(sorted(programs, key=lambda x: -programs[x].st_mtime)):
            total += programs[file].st_size
            if total > CACHE_BYTES or number >= CACHE_PROGRAMS:
                file.unlink()


def _drop_damaged_programs() -> None:
    """Delete the compiled programs that are cut short, which JAX would never write again."""
    from jax._src.compilation_cache import decompress_executable

    for file in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*-cache"):
        try:
            decompress_executable(file.read_bytes())
        except Exception:  # Each compression has errors of its own.
            with suppress(OSError):
                file.unlink()


def _mend_the_cache_on_errors() -> None:
    """Act on JAX's warning that it cannot read a compiled program, which it then compiles anew."""
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if str(message).startswith("Error reading persistent compilation cache entry"):
            _drop_damaged_programs()
            if "compress" in str(message):
                return
        show(message, *details, **more)

    warnings.showwarning = mend_or_show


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
