"""Execute a start's candidates in a worker process, which loads no JAX."""

from typing import NamedTuple

import numpy as np

from opf_jax.simulation.simulator import NotReproduced, Observation, Simulator, Task, are_same


class Start(NamedTuple):
    """A moment of a recorded episode, and how that episode went on from it.

    Attributes:
        seed: The episode's seed.
        history: The actions that led here.
        following: The next few actions.
        reached: The observation after those.
    """

    seed: int
    history: np.ndarray
    following: np.ndarray
    reached: Observation


class Outcomes(NamedTuple):
    """What became of the Q candidates of one start, at each of H horizons."""

    snapshot: np.ndarray
    costs: np.ndarray  # [Q, H]
    has_ended: np.ndarray  # [Q, H]


def _check(simulator: Simulator, snapshot: np.ndarray, start: Start) -> None:
    """Require that the recorded actions lead from the snapshot to the recorded observation."""
    simulator.restore(snapshot)
    for action in start.following:
        simulator.step(action)
    if not are_same(simulator.observe(), start.reached):
        raise NotReproduced


def _execute(simulator: Simulator, sequence: np.ndarray) -> list[float]:
    rewards = []
    for action in sequence:
        rewards.append(simulator.step(action))
        if simulator.has_ended:
            break
    return rewards


def execute_candidates(
    task: Task, discount: float, start: Start, sequences: np.ndarray
) -> Outcomes | None:
    """Execute sequences [Q, H, ...], unless the start does not reproduce.

    Nothing is earned after the end of an episode.
    """
    simulator = task.start(start.seed)
    _execute(simulator, start.history)
    if simulator.has_ended:
        return None
    snapshot = simulator.snapshot()
    rewards = np.zeros(sequences.shape[:2])
    has_ended = np.zeros(sequences.shape[:2], bool)
    try:
        _check(simulator, snapshot, start)
        for candidate, sequence in enumerate(sequences):
            simulator.restore(snapshot)
            earned = _execute(simulator, sequence)
            rewards[candidate, : len(earned)] = earned
            has_ended[candidate, len(earned) - 1 :] = simulator.has_ended
        _check(simulator, snapshot, start)  # The candidates must have left no trace.
    except NotReproduced:
        return None
    costs = -np.cumsum(rewards * discount ** np.arange(sequences.shape[1]), axis=1)
    return Outcomes(snapshot, costs, has_ended)
