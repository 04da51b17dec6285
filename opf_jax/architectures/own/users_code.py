"""Run a user's code: keep its tracebacks, and notice which files it depends on."""

import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from opf_jax.errors import CodeFault, InputError
from opf_jax.files.digests import current_digest

Dependencies = dict[str, str | None]  # It holds the digest of each file, by its path.
_NOT_THE_USERS = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    str(Path(__file__).parents[2]),
    "/dev/",
    "/etc/",
    "/proc/",
    "/sys/",
    "<",  # Frozen modules have names such as <frozen runpy>.
)
_thread = threading.local()
_first_seen: Dependencies = {}


def _is_users(filename: str) -> bool:
    return not filename.startswith(_NOT_THE_USERS)


def _from_the_users_frame(error: Exception) -> str:
    """Format a traceback from the first line of the user's code on."""
    whole = traceback.TracebackException.from_exception(error)
    own = [index for index, frame in enumerate(whole.stack) if _is_users(frame.filename)]
    whole.stack[:] = whole.stack[own[0] :] if own else whole.stack
    whole.__notes__ = None  # JAX notes there that it has left its own frames out.
    return "".join(whole.format(chain=False))


@contextmanager
def faults_of(source: object, doing: str) -> Iterator[None]:
    """Report what the user's code raises as a `CodeFault`, with the traceback."""
    try:
        yield
    except InputError as error:
        cause = str(error)
        raise InputError(
            cause if cause.startswith(str(source)) else f"{source}: {cause}"
        ) from error
    except MemoryError:
        raise
    except Exception as error:
        summary = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        message = f"{source}: {doing} raised {summary}"
        raise CodeFault(message, _from_the_users_frame(error)) from error


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and hasattr(_thread, "opened"):
        path, mode, _ = arguments
        if isinstance(path, str | Path) and mode and not set(mode) & set("wax+"):
            _thread.opened.add(path)


@cache
def _listen() -> None:
    sys.addaudithook(_note_opening)


@contextmanager
def files_read(*ignored: Path) -> Iterator[Dependencies]:
    """Yield a dict that afterwards holds the user's files which this thread read in the block."""
    _listen()
    read: Dependencies = {}
    opened = _thread.opened = set()
    try:
        yield read
    finally:
        del _thread.opened
    for file in (Path(path).absolute() for path in opened):
        is_ignored = file.suffix == ".pyc" or any(file.is_relative_to(own) for own in ignored)
        if _is_users(str(file)) and file.is_file() and not is_ignored:
            read[str(file)] = current_digest(file)


def _users_modules() -> dict[str, str]:
    """Find the file of every imported module that is not installed in the environment."""
    files = {}
    for name, module in sys.modules.copy().items():
        file = getattr(module, "__dict__", {}).get("__file__")
        is_script = name in ("__main__", "__mp_main__")
        if isinstance(file, str) and Path(file).is_absolute() and _is_users(file) and not is_script:
            files[name] = file
    return files


def imported_sources() -> Dependencies:
    """Give the digests that the user's modules had when they were first seen in this process."""
    files = _users_modules().values()
    return {file: _first_seen.setdefault(file, current_digest(Path(file))) for file in files}


def forget_edited_modules(folder: Path) -> None:
    """Have Python import the modules in a folder anew, if any of them has been edited."""
    own = {
        name: file for name, file in _users_modules().items() if Path(file).is_relative_to(folder)
    }
    seen = [file for file in own.values() if file in _first_seen]
    if any(_first_seen[file] != current_digest(Path(file)) for file in seen):
        for name, file in own.items():
            del sys.modules[name]
            _first_seen.pop(file, None)
