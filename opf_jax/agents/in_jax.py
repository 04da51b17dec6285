"""A `WorldModel` that perceives and acts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from opf_jax.agents.backend import Belief, SearchSizes
from opf_jax.agents.batches import in_full_batch, plan_in_each
from opf_jax.agents.proposals import Proposal, chosen_action, refitted, sequence_value, settled
from opf_jax.kernel.choices import Precision
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.numerics.arrays import PyTree, take
from opf_jax.models.jax_calls import Calls, traces_of
from opf_jax.models.model import WorldModel
from opf_jax.models.params import Params
from opf_jax.models.precision import in_precision
from opf_jax.models.runner import by_step

_FRAME = FrameIndex(0, 0)  # The seed of each call already differs by episode and step.


def _value(calls: Calls, start: PyTree, discount: float, actions: jax.Array) -> jax.Array:
    """Imagine one sequence of actions [H], and value it."""
    model = calls.model

    def advance(state: PyTree, step: tuple[jax.Array, jax.Array]) -> tuple[PyTree, tuple]:
        action, number = step
        reached = calls.step(state, action, _FRAME, number)
        terminal = None if model.terminal is None else calls.terminal(reached)
        return reached, (calls.reward(state, action, reached), terminal)

    blocks = by_step(model.action_rows, actions[None])[:, 0]
    last, (rewards, terminal) = jax.lax.scan(advance, start, (blocks, jnp.arange(len(blocks))))
    value = calls.outputs(last, ()).get("value")
    last_value = None if value is None else value.reshape(())
    return sequence_value(rewards, terminal, last_value, discount**model.action_rows)


def _value_for_goal(calls: Calls, start: PyTree, goal: PyTree, actions: jax.Array) -> jax.Array:
    """Imagine one sequence of actions [H], and return minus the cost of where it ends."""

    def advance(state: PyTree, step: tuple[jax.Array, jax.Array]) -> tuple[PyTree, None]:
        action, number = step
        return calls.step(state, action, _FRAME, number), None

    blocks = by_step(calls.model.action_rows, actions[None])[:, 0]
    last, _ = jax.lax.scan(advance, start, (blocks, jnp.arange(len(blocks))))
    return -calls.goal_cost(last, goal)


@dataclass(frozen=True, kw_only=True)
class JaxBackend:
    """It compiles once for all checkpoints with one `program`. Episodes last at most `steps`."""

    model: WorldModel
    precision: Precision
    search: SearchSizes
    discount: float
    steps: int
    example_action: jax.ShapeDtypeStruct
    program: str | None

    def _calls(self, params: Params, key: jax.Array) -> Calls:
        return Calls(self.model, params.join(), seed=jax.random.bits(key, dtype=jnp.uint32))

    def _run(self, compute: Callable[[], PyTree]) -> PyTree:
        with traces_of(self.program):
            return in_precision(self.precision, compute)

    def _observe(
        self, calls: Calls, belief: Any, embedding: PyTree, action: Any, step: Any
    ) -> Belief:
        """Run `observe` on the whole episode, in which the frames still to come are zeros."""
        if belief is None:
            embeddings = jax.tree.map(
                lambda leaf: jnp.zeros((self.steps + 1, *leaf.shape), leaf.dtype), embedding
            )
            example = self.example_action
            actions = jnp.zeros((self.steps, *example.shape), example.dtype)
        else:
            embeddings, actions = belief.embeddings, belief.actions.at[step - 1].set(action)
        embeddings = jax.tree.map(lambda old, new: old.at[step].set(new), embeddings, embedding)
        return Belief(take(calls.observe(embeddings, actions, 0), step), embeddings, actions)

    @partial(jax.jit, static_argnums=0)
    def _perceive(self, params: Params, step: int, *episodes: Any) -> Belief:
        def perceive(belief: Belief | None, inputs: PyTree, action: Any, key: jax.Array) -> Belief:
            calls = self._calls(params, key)
            embedding = calls.encode(inputs, _FRAME)
            if self.model.observe is not None:
                return self._observe(calls, belief, embedding, action, step)
            if self.model.update is None:
                return Belief(embedding)
            if belief is None:
                return Belief(calls.initial(embedding, _FRAME))
            return Belief(calls.update(belief.states, action, embedding, _FRAME))

        return self._run(lambda: jax.vmap(perceive)(*episodes))

    @partial(jax.jit, static_argnums=0)
    def _policy(self, params: Params, states: PyTree, keys: jax.Array) -> Any:
        def act(state: PyTree, key: jax.Array) -> Any:
            return self._calls(params, key).policy(state, _FRAME)

        return self._run(lambda: jax.vmap(act)(states, keys))

    @partial(jax.jit, static_argnums=0)
    def _plan(self, params: Params, is_running: Any, *episodes: Any) -> tuple[Any, Proposal]:
        def plan(
            state: PyTree, proposal: Proposal, key: jax.Array, goal: PyTree = None
        ) -> tuple[Any, Proposal]:
            calls = self._calls(params, key)
            if goal is None:
                value_each = jax.vmap(partial(_value, calls, state, self.discount))
            else:
                value_each = jax.vmap(partial(_value_for_goal, calls, state, goal))

            def refine(proposal: Proposal, key: jax.Array) -> tuple[Proposal, tuple]:
                actions = proposal.draw(key, self.search.candidates)
                values = value_each(actions)
                return refitted(proposal, actions, values, self.search.elites), (actions, values)

            keys = jax.random.split(key, self.search.iterations)
            proposal, (actions, values) = jax.lax.scan(refine, proposal, keys)
            if goal is not None:
                proposal = settled(proposal, actions[-1], values[-1])
            return chosen_action(proposal, values[-1]), proposal.one_step_later()

        return self._run(lambda: plan_in_each(plan, episodes, is_running))

    def perceive(
        self,
        params: Any,
        belief: Belief | None,
        inputs: PyTree,
        action: Any,
        keys: jax.Array,
        step: int,
    ) -> Belief:
        return self._perceive(Params.split(params), step, belief, inputs, action, keys)

    def policy(self, params: Any, states: PyTree, keys: jax.Array) -> Any:
        return self._policy(Params.split(params), states, keys)

    def plan(
        self,
        params: Any,
        states: PyTree,
        proposals: Proposal,
        keys: jax.Array,
        is_running: Any,
        goals: PyTree = None,
    ) -> tuple[Any, Proposal]:
        plan = partial(self._plan, Params.split(params))
        return in_full_batch(plan, is_running, states, proposals, keys, goals)
