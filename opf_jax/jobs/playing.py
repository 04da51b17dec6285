"""The stage that measures each checkpoint's return, by letting it play."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from opf_jax.architectures.checkpoint import Acting
from opf_jax.architectures.entries import Entry
from opf_jax.data.recording import Recording
from opf_jax.jobs.blame import require_a_success
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.options import Options
from opf_jax.jobs.parts import Part
from opf_jax.jobs.stage import Stage
from opf_jax.kernel.agent import Agent
from opf_jax.kernel.choices import Precision
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.chunks import take
from opf_jax.results.folder import POOLED_POLICY
from opf_jax.results.records import Failed
from opf_jax.results.to_json import Json
from opf_jax.simulation.play import Behaviour, record
from opf_jax.simulation.simulator import Task

POOLED_EPISODES = 32


def agent_for(entry: Entry, task: Task, *, planner: bool, precision: Precision) -> Agent:
    """Load a checkpoint as something that acts in the task."""
    return entry.agent(Acting(task.start(0).spec, planner=planner, precision=precision))


def returns_of(episodes: Episodes) -> list[float]:
    return episodes.reward.sum(1, dtype=float).tolist()


class Playing(Stage[Episodes]):
    """Plays `count` episodes. All checkpoints get the same starts, so their returns are paired."""

    label = "playing"

    def __init__(self, folder: Path | None, options: Options, task: Task, count: int) -> None:
        super().__init__(folder, options, task, count)
        self.options = options
        self.task = task
        self.count = count

    def key(self) -> Json:
        return {
            "task": self.task.name,
            "steps": self.task.steps,
            "count": self.count,
            "seed": self.options.seed,
            "precision": self.options.precision,
        }

    def compute(self, entry: Entry, digest: str, device: SharedDevice) -> Episodes:
        agent = agent_for(entry, self.task, planner=True, precision=self.options.precision)
        behaviour = Behaviour(agent=agent, steps=self.task.steps)
        with device.running(self.label), jax.default_device(device.device):
            return record(self.task, self.count, self.options.seed, behaviour).episodes

    def to_part(self, result: Episodes) -> Part:
        return Part({}, {"obs": result.obs, "action": result.action, "reward": result.reward})

    def from_part(self, part: Part) -> Episodes:
        return Episodes(part.arrays["obs"], part.arrays["action"], part.arrays["reward"])

    def pool(self, played: Sequence[Episodes | Failed | None]) -> Recording:
        """Take a seeded sample of the checkpoints' own episodes, for all to be scored on."""
        require_a_success(played)
        finished = [own for own in played if isinstance(own, Episodes)]
        everything = jax.tree.map(lambda *fields: np.concatenate(fields), *finished)
        count, _ = everything.shape
        shuffled = np.random.default_rng(self.options.seed).permutation(count)
        chosen = np.sort(shuffled[: self.options.max_episodes or POOLED_EPISODES])
        return Recording(
            episodes=take(everything, chosen),
            name="the sweep's own episodes",
            numbers=range(len(chosen)),
            task=self.task.name,
            action_repeat=self.task.start(0).spec.action_repeat,
            policy=POOLED_POLICY,
        )
