"""Play episodes under random actions or under an agent."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.agents.agent import Agent, Seen
from opf_jax.agents.batches import BATCH
from opf_jax.data.recording import Recording
from opf_jax.errors import Flag, InputError
from opf_jax.kernel.episodes import Episodes
from opf_jax.models.params import put_params
from opf_jax.progress import Progress
from opf_jax.simulation.rendering import render, working_renderer
from opf_jax.simulation.simulator import Camera, Problem, Simulator, Task, episode_seeds, padded
from opf_jax.simulation.workers import frame_at, stop_following, workers


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    """Who acts, and for how long at most. Without an agent, actions are uniformly random.

    Attributes:
        noise: The SD of Gaussian noise on the agent's actions.
        advice: What would shorten a long wait.
        hold: The steps for which each random action is held.
        stream: Behaviours that differ in this draw independent random actions from one seed.
        problems: The problem that each seed stands for, if the episodes have goals.
    """

    agent: Agent | None = None
    steps: int
    noise: float = 0.0
    advice: str = ""
    hold: int = 1
    stream: int = 0
    problems: Mapping[int, Problem] | None = None


class Played(NamedTuple):
    """One finished episode of T steps. Its flags have the same words in every episode."""

    obs: Any  # [T+1, ...]
    action: np.ndarray  # [T, ...]
    reward: np.ndarray  # [T]
    flags: tuple[Flag, ...] = ()


def _stacked(items: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *items)


@jax.jit
def _step_keys(seeds: jax.Array, step: int) -> jax.Array:
    """Derive each episode's key from its seed and the step, not from its place in the batch."""
    return jax.vmap(lambda seed: jax.random.fold_in(jax.random.key(seed), step))(seeds)


class _Batch:
    """Episodes side by side. The agent acts in this process, and a `pool` draws what it sees."""

    def __init__(
        self,
        task: Task,
        seeds: Sequence[int],
        simulators: Sequence[Simulator],
        behaviour: Behaviour,
        pool: Any,
    ) -> None:
        self._task = task
        self._seeds = seeds
        self._behaviour = behaviour
        self._pool = pool
        self._simulators = simulators
        self._rngs = [np.random.default_rng([seed, behaviour.stream]) for seed in seeds]
        agent = behaviour.agent
        self._params = put_params(agent.params) if agent else None
        self._memory = agent.init(len(seeds)) if agent else None
        self._obs = [[simulator.observe()] for simulator in self._simulators]
        self._pixels: np.ndarray | None = None
        self._actions: list[np.ndarray] = []
        self._rewards: list[list[float]] = [[] for _ in seeds]
        self.is_running = np.ones(len(seeds), bool)
        self.can_end_early = simulators[0].can_end_early

    def _frames(self, agent: Agent, snapshots: Iterator[np.ndarray]) -> np.ndarray | None:
        if not agent.frame_size:
            return None
        draw = partial(frame_at, self._task, Camera(agent.frame_size))
        return np.stack(list(self._pool.map(draw, self._seeds, snapshots)))

    def _goals(self, agent: Agent) -> Seen | None:
        if self._behaviour.problems is None or self._actions:
            return None
        problems = [self._behaviour.problems[seed] for seed in self._seeds]
        pixels = self._frames(agent, (problem.goal_snapshot for problem in problems))
        return Seen(_stacked([problem.goal for problem in problems]), pixels)

    def _seen(self, agent: Agent) -> Seen:
        goals = self._goals(agent)
        if len(self._actions) % agent.looks_every == 0:
            snapshots = (simulator.snapshot() for simulator in self._simulators)
            self._pixels = self._frames(agent, snapshots)
        return Seen(
            obs=_stacked([history[-1] for history in self._obs]),
            pixels=self._pixels,
            last_action=self._actions[-1] if self._actions else None,
            is_running=self.is_running.copy() if self.can_end_early else None,
            goal=goals,
        )

    def _choose(self, step: int) -> np.ndarray:
        agent, spec = self._behaviour.agent, self._task.spec
        if agent is None and step % self._behaviour.hold:
            return self._actions[-1]
        if agent is None:
            return np.stack([spec.random_actions(rng) for rng in self._rngs])
        keys = _step_keys(np.array(self._seeds, np.uint32), step)
        chosen, self._memory = agent.act(self._params, self._memory, self._seen(agent), keys, step)
        noise = [rng.normal(0, self._behaviour.noise, spec.action_shape) for rng in self._rngs]
        actions = np.asarray(chosen) + np.stack(noise)
        actions[~self.is_running] = 0
        if not np.isfinite(actions).all():
            raise InputError(f"{agent.description}: its action at step {step} holds NaN or inf.")
        return actions

    def _played(self, index: int) -> Played:
        simulator, steps = self._simulators[index], self._behaviour.steps
        is_cut = simulator.can_end_early and not simulator.has_ended and not self._task.time_limit
        message = (
            f"Episodes of {self._task.name} were cut after {steps} steps, before they had ended, "
            "so their returns count only those steps. Raise --steps, or wrap the environment in a "
            "TimeLimit."
        )
        agent = self._behaviour.agent
        flags = [Flag("episodes_cut", message)] if is_cut else []
        return Played(
            obs=_stacked(self._obs[index]),
            action=np.stack([actions[index] for actions in self._actions]),
            reward=np.array(self._rewards[index], np.float32),
            flags=(*flags, *(agent.flags if agent else ())),
        )

    def advance(self, step: int) -> Iterator[tuple[int, Played]]:
        """Take one step in each running episode, and yield those that end, with their places."""
        # The action that is stored is the one applied, so a replay is exact.
        self._actions.append(self._task.spec.applicable(self._choose(step)))
        for index in np.flatnonzero(self.is_running).tolist():
            simulator = self._simulators[index]
            self._rewards[index].append(simulator.step(self._actions[-1][index]))
            self._obs[index].append(simulator.observe())
            if simulator.has_ended or step + 1 == self._behaviour.steps:
                self.is_running[index] = False
                yield index, self._played(index)


