"""A `TorchWorldModel` that perceives and acts. The search itself is the one that JAX runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import torch

from opf_jax.agents.backend import Belief, Search
from opf_jax.agents.proposals import Proposal, chosen_action, refitted, sequence_value
from opf_jax.kernel.choices import Precision
from opf_jax.kernel.numerics.chunks import PyTree
from opf_jax.models.model import TorchWorldModel
from opf_jax.models.torch_calls import TorchCalls, to_numpy

_values = jax.jit(jax.vmap(sequence_value, (0, 0, 0, None)))
_refitted = jax.jit(jax.vmap(refitted))


@partial(jax.jit, static_argnames="search")
def _draw(proposals: Proposal, keys: jax.Array, iteration: int, search: Search) -> jax.Array:
    def draw(proposal: Proposal, key: jax.Array) -> jax.Array:
        return proposal.draw(jax.random.split(key, search.iterations)[iteration], search.candidates)

    return jax.vmap(draw)(proposals, keys)


@jax.jit
@jax.vmap
def _conclude(proposal: Proposal, values: jax.Array) -> tuple[jax.Array, Proposal]:
    return chosen_action(proposal, values), proposal.one_step_later()


def _appended(sequences: PyTree, latest: PyTree) -> PyTree:
    latest = jax.tree.map(lambda leaf: leaf[:, None], latest)
    if sequences is None:
        return latest
    return jax.tree.map(lambda old, new: torch.cat([old, new], dim=1), sequences, latest)


@dataclass(frozen=True, kw_only=True)
class TorchBackend:
    """It holds the network itself, because that is no argument of a compiled program."""

    model: TorchWorldModel
    net: Any
    precision: Precision
    search: Search
    discount: float
    example_action: jax.ShapeDtypeStruct

    @contextmanager
    def _running(self, keys: jax.Array) -> Iterator[TorchCalls]:
        calls = TorchCalls(self.model, self.net, seed=int(jax.random.bits(keys[0])))
        with calls.running(self.precision):
            yield calls

    def _observe(self, calls: TorchCalls, belief: Any, latest: PyTree, action: Any) -> Belief:
        """Run `observe` on the episodes so far. A causal model ignores the step added."""
        embeddings = _appended(belief and belief.embeddings, latest)
        actions = belief and _appended(belief.actions, calls.tensors(action))
        count, example = len(jax.tree.leaves(latest)[0]), self.example_action
        idle = calls.tensors(np.zeros((count, *example.shape), example.dtype))
        states = calls.observe(_appended(embeddings, latest), _appended(actions, idle))
        return Belief(jax.tree.map(lambda leaf: leaf[:, -2], states), embeddings, actions)

    def perceive(
        self,
        params: Any,
        belief: Belief | None,
        inputs: PyTree,
        action: Any,
        keys: jax.Array,
        step: int,
    ) -> Belief:
        with self._running(keys) as calls:
            embeddings = calls.encode(calls.tensors(inputs))
            if self.model.observe is not None:
                return self._observe(calls, belief, embeddings, action)
            if self.model.update is None:
                return Belief(embeddings)
            if belief is None:
                return Belief(calls.initial(embeddings))
            return Belief(calls.update(belief.states, calls.tensors(action), embeddings))

    def policy(self, params: Any, states: PyTree, keys: jax.Array) -> Any:
        with self._running(keys) as calls:
            return jax.tree.map(to_numpy, calls.policy(states))

    def _value_each(self, calls: TorchCalls, start: PyTree, actions: np.ndarray) -> jax.Array:
        """Imagine the sequences [Q, H] from one episode's state [1, ...], and value them."""
        rows = self.model.action_rows
        states = jax.tree.map(lambda leaf: leaf.repeat_interleave(len(actions), dim=0), start)
        rewards, terminal = [], []
        for block in calls.tensors(actions).split(rows, dim=1):
            action = block if rows > 1 else block[:, 0]
            reached = calls.step(states, action)
            rewards.append(calls.reward(states, action, reached))
            terminal += [calls.terminal(reached)] if self.model.terminal else []
            states = reached
        value = calls.outputs(states, ()).get("value")
        return _values(
            to_numpy(torch.stack(rewards, dim=1)),
            to_numpy(torch.stack(terminal, dim=1)) if terminal else None,
            None if value is None else to_numpy(value[:, 0]),
            self.discount**rows,
        )

    def plan(
        self, params: Any, states: PyTree, proposals: Proposal, keys: jax.Array, is_running: Any
    ) -> tuple[Any, Proposal]:
        running = range(len(keys)) if is_running is None else np.flatnonzero(is_running)
        with self._running(keys) as calls:
            for iteration in range(self.search.iterations):
                actions = np.asarray(_draw(proposals, keys, iteration, self.search))
                values = np.zeros(actions.shape[:2], np.float32)
                for episode in running:
                    start = jax.tree.map(lambda leaf, own=episode: leaf[own : own + 1], states)
                    values[episode] = self._value_each(calls, start, actions[episode])
                proposals = _refitted(proposals, actions, values)
        return _conclude(proposals, values)
