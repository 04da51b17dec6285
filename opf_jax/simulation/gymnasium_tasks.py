"""Make Gymnasium's environments, and the user's own. No other module imports Gymnasium."""

import importlib.util
import math
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.agents.agent import Spec
from opf_jax.data.tasks import DISCOUNT, GYMNASIUM
from opf_jax.errors import InputError
from opf_jax.simulation.defaults import RENDERER_VARIABLE, RENDERERS, renderers_for
from opf_jax.simulation.gymnasium_simulator import GymnasiumSimulator

Factory = Callable[[], Any]
_STEPS_WITHOUT_A_LIMIT = 1000


@lru_cache(maxsize=8)
def _names_in(file: Path, _modified: int) -> dict[str, Any]:
    """Run a file. As with a script, it can import the modules that lie beside it."""
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    return runpy.run_path(str(file), run_name="opf_environment")


@dataclass(frozen=True)
class _InFile:
    """A factory that is named as FILE.py:FUNCTION."""

    file: Path
    function: str

    def __call__(self) -> Any:
        if not self.file.is_file():
            raise InputError(f"{self.file}: no such file; check the path in --task.")
        factory = _names_in(self.file, self.file.stat().st_mtime_ns).get(self.function)
        if not callable(factory):
            raise InputError(f"{self.file}: it defines no function {self.function}.")
        return factory()


def _make(name: str, maker: Any) -> Any:
    """Make an environment from a factory, an ID or an ID's entry in Gymnasium's registry."""
    if not importlib.util.find_spec("gymnasium"):
        raise InputError(f"{name} needs Gymnasium; install opf-jax with its extra [gymnasium].")
    renderer = os.environ.get(RENDERER_VARIABLE)
    draws = renderer in RENDERERS  # Only the workers that draw frames have a renderer.
    if draws:
        os.environ["MUJOCO_GL"] = os.environ["PYOPENGL_PLATFORM"] = str(renderer)
    import gymnasium

    keywords: dict[str, Any] = {"render_mode": "rgb_array"} if draws else {}
    try:
        env = maker() if callable(maker) else gymnasium.make(maker, **keywords)
    except InputError:
        raise
    except Exception as error:  # An environment's constructor may raise anything.
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{name} cannot be made ({type(error).__name__}: {cause}).") from error
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{name} must give one gymnasium.Env, not a {type(env).__name__}.")
    return env


def _bounds(name: str, space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Give the lowest and the highest action, as integers if the actions are discrete."""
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
    """An environment by its ID or by a factory. It may cut episodes off at a `frame_limit`.

    Its `spec` has no observation yet, which each episode adds.
    """

    name: str
    maker: Any = field(compare=False)
    spec: Spec = field(compare=False)
    frame_limit: int | None
    action_repeat: int = 1
    discount: float = DISCOUNT

    @property
    def steps(self) -> int:
        return math.ceil((self.frame_limit or _STEPS_WITHOUT_A_LIMIT) / self.action_repeat)

    @property
    def time_limit(self) -> int | None:
        return self.steps if self.frame_limit else None

    def repeating(self, action_repeat: int) -> "GymnasiumTask":
        return replace(self, action_repeat=action_repeat)

    def renderers(self, wanted: str | None) -> Mapping[str, str]:
        return renderers_for(wanted)

    def start(self, seed: int) -> GymnasiumSimulator:
        make = partial(_make, self.name, self.maker)
        return GymnasiumSimulator(make, seed, self.spec._replace(action_repeat=self.action_repeat))


def _frame_limit(env: Any) -> int | None:
    from gymnasium.wrappers import TimeLimit

    limits = []
    while env is not env.unwrapped:
        limits += [env._max_episode_steps] if isinstance(env, TimeLimit) else []
        env = env.env
    return min(limits, default=None)


def task_of(name: str, maker: Any) -> GymnasiumTask:
    with _make(name, maker) as env:
        if isinstance(maker, str):  # A worker would not know an ID that the user has registered.
            import gymnasium

            maker = gymnasium.spec(env.unwrapped.spec.id)
        spec = Spec(name, None, *_bounds(name, env.action_space), action_repeat=1)
        return GymnasiumTask(name=name, maker=maker, spec=spec, frame_limit=_frame_limit(env))


def find_task(name: str) -> GymnasiumTask | None:
    """Take gym:ID, or gym:FILE.py:FUNCTION for a function that makes an environment."""
    if not name.startswith(GYMNASIUM):
        return None
    rest = name.removeprefix(GYMNASIUM)
    file, _, function = rest.rpartition(":")
    if file.endswith(".py"):
        return task_of(name, _InFile(Path(file).expanduser().absolute(), function))
    return task_of(name, rest)
