"""What a simulator provides. Worker processes import this, so it loads no JAX."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from opf_jax.agents.agent import Spec

Observation = np.ndarray | dict[str, np.ndarray]


class NotReproduced(Exception):
    """The same seed and actions have led to another state than before."""


class Camera(NamedTuple):
    """How frames are drawn. Without a renderer, the first that works is used."""

    size: int = 64
    shadows: bool = True
    renderer: str | None = None


class Simulator(Protocol):
    """One episode of a task, from its first observation on."""

    @property
    def can_end_early(self) -> bool:
        """Say whether an episode of this task can end before its last step."""

    @property
    def has_ended(self) -> bool:
        """Say whether the last step has ended the episode."""

    @property
    def is_truncated(self) -> bool:
        """Say whether the episode's time has run out at the last step."""

    def observe(self) -> Observation:
        """Return the present observation, with any floats as float32."""

    def step(self, action: np.ndarray) -> float:
        """Take one step of the agent, and return its reward."""

    def snapshot(self) -> np.ndarray:
        """Return the state that, with the episode's seed, identifies the present moment."""

    def restore(self, snapshot: np.ndarray) -> None:
        """Return to a snapshot of an episode with the same seed, or raise `NotReproduced`."""

    def render(self, camera: Camera) -> np.ndarray:
        """Draw the present moment as uint8 [size, size, 3]."""

    def close(self) -> None:
        """Release whatever the episode holds."""


class Task(Protocol):
    """A maker of simulators. It is pickled and sent to worker processes."""

    @property
    def name(self) -> str:
        """Spell the task as files and results do."""

    @property
    def spec(self) -> Spec:
        """Describe the observations and actions."""

    @property
    def steps(self) -> int:
        """Return the length of a whole episode."""

    @property
    def time_limit(self) -> int | None:
        """Return the step at which the simulator itself ends an episode, if it does."""

    @property
    def discount(self) -> float:
        """Return the discount that is usual for the task."""

    def repeating(self, action_repeat: int) -> "Task":
        """Return the same task with another action repeat. Its episodes last as long."""

    def start(self, seed: int) -> Simulator:
        """Begin the episode that this seed stands for."""


class Problem(Protocol):
    """A moment of a seeded episode, from which an agent is to reach a goal."""

    @property
    def history(self) -> np.ndarray:
        """Return the actions that lead to that moment."""

    @property
    def goal(self) -> Observation:
        """Return what is observed at the goal."""

    @property
    def goal_snapshot(self) -> np.ndarray:
        """Return the simulator's snapshot there, from which its frame is drawn."""

    def begin(self, task: Task) -> Simulator:
        """Begin an episode at that moment, whose reward is 1 for reaching the goal."""


def are_same(first: Observation, second: Observation) -> bool:
    """Say whether two observations of one task are equal, up to float32's rounding."""
    if isinstance(first, dict):
        return all(are_same(first[key], second[key]) for key in first)
    return bool(np.allclose(first, np.asarray(second), rtol=1e-5, atol=1e-6, equal_nan=True))


def padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stack arrays whose first axes differ, with zeros after the shorter ones."""
    first = arrays[0]
    table = np.zeros((len(arrays), max(map(len, arrays)), *first.shape[1:]), first.dtype)
    for row, array in zip(table, arrays, strict=True):
        row[: len(array)] = array
    return table


def episode_seeds(seed: int, count: int) -> list[int]:
    """Derive a seed for each episode. Asking for more episodes keeps the first ones."""
    return np.random.SeedSequence(seed).generate_state(count).tolist()