@contextmanager
def _started(task: Task, seeds: Sequence[int], behaviour: Behaviour, pool: Any) -> Iterator[_Batch]:
    """Begin some episodes, and afterwards close their simulators here and in the `pool`."""
    problems = behaviour.problems
    with ExitStack() as stack:
        begun = (problems[seed].begin(task) if problems else task.start(seed) for seed in seeds)
        simulators = [stack.enter_context(closing(simulator)) for simulator in begun]
        if pool:
            stack.callback(lambda: pool.submit(stop_following).result())
        yield _Batch(task, seeds, simulators, behaviour, pool)


def play(
    task: Task, seeds: Sequence[int], behaviour: Behaviour, camera: Camera | None = None
) -> Iterator[tuple[int, Played]]:
    """Yield each episode as it ends, with the position of its seed.

    A `camera` chooses the renderer for an agent that looks at frames.
    """
    agent = behaviour.agent
    if agent and behaviour.noise and task.spec.is_discrete:
        raise InputError(f"--noise is for continuous actions, and {task.name} has discrete ones.")
    renderer = working_renderer(task, camera or Camera()) if agent and agent.frame_size else None
    progress = Progress(
        "playing", len(seeds) * behaviour.steps, advice=behaviour.advice, leave=False
    )
    with workers(1, renderer) if renderer else nullcontext() as pool, progress:
        for first in range(0, len(seeds), BATCH):
            with _started(task, seeds[first : first + BATCH], behaviour, pool) as batch:
                progress.bound = "up to" if batch.can_end_early else "about"
                for step in range(behaviour.steps):
                    if running := int(batch.is_running.sum()):
                        for index, episode in batch.advance(step):
                            progress.skip(behaviour.steps - len(episode.reward))
                            yield first + index, episode
                        progress.update(running)


def joined(episodes: Sequence[Played]) -> Episodes:
    """Pad some episodes to the longest."""
    return Episodes(
        obs=jax.tree.map(lambda *leaves: padded(leaves), *(episode.obs for episode in episodes)),
        action=padded([episode.action for episode in episodes]),
        reward=padded([episode.reward for episode in episodes]),
        length=np.array([len(episode.reward) for episode in episodes]),
    )


def recording_of(task: Task, episodes: Episodes, name: str, policy: str) -> Recording:
    """Describe episodes that were played in this task."""
    spec = task.spec
    return Recording(
        episodes=episodes,
        name=name,
        numbers=range(len(episodes.length)),
        task=task.name,
        action_repeat=spec.action_repeat,
        action_bounds=spec.action_bounds,
        policy=policy,
        resets_are_known=True,
    )


def record(
    task: Task,
    count: int,
    seed: int,
    behaviour: Behaviour,
    camera: Camera | None = None,
    rendering_advice: str = "",
) -> Recording:
    """Play the episodes of `episode_seeds(seed, count)`, or else the behaviour's first problems.

    With a camera, keep their frames too.
    """
    problems = behaviour.problems
    seeds = list(problems)[:count] if problems else episode_seeds(seed, count)
    if camera:  # This comes first, so that a missing library costs no playing time.
        camera = camera._replace(renderer=working_renderer(task, camera))
    finished = dict(play(task, seeds, behaviour, camera))
    episodes = joined([finished[index] for index in range(count)])
    if camera:
        pixels = render(task, seeds, episodes, camera, rendering_advice, problems)
        episodes = episodes._replace(pixels=pixels)
    policy = behaviour.agent.description if behaviour.agent else "random"
    name = f"{count} episodes of {task.name} under {policy}"
    flags = dict.fromkeys(flag for episode in finished.values() for flag in episode.flags)
    return replace(recording_of(task, episodes, name, policy), flags=tuple(flags))
