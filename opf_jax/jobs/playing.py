"""The stage that measures each checkpoint's return, by letting it play."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import jax
import numpy as np

from opf_jax.architectures.refs import CheckpointRef
from opf_jax.data.episodes import obs_arrays
from opf_jax.data.recording import Recording
from opf_jax.files.arrays import under_prefix
from opf_jax.jobs.blame import require_a_success
from opf_jax.jobs.devices import SharedDevice
from opf_jax.jobs.parts import Part
from opf_jax.jobs.play_env import PlayEnv
from opf_jax.jobs.stage import Stage
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.chunks import take
from opf_jax.results.records.checkpoint import Failed
from opf_jax.results.store.folder import POOLED_POLICY
from opf_jax.results.store.to_json import Json
from opf_jax.simulation.defaults import SAMPLED_EPISODES
from opf_jax.simulation.play import Played, joined, record, recording_of


def returns_of(episodes: Episodes) -> list[float]:
    return episodes.reward.sum(1, dtype=float).tolist()


def _apart(episodes: Episodes) -> list[Played]:
    return [
        Played(
            obs=take(episodes.obs, (index, slice(steps + 1))),
            action=episodes.action[index, :steps],
            reward=episodes.reward[index, :steps],
        )
        for index, steps in enumerate(episodes.length)
    ]


class Playing(Stage[Episodes]):
    """Plays `count` episodes. All checkpoints get the same starts, so their returns are paired."""

    label = "playing"

    def __init__(self, folder: Path | None, play_env: PlayEnv, count: int) -> None:
        super().__init__(folder, play_env, count)
        self.play_env = play_env
        self.count = count

    @cached_property
    def _key(self) -> Json:
        return self.play_env.key() | {"count": self.count}

    def key(self) -> Json:
        return self._key

    def compute(self, entry: CheckpointRef, digest: str, device: SharedDevice) -> Episodes:
        behaviour = self.play_env.behaviour(entry)
        with device.running(self.label), jax.default_device(device.device):
            return record(
                self.play_env.task, self.count, self.play_env.options.seed, behaviour
            ).episodes

    def to_part(self, result: Episodes) -> Part:
        steps = {"action": result.action, "reward": result.reward, "length": result.length}
        return Part({}, obs_arrays(result.obs) | steps)

    def from_part(self, part: Part) -> Episodes:
        arrays = part.arrays
        obs = under_prefix("obs/", arrays) or arrays["obs"]
        return Episodes(obs, arrays["action"], arrays["reward"], arrays["length"])

    def pool(self, played: Sequence[Episodes | Failed | None]) -> Recording:
        """Take a seeded sample of the checkpoints' own episodes, for all to be scored on."""
        require_a_success(played)
        options = self.play_env.options
        everything = [one for own in played if isinstance(own, Episodes) for one in _apart(own)]
        shuffled = np.random.default_rng(options.seed).permutation(len(everything))
        chosen = np.sort(shuffled[: options.max_episodes or SAMPLED_EPISODES])
        episodes = joined([everything[index] for index in chosen])
        return recording_of(self.play_env.task, episodes, "the sweep's own episodes", POOLED_POLICY)
