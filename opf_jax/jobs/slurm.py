"""Turn Slurm parameters as people type them into what submitit takes."""

import math
import re
import shlex
from collections.abc import Mapping
from typing import Any

from opf_jax.errors import InputError

_SWITCHES = ("exclusive", "stderr_to_stdout", "use_srun")


def _minutes(time: str) -> int:
    """Read one of sbatch's forms of a time limit. submitit requeues a task only given minutes."""
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time):
        raise InputError(f"--slurm time={time} is no time limit; write minutes, or as in 01:00:00.")
    days, _, clock = time.rpartition("-")
    numbers = [int(number) for number in clock.split(":")]
    if not days and len(numbers) < 3:
        numbers = [0, *numbers]  # Without days, one number is minutes, and two add the seconds.
    hours, minutes, seconds = [*numbers, 0, 0][:3]
    return (24 * int(days or 0) + hours) * 60 + minutes + math.ceil(seconds / 60)


def _converted(name: str, value: Any) -> Any:
    if name in _SWITCHES and str(value).lower() in ("true", "false", "1", "0"):
        return str(value).lower() in ("true", "1")
    if not isinstance(value, str):
        return value
    if name in ("setup", "teardown"):
        return value.splitlines()
    if name == "time":
        return _minutes(value)
    if name not in ("srun_args", "additional_parameters"):
        return value
    try:
        words = shlex.split(value)
    except ValueError as error:
        raise InputError(f"--slurm {name}={value} cannot be read ({error}).") from None
    if name == "srun_args":
        return words
    pairs = [word.removeprefix("--").partition("=") for word in words]
    return {key: setting or True for key, _, setting in pairs}


def for_submitit(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _converted(name, value) for name, value in parameters.items()}
