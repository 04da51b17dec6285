"""The subject of an evaluation: a model with its parameters, as the passes see it.

The passes never call a model. They ask a subject what the model makes of a true frame, and what it
predicts in a trial.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.model import HEADS, Functional, WorldModel, features_of, flatten
from opf_jax.kernel.numerics.chunks import PyTree, take
from opf_jax.kernel.rollout import in_blocks, rewards_along, rollout
from opf_jax.kernel.states import state_reader


class Reading(NamedTuple):
    """What a model says of one state."""

    latent: jax.Array  # [D]
    outputs: dict[str, jax.Array]  # The heads and the user's functionals, each as a vector.


class Prediction(NamedTuple):
    """What a model predicts in one trial. What the trial does not ask for is None."""

    last: Reading
    every_step: Reading | None  # [S, ...]
    rewards: jax.Array | None  # [S]


@dataclass(frozen=True, kw_only=True)
class Trials:
    """N rollouts of one kind.

    Attributes:
        name: It tells these trials from the others of an evaluation.
        start: The slot [N] at which each trial starts.
        actions: It maps a trial's number to its actions [H, ...].
        every_step: Whether every predicted state is read, or only the last.
        outputs: Whether the readings include the heads and the user's functionals.
        rewards: Whether the model's reward is wanted for each step, if it has one.
    """

    name: str
    start: Any
    actions: Callable[[Any], PyTree]
    every_step: bool = False
    outputs: bool = True
    rewards: bool = False


def rows_after(frames: FrameIndex, count: int, length: Any, shift: int = 0) -> FrameIndex:
    """Index the `count` actions or rewards that follow each frame, `shift` rows late.

    A shifted row that would leave its episode, of `length` [E] steps, repeats the nearest one.
    """
    rows = frames.spans(shift + np.arange(count))
    return FrameIndex(rows.episode, rows.time.clip(0, length[rows.episode] - 1))


class Subject(Protocol):
    """A model on the frames of one plan. Its methods take one item, and are traced."""

    @property
    def action_rows(self) -> int:
        """Say how many rows of data one call of the predictor covers."""

    def latent(self, slot: jax.Array) -> jax.Array:
        """Give the true latent [D] at a slot."""

    def reading(self, slot: jax.Array) -> Reading:
        """Read the true state at a slot."""

    def predict(self, trials: Trials, number: jax.Array) -> Prediction:
        """Give the prediction in one of the trials."""


def check_heads(shapes: dict[str, tuple[int, ...]]) -> None:
    """Refuse heads other than a scalar reward and a scalar value, given one state's shapes."""
    if any(name not in HEADS or np.prod(shape) != 1 for name, shape in shapes.items()):
        raise InputError(
            f"heads must return scalars named 'reward' or 'value', not {shapes}; "
            "pass anything else as a Functional."
        )


class JaxSubject:
    """A `WorldModel`, which runs inside the kernel's own loops."""

    def __init__(
        self,
        model: WorldModel,
        params: PyTree,
        episodes: Episodes,
        frames: FrameIndex,
        chunk: int,
        functionals: Sequence[Functional] = (),
    ) -> None:
        self._model = model
        self._params = params
        self._functionals = functionals
        self._state = state_reader(model, params, episodes, frames, chunk)
        self._outputs = jax.jit(self._run_outputs)  # With jit, the heads are traced only once.

    @property
    def action_rows(self) -> int:
        return self._model.action_rows

    def _run_outputs(self, state: PyTree) -> dict[str, jax.Array]:
        outputs = dict(self._model.heads(self._params, state)) if self._model.heads else {}
        check_heads({name: jnp.shape(head) for name, head in outputs.items()})
        for functional in self._functionals:
            outputs[functional.name] = functional.fn(self._params, state)
        return {name: flatten(output) for name, output in outputs.items()}

    def _read(self, state: PyTree, with_outputs: bool = True) -> Reading:
        latent = features_of(self._model, self._params, state)
        return Reading(latent, self._outputs(state) if with_outputs else {})

    def latent(self, slot: jax.Array) -> jax.Array:
        return features_of(self._model, self._params, self._state(slot))

    def reading(self, slot: jax.Array) -> Reading:
        return self._read(self._state(slot))

    def predict(self, trials: Trials, number: jax.Array) -> Prediction:
        model = self._model
        start = self._state(trials.start[number])
        actions = in_blocks(model, trials.actions(number))
        states = rollout(model, self._params, start, actions)
        rewards = None
        if trials.rewards and model.reward is not None:
            rewards = rewards_along(model.reward, self._params, start, actions, states)
        if not trials.every_step:
            return Prediction(self._read(take(states, -1), trials.outputs), None, rewards)
        readings = jax.lax.map(lambda state: self._read(state, trials.outputs), states)
        return Prediction(take(readings, -1), readings, rewards)
