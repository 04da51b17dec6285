"""The subject of an evaluation: a model with its parameters, as the passes see it.

The passes never call a model. They ask a subject what the model makes of a true frame, and what it
predicts in a trial.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.choices import Precision
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.numerics.chunks import PyTree, take
from opf_jax.kernel.rollout import in_blocks, rewards_along, rollout
from opf_jax.models.jax_calls import Calls
from opf_jax.models.memory import StateReader
from opf_jax.models.model import Functional

# These are the rough costs of the work on one item, in readings of a model's heads.
READING_COST = 1
TRIAL_COST = 2
CONTROLS_COST = 8


class Reading(NamedTuple):
    """What a model says of one state."""

    latent: jax.Array  # [D]
    outputs: dict[str, jax.Array]  # The heads and the user's functionals, each as a vector.


class Prediction(NamedTuple):
    """What a model predicts in one trial. What the trial does not ask for is None."""

    last: Reading
    every_step: Reading | None  # [S, ...]
    rewards: jax.Array | None  # [S]
    terminal: jax.Array | None  # [S], the probability that the episode has ended after each step

    def while_alive(self, rewards: jax.Array) -> jax.Array:
        """Weight each step's reward [S] by the probability that the episode lasts until then."""
        if self.terminal is None:
            return rewards
        survival = jnp.cumprod(1 - self.terminal.clip(0, 1))
        return rewards * jnp.concatenate([jnp.ones(1), survival[:-1]])


class Work(NamedTuple):
    """How a model is run, and which functionals of the user's are read from its states."""

    chunk: int
    precision: Precision
    functionals: tuple[Functional, ...] = ()
    progress: Callable[[float], None] | None = None


@dataclass(frozen=True, kw_only=True)
class Trials:
    """N rollouts of one kind.

    Attributes:
        name: It tells these trials from the others of an evaluation.
        start: The slot [N] at which each trial starts.
        actions: It maps a trial's number to its actions [H, ...].
        every_step: Whether every predicted state is read, or only the last.
        outputs: Whether the readings include the heads and the user's functionals.
        rewards: Whether the model's reward and `terminal` are wanted for each step, if it has them.
        cost: What each trial counts for in a progress bar.
    """

    name: str
    start: Any
    actions: Callable[[Any], PyTree]
    every_step: bool = False
    outputs: bool = True
    rewards: bool = False
    cost: float = TRIAL_COST


def rows_after(frames: FrameIndex, count: int, length: Any) -> FrameIndex:
    """Index the `count` actions or rewards that follow each frame.

    A row that would leave its episode, of `length` [E] steps, repeats the nearest one.
    """
    rows = frames.spans(np.arange(count))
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


class JaxSubject:
    """A `WorldModel`, which runs inside the kernel's own loops."""

    def __init__(
        self,
        calls: Calls,
        state: StateReader,
        frames: FrameSet,
        functionals: tuple[Functional, ...],
    ) -> None:
        self._calls = calls
        self._frames = frames
        self._state = state
        # With jit, the heads are traced only once.
        self._outputs = jax.jit(lambda own: calls.outputs(own, functionals))

    @property
    def action_rows(self) -> int:
        return self._calls.model.action_rows

    def _read(self, state: PyTree, with_outputs: bool = True) -> Reading:
        return Reading(self._calls.features(state), self._outputs(state) if with_outputs else {})

    def latent(self, slot: jax.Array) -> jax.Array:
        return self._calls.features(self._state(slot))

    def reading(self, slot: jax.Array) -> Reading:
        return self._read(self._state(slot))

    def predict(self, trials: Trials, number: jax.Array) -> Prediction:
        calls, model = self._calls, self._calls.model
        slot = trials.start[number]
        start = self._state(slot)
        actions = in_blocks(model, trials.actions(number))
        states = rollout(calls, start, actions, self._frames.at(slot))
        rewards = terminal = None
        if trials.rewards and model.reward is not None:
            rewards = rewards_along(calls, start, actions, states)
        if trials.rewards and model.terminal is not None:
            terminal = jax.lax.map(calls.terminal, states)
        if not trials.every_step:
            return Prediction(self._read(take(states, -1), trials.outputs), None, rewards, terminal)
        readings = jax.lax.map(lambda state: self._read(state, trials.outputs), states)
        return Prediction(take(readings, -1), readings, rewards, terminal)


@dataclass(frozen=True, kw_only=True)
class RecordedSubject:
    """A model that has run outside JAX. Its answers are looked up.

    Attributes:
        latents: The true latent [L, D] at every slot.
        outputs: The heads and the user's functionals, at the slots that need them.
        predictions: The predictions [N, ...], by the name of their trials.
    """

    latents: Any
    outputs: dict[str, Any]
    predictions: dict[str, Prediction]
    action_rows: int

    def latent(self, slot: jax.Array) -> jax.Array:
        return self.latents[slot]

    def reading(self, slot: jax.Array) -> Reading:
        return Reading(self.latents[slot], take(self.outputs, slot))

    def predict(self, trials: Trials, number: jax.Array) -> Prediction:
        return take(self.predictions[trials.name], number)


jax.tree_util.register_dataclass(
    RecordedSubject, data_fields=["latents", "outputs", "predictions"], meta_fields=["action_rows"]
)
