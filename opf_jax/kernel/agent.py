"""The interface between something that acts and the simulator that it acts in.

Worker processes import this, so it loads no JAX.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Spec(NamedTuple):
    """What a simulator shows and takes.

    Attributes:
        task: The task's name.
        obs_dim: The width of an observation.
        action_low: The lowest value [A] of each entry of an action.
        action_high: The highest value [A] of each entry of an action.
        action_repeat: One step applies its action this many times.
    """

    task: str
    obs_dim: int
    action_low: np.ndarray
    action_high: np.ndarray
    action_repeat: int

    @property
    def action_dim(self) -> int:
        return len(self.action_low)


class Seen(NamedTuple):
    """What an agent knows of E episodes at one step.

    Attributes:
        obs: The observations [E, ...].
        pixels: The frames [E, size, size, 3], if the agent has a `frame_size`.
        last_action: The actions [E, A] that led here as they were applied, or None at the start.
    """

    obs: np.ndarray
    pixels: np.ndarray | None = None
    last_action: np.ndarray | None = None


class Agent(NamedTuple):
    """Something that acts in E episodes at once.

    Attributes:
        name: It describes the agent in the files that its episodes are stored in.
        params: The first argument of `act`.
        init: `(E) -> memory` gives the memory at the start of the episodes.
        act: `(params, memory, seen, keys [E], step) -> (actions [E, A], memory)` acts once.
            Actions may have extra entries, which are dropped.
        frame_size: The side of the frames that it needs to see, if it needs any.
    """

    name: str
    params: Any
    init: Callable[[int], Any]
    act: Callable[..., tuple[Any, Any]]
    frame_size: int | None = None
