"""Defaults and choices of the simulating commands. This imports nothing heavy, for `--help`."""

import os
from typing import Literal

from opf_jax.errors import check_choice

Proposal = Literal["uniform", "perturbed"]
EPISODE_STEPS = 500
SAMPLED_EPISODES = 32  # So many are scored of a replay, or of those that a sweep plays itself.

# A process reads the renderer that it is to use from this variable, before it loads a simulator.
RENDERER_VARIABLE = "OPF_JAX_RENDERER"
NO_RENDERER = "disable"
RENDERERS = {
    "egl": "on Debian or Ubuntu, apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri",
    "osmesa": "on Debian or Ubuntu, apt-get install libosmesa6",
}


def renderers_for(wanted: str | None) -> dict[str, str]:
    """List the renderers to try in order, each with advice on how to install it."""
    check_choice("renderer", wanted, (None, *RENDERERS))
    wanted = wanted or os.environ.get("MUJOCO_GL")
    return {wanted: RENDERERS[wanted]} if wanted in RENDERERS else RENDERERS
