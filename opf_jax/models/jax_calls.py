"""The calls to a JAX model's functions: for one item with keys and checks, and as programs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.choices import Precision
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.numerics.arrays import Array, PyTree, compiled, constant, take
from opf_jax.models.checks import check_arrays, check_heads, check_scalar, check_state, wants_key
from opf_jax.models.model import Functional, WorldModel
from opf_jax.models.params import Params
from opf_jax.models.precision import in_precision


class _Purpose(IntEnum):
    ENCODE = 0
    REMEMBER = 1
    STEP = 2
    ACT = 3


@cache
def _trace_label() -> Any:
    return jax.make_user_context()


def traces_of(program: str | None) -> AbstractContextManager[Any]:
    """Keep the traces of one `Preflight.program` apart from those of all others.

    JAX remembers a user's jitted helper or `scan` body with the globals that it read at first.
    """
    if program is None:
        return nullcontext()
    if not hasattr(jax, "make_user_context"):  # There, the preflight clears all traces instead.
        return nullcontext()
    return _trace_label()(program)


def _flatten(tree: PyTree) -> jax.Array:
    """Join all the leaves of one item into a float32 vector."""
    return jnp.concatenate([jnp.ravel(leaf).astype(jnp.float32) for leaf in jax.tree.leaves(tree)])


def _like(state: PyTree, returned: PyTree) -> PyTree:
    """Keep a state in the types that it began with, as a loop needs."""
    return jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), state, returned)


def _as_arrays(tree: PyTree) -> PyTree:
    """Fix the type of every leaf, so that a state is the same whether or not it was in a table."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


class Calls:
    """A model with its parameters. Every method takes one item.

    A key depends only on the seed and on the frame that the call is about. So all checkpoints get
    the same keys, and so do all the rollouts from one frame.
    """

    def __init__(self, model: WorldModel, params: PyTree, seed: Any = 0) -> None:
        self.model = model
        self._params = params
        self._seed = seed

    def _call(self, function: Callable[..., Any], arguments: tuple, *key_path: Any) -> PyTree:
        if not wants_key(function, 1 + len(arguments)):
            return function(self._params, *arguments)
        key = jax.random.key(self._seed)
        for number in key_path:
            key = jax.random.fold_in(key, number)
        return function(self._params, *arguments, key=key)

    def encode(self, inputs: PyTree, frame: FrameIndex) -> PyTree:
        embedding = self._call(self.model.encode, (inputs,), _Purpose.ENCODE, *frame)
        return _as_arrays(check_arrays("encode", embedding))

    def initial(self, embedding: PyTree, frame: FrameIndex) -> PyTree:
        assert self.model.initial is not None
        state = self._call(self.model.initial, (embedding,), _Purpose.REMEMBER, *frame)
        return _as_arrays(check_arrays("initial", state))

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
        reached = self._call(self.model.step, (state, action), _Purpose.STEP, *start, number)
        check_state("step", reached, state)
        return _like(state, reached)

    def policy(self, state: PyTree, frame: FrameIndex) -> PyTree:
        assert self.model.policy is not None
        return check_arrays("policy", self._call(self.model.policy, (state,), _Purpose.ACT, *frame))

    def features(self, state: PyTree) -> jax.Array:
        if self.model.features is None:
            return _flatten(state)
        return _flatten(check_arrays("features", self.model.features(self._params, state)))

    def outputs(self, state: PyTree, functionals: tuple[Functional, ...]) -> dict[str, jax.Array]:
        """Return the heads and the user's functionals, each as a vector."""
        outputs = check_heads(self.model.heads(self._params, state)) if self.model.heads else {}
        for functional in functionals:
            values = functional.fn(self._params, state)
            outputs[functional.name] = check_arrays(f"The functional {functional.name}", values)
        return {name: _flatten(output) for name, output in outputs.items()}

    def reward(self, state: PyTree, action: PyTree, reached: PyTree) -> jax.Array:
        assert self.model.reward is not None
        reward = self.model.reward(self._params, state, action, reached)
        return _flatten(check_scalar("reward", reward)).reshape(())

    def terminal(self, state: PyTree) -> jax.Array:
        assert self.model.terminal is not None
        probability = self.model.terminal(self._params, state)
        return _flatten(check_scalar("terminal", probability)).reshape(())

    def decode(self, state: PyTree) -> PyTree:
        assert self.model.decode is not None
        return check_arrays("decode", self.model.decode(self._params, state))


def where_leading(condition: jax.Array, chosen: PyTree, otherwise: PyTree) -> PyTree:
    """Choose between two batches, item by item."""

    def choose(first: jax.Array, second: jax.Array) -> jax.Array:
        return jnp.where(condition.reshape(-1, *[1] * (first.ndim - 1)), first, second)

    return jax.tree.map(choose, chosen, otherwise)


