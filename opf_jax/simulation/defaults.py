"""Defaults and choices of the simulating commands. This imports nothing heavy, for `--help`."""

import os
import platform
from typing import Literal

from opf_jax.errors import InputError

Proposal = Literal["uniform", "perturbed"]
EPISODE_STEPS = 500
SAMPLED_EPISODES = 32  # The episodes to score of a replay, or of those that a sweep plays itself.
# The filters that frames can be resized by, with their names in Pillow.
FILTERS = {"bilinear": "BILINEAR", "area": "BOX", "bicubic": "BICUBIC", "nearest": "NEAREST"}

# A process reads the renderer that it is to use from this variable, before it loads a simulator.
RENDERER_VARIABLE = "OPF_JAX_RENDERER"
NO_RENDERER = "disable"
MUJOCOS_CHOICE = "MuJoCo's default renderer"
# The renderers that need no display, which MuJoCo has only on Linux.
RENDERERS = {
    "egl": "on Debian or Ubuntu, apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri",
    "osmesa": "on Debian or Ubuntu, apt-get install libosmesa6",
}


def renderers_for(chosen: str | None) -> dict[str, str]:
    """List the renderers to try in order, each with advice for the case that it fails."""
    if platform.system() != "Linux":
        if chosen in RENDERERS:
            raise InputError(f"MuJoCo has {chosen} only on Linux; drop --renderer.")
        return {MUJOCOS_CHOICE: "the variable MUJOCO_GL chooses another"}
    chosen = chosen or os.environ.get("MUJOCO_GL")
    return {chosen: RENDERERS[chosen]} if chosen in RENDERERS else RENDERERS
