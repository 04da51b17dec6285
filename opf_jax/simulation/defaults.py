"""Defaults and choices of the simulating commands. This imports nothing heavy, for `--help`."""

from typing import Literal

Proposal = Literal["uniform", "perturbed"]
EPISODE_STEPS = 500
COLLECTED_EPISODES = 20  # These are the fewest that leave ten to evaluate on.
OWN_EPISODES = 8  # `opf score` plays so many if it is given no file.

# A process reads the renderer that it is to use from this variable, before it loads a simulator.
RENDERER_VARIABLE = "OPF_JAX_RENDERER"
NO_RENDERER = "disable"
