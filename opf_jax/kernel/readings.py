"""All that the kernel knows of a model: a runner, which reads its true and predicted states."""

from typing import NamedTuple, Protocol

from opf_jax.kernel.numerics.arrays import Array, PyTree, namespace


class Reading(NamedTuple):
    """What a model says of N states."""

    latent: Array  # [N, D]
    outputs: dict[str, Array]  # [N, ...], the heads and the user's functionals


class Rollout(NamedTuple):
    """What a model predicts from N states, open loop. What was not asked for is None."""

    last: Reading
    every_step: Reading | None = None  # [S, N, ...]
    rewards: Array | None = None  # [S, N]
    terminal: Array | None = None  # [S, N], the probability of having ended after each step


def while_alive(rewards: Array, terminal: Array | None) -> Array:
    """Weight each step's rewards [S, N] by the probability that the episode lasts until then."""
    if terminal is None:
        return rewards
    xp = namespace(rewards, terminal)
    survival = xp.cumprod(1 - terminal.clip(0, 1), axis=0)
    return rewards * xp.concatenate([xp.ones_like(survival[:1]), survival[:-1]])


class Runner(Protocol):
    """A model on the frames of one plan. Its methods take a chunk of frame ids [N]."""

    @property
    def chunk(self) -> int:
        """The most items that go through a network at once."""

    @property
    def action_rows(self) -> int:
        """The rows of data that one call of the predictor covers."""

    @property
    def can_sample(self) -> bool:
        """Whether each `draw` of a rollout is another sample."""

    def latents(self, frame_ids: Array) -> Array:
        """Return the true latents [N, D]."""

    def read(self, frame_ids: Array) -> Reading:
        """Return the true latents with their outputs."""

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
        """Predict from the true states under `actions` [N, H, ...].

        Args:
            every_step: Whether every predicted state is read, or only the last.
            outputs: Whether the readings include the heads and the user's functionals.
            rewards: Whether to add each step's reward and `terminal`, if the model has them.
            draw: The number of the sample, for a model that samples.
        """
