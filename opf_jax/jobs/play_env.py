"""Decide where checkpoints play: in which task, and at which action repeat."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from opf_jax.agents.agent import Acting, Agent
from opf_jax.architectures.refs import CheckpointRef
from opf_jax.data.dummy import dummy_episode
from opf_jax.data.recording import Recording
from opf_jax.data.tasks import GYMNASIUM, TrainingEnv, canonical
from opf_jax.errors import Flag, InputError, listed
from opf_jax.files.digests import array_digest
from opf_jax.jobs.options import Options
from opf_jax.jobs.unused import those_set, unused
from opf_jax.results.store.to_json import Json
from opf_jax.simulation.play import Behaviour, record
from opf_jax.simulation.registry import open_task
from opf_jax.simulation.simulator import Task


def training_envs_of(entries: Sequence[CheckpointRef]) -> list[TrainingEnv]:
    training_envs = []
    for entry in entries:
        try:
            training_envs.append(entry.training_env())
        except InputError:
            if len(entries) == 1:
                raise
            # Among several, it fails again when its turn comes, and is reported then.
    return training_envs


def largest_frame_size(training_envs: Sequence[TrainingEnv]) -> int | None:
    """Find the frames that the most demanding checkpoint reads, if any reads frames."""
    return max(filter(None, (own.frame_size for own in training_envs)), default=None)


def _own_task(
    training_envs: Sequence[TrainingEnv], recording: Recording | None, purpose: str
) -> str:
    """Take the task that the checkpoints or the episodes name, unless that would run code."""
    names = {canonical(own.task): own.task for own in training_envs if own.task}
    if len(names) > 1:
        raise InputError(
            f"The checkpoints are of {listed(sorted(names.values()))}; choose one with --task."
        )
    name = next(iter(names.values()), recording.task if recording else None)
    if name is None or ":" in name.removeprefix(GYMNASIUM):
        raise InputError(f"Give --task NAME {purpose}.")
    return name


def _own_repeat(training_envs: Sequence[TrainingEnv], recording: Recording | None) -> int | None:
    repeats = sorted({own.action_repeat for own in training_envs if own.action_repeat})
    if len(repeats) > 1:
        different = listed([str(repeat) for repeat in repeats])
        raise InputError(
            f"The checkpoints were trained with the action repeats {different}, but "
            "have to share episodes; choose one with --action-repeat."
        )
    return next(iter(repeats), recording.action_repeat if recording else None)


@dataclass(frozen=True)
class PlayEnv:
    """A task, and the options under which checkpoints act in it."""

    task: Task
    options: Options

    @classmethod
    def of(
        cls,
        training_envs: Sequence[TrainingEnv],
        options: Options,
        purpose: str,
        recording: Recording | None = None,
    ) -> "PlayEnv":
        """Follow the options, then the checkpoints, and then any episodes that they are scored on.

        `purpose` completes the request for a task, if nothing names one.
        """
        name = options.task or _own_task(training_envs, recording, purpose)
        task = open_task(name, options.environment)
        repeat = options.playing.action_repeat or _own_repeat(training_envs, recording)
        return cls(task.repeating(repeat) if repeat else task, options)

    def at_own_repeat(self, entry: CheckpointRef) -> "PlayEnv":
        """Change to the action repeat of a checkpoint, unless the user has chosen one."""
        repeat = self.options.playing.action_repeat or entry.training_env().action_repeat
        return PlayEnv(self.task.repeating(repeat), self.options) if repeat else self

    def steps(self, wanted: int | None = None) -> int:
        """Give the most steps of an episode, which the user may have chosen."""
        if wanted is None:
            return self.task.steps
        return min(wanted, self.task.time_limit or wanted)

    def agent(self, entry: CheckpointRef, steps: int | None = None) -> Agent:
        playing = self.options.playing
        acting = Acting(
            spec=self.task.start(0).spec,
            steps=self.steps(steps),
            planner=playing.planner,
            precision=self.options.precision,
            sizes=playing.sizes,
        )
        return entry.agent(acting)

    def behaviour(self, entry: CheckpointRef | None, steps: int | None = None) -> Behaviour:
        """Let a checkpoint act, or else act at random."""
        agent = None if entry is None else self.agent(entry, steps)
        return Behaviour(agent=agent, steps=self.steps(steps))

    def dummy_episode(self, frame_size: int | None = None) -> Recording:
        return dummy_episode(self.task.start(0).spec, frame_size)

    def key(self) -> Json:
        """Give all that decides how a checkpoint plays here.

        One random episode stands for the environment's code, which may be the user's own.
        """
        episode = record(self.task, 1, 0, self.behaviour(None)).episodes
        return {
            "task": self.task.name,
            "steps": self.task.steps,
            "environment": array_digest(map(np.asarray, jax.tree.leaves(episode))),
            "seed": self.options.seed,
            "precision": self.options.precision,
            **self.options.playing.settings(),
        }


def unused_by_agents(options: Options, agents: Sequence[Agent]) -> list[Flag]:
    """Flag the options of a policy or a planner that does not exist."""
    playing = options.playing
    if not agents:
        idle = [*those_set(planner=not playing.planner), *playing.changed_sizes()]
        return unused(idle, "actions are random without --policy")
    if any(agent.plans for agent in agents):
        return []
    return unused(playing.changed_sizes(), "no checkpoint plans")
