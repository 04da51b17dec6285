"""Make an agent of a world model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.agents.agent import Acting, Agent, Seen, Spec
from opf_jax.agents.backend import Backend, Belief, SearchSizes
from opf_jax.agents.in_jax import JaxBackend
from opf_jax.agents.proposals import Proposal, first_proposal, later_actions, standardised_proposal
from opf_jax.errors import GOAL_ADVICE, Flag, InputError
from opf_jax.kernel.choices import GENERAL_PLANNER, GOAL_ITERATIONS
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import PyTree
from opf_jax.models.checks import wrong_result
from opf_jax.models.frames import inputs_of
from opf_jax.models.model import AnyModel, TorchWorldModel

_later_actions = jax.jit(jax.vmap(later_actions, (0, None)), static_argnums=1)


class _Memory(NamedTuple):
    recent: tuple[PyTree, ...] = ()  # the latest inputs, oldest first
    belief: Belief | None = None
    proposals: Proposal | None = None  # A model that acts by its policy has none.
    goals: PyTree = None  # the model's states at the goals
    planned: tuple[np.ndarray, ...] = ()  # the actions that are taken before the next search


@dataclass(frozen=True)
class _Player:
    model: AnyModel
    backend: Backend
    spec: Spec
    proposal: Proposal | None
    executed: int = 1

    @property
    def looks_every(self) -> int:
        """A model that remembers nothing has no use for what it sees between two searches."""
        return 1 if self.model.has_memory or self.model.frame_stack > 1 else self.executed

    def init(self, count: int) -> _Memory:
        return _Memory(proposals=jax.tree.map(lambda x: np.stack([x] * count), self.proposal))

    def _by_policy(self, params: Any, belief: Belief, keys: jax.Array) -> Any:
        actions = self.backend.policy(params, belief.states, keys)
        shape = (len(keys), *self.spec.action_shape)
        if getattr(actions, "shape", None) != shape:
            expected = f"actions {list(shape)} for {len(keys)} episodes of {self.spec.task}"
            raise wrong_result("policy", actions, expected)
        return actions

    def _perceived(
        self, params: Any, memory: _Memory, seen: Seen, keys: jax.Array, step: int
    ) -> tuple[tuple[PyTree, ...], Belief]:
        """Return the latest inputs and the belief, after taking in what is seen."""
        inputs = inputs_of(self.model, Episodes(seen.obs, None, pixels=seen.pixels))
        recent = (*(memory.recent or [inputs] * self.model.frame_stack)[1:], inputs)
        if self.model.frame_stack > 1:
            inputs = jax.tree.map(lambda *frames: np.stack(frames, axis=1), *recent)
        known = memory.belief if self.model.has_memory else None
        last_action = seen.last_action if self.model.has_memory else None
        return recent, self.backend.perceive(params, known, inputs, last_action, keys, step)

    def act(
        self, params: Any, memory: _Memory, seen: Seen, keys: jax.Array, step: int
    ) -> tuple[Any, _Memory]:
        if not memory.planned or self.looks_every == 1:
            recent, belief = self._perceived(params, memory, seen, keys, step)
            memory = memory._replace(recent=recent, belief=belief)
        if memory.proposals is None:
            return self._by_policy(params, belief, keys), memory
        if memory.planned:
            return memory.planned[0], memory._replace(planned=memory.planned[1:])
        goals = memory.goals
        if seen.goal is not None:  # A goal is taken in as an episode's first observation is.
            goals = self._perceived(params, _Memory(), seen.goal, keys, 0)[1].states
        actions, proposals = self.backend.plan(
            params, belief.states, memory.proposals, keys, seen.is_running, goals
        )
        planned = ()
        if self.executed > 1:
            later, proposals = _later_actions(proposals, self.executed - 1)
            planned = tuple(np.asarray(later).swapaxes(0, 1))
        return actions, _Memory(recent, belief, proposals, goals, planned)


def converted(seen: Seen, convert: Callable[[Episodes], Episodes]) -> Seen:
    """Put one moment [E] of some episodes, and any goal, into the form that a model takes."""
    obs, pixels = jax.tree.map(lambda leaf: leaf[:, None], (seen.obs, seen.pixels))
    episodes = convert(Episodes(obs, None, pixels=pixels))
    obs, pixels = jax.tree.map(lambda leaf: leaf[:, 0], (episodes.obs, episodes.pixels))
    return seen._replace(obs=obs, pixels=pixels, goal=seen.goal and converted(seen.goal, convert))


def _search(model: AnyModel, acting: Acting) -> SearchSizes:
    """Fill in the sizes that the user left out. The horizon spans whole calls of `step`."""
    usual = GENERAL_PLANNER
    if acting.goal_offset:
        usual = usual._replace(horizon=acting.goal_offset, iterations=GOAL_ITERATIONS)
    search = SearchSizes(**acting.sizes.over(usual)._asdict(), elites=acting.elites)
    return search._replace(
        horizon=math.ceil(search.horizon / model.action_rows) * model.action_rows
    )


def _executed(search: SearchSizes, acting: Acting) -> int:
    """Return the steps of a plan that are taken, and refuse sizes that do not go together.

    A goal's cost is that of a plan's end. Searching anew at each step would put that off for ever.
    """
    executed = acting.executed or (search.horizon if acting.goal_offset else 1)
    if executed > search.horizon:
        raise InputError(f"--plan-execute must not pass the --plan-horizon of {search.horizon}.")
    if (search.elites or 0) > search.candidates:
        raise InputError(f"--plan-elites must not pass the {search.candidates} --plan-candidates.")
    return executed


def _goal_flags(model: AnyModel, acting: Acting) -> tuple[Flag, ...]:
    """Say what keeps a model from its goals, other than its predictions."""
    if not acting.planner:
        return (
            Flag("goal_unseen", "With --no-planner it acts by its policy, which sees no goal."),
        )
    flags = goal_memory_flags(model)
    if (horizon := _search(model, acting).horizon) > acting.steps:
        message = (
            f"Its plans aim to be at the goal after {horizon} steps, but a problem allows only "
            f"{acting.steps}. Lower --plan-horizon, or raise --goal-offset."
        )
        flags += (Flag("long_plan", message),)
    return flags


def goal_memory_flags(model: AnyModel) -> tuple[Flag, ...]:
    """Flag a model whose cost compares a state that has a past with one that has none."""
    if not model.has_memory or model.goal_cost is not None:
        return ()
    message = (
        "The model has a memory, but a goal is one observation without a past. If its features "
        "hold that memory, their distance misleads; give the model a `goal_cost`."
    )
    return (Flag("goal_without_memory", message),)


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
    action_stats: tuple[np.ndarray, np.ndarray] | None = None,
) -> Agent:
    """Let a model plan if it has a reward or a goal, and is asked to. Otherwise its policy acts.

    `program` is the `Preflight.program` of a user's model. With `action_stats`, the mean and SD of
    its training actions, it searches in standardised units.
    """
    can_plan = model.reward is not None or acting.goal_offset is not None
    plans = acting.planner and can_plan
    if not plans and model.policy is None:
        lacks = f"neither `reward` nor `policy`. {GOAL_ADVICE}"
        lacks = "no `policy`; drop --no-planner" if can_plan else lacks
        raise InputError(f"The model cannot play episodes, since it has {lacks}.")
    spec, search = acting.spec, _search(model, acting)
    proposal = first_proposal(spec, search.horizon) if plans else None
    if plans and action_stats is not None and not spec.is_discrete:
        proposal = standardised_proposal(spec, search.horizon, *action_stats)
    backend = _backend(model, params, acting, discount, program)
    player = _Player(model, backend, spec, proposal, _executed(search, acting) if plans else 1)
    return Agent(
        name=name,
        params=None if isinstance(model, TorchWorldModel) else params,
        init=player.init,
        act=player.act,
        frame_size=frame_size,
        plans=plans,
        has_policy=model.policy is not None,
        flags=_goal_flags(model, acting) if acting.goal_offset else (),
        has_general_planner=plans,
        looks_every=player.looks_every,
    )
