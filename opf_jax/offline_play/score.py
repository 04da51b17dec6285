"""From logged episodes to what all checkpoints share, and from a checkpoint's labels to a score."""

from typing import NamedTuple

import numpy as np

from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.numerics.arrays import fetch, take
from opf_jax.offline_play.copying import Features, fit_copy
from opf_jax.offline_play.logs import ActionSpace, Transitions
from opf_jax.offline_play.playing import draw_plans, play
from opf_jax.offline_play.simulator import Simulator

DISCRETE_STATES = 768
CONTINUOUS_STATES = 1024
MOST_STARTS = 1024


class OfflineTask(NamedTuple):
    """The simulator, and the random draws that all checkpoints share.

    Attributes:
        frames: The S logged states at which a planner is copied.
        states: The observations there [S, D].
        starts: The observations [N, D] that episodes are played from.
        steps: The length of those episodes.
        seeds: The seeds of the labels, the plans and the play.
    """

    simulator: Simulator
    space: ActionSpace
    features: Features
    frames: FrameIndex
    states: np.ndarray
    starts: np.ndarray
    steps: int
    seeds: dict[str, int]

    @classmethod
    def of(
        cls, simulator: Simulator, logged: Transitions, space: ActionSpace, steps: int, seed: int
    ) -> "OfflineTask":
        rng = np.random.default_rng([seed, 1])
        count = DISCRETE_STATES if space.is_discrete else CONTINUOUS_STATES
        # Too few states are repeated, side by side, so that the copy's check holds out both.
        order = rng.permutation(len(logged.obs))[:count]
        rows = order[np.arange(count) * len(order) // count]
        starts = rng.permutation(logged.obs[logged.frames.time == 0])[:MOST_STARTS]
        return cls(
            simulator=simulator,
            space=space,
            features=Features.draw(rng, simulator.scales),
            frames=take(logged.frames, rows),
            states=logged.obs[rows],
            starts=starts,
            steps=steps,
            seeds={name: int(rng.integers(2**31)) for name in ("labels", "plans", "play")},
        )

    def plans(self, horizon: int, discount: float) -> np.ndarray:
        """Return a plan [S, H] of discrete actions for each state."""
        seed = self.seeds["plans"]
        return draw_plans(self.simulator, self.space, self.states, horizon, discount, seed)

    def play_copy(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Copy labels [S, A]. Return the copy's total from each start [N], and its held-out R²."""
        is_discrete, seed = self.space.is_discrete, self.seeds["play"]
        copy, r2 = fetch(fit_copy(self.features, self.states, labels, is_discrete))
        return play(self.simulator, copy, self.starts, self.steps, seed, is_discrete), r2
