"""Run a command as a whole process, and measure its time and its peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
# Runs a module and prints its peak memory in KiB last, which needs Linux.
_WITH_PEAK = """
import atexit, runpy, sys
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
name = sys.argv.pop(1)
(runpy.run_path if name.endswith(".py") else runpy.run_module)(name, run_name="__main__")
"""


class Process(NamedTuple):
    """The seconds until the first line and until the exit, the peak memory, and the output."""

    first_line: float
    whole: float
    peak_gb: float
    printed: str


def run_module(module: str, *arguments: object, cache: Path, checkout: Path = ROOT) -> Process:
    """Run a module or a script from a checkout, with its compiled code kept in `cache`."""
    variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    command = [sys.executable, "-u", "-c", _WITH_PEAK, module, *map(str, arguments)]
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(
            command, cwd=checkout, env=variables, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as process:
            assert process.stdout is not None
            printed = process.stdout.readline()
            first_line = time.perf_counter() - start
            printed += process.stdout.read()
        whole = time.perf_counter() - start
        if process.returncode:
            errors.seek(0)
            raise RuntimeError(f"{module} {arguments[0]} failed:\n{errors.read()}")
    printed, _, peak_kib = printed.rstrip().rpartition("\n")
    return Process(first_line, whole, int(peak_kib) * 1024 / 1e9, printed)
