"""Worker processes, and the jobs that run in them. This loads no JAX, so that they start quickly.

A simulator may fix its renderer when it is imported. Rendering elsewhere leaves this process's
choice alone, and uses every core.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pickle import PicklingError
from typing import Any, NamedTuple

import loky
import numpy as np

from opf_jax.errors import InputError
from opf_jax.simulation.defaults import NO_RENDERER, RENDERER_VARIABLE
from opf_jax.simulation.simulator import (
    Camera,
    NotReproduced,
    Observation,
    Simulator,
    Task,
    are_same,
)

_followed: dict[int, Simulator] = {}  # The episodes that this worker draws, by their seeds.


@contextmanager
def workers(count: int, renderer: str = NO_RENDERER) -> Iterator[Any]:
    """Yield an executor of up to `count` processes with that renderer, and kill them afterwards."""
    variables = {
        RENDERER_VARIABLE: renderer,
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "LP_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",  # A simulator in Torch would have every worker spin on every core.
    }
    pool = loky.ProcessPoolExecutor(min(count, loky.cpu_count()), env=variables)
    try:
        yield pool
    except PicklingError as error:
        raise InputError(
            "The function that makes the environment holds something that cannot be sent to a "
            "worker process. Put it into a file, and name it as gym:FILE.py:FUNCTION."
        ) from error
    except loky.BrokenProcessPool as error:
        raise InputError(
            "A worker process died while it ran the simulator, which has crashed or run out of "
            "memory."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def map_in(pool: Any, job: Callable[..., Any], *arguments: Iterable[Any]) -> Iterator[Any]:
    """Like `pool.map`, which on Ctrl-C cancels jobs that loky then fails on with a traceback."""
    futures = deque(pool.submit(job, *each) for each in zip(*arguments, strict=True))
    while futures:
        yield futures.popleft().result()


def replay_frames(
    task: Task, camera: Camera, seed: int, actions: np.ndarray, history: Iterable[np.ndarray] = ()
) -> np.ndarray:
    """Replay actions [T, ...] after any `history`, and draw their frames [T+1, size, size, 3]."""
    with closing(task.start(seed)) as simulator:
        for action in history:
            simulator.step(action)
        frames = [simulator.render(camera)]
        for action in actions:
            simulator.step(action)
            frames.append(simulator.render(camera))
    return np.stack(frames)


def frame_at(task: Task, camera: Camera, seed: int, snapshot: np.ndarray) -> np.ndarray:
    """Draw one moment of an episode that another process plays, until `stop_following`."""
    if seed not in _followed:
        _followed[seed] = task.start(seed)
    _followed[seed].restore(snapshot)
    return _followed[seed].render(camera)


def stop_following() -> None:
    while _followed:
        _followed.popitem()[1].close()


class Start(NamedTuple):
    """A moment of a recorded episode, and how that episode went on from it.

    Attributes:
        seed: The episode's seed.
        history: The actions that led here.
        following: The next few actions.
        reached: The observation after those.
        distance: How far an observation is from this start's goal, if it has one.
    """

    seed: int
    history: np.ndarray
    following: np.ndarray
    reached: Observation
    distance: Callable[[Observation], float] | None = None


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


def _execute(simulator: Simulator, sequence: np.ndarray) -> Iterator[float]:
    """Take the actions until the episode ends, and yield each one's reward."""
    for action in sequence:
        yield simulator.step(action)
        if simulator.has_ended:
            return


def _costs(simulator: Simulator, discount: float, start: Start, sequence: np.ndarray) -> np.ndarray:
    """Return the cost after each action, up to the end of the episode."""
    steps = _execute(simulator, sequence)
    if start.distance is not None:
        return np.array([start.distance(simulator.observe()) for _ in steps])
    rewards = np.fromiter(steps, float)
    return -np.cumsum(rewards * discount ** np.arange(len(rewards)))


def _outcomes(
    simulator: Simulator, discount: float, start: Start, sequences: np.ndarray
) -> Outcomes:
    list(_execute(simulator, start.history))
    if simulator.has_ended:
        raise NotReproduced
    snapshot = simulator.snapshot()
    costs = np.zeros(sequences.shape[:2])
    has_ended = np.zeros(sequences.shape[:2], bool)
    _check(simulator, snapshot, start)
    for candidate, sequence in enumerate(sequences):
        simulator.restore(snapshot)
        until_end = _costs(simulator, discount, start, sequence)
        costs[candidate, : len(until_end)] = until_end
        costs[candidate, len(until_end) :] = until_end[-1]
        if simulator.has_ended:
            # A time limit that falls on the last action takes nothing from the candidate.
            is_just_in_time = simulator.is_truncated and len(until_end) == len(sequence)
            has_ended[candidate, len(until_end) - 1 :] = not is_just_in_time
    _check(simulator, snapshot, start)  # The candidates must have left no trace.
    return Outcomes(snapshot, costs, has_ended)


def execute_candidates(
    task: Task, discount: float, start: Start, sequences: np.ndarray
) -> Outcomes | None:
    """Execute sequences [Q, H, ...], unless the start does not reproduce.

    A cost stays as it is after the end of an episode.
    """
    with closing(task.start(start.seed)) as simulator:
        try:
            return _outcomes(simulator, discount, start, sequences)
        except NotReproduced:
            return None
