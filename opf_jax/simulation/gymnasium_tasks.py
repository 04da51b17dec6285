"""Make Gymnasium's environments, and the user's own. No other module imports Gymnasium."""

import importlib.util
import math
import os
import runpy
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.agents.agent import Spec
from opf_jax.data.tasks import DISCOUNT, GYMNASIUM
from opf_jax.errors import InputError
from opf_jax.simulation.defaults import NO_RENDERER, RENDERER_VARIABLE, RENDERERS
from opf_jax.simulation.gymnasium_simulator import GymnasiumSimulator, close_env, first_observation
from opf_jax.simulation.resizing import USUAL_FILTER
from opf_jax.users_code import faults_of

Factory = Callable[[], Any]
_STEPS_WITHOUT_A_LIMIT = 1000


@lru_cache(maxsize=8)
def _names_in(file: Path, _modified: int) -> dict[str, Any]:
    """Run a file. As with a script, it can import the modules that lie beside it."""
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    return runpy.run_path(str(file), run_name="opf_environment")


def forget_environment_files() -> None:
    """Have every environment's file run again, since a module that it imports may have changed."""
    _names_in.cache_clear()


@dataclass(frozen=True)
class InFile:
    """A function that an `option` names as FILE.py:FUNCTION."""

    file: Path
    function: str
    option: str = "--task"

    def __call__(self, *arguments: Any) -> Any:
        if not self.file.is_file():
            raise InputError(
                f"there is no such file as {self.file}; check the path in {self.option}."
            )
        function = _names_in(self.file, self.file.stat().st_mtime_ns).get(self.function)
        if not callable(function):
            raise InputError(f"{self.file.name} defines no function {self.function}.")
        return function(*arguments)


def _make(name: str, maker: Any) -> Any:
    """Make an environment from a factory, an ID or an ID's spec in Gymnasium's registry."""
    if not importlib.util.find_spec("gymnasium"):
        raise InputError(f"{name} needs Gymnasium; install opf-jax with its extra [gymnasium].")
    renderer = os.environ.get(RENDERER_VARIABLE, NO_RENDERER)
    draws = renderer != NO_RENDERER  # Only the workers that draw frames have a renderer.
    if renderer in RENDERERS:
        os.environ["MUJOCO_GL"] = os.environ["PYOPENGL_PLATFORM"] = renderer
    import gymnasium

    keywords: dict[str, Any] = {"render_mode": "rgb_array"} if draws else {}
    with faults_of(name, "making the environment"):
        try:
            env = maker() if callable(maker) else gymnasium.make(maker, **keywords)
        except gymnasium.error.Error as error:  # Such as an unknown ID, which needs no traceback.
            cause = " ".join(str(error).split())
            raise InputError(f"{name} cannot be made ({cause}).") from error
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{name} must return one gymnasium.Env, not a {type(env).__name__}.")
    return env


def _bounds(name: str, space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest action, as integers if the actions are discrete."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        first = int(space.start)
        return np.array(first), np.array(first + int(space.n) - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.astype(int), (space.start + space.nvec - 1).astype(int)
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int), np.ones(space.shape, int)
    if isinstance(space, spaces.Box) and space.is_bounded():
        kind = float if space.low.dtype.kind == "f" else int
        return space.low.astype(kind), space.high.astype(kind)
    raise InputError(
        f"{name}: its actions are {str(space)[:100]}, but they must be discrete or a bounded Box. "
        "Wrap it in a factory of your own, as in --task gym:envs.py:make."
    )


@dataclass(frozen=True, kw_only=True)
class GymnasiumTask:
    """An environment by its ID or by a factory.

    `max_episode_steps` is the limit of its `TimeLimit`, in steps of the environment, if it has one.
    `resize` names the filter that brings its frames to the size that is asked for.
    """

    name: str
    maker: Any = field(compare=False)
    spec: Spec = field(compare=False)
    max_episode_steps: int | None
    discount: float = DISCOUNT
    resize: str = USUAL_FILTER

    @property
    def steps(self) -> int:
        limit = self.max_episode_steps or _STEPS_WITHOUT_A_LIMIT
        return math.ceil(limit / self.spec.action_repeat)

    @property
    def time_limit(self) -> int | None:
        return self.steps if self.max_episode_steps else None

    def repeating(self, action_repeat: int) -> "GymnasiumTask":
        return replace(self, spec=self.spec._replace(action_repeat=action_repeat))

    def start(self, seed: int) -> GymnasiumSimulator:
        make = partial(_make, self.name, self.maker)
        return GymnasiumSimulator(make, seed, self.spec, self.resize)

    def first_frame(self) -> np.ndarray:
        """Draw an episode's start at full size. Only a worker with a renderer can."""
        with closing(self.start(0)) as simulator:
            return simulator.drawn()


def _max_episode_steps(env: Any) -> int | None:
    from gymnasium.wrappers import TimeLimit

    limits = []
    while env is not env.unwrapped:
        limits += [env._max_episode_steps] if isinstance(env, TimeLimit) else []
        env = env.env
    return min(limits, default=None)


def _check_makes_new(name: str, factory: Factory, first: Any) -> None:
    """Refuse a factory that hands out one environment, which all episodes would step at once."""
    second = _make(name, factory)
    if second.unwrapped is first.unwrapped:
        raise InputError(
            f"{name} returns the same environment each time, but episodes run side by side. Make "
            "a new environment inside the function."
        )
    close_env(name, second)


def task_of(name: str, maker: Any) -> GymnasiumTask:
    """Make an environment, to learn its actions, its observations and its time limit."""
    env = _make(name, maker)
    try:
        if callable(maker):
            _check_makes_new(name, maker, env)
        else:  # A worker would not know an ID that the user has registered.
            import gymnasium

            maker = gymnasium.spec(env.unwrapped.spec.id)
        bounds = _bounds(name, getattr(env, "action_space", None))
        spec = Spec(name, first_observation(name, env, 0), *bounds, action_repeat=1)
        limit = _max_episode_steps(env)
        return GymnasiumTask(name=name, maker=maker, spec=spec, max_episode_steps=limit)
    finally:
        close_env(name, env)


def find_task(name: str) -> GymnasiumTask | None:
    """Take gym:ID, or gym:FILE.py:FUNCTION for a function that makes an environment."""
    if not name.startswith(GYMNASIUM):
        return None
    rest = name.removeprefix(GYMNASIUM)
    file, _, function = rest.rpartition(":")
    if file.endswith(".py"):
        return task_of(name, InFile(Path(file).expanduser().absolute(), function))
    return task_of(name, rest)
