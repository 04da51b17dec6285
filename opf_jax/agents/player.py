"""Make an agent of a world model."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.agents.agent import Acting, Agent, Seen, Spec
from opf_jax.agents.backend import Backend, Belief, SearchSizes
from opf_jax.agents.in_jax import JaxBackend
from opf_jax.agents.proposals import Proposal, first_proposal
from opf_jax.errors import InputError
from opf_jax.kernel.choices import GENERAL_PLANNER
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import PyTree
from opf_jax.models.checks import wrong_result
from opf_jax.models.frames import inputs_of
from opf_jax.models.model import AnyModel, TorchWorldModel


class _Memory(NamedTuple):
    recent: tuple[PyTree, ...] = ()  # the latest inputs, oldest first
    belief: Belief | None = None
    proposals: Proposal | None = None  # A model that acts by its policy has none.


@dataclass(frozen=True)
class _Player:
    model: AnyModel
    backend: Backend
    spec: Spec
    proposal: Proposal | None

    def init(self, count: int) -> _Memory:
        return _Memory(proposals=jax.tree.map(lambda x: np.stack([x] * count), self.proposal))

    def _by_policy(self, params: Any, belief: Belief, keys: jax.Array) -> Any:
        actions = self.backend.policy(params, belief.states, keys)
        shape = (len(keys), *self.spec.action_shape)
        if getattr(actions, "shape", None) != shape:
            expected = f"actions {list(shape)} for {len(keys)} episodes of {self.spec.task}"
            raise wrong_result("policy", actions, expected)
        return actions

    def act(
        self, params: Any, memory: _Memory, seen: Seen, keys: jax.Array, step: int
    ) -> tuple[Any, _Memory]:
        inputs = inputs_of(self.model, Episodes(seen.obs, None, pixels=seen.pixels))
        recent = (*(memory.recent or [inputs] * self.model.frame_stack)[1:], inputs)
        if self.model.frame_stack > 1:
            inputs = jax.tree.map(lambda *frames: np.stack(frames, axis=1), *recent)
        known = memory.belief if self.model.has_memory else None
        last_action = seen.last_action if self.model.has_memory else None
        belief = self.backend.perceive(params, known, inputs, last_action, keys, step)
        if memory.proposals is None:
            return self._by_policy(params, belief, keys), _Memory(recent, belief)
        actions, proposals = self.backend.plan(
            params, belief.states, memory.proposals, keys, seen.is_running
        )
        return actions, _Memory(recent, belief, proposals)


def _search(model: AnyModel, acting: Acting) -> SearchSizes:
    """Fill in the sizes that the user left out. The horizon spans whole calls of `step`."""
    sizes = acting.sizes.over(GENERAL_PLANNER)
    search = SearchSizes(**sizes._asdict())
    return search._replace(
        horizon=math.ceil(search.horizon / model.action_rows) * model.action_rows
    )


def _backend(
    model: AnyModel, params: Any, acting: Acting, discount: float, program: str | None
) -> Backend:
    spec = acting.spec
    shared: dict[str, Any] = {
        "precision": acting.precision,
        "search": _search(model, acting),
        "discount": discount,
        "example_action": jax.ShapeDtypeStruct(spec.action_shape, spec.action_dtype),
    }
    if isinstance(model, TorchWorldModel):
        from opf_jax.agents.in_torch import TorchBackend
        from opf_jax.models.torch_calls import TorchCalls

        return TorchBackend(calls=TorchCalls(model, params), **shared)
    return JaxBackend(model=model, steps=acting.steps, program=program, **shared)


def model_agent(
    name: str,
    model: AnyModel,
    params: Any,
    acting: Acting,
    *,
    discount: float,
    frame_size: int | None,
    program: str | None = None,
) -> Agent:
    """Let a model plan if it has a reward and is asked to. Otherwise it acts by its policy.

    `program` is the `Preflight.program` of a user's model.
    """
    plans = acting.planner and model.reward is not None
    if not plans and model.policy is None:
        lacks = (
            "no `policy`; drop --no-planner" if model.reward else "neither `reward` nor `policy`"
        )
        raise InputError(f"The model cannot play episodes, since it has {lacks}.")
    proposal = first_proposal(acting.spec, _search(model, acting).horizon) if plans else None
    player = _Player(
        model, _backend(model, params, acting, discount, program), acting.spec, proposal
    )
    return Agent(
        name=name,
        params=None if isinstance(model, TorchWorldModel) else params,
        init=player.init,
        act=player.act,
        frame_size=frame_size,
        plans=plans,
        has_policy=model.policy is not None,
    )
