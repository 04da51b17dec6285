"""The kernel's choices and defaults. This imports nothing heavy, so that `--help` is quick."""

from numbers import Integral
from typing import Literal, NamedTuple

from opf_jax.errors import InputError

Protocol = Literal["episode", "paper"]
ProbeKind = Literal["ridge", "mlp"]
Precision = Literal["float32", "tf32", "bfloat16"]
AnchorCount = int | Literal["all"]

HEADS = ("reward", "value")
BUILT_IN = (*HEADS, "geometry", "probes")  # the groups of functionals that are not the user's
CONTROL_ANCHORS = 400
SAMPLED_ANCHORS = 2000
MOST_SAMPLES = 1024
USUAL_CHUNK = 512  # It suits a CPU's cache.


class PlanSizes(NamedTuple):
    """How far a planner looks ahead, how many sequences it tries, and how often it refines them.

    None stands for the planner's own size.
    """

    horizon: int | None = None
    candidates: int | None = None
    iterations: int | None = None

    def over(self, other: "PlanSizes") -> "PlanSizes":
        """Fill the gaps in these sizes from `other`."""
        return PlanSizes(*(mine or theirs for mine, theirs in zip(self, other, strict=True)))


GENERAL_PLANNER = PlanSizes(horizon=15, candidates=256, iterations=3)
GOAL_ITERATIONS = 10  # A plan towards a goal is executed whole, so it is worth a longer search.


def count_controlled(wanted: AnchorCount, evaluated: int) -> int:
    """Return how many of the evaluated anchors the controls run on."""
    return evaluated if wanted == "all" else min(evaluated, int(wanted))


def check_samples(count: object) -> None:
    if count is not None and not (isinstance(count, Integral) and 2 <= int(count) <= MOST_SAMPLES):
        raise InputError(f"--samples must be a number from 2 to {MOST_SAMPLES:,}, not {count!r}.")


def check_control_anchors(count: object) -> None:
    if count != "all" and not (isinstance(count, Integral) and int(count) >= 2):
        raise InputError(f"--control-anchors must be all, or a number from 2 on, not {count!r}.")
