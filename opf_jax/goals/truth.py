"""How far an observation truly is from a goal. Worker processes import this, so it loads no JAX."""

import copy
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opf_jax.agents.agent import Spec
from opf_jax.data.tasks import suite_shapes
from opf_jax.errors import InputError, listed
from opf_jax.simulation.simulator import Observation
from opf_jax.users_code import faults_of

_OPTION = "--goal-distance"


class Judgement(NamedTuple):
    """A distance, and whether the goal is reached if the user's function says so itself."""

    distance: float
    is_reached: bool | None = None


def _vectors(obs: Observation) -> dict[str, np.ndarray]:
    """Return an observation's arrays other than images, flat and in the order of their names."""
    arrays = sorted(obs.items()) if isinstance(obs, dict) else [("", obs)]
    return {name: np.ravel(array) for name, array in arrays if np.ndim(array) < 3}


def _joined(obs: Observation) -> np.ndarray:
    return np.concatenate(list(_vectors(obs).values()), dtype=float)


def entry_indices(spec: Spec, entries: Sequence[str]) -> np.ndarray:
    """Find the places of some indices, ranges and names in the joined observation, or of all."""
    sizes = {name: len(vector) for name, vector in _vectors(spec.obs).items()}
    width = sum(sizes.values())
    if not width:
        raise InputError(
            f"{spec.task} shows only images, so the distance to a goal is unknown. Add its state "
            f"to the observation, or give {_OPTION}."
        )
    if shapes := suite_shapes(spec.task, width):
        sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    stops = np.cumsum(list(sizes.values()))
    named = {x: range(stop - sizes[x], stop) for x, stop in zip(sizes, stops, strict=True) if x}

    def places(entry: str) -> range:
        found = named.get(entry, range(0))
        if not found and (match := re.fullmatch(r"([0-9]+)(?::([0-9]+))?", entry)):
            found = range(int(match[1]), int(match[2] or int(match[1]) + 1))
        if not found or found.stop > width:
            names = f", or the names {listed(list(named), 12)}" if named else ""
            raise InputError(
                f"--goal-entries has {entry!r}, but {spec.task} takes indices from 0 to "
                f"{width - 1} and ranges such as 0:{width}{names}."
            )
        return found

    return np.unique(np.concatenate([places(entry) for entry in entries] or [range(width)]))


def _as_judgement(result: Any) -> Judgement:
    """Check what the user's function has returned. A truth value is never taken for a distance."""
    is_pair = isinstance(result, tuple) and len(result) == 2
    distance, is_reached = map(np.asarray, result if is_pair else (result, False))
    if (
        distance.dtype.kind not in "iuf"
        or is_reached.dtype != bool
        or (distance.size != 1 or is_reached.size != 1)
    ):
        raise InputError(
            f"it returned {result!r:.60}, but must return a distance, or a pair of a distance and "
            "whether the goal is reached."
        )
    return Judgement(float(distance.item()), is_reached.item() if is_pair else None)


@dataclass(frozen=True, kw_only=True)
class Truth:
    """What makes a goal, and what it takes to reach one.

    Attributes:
        offset: The steps from a problem's start to the observation that is its goal.
        radius: The distance within which a goal is reached. Without one, it must be met exactly.
        entries: The places in the joined observation that the Euclidean distance counts.
        function: The user's own `(obs, goal) -> distance`, or `-> (distance, is_reached)`.
    """

    offset: int
    radius: float | None = None
    entries: np.ndarray | None = None
    function: Callable[[Observation, Observation], Any] | None = None

    @property
    def steps(self) -> int:
        """Return the steps that an agent has to reach its goal."""
        return 2 * self.offset

    def judge(self, obs: Observation, goal: Observation) -> Judgement:
        if self.function is None:
            difference = (_joined(obs) - _joined(goal))[self.entries]
            judgement = Judgement(float(np.linalg.norm(difference)))
        else:
            with faults_of(_OPTION, "the function"):
                judgement = _as_judgement(self.function(*copy.deepcopy((obs, goal))))
        if not math.isfinite(judgement.distance):
            raise InputError(f"The distance of an observation to its goal is {judgement.distance}.")
        return judgement

    def distance(self, obs: Observation, goal: Observation) -> float:
        return self.judge(obs, goal).distance

    def is_reached(self, obs: Observation, goal: Observation) -> bool:
        distance, is_reached = self.judge(obs, goal)
        return distance <= (self.radius or 0) if is_reached is None else is_reached
