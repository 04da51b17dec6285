"""A `TorchWorldModel` that perceives and acts. The search itself is the one that JAX runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import torch

from opf_jax.agents.backend import Belief, SearchSizes
from opf_jax.agents.proposals import Proposal, chosen_action, refitted, sequence_value, settled
from opf_jax.kernel.choices import Precision
from opf_jax.kernel.numerics.arrays import PyTree, take
from opf_jax.models.runner import by_step
from opf_jax.models.torch_calls import TorchCalls

_values = jax.jit(jax.vmap(sequence_value, (0, 0, 0, None)))
_bits = jax.jit(jax.vmap(partial(jax.random.bits, dtype=np.uint32)))
_for_acting = jax.jit(jax.vmap(lambda key: jax.random.fold_in(key, 1)))  # Perceiving uses the keys.
_refitted = jax.jit(jax.vmap(refitted, (0, 0, 0, None)), static_argnums=3)
_settled = jax.jit(jax.vmap(settled))


@partial(jax.jit, static_argnames="search")
def _draw(proposals: Proposal, keys: jax.Array, iteration: int, search: SearchSizes) -> jax.Array:
    def draw(proposal: Proposal, key: jax.Array) -> jax.Array:
        return proposal.draw(jax.random.split(key, search.iterations)[iteration], search.candidates)

    return jax.vmap(draw)(proposals, keys)


@jax.jit
@jax.vmap
def _conclude(proposal: Proposal, values: jax.Array) -> tuple[jax.Array, Proposal]:
    return chosen_action(proposal, values), proposal.one_step_later()


def _joined(batches: list[PyTree], axis: int) -> PyTree:
    def join(*leaves: Any) -> Any:
        return (torch.cat if torch.is_tensor(leaves[0]) else np.concatenate)(leaves, axis)

    return jax.tree.map(join, *batches)


def _appended(sequences: PyTree, latest: PyTree) -> PyTree:
    latest = jax.tree.map(lambda leaf: leaf[:, None], latest)
    return latest if sequences is None else _joined([sequences, latest], axis=1)


def _repeated(state: PyTree, count: int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.repeat_interleave(count, dim=0), state)


def _seeds(keys: jax.Array) -> list[int]:
    return np.asarray(_bits(keys)).tolist()


@dataclass(frozen=True, kw_only=True)
class TorchBackend:
    """It holds the network itself, because that is no argument of a compiled program."""

    calls: TorchCalls
    precision: Precision
    search: SearchSizes
    discount: float
    example_action: jax.ShapeDtypeStruct

    def _for_each_episode(self, run: Callable[..., Any], keys: jax.Array, *batch: PyTree) -> PyTree:
        """Run a batch of episodes. If that draws random numbers, run each alone from its own seed.

        An episode then goes the same way whichever others are played beside it.
        """
        calls = self.calls
        with calls.running(self.precision, seed=0):
            before = calls.random_state()
            together = run(*batch)
            if calls.random_state() == before:
                return together
            alone = []
            for episode, seed in enumerate(_seeds(keys)):
                calls.seed(seed)
                alone.append(run(*take(batch, slice(episode, episode + 1))))
            return _joined(alone, axis=0)

    def _observe(self, belief: Any, latest: PyTree, action: Any) -> Belief:
        """Run `observe` on the episodes so far. A causal model ignores the step that is added."""
        embeddings = _appended(belief and belief.embeddings, latest)
        actions = belief and _appended(belief.actions, action)
        count, example = len(jax.tree.leaves(latest)[0]), self.example_action
        no_action = np.zeros((count, *example.shape), example.dtype)
        states = self.calls.observe(_appended(embeddings, latest), _appended(actions, no_action))
        return Belief(jax.tree.map(lambda leaf: leaf[:, -2], states), embeddings, actions)

    def _perceive(self, belief: Belief | None, inputs: PyTree, action: Any) -> Belief:
        calls, embeddings = self.calls, self.calls.encode(inputs)
        if calls.model.observe is not None:
            return self._observe(belief, embeddings, action)
        if calls.model.update is None:
            return Belief(embeddings)
        if belief is None:
            return Belief(calls.initial(embeddings))
        return Belief(calls.update(belief.states, action, embeddings))

    def perceive(
        self,
        params: Any,
        belief: Belief | None,
        inputs: PyTree,
        action: Any,
        keys: jax.Array,
        step: int,
    ) -> Belief:
        return self._for_each_episode(self._perceive, keys, belief, inputs, action)

    def policy(self, params: Any, states: PyTree, keys: jax.Array) -> Any:
        return self._for_each_episode(self.calls.policy, _for_acting(keys), states)

    def _value_each(self, start: PyTree, actions: np.ndarray) -> jax.Array:
        """Imagine the sequences [Q, H] from one episode's state [1, ...], and value them."""
        calls, rows = self.calls, self.calls.model.action_rows
        states = _repeated(start, len(actions))
        rewards, terminal = [], []
        for action in by_step(rows, actions):
            reached = calls.step(states, action)
            rewards.append(calls.reward(states, action, reached))
            terminal += [calls.terminal(reached)] if calls.model.terminal else []
            states = reached
        value = calls.outputs(states).get("value")
        return _values(
            np.stack(rewards, axis=1),
            np.stack(terminal, axis=1) if terminal else None,
            None if value is None else value[:, 0],
            self.discount**rows,
        )

    def _value_for_goal(self, start: PyTree, goal: PyTree, actions: np.ndarray) -> np.ndarray:
        """Imagine the sequences likewise, and return minus the costs of where they end."""
        states = _repeated(start, len(actions))
        for action in by_step(self.calls.model.action_rows, actions):
            states = self.calls.step(states, action)
        return -self.calls.goal_cost(states, _repeated(goal, len(actions)))

    def plan(
        self,
        params: Any,
        states: PyTree,
        proposals: Proposal,
        keys: jax.Array,
        is_running: Any,
        goals: PyTree = None,
    ) -> tuple[Any, Proposal]:
        running = range(len(keys)) if is_running is None else np.flatnonzero(is_running)
        seeds = _seeds(_for_acting(keys))
        with self.calls.running(self.precision, seed=0):
            for iteration in range(self.search.iterations):
                actions = np.asarray(_draw(proposals, keys, iteration, self.search))
                values = np.zeros(actions.shape[:2], np.float32)
                for episode in running:
                    self.calls.seed(seeds[episode] + iteration)
                    start, goal = take((states, goals), slice(episode, episode + 1))
                    if goal is None:
                        values[episode] = self._value_each(start, actions[episode])
                    else:
                        values[episode] = self._value_for_goal(start, goal, actions[episode])
                proposals = _refitted(proposals, actions, values, self.search.elites)
        if goals is not None:
            proposals = _settled(proposals, actions, values)
        return _conclude(proposals, values)
