"""Call a user's code, so that its prints stay out of results and its faults get one message."""

import os
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from opf_jax.errors import CodeFault, InputError

_LIBRARY_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in (
        *site.getsitepackages(),
        site.getusersitepackages(),
        sysconfig.get_path("stdlib"),
        os.path.dirname(__file__),
    )
)
_LONGEST_SUMMARY = 300


def is_users_file(filename: str) -> bool:
    """Say whether a source file is the user's: not Python's, an installed package's or ours."""
    has_no_file = filename.startswith("<")  # As in <frozen runpy>.
    return not has_no_file and not filename.startswith(_LIBRARY_FOLDERS)


class _PrintsToStderr:
    """A context in which `sys.stdout` is standard error.

    Unlike `contextlib.redirect_stdout`, it restores the stream even if threads leave it in another
    order than they entered.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entered = 0
        self._stdout = sys.stdout

    def __enter__(self) -> None:
        with self._lock:
            if not self._entered:
                self._stdout, sys.stdout = sys.stdout, sys.stderr
            self._entered += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._entered -= 1
            if not self._entered:
                sys.stdout = self._stdout


_PRINTS_TO_STDERR = _PrintsToStderr()


def _users_traceback(error: BaseException) -> str:
    """Format a traceback from the first line of the user's code on."""
    report = traceback.TracebackException.from_exception(error)
    in_users_code = [is_users_file(call.filename) for call in report.stack]
    if any(in_users_code):
        del report.stack[: in_users_code.index(True)]
    report.__notes__ = None  # JAX notes there that it has left out its own calls.
    return "".join(report.format(chain=False))


@contextmanager
def faults_of(source: object, doing: str) -> Iterator[None]:
    """Send the block's prints to standard error, and turn its exceptions into one `CodeFault`.

    An exit, as from `argparse` or `sys.exit`, is a fault too. An `InputError` is our own refusal,
    so it only gains the source's name. Running out of memory and Ctrl-C pass unchanged.

    Args:
        source: The file or object that the message begins with.
        doing: The subject of "… raised ValueError", such as "`load`".
    """
    try:
        with _PRINTS_TO_STDERR:
            yield
    except (CodeFault, MemoryError):
        raise
    except InputError as error:
        if str(error).startswith(str(source)):
            raise
        raise InputError(f"{source}: {error}") from error
    except SystemExit as error:
        raise CodeFault(
            f"{source}: {doing} tried to exit the program ({error.code!r}). If a script parses its "
            'arguments or exits when it is imported, put that under `if __name__ == "__main__":`.',
            _users_traceback(error),
        ) from error
    except Exception as error:
        summary = " ".join(str(error).split())[:_LONGEST_SUMMARY]
        message = f"{source}: {doing} raised {type(error).__name__}: {summary}"
        raise CodeFault(message, _users_traceback(error)) from error
