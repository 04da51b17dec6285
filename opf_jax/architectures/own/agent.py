"""A user's model as an agent, which acts by its `policy`."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.architectures.checkpoint import Acting
from opf_jax.architectures.own.users_code import faults_of
from opf_jax.errors import InputError
from opf_jax.kernel.agent import Agent, Seen
from opf_jax.kernel.calls import Calls
from opf_jax.kernel.choices import Precision
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.model import AnyModel, TorchWorldModel, WorldModel
from opf_jax.kernel.numerics.chunks import PyTree
from opf_jax.kernel.params import Params
from opf_jax.kernel.precision import in_precision
from opf_jax.kernel.returned import wrong_result
from opf_jax.kernel.states import inputs_of


class _Memory(NamedTuple):
    recent: tuple[PyTree, ...] = ()  # These are the latest inputs, oldest first.
    states: PyTree = None


class _Move(NamedTuple):
    action: Any
    states: PyTree


@partial(jax.jit, static_argnames="precision")
def _move_in_jax(
    model: WorldModel,
    params: Params,
    states: PyTree,
    inputs: PyTree,
    last_action: Any,
    keys: jax.Array,
    precision: Precision,
) -> _Move:
    def move(state: PyTree, own_inputs: PyTree, action: Any, key: jax.Array) -> _Move:
        calls = Calls(model, params.join(), seed=jax.random.bits(key))
        frame = FrameIndex(0, 0)  # The seed already differs by episode and step.
        embedding = calls.encode(own_inputs, frame)
        if model.update is None:
            state = embedding
        elif action is None:
            state = calls.initial(embedding, frame)
        else:
            state = calls.update(state, action, embedding, frame)
        return _Move(calls.policy(state, frame), state)

    return in_precision(precision, lambda: jax.vmap(move)(states, inputs, last_action, keys))


def _move_in_torch(
    model: TorchWorldModel,
    net: Any,
    states: PyTree,
    inputs: PyTree,
    last_action: Any,
    keys: jax.Array,
    precision: Precision,
) -> _Move:
    from opf_jax.kernel.torch_calls import TorchCalls, to_numpy

    calls = TorchCalls(model, net, seed=int(jax.random.bits(keys[0])))
    with calls.running(precision):
        embeddings = calls.encode(calls.tensors(inputs))
        if model.update is None:
            states = embeddings
        elif last_action is None:
            states = calls.initial(embeddings)
        else:
            states = calls.update(states, calls.tensors(last_action), embeddings)
        return _Move(jax.tree.map(to_numpy, calls.policy(states)), states)


@dataclass(frozen=True)
class _Player:
    """It holds a Torch network itself, because that is no argument of a compiled program."""

    source: str
    model: AnyModel
    net: Any
    acting: Acting

    def __call__(
        self, params: Any, memory: _Memory, seen: Seen, keys: jax.Array, step: int
    ) -> tuple[Any, _Memory]:
        model = self.model
        inputs = inputs_of(model, Episodes(seen.obs, None, pixels=seen.pixels))
        recent = (*(memory.recent or [inputs] * model.frame_stack)[1:], inputs)
        if model.frame_stack > 1:
            inputs = jax.tree.map(lambda *frames: np.stack(frames, axis=1), *recent)
        arguments = (memory.states, inputs, seen.last_action, keys, self.acting.precision)
        with faults_of(self.source, "acting"):
            if isinstance(model, TorchWorldModel):
                move = _move_in_torch(model, self.net, *arguments)
            else:
                move = _move_in_jax(model, Params.split(params), *arguments)
            shape = (len(keys), self.acting.spec.action_dim)
            if getattr(move.action, "shape", None) != shape:
                expected = (
                    f"actions {list(shape)} for {len(keys)} episodes of {self.acting.spec.task}"
                )
                raise wrong_result("policy", move.action, expected)
        return move.action, _Memory(recent, move.states)


def policy_agent(
    source: str, name: str, model: AnyModel, params: Any, acting: Acting, frame_size: int | None
) -> Agent:
    if model.policy is None:
        raise InputError(f"{source}: its model has no `policy`, so it cannot play episodes.")
    if model.observe is not None:
        raise InputError(
            f"{source}: to play, its model needs initial and update instead of observe."
        )
    is_torch = isinstance(model, TorchWorldModel)
    return Agent(
        name=f"{name} (policy)",
        params=None if is_torch else params,
        init=lambda _count: _Memory(),
        act=_Player(source, model, params if is_torch else None, acting),
        frame_size=frame_size,
    )
