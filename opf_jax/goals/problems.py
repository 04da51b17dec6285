"""Problems: moments of seeded episodes, whose goals are what was observed some steps later."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opf_jax.errors import InputError
from opf_jax.goals.truth import Truth
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import take
from opf_jax.simulation.banks import not_repeatable
from opf_jax.simulation.simulator import Camera, Observation, Simulator, Task, are_same

# The random numbers of one seed, for each use. Random actions must not retrace the way to a goal.
SOURCE_STREAM, MOMENT_STREAM, ATTEMPT_STREAM = 1, 2, 3
_MOST_IDLE = 4  # An episode is given up once doing nothing has solved so many of its problems.


class Attempt:
    """A problem as an episode, which ends with the reward 1 at the first step that is at the goal.

    It fails when its steps run out, or when the environment ends the episode.
    """

    can_end_early = True
    is_truncated = False

    def __init__(self, simulator: Simulator, problem: "Problem") -> None:
        self._simulator = simulator
        self._problem = problem
        self._steps_left = problem.truth.steps
        self.has_ended = False

    def step(self, action: np.ndarray) -> float:
        self._simulator.step(action)
        self._steps_left -= 1
        is_reached = self._problem.truth.is_reached(self.observe(), self._problem.goal)
        self.has_ended = is_reached or self._simulator.has_ended or not self._steps_left
        return float(is_reached)

    def observe(self) -> Observation:
        return self._simulator.observe()

    def snapshot(self) -> np.ndarray:
        return self._simulator.snapshot()

    def restore(self, snapshot: np.ndarray) -> None:
        self._simulator.restore(snapshot)

    def render(self, camera: Camera) -> np.ndarray:
        return self._simulator.render(camera)

    def close(self) -> None:
        self._simulator.close()


def _replayed(task: Task, seed: int, actions: np.ndarray, expected: Observation) -> Simulator:
    """Return a simulator after these actions, which must lead to the `expected` observation."""
    with ExitStack() as on_failure:
        simulator = on_failure.enter_context(closing(task.start(seed)))
        for action in actions:
            if not simulator.has_ended:
                simulator.step(action)
        if not are_same(simulator.observe(), expected):
            raise not_repeatable(task, "no goal is known to be within reach")
        on_failure.pop_all()
    return simulator


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The moment that a seed and a `history` of actions lead to, and the goal to reach from it."""

    truth: Truth
    seed: int
    history: np.ndarray
    start: Observation
    goal: Observation
    goal_snapshot: np.ndarray

    def begin(self, task: Task) -> Attempt:
        return Attempt(_replayed(task, self.seed, self.history, self.start), self)


def _is_solved_by_doing_nothing(task: Task, problem: Problem) -> bool:
    """Try the action nearest to zero. No discrete action is known to do nothing."""
    if task.spec.is_discrete:
        return False
    nothing = task.spec.applicable(np.zeros(task.spec.action_shape))
    with closing(problem.begin(task)) as attempt:
        while not attempt.has_ended:
            reward = attempt.step(nothing)
    return bool(reward)


class Source(NamedTuple):
    """One episode that problems are taken from. `steps` is the limit on its length."""

    seed: int
    obs: Observation  # [T+1, ...]
    action: np.ndarray  # [T, ...]
    steps: int

    @classmethod
    def of(cls, episodes: Episodes, index: int, seed: int, steps: int) -> "Source":
        action = episodes.action[index, : episodes.length[index]]
        return cls(seed, take(episodes.obs, index), action, steps)


def problems_in(source: Source, task: Task, truth: Truth) -> Iterator[Problem]:
    """Yield an episode's problems in a seeded order, without those that doing nothing solves.

    Each leaves room for a whole attempt, so that the limit on an episode's time never ends one.
    """
    last = min(len(source.action) - truth.offset, source.steps - truth.steps)
    rng, idle = np.random.default_rng([source.seed, MOMENT_STREAM]), 0
    for time in rng.permutation(max(0, last + 1)).tolist():
        end = time + truth.offset
        start, goal = take(source.obs, time), take(source.obs, end)
        if truth.is_reached(start, goal):
            continue
        with closing(_replayed(task, source.seed, source.action[:end], goal)) as at_goal:
            problem = Problem(
                truth=truth,
                seed=source.seed,
                history=source.action[:time],
                start=start,
                goal=goal,
                goal_snapshot=at_goal.snapshot(),
            )
        if not _is_solved_by_doing_nothing(task, problem):
            yield problem
        elif (idle := idle + 1) == _MOST_IDLE:
            return


def no_problems(task: Task, truth: Truth, lengths: np.ndarray) -> InputError:
    """Say why episodes of these lengths hold no problem."""
    cause = "doing nothing reaches their goals. Lower --goal-radius, or raise --goal-offset"
    if np.mean(lengths < truth.steps) > 0.5:
        cause = f"they end within {truth.steps} steps. Lower --goal-offset, or give a --policy"
    return InputError(f"{len(lengths)} episodes of {task.name} hold no problem, because {cause}.")
