"""What a simulator provides. Worker processes import this, so it loads no JAX."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from opf_jax.kernel.agent import Spec


class Camera(NamedTuple):
    """How frames are drawn. Without a renderer, the first of the task's that works is used."""

    size: int = 64
    shadows: bool = True
    renderer: str | None = None


class Simulator(Protocol):
    """One episode of a task, from its first observation on."""

    @property
    def spec(self) -> Spec:
        """Describe the observations and actions."""

    def observe(self) -> np.ndarray:
        """Give the present observation as a float32 vector."""

    def step(self, action: np.ndarray) -> float:
        """Take one step of the agent, and give its reward."""

    def snapshot(self) -> np.ndarray:
        """Give the state that, with the episode's seed, identifies the present moment."""

    def restore(self, snapshot: np.ndarray) -> None:
        """Return to a snapshot of an episode with the same seed."""

    def render(self, camera: Camera) -> np.ndarray:
        """Draw the present moment as uint8 [size, size, 3]."""


class Task(Protocol):
    """A maker of simulators. It is hashable, and is pickled and sent to worker processes."""

    @property
    def name(self) -> str:
        """Spell the task as files and results do."""

    @property
    def steps(self) -> int:
        """Give the length of a whole episode."""

    @property
    def discount(self) -> float:
        """Give the discount that is usual for the task."""

    def renderers(self, wanted: str | None) -> Mapping[str, str]:
        """List the renderers to try in order, each with advice on how to install it."""

    def start(self, seed: int) -> Simulator:
        """Begin the episode that this seed stands for."""


def episode_seeds(seed: int, count: int) -> list[int]:
    """Derive a seed for each episode. Asking for more episodes keeps the first ones."""
    return np.random.SeedSequence(seed).generate_state(count).tolist()
