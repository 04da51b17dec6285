"""The kernel's `Runner` for a model with networks, whichever framework they are written in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import jax
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.numerics.arrays import Array, PyTree, keep, namespace, take
from opf_jax.kernel.numerics.chunks import Batched, count_items, scan
from opf_jax.kernel.readings import Reading, Rollout
from opf_jax.models.model import AnyModel
from opf_jax.models.sampling import can_sample


class Networks(Protocol):
    """A model with its parameters. Every method takes a batch, and states are opaque."""

    @property
    def model(self) -> AnyModel: ...

    def step(self, states: PyTree, actions: PyTree, start: FrameIndex, number: Array) -> PyTree:
        """Make step `number` of the rollouts that began at the frames `start`."""

    def features(self, states: PyTree) -> Array:
        """Return the latents [N, D]."""

    def outputs(self, states: PyTree) -> dict[str, Array]:
        """Return the heads and the user's functionals, each as vectors [N, ...]."""

    def reward(self, states: PyTree, actions: PyTree, reached: PyTree) -> Array: ...

    def terminal(self, states: PyTree) -> Array: ...

    def policy(self, states: PyTree, frames: FrameIndex) -> PyTree: ...

    def decode(self, states: PyTree) -> PyTree: ...


def check_horizon(action_rows: int, horizon: int) -> None:
    """Refuse a horizon that whole calls of the model's predictor cannot span."""
    if horizon % action_rows:
        raise InputError(
            f"The model predicts {action_rows} rows at a time, which does not divide the horizon "
            f"of {horizon}; set the horizon to a multiple of {action_rows}."
        )


def by_step(action_rows: int, actions: PyTree) -> PyTree:
    """Regroup actions [N, H, ...] into those [S, N, ...] of each call of the predictor."""

    def regroup(leaf: Array) -> Array:
        if action_rows > 1:
            leaf = leaf.reshape(len(leaf), -1, action_rows, *leaf.shape[2:])
        return leaf.swapaxes(0, 1)

    return jax.tree.map(regroup, actions)


@dataclass(frozen=True)
class ModelRunner:
    """Reads a model's true states, and rolls it out from them.

    Attributes:
        states_at: From frame ids to the model's true states there.
        on_call: Told of each chunk that has gone through the heads or the predictor.
    """

    networks: Networks
    states_at: Batched
    frames: FrameSet
    chunk: int
    on_call: Callable[[], object] = lambda: None

    @property
    def action_rows(self) -> int:
        return self.networks.model.action_rows

    @property
    def can_sample(self) -> bool:
        return can_sample(self.networks.model)

    def _read(self, states: PyTree, with_outputs: bool) -> Reading:
        outputs = self.networks.outputs(states) if with_outputs else {}
        return Reading(self.networks.features(states), outputs)

    def latents(self, frame_ids: Array) -> Array:
        return keep(self.networks.features(self.states_at(frame_ids)))

    def read(self, frame_ids: Array) -> Reading:
        self.on_call()
        return self._read(self.states_at(frame_ids), with_outputs=True)

    def rollout(
        self,
        frame_ids: Array,
        actions: PyTree,
        *,
        every_step: bool = False,
        outputs: bool = True,
        rewards: bool = False,
        draw: Array = 0,
    ) -> Rollout:
        networks, model, start = self.networks, self.networks.model, self.frames.at(frame_ids)

        def advance(states: PyTree, step: tuple[PyTree, Array]) -> tuple[PyTree, tuple]:
            self.on_call()
            actions, number = step
            reached = networks.step(states, actions, start, number)
            return reached, (
                self._read(reached, outputs) if every_step else None,
                networks.reward(states, actions, reached) if rewards and model.reward else None,
                networks.terminal(reached) if rewards and model.terminal else None,
            )

        actions = by_step(self.action_rows, actions)
        steps = count_items(actions)
        # A step's key follows from its number, so each draw has numbers of its own.
        numbers = draw * steps + namespace(frame_ids).arange(steps, dtype=np.int32)
        last, (readings, *ends) = scan(advance, self.states_at(frame_ids), (actions, numbers))
        return Rollout(
            take(readings, -1) if every_step else self._read(last, outputs), readings, *ends
        )
