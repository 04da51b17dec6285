"""The calls to a JAX model's functions: with its parameters, with keys, and with checks."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp

from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.numerics.chunks import PyTree
from opf_jax.models.checks import check_arrays, check_heads, check_scalar, check_state, wants_key
from opf_jax.models.model import Functional, WorldModel, flatten
from opf_jax.models.params import Params


class _Purpose(IntEnum):
    ENCODE = 0
    REMEMBER = 1
    STEP = 2
    ACT = 3


def _like(state: PyTree, returned: PyTree) -> PyTree:
    """Keep a state in the types that it began with, as a loop needs."""
    return jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), state, returned)


class Calls:
    """A model with its parameters. Every method takes one item.

    A key depends only on the seed and on the frame that the call is about. So all checkpoints get
    the same keys, and so do all the rollouts from one frame.
    """

    def __init__(self, model: WorldModel, params: PyTree, seed: Any = 0) -> None:
        self.model = model
        self._params = params
        self._seed = seed

    def without_gradients(self) -> "Calls":
        params = jax.lax.stop_gradient(Params.split(self._params)).join()
        return Calls(self.model, params, self._seed)

    def _call(self, function: Callable[..., Any], arguments: tuple, *key_path: Any) -> PyTree:
        if not wants_key(function, 1 + len(arguments)):
            return function(self._params, *arguments)
        key = jax.random.key(self._seed)
        for number in key_path:
            key = jax.random.fold_in(key, number)
        return function(self._params, *arguments, key=key)

    def encode(self, inputs: PyTree, frame: FrameIndex) -> PyTree:
        embedding = self._call(self.model.encode, (inputs,), _Purpose.ENCODE, *frame)
        return jax.tree.map(jnp.asarray, check_arrays("encode", embedding))

    def initial(self, embedding: PyTree, frame: FrameIndex) -> PyTree:
        assert self.model.initial is not None
        state = self._call(self.model.initial, (embedding,), _Purpose.REMEMBER, *frame)
        return jax.tree.map(jnp.asarray, check_arrays("initial", state))

    def update(self, state: PyTree, action: PyTree, embedding: PyTree, frame: FrameIndex) -> PyTree:
        assert self.model.update is not None
        arguments = (state, action, embedding)
        updated = self._call(self.model.update, arguments, _Purpose.REMEMBER, *frame)
        check_state("update", updated, state)
        return _like(state, updated)

    def observe(self, embeddings: PyTree, actions: PyTree, episode: Any) -> PyTree:
        assert self.model.observe is not None
        states = self._call(self.model.observe, (embeddings, actions), _Purpose.REMEMBER, episode)
        return check_arrays("observe", states, batch=(len(jax.tree.leaves(embeddings)[0]),))

    def step(self, state: PyTree, action: PyTree, start: FrameIndex, number: Any) -> PyTree:
        """Make step `number` of a rollout that began at the frame `start`."""
        following = self._call(self.model.step, (state, action), _Purpose.STEP, *start, number)
        check_state("step", following, state)
        return _like(state, following)

    def policy(self, state: PyTree, frame: FrameIndex) -> PyTree:
        assert self.model.policy is not None
        return check_arrays("policy", self._call(self.model.policy, (state,), _Purpose.ACT, *frame))

    def features(self, state: PyTree) -> jax.Array:
        if self.model.features is None:
            return flatten(state)
        return flatten(check_arrays("features", self.model.features(self._params, state)))

    def outputs(self, state: PyTree, functionals: tuple[Functional, ...]) -> dict[str, jax.Array]:
        """Give the heads and the user's functionals, each as a vector."""
        outputs = check_heads(self.model.heads(self._params, state)) if self.model.heads else {}
        for functional in functionals:
            values = functional.fn(self._params, state)
            outputs[functional.name] = check_arrays(f"The functional {functional.name}", values)
        return {name: flatten(output) for name, output in outputs.items()}

    def reward(self, state: PyTree, action: PyTree, following: PyTree) -> jax.Array:
        assert self.model.reward is not None
        reward = self.model.reward(self._params, state, action, following)
        return flatten(check_scalar("reward", reward)).reshape(())

    def terminal(self, state: PyTree) -> jax.Array:
        assert self.model.terminal is not None
        probability = self.model.terminal(self._params, state)
        return flatten(check_scalar("terminal", probability)).reshape(())
