"""What an agent needs of the framework that its model is written in."""

from typing import Any, NamedTuple, Protocol

import jax

from opf_jax.agents.proposals import Proposal
from opf_jax.kernel.numerics.arrays import PyTree


class SearchSizes(NamedTuple):
    """The sizes of the general planner. `horizon` counts the environment's steps."""

    horizon: int
    candidates: int
    iterations: int
    elites: int | None = None  # None stands for the usual share of the candidates.


class Belief(NamedTuple):
    """What a model has made of E episodes so far.

    Attributes:
        states: Its present states.
        embeddings: Those of all the frames so far, for a model that has `observe`.
        actions: The actions between those frames.
    """

    states: PyTree
    embeddings: PyTree = None
    actions: PyTree = None


class Backend(Protocol):
    """A model that runs on E episodes at once. `keys` [E] differ by episode and step."""

    def perceive(
        self,
        params: Any,
        belief: Belief | None,
        inputs: PyTree,
        action: Any,
        keys: jax.Array,
        step: int,
    ) -> Belief:
        """Take in the frames of this step, and the `action` that led to them after the first."""

    def policy(self, params: Any, states: PyTree, keys: jax.Array) -> Any:
        """Return the policy's actions."""

    def plan(
        self,
        params: Any,
        states: PyTree,
        proposals: Proposal,
        keys: jax.Array,
        is_running: Any,
        goals: PyTree = None,
    ) -> tuple[Any, Proposal]:
        """Search for actions, and return the proposals that the next step starts from.

        The search is for rewards, unless it is given the states of some `goals`.
        """
