"""What dm_control calls the entries of a flat observation, and what some of them mean."""

import math

from opf_jax.data.recording import entry_names
from opf_jax.data.tasks import canonical, is_known, suite_shapes

# The joints in MuJoCo's order. A position leaves out the first, which is the distance covered.
_CHEETAH = "forward,height,pitch,back thigh,back shin,back foot,front thigh,front shin,front foot"
_HOPPER = "forward,height,pitch,waist,hip,knee,ankle"
_WALKER = "height,forward,pitch,right hip,right knee,right ankle,left hip,left knee,left ankle"
_MEANINGS = {
    "cartpole": {
        "position": ["cart", "pole's cosine", "pole's sine"],
        "velocity": ["cart", "pole"],
    },
    "cheetah": {"position": _CHEETAH.split(",")[1:], "velocity": _CHEETAH.split(",")},
    "hopper": {"position": _HOPPER.split(",")[1:], "velocity": _HOPPER.split(",")},
    "walker": {"velocity": _WALKER.split(",")},
}


def _domain(task: str | None) -> str:
    return canonical(task).partition("-")[0] if task and is_known(task) else ""


def suite_layout(task: str | None, width: int) -> dict[str, int] | None:
    """Return the widths of the arrays that a task's flat observation joins, if they are known."""
    shapes = suite_shapes(task, width)
    return None if shapes is None else {key: math.prod(shape) for key, shape in shapes.items()}


def meanings(task: str | None, widths: dict[str, int]) -> dict[str, str]:
    """Name the part of the body that each entry of some arrays is about, where that is known."""
    found: dict[str, str] = {}
    for key, parts in _MEANINGS.get(_domain(task), {}).items():
        if widths.get(key) == len(parts):
            found |= zip(entry_names({key: len(parts)}), parts, strict=True)
    return found