class Rows(NamedTuple):
    """Successive frames [rows, lanes] of episodes that lie end to end in some lanes."""

    frame: FrameIndex
    embedding: PyTree
    action: PyTree  # the action that led to each frame
    is_first: Array


@dataclass(frozen=True)
class JaxNetworks:
    """A JAX model's functions, each as one compiled program on a batch.

    The programs depend on the model and the batch's shape. Parameters are their arguments, so every
    checkpoint of a shape shares them.

    Attributes:
        program: What else decides the traced code: the `Preflight.program` of a user's model.
    """

    model: WorldModel
    params: Params
    seed: Array
    functionals: tuple[Functional, ...]
    precision: Precision
    program: str | None = None

    def without_gradients(self) -> "JaxNetworks":
        return replace(self, params=constant(self.params))

    def _run(self, compute: Callable[[Calls], PyTree]) -> PyTree:
        calls = Calls(self.model, self.params.join(), self.seed)
        with traces_of(self.program):
            return in_precision(self.precision, lambda: compute(calls))

    @compiled
    def encode(self, inputs: PyTree, frames: FrameIndex) -> PyTree:
        return self._run(lambda calls: jax.vmap(calls.encode)(inputs, frames))

    @compiled
    def initial(self, embeddings: PyTree, frames: FrameIndex) -> PyTree:
        return self._run(lambda calls: jax.vmap(calls.initial)(embeddings, frames))

    @partial(compiled, static_argnums=3)
    def follow(self, states: PyTree, rows: Rows, has_resets: bool = True) -> tuple[PyTree, PyTree]:
        """Run `initial` and `update` along some lanes. Return the last states, and all of them.

        Without `has_resets`, episodes begin only in the first row. The steps then need no
        conditional, for which a GPU would wait.
        """

        def follow(calls: Calls) -> tuple[PyTree, PyTree]:
            def begin(states: PyTree, row: Rows) -> PyTree:
                def with_new_episodes() -> PyTree:
                    first = jax.vmap(calls.initial)(row.embedding, row.frame)
                    return where_leading(row.is_first, first, states)

                return jax.lax.cond(row.is_first.any(), with_new_episodes, lambda: states)

            def advance(states: PyTree, row: Rows) -> tuple[PyTree, PyTree]:
                begun = begin(states, row) if has_resets else states
                updated = jax.vmap(calls.update)(begun, row.action, row.embedding, row.frame)
                return (where_leading(row.is_first, begun, updated),) * 2

            start = states if has_resets else begin(states, take(rows, 0))
            return jax.lax.scan(advance, start, rows)

        return self._run(follow)

    @compiled
    def observe(self, embeddings: PyTree, actions: PyTree, episodes: Array) -> PyTree:
        return self._run(lambda calls: jax.vmap(calls.observe)(embeddings, actions, episodes))

    @compiled
    def step(self, states: PyTree, actions: PyTree, start: FrameIndex, number: Array) -> PyTree:
        return self._run(
            lambda calls: jax.vmap(calls.step, (0, 0, 0, None))(states, actions, start, number)
        )

    @compiled
    def _features(self, states: PyTree) -> jax.Array:
        return self._run(lambda calls: jax.vmap(calls.features)(states))

    def features(self, states: PyTree) -> Array:
        is_matrix = getattr(states, "ndim", None) == 2 and states.dtype == np.float32
        return states if is_matrix and self.model.features is None else self._features(states)

    @compiled
    def outputs(self, states: PyTree) -> dict[str, jax.Array]:
        return self._run(
            lambda calls: jax.vmap(lambda x: calls.outputs(x, self.functionals))(states)
        )

    @compiled
    def reward(self, states: PyTree, actions: PyTree, reached: PyTree) -> jax.Array:
        return self._run(lambda calls: jax.vmap(calls.reward)(states, actions, reached))

    @compiled
    def terminal(self, states: PyTree) -> jax.Array:
        return self._run(lambda calls: jax.vmap(calls.terminal)(states))

    @compiled
    def policy(self, states: PyTree, frames: FrameIndex) -> PyTree:
        return self._run(lambda calls: jax.vmap(calls.policy)(states, frames))

    @compiled
    def decode(self, states: PyTree) -> PyTree:
        return self._run(lambda calls: jax.vmap(calls.decode)(states))


jax.tree_util.register_dataclass(
    JaxNetworks,
    data_fields=["params", "seed", "functionals"],
    meta_fields=["model", "precision", "program"],
)
