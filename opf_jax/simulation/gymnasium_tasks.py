"""Gymnasium's environments, and the user's own. No other module knows Gymnasium."""

import copy
import importlib.util
import math
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opf_jax.data.tasks import DISCOUNT, GYMNASIUM
from opf_jax.errors import InputError
from opf_jax.kernel.agent import Spec
from opf_jax.simulation.defaults import RENDERER_VARIABLE, RENDERERS, renderers_for
from opf_jax.simulation.simulator import Camera, NotReproduced, Observation, are_same

Factory = Callable[[], Any]
_STEPS_WITHOUT_A_LIMIT = 1000
_TRIAL_STEPS = 3  # A copy of an environment is held against the original for so many steps.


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


def _entries(obs: Any, name: str = "") -> dict[str, np.ndarray]:
    """Copy an observation's arrays, under the keys and in the types that episode files have."""
    if isinstance(obs, Mapping | tuple):
        parts = obs.items() if isinstance(obs, Mapping) else enumerate(obs)
        inner = (_entries(part, f"{name}/{key}" if name else str(key)) for key, part in parts)
        return {key: array for own in inner for key, array in own.items()}
    array = np.array(obs)
    if array.dtype.kind not in "biuf":
        raise InputError(f"The observation holds {array.dtype}, not numbers; wrap the environment.")
    return {name: array.astype(np.float32) if array.dtype.kind == "f" else array}


def _copied(env: Any) -> Any:
    """Copy an environment with its state. Many would construct themselves anew in `deepcopy`."""
    core = env.unwrapped
    twin = object.__new__(type(core))
    memo = {id(core): twin}
    # MuJoCo's model and its viewer do not change as an episode goes on, and are large.
    if hasattr(core, "mujoco_renderer"):
        memo |= {id(own): own for own in (core.model, core.mujoco_renderer)}
    vars(twin).update(copy.deepcopy(vars(core), memo))
    return copy.deepcopy(env, memo)


class _Moment(NamedTuple):
    """A moment that a simulator can return to. Without an `env`, it has to be replayed."""

    history: np.ndarray
    obs: Observation
    env: Any


class GymnasiumSimulator:
    """One episode. Its snapshots are the actions so far, which identify a moment with the seed.

    To return to a moment quickly it keeps a copy of the environment, if a trial shows that copies
    work. If they do not, as with Box2D, it replays the episode, and checks the result.
    """

    can_end_early = True

    def __init__(self, task: "GymnasiumTask", seed: int) -> None:
        self._task = task
        self._seed = seed
        self._saved: _Moment | None = None
        self._begin()
        low, high = _bounds(task.name, self._env.action_space)
        self.spec = Spec(task.name, self._obs, low, high, task.action_repeat)

    def _begin(self) -> None:
        # A new environment is made each time, since some carry state across their resets.
        self._env = _make(self._task.name, self._task.maker)
        self._history: list[np.ndarray] = []
        self.has_ended = False
        self._see(self._env.reset(seed=self._seed)[0])

    def _see(self, obs: Any) -> None:
        entries = _entries(obs)
        self._obs: Observation = entries.get("", entries)

    def observe(self) -> Observation:
        return self._obs

    def _command(self, action: np.ndarray) -> Any:
        command = np.array(action, self._env.action_space.dtype)
        return command.item() if self.spec.is_discrete and not command.shape else command

    def step(self, action: np.ndarray) -> float:
        total = 0.0
        for _ in range(self._task.action_repeat):
            obs, reward, terminated, truncated, _ = self._env.step(self._command(action))
            total += float(reward)
            self.has_ended = bool(terminated or truncated)
            if self.has_ended:
                break
        self._see(obs)
        self._history.append(action)
        return total

    def snapshot(self) -> np.ndarray:
        return np.array(self._history, self.spec.action_dtype).reshape(-1, *self.spec.action_shape)

    def _trial(self, env: Any) -> list[Observation]:
        seen: list[Observation] = []
        for action in self.spec.random_actions(np.random.default_rng(0), _TRIAL_STEPS):
            obs, reward, terminated, truncated, _ = env.step(self._command(action))
            seen.append(_entries((obs, reward, terminated, truncated)))
            if terminated or truncated:
                break
        return seen

    def _trusted_copy(self) -> Any:
        """Copy the environment, unless a copy goes on in another way. This uses the original up."""
        with suppress(Exception):  # An object that cannot be copied may raise anything.
            saved = _copied(self._env)
            expected, found = self._trial(self._env), self._trial(_copied(saved))
            if len(expected) == len(found) and all(map(are_same, expected, found)):
                return saved
        return None

    def _return_to(self, moment: _Moment) -> None:
        if moment.env is not None:
            self._env, self._history = _copied(moment.env), list(moment.history)
            self._obs, self.has_ended = moment.obs, False
            return
        self._env.close()
        self._begin()
        self._follow(moment.history)
        if not are_same(self._obs, moment.obs):
            raise NotReproduced

    def _follow(self, history: np.ndarray) -> None:
        for action in history[len(self._history) :]:
            self.step(action)

    def restore(self, snapshot: np.ndarray) -> None:
        if self._saved is None and np.array_equal(snapshot, self.snapshot()):
            self._saved = _Moment(snapshot, self._obs, self._trusted_copy())
        if self._saved is not None and np.array_equal(snapshot, self._saved.history):
            self._return_to(self._saved)
            return
        if not np.array_equal(snapshot[: len(self._history)], self.snapshot()):
            self._begin()
        self._follow(snapshot)

    def render(self, camera: Camera) -> np.ndarray:
        from PIL import Image

        if self._env.render_mode != "rgb_array":
            raise InputError(f'{self._task.name} draws no frames; give it render_mode="rgb_array".')
        frame = Image.fromarray(self._env.render()).convert("RGB")
        return np.asarray(frame.resize((camera.size, camera.size), Image.Resampling.BILINEAR))


@dataclass(frozen=True, kw_only=True)
class GymnasiumTask:
    """An environment by its ID or by a factory. It may cut episodes off at a `frame_limit`."""

    name: str
    maker: Any = field(compare=False)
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
        return GymnasiumSimulator(self, seed)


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
        return GymnasiumTask(name=name, maker=maker, frame_limit=_frame_limit(env))


def find_task(name: str) -> GymnasiumTask | None:
    """Take gym:ID, or gym:FILE.py:FUNCTION for a function that makes an environment."""
    if not name.startswith(GYMNASIUM):
        return None
    rest = name.removeprefix(GYMNASIUM)
    file, _, function = rest.rpartition(":")
    if file.endswith(".py"):
        return task_of(name, _InFile(Path(file).expanduser().absolute(), function))
    return task_of(name, rest)
