"""dm_control's suite under TD-MPC2's conventions. No other module knows dm_control or MuJoCo."""

import importlib.util
import logging
import os
import threading
import warnings
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from opf_jax.agents.agent import Spec
from opf_jax.data.tasks import ACTION_REPEAT, DISCOUNT, canonical
from opf_jax.errors import InputError
from opf_jax.simulation.defaults import EPISODE_STEPS, NO_RENDERER, RENDERER_VARIABLE, RENDERERS
from opf_jax.simulation.simulator import Camera

_IMPORTING = threading.Lock()


def _is_actionable(record: logging.LogRecord) -> bool:
    """Drop MuJoCo's remarks on the suite's own XML, about which users can do nothing."""
    return not str(record.msg).startswith("compiler attribute")


@cache
def _suite() -> Any:
    """Import the suite with this process's renderer, and leave MUJOCO_GL as the user set it."""
    if not importlib.util.find_spec("dm_control"):
        raise InputError("Simulating needs dm_control; run `pip install --no-deps dm_control`.")
    with _IMPORTING, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # GLFW remarks on a missing display, which is not needed.
        users_choice = os.environ.get("MUJOCO_GL")
        renderer = os.environ.get(RENDERER_VARIABLE)
        if renderer in (NO_RENDERER, *RENDERERS):
            os.environ["MUJOCO_GL"] = renderer
        if renderer in RENDERERS:
            os.environ["PYOPENGL_PLATFORM"] = renderer
        try:
            from dm_control import suite

            suite.load("cartpole", "balance")
        except (AttributeError, TypeError, ImportError) as error:
            if renderer != NO_RENDERER and (renderer or users_choice):
                raise  # A renderer that is missing fails in the same ways.
            versions = " and ".join(f"{name} {version(name)}" for name in ("dm_control", "mujoco"))
            raise InputError(
                f"{versions} do not work together ({error}). Each release of dm_control is built "
                "for one of MuJoCo; run `pip install --upgrade --no-deps dm_control mujoco`."
            ) from error
        finally:
            os.environ.pop("MUJOCO_GL", None)
            if users_choice is not None:
                os.environ["MUJOCO_GL"] = users_choice
    logging.getLogger("absl").addFilter(_is_actionable)
    return suite


class DmControlSimulator:
    """One episode. Actions lie in [-1, 1].

    The seed fixes all that the reset draws, also what lives outside the physics state, such as
    reacher's target.
    """

    can_end_early = False
    has_ended = False
    is_truncated = False

    def __init__(self, task: "DmControlTask", seed: int) -> None:
        env = _suite().load(task.domain, task.goal, task_kwargs={"random": seed})
        env.reset()
        self._task = env.task
        self._physics = env.physics
        self._substeps = round(env.control_timestep() / env.physics.timestep())
        self._camera = 2 if task.domain == "quadruped" else 0
        bounds = env.action_spec()
        self._middle = (bounds.maximum + bounds.minimum) / 2
        self._reach = (bounds.maximum - bounds.minimum) / 2
        self.spec = Spec(
            task=task.name,
            obs=self.observe(),
            action_low=np.full(bounds.shape, -1.0),
            action_high=np.full(bounds.shape, 1.0),
            action_repeat=task.action_repeat,
        )

    def observe(self) -> np.ndarray:
        """Join the observation's arrays in dm_control's own order, which is not sorted."""
        arrays = self._task.get_observation(self._physics).values()
        return np.concatenate([np.ravel(array) for array in arrays], dtype=np.float32)

    def step(self, action: np.ndarray) -> float:
        command = self._middle + self._reach * action
        reward = 0.0
        for _ in range(self.spec.action_repeat):
            self._task.before_step(command, self._physics)
            self._physics.step(self._substeps)
            self._task.after_step(self._physics)
            reward += self._task.get_reward(self._physics)
        return reward

    def snapshot(self) -> np.ndarray:
        """Return all of the state that MuJoCo integrates, with the solver's warm start."""
        import mujoco

        model, data = self._physics.model.ptr, self._physics.data.ptr
        kind = mujoco.mjtState.mjSTATE_INTEGRATION
        state = np.empty(mujoco.mj_stateSize(model, kind))
        mujoco.mj_getState(model, data, state, kind)
        return state

    def restore(self, snapshot: np.ndarray) -> None:
        import mujoco

        model, data = self._physics.model.ptr, self._physics.data.ptr
        mujoco.mj_setState(model, data, snapshot, mujoco.mjtState.mjSTATE_INTEGRATION)
        mujoco.mj_step1(model, data)  # dm_control keeps the physics half a step ahead.

    def render(self, camera: Camera) -> np.ndarray:
        overrides = {} if camera.shadows else {"shadow": False, "reflection": False}
        return self._physics.render(
            camera.size, camera.size, self._camera, render_flag_overrides=overrides
        )

    def close(self) -> None:
        self._physics.free()


@dataclass(frozen=True, kw_only=True)
class DmControlTask:
    """A task of the suite, such as the goal "run" in the domain "cheetah"."""

    domain: str
    goal: str
    steps: int = EPISODE_STEPS
    action_repeat: int = ACTION_REPEAT
    discount: float = DISCOUNT

    @property
    def name(self) -> str:
        return canonical(f"{self.domain}-{self.goal}")

    @cached_property
    def spec(self) -> Spec:
        with closing(self.start(0)) as simulator:
            return simulator.spec

    @property
    def time_limit(self) -> None:
        return None

    def repeating(self, action_repeat: int) -> "DmControlTask":
        steps = max(1, self.steps * self.action_repeat // action_repeat)
        return replace(self, action_repeat=action_repeat, steps=steps)

    def start(self, seed: int) -> DmControlSimulator:
        return DmControlSimulator(self, seed)


def find_task(name: str) -> DmControlTask:
    tasks = [
        DmControlTask(domain=domain, goal=goal)
        for domain, goal in _suite().ALL_TASKS
        # lqr has unbounded actions, and quadruped-escape cannot reset without a renderer.
        if domain != "lqr" and goal != "escape"
    ]
    by_name = {task.name: task for task in tasks}
    if canonical(name) not in by_name:
        raise InputError(
            f"{name!r} is not a task that can be simulated here; write a Gymnasium task as gym:ID, "
            "record its episodes elsewhere and pass --episodes, or choose one of: "
            f"{', '.join(by_name)}."
        )
    return by_name[canonical(name)]
