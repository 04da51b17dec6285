"""The kernel's choices and defaults. This imports nothing heavy, so that `--help` is quick."""

from numbers import Integral
from typing import Literal

from opf_jax.errors import InputError

Protocol = Literal["episode", "paper"]
ProbeKind = Literal["ridge", "mlp"]
Precision = Literal["float32", "tf32", "bfloat16"]
AnchorCount = int | Literal["all"]

CONTROL_ANCHORS = 400
USUAL_CHUNK = 512  # This suits a CPU's cache.


def count_controlled(wanted: AnchorCount, evaluated: int) -> int:
    """Say how many of the evaluated anchors the controls run on."""
    return evaluated if wanted == "all" else min(evaluated, int(wanted))


def check_control_anchors(count: object) -> None:
    if count != "all" and not (isinstance(count, Integral) and int(count) >= 2):
        raise InputError(f"--control-anchors must be all, or a number from 2 on, not {count!r}.")
