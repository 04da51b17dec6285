"""The interface between something that acts and the simulator that it acts in.

Worker processes import this, so it loads no JAX.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opf_jax.errors import Flag
from opf_jax.kernel.choices import PlanSizes, Precision


def to_unit_range(actions: Any, low: Any, high: Any) -> Any:
    """Map actions from their bounds onto [-1, 1]. An entry without a range becomes 0."""
    reach = (high - low) / 2
    return (actions - (high + low) / 2) / (reach + (reach == 0))


def from_unit_range(actions: Any, low: Any, high: Any) -> Any:
    return (high + low) / 2 + (high - low) / 2 * actions


class Spec(NamedTuple):
    """What a simulator shows and takes.

    Attributes:
        task: The task's name.
        obs: An example of an observation, which is an array or a dict of them.
        action_low: The lowest action. If it holds integers, the actions are discrete.
        action_high: The highest action.
        action_repeat: One step applies its action this many times.
    """

    task: str
    obs: Any
    action_low: np.ndarray
    action_high: np.ndarray
    action_repeat: int

    @property
    def action_shape(self) -> tuple[int, ...]:
        return self.action_low.shape

    @property
    def is_discrete(self) -> bool:
        return self.action_low.dtype.kind == "i"

    @property
    def action_dtype(self) -> Any:
        return np.int32 if self.is_discrete else np.float32

    @property
    def action_bounds(self) -> np.ndarray | None:
        """Return the bounds [2, ...] of continuous actions, unless they are the usual -1 and 1."""
        is_unit = (self.action_low == -1).all() and (self.action_high == 1).all()
        if self.is_discrete or is_unit:
            return None
        return np.stack([self.action_low, self.action_high]).astype(np.float32)

    def random_actions(self, rng: np.random.Generator, *lead: int) -> np.ndarray:
        """Draw actions uniformly, along some leading axes."""
        shape = (*lead, *self.action_shape)
        if self.is_discrete:
            return rng.integers(self.action_low, self.action_high, shape, endpoint=True)
        return rng.uniform(self.action_low, self.action_high, shape)

    def applicable(self, actions: np.ndarray) -> np.ndarray:
        """Return actions within the bounds, in the type in which they are applied and stored."""
        whole = np.rint(actions) if self.is_discrete else actions
        return np.clip(whole, self.action_low, self.action_high).astype(self.action_dtype)


class Acting(NamedTuple):
    """How a checkpoint is to act.

    Attributes:
        spec: The simulator that it acts in.
        steps: The most steps that an episode has.
        planner: Whether it plans, if it can. Otherwise it acts by its policy.
        precision: The precision of its networks.
        sizes: The sizes that the user has chosen for its planner.
        elites: The candidates that the general planner refits to, if the user has chosen that.
        executed: Likewise, the steps of each plan that are taken before the next search.
        goal_offset: The steps that lead to its goal, if it has to reach one.
    """

    spec: Spec
    steps: int
    planner: bool = True
    precision: Precision = "float32"
    sizes: PlanSizes = PlanSizes()
    elites: int | None = None
    executed: int | None = None
    goal_offset: int | None = None


class Seen(NamedTuple):
    """What an agent knows of E episodes at one step.

    Attributes:
        obs: The observations [E, ...].
        pixels: The frames [E, size, size, 3], if the agent has a `frame_size`.
        last_action: The actions [E, ...] that led here as they were applied, or None at the start.
        is_running: Which episodes [E] have not ended, if any can end early.
        goal: What is seen at each episode's goal. It is shown once, at the first step.
    """

    obs: Any
    pixels: np.ndarray | None = None
    last_action: np.ndarray | None = None
    is_running: np.ndarray | None = None
    goal: "Seen | None" = None


class Agent(NamedTuple):
    """Something that acts in E episodes at once.

    Attributes:
        name: The name of its checkpoint.
        params: The first argument of `act`.
        init: `(E) -> memory` gives the memory at the start of the episodes.
        act: `(params, memory, seen, keys [E], step) -> (actions [E, ...], memory)` acts once.
        frame_size: The side of the frames that it needs to see, if it needs any.
        plans: Whether it acts by a planner, and not by a policy.
        has_policy: Whether it could act by a policy.
        flags: What had to be assumed for it to act.
        has_general_planner: Whether the planner that it acts by is the general one.
        looks_every: It needs new frames only at every so many steps, and ignores those between.
    """

    name: str
    params: Any
    init: Callable[[int], Any]
    act: Callable[..., tuple[Any, Any]]
    frame_size: int | None = None
    plans: bool = False
    has_policy: bool = False
    flags: tuple[Flag, ...] = ()
    has_general_planner: bool = False
    looks_every: int = 1

    @property
    def description(self) -> str:
        """Describe it for the files that its episodes are stored in."""
        return f"{self.name} ({'planner' if self.plans else 'policy'})"


def in_bounds(agent: Agent, low: np.ndarray, high: np.ndarray) -> Agent:
    """Let an agent whose actions lie in [-1, 1] act where they have other bounds."""

    def act(params: Any, memory: Any, seen: Seen, keys: Any, step: int) -> tuple[Any, Any]:
        if seen.last_action is not None:
            seen = seen._replace(last_action=to_unit_range(seen.last_action, low, high))
        actions, memory = agent.act(params, memory, seen, keys, step)
        return from_unit_range(np.asarray(actions), low, high), memory

    return agent._replace(act=act)
