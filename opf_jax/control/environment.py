"""dm_control under TD-MPC2's conventions. Worker processes import this, so it loads no JAX."""

import importlib.util
import logging
import warnings
from typing import Any

import numpy as np

from opf_jax.errors import InputError
from opf_jax.models.tasks import ACTION_REPEAT, canonical

EPISODE_STEPS = 500


def _is_actionable(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("compiler attribute")


def _load(task: str, seed: int) -> Any:
    if not importlib.util.find_spec("dm_control"):
        raise InputError("Simulating needs dm_control; run `pip install --no-deps dm_control`.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # GLFW remarks on a missing display, which is not needed
        from dm_control import suite

    # lqr has unbounded actions, and quadruped-escape cannot reset without GL.
    known = {
        canonical(f"{domain}-{name}"): (domain, name)
        for domain, name in suite.ALL_TASKS
        if domain != "lqr" and name != "escape"
    }
    if canonical(task) not in known:
        raise InputError(
            f"{task!r} is not a task that can be simulated here; record its episodes elsewhere "
            f"and pass --episodes, or choose one of: {', '.join(known)}."
        )
    # MuJoCo logs deprecations in the suite's own XML at every load; users can do nothing there.
    logging.getLogger("absl").addFilter(_is_actionable)
    return suite.load(*known[canonical(task)], task_kwargs={"random": seed})


def episode_seeds(seed: int, count: int) -> list[int]:
    """A task seed for each episode; asking for more episodes keeps the first ones."""
    return np.random.SeedSequence(seed).generate_state(count).tolist()


class Environment:
    """One episode of a task, already reset. Actions lie in [-1, 1] and are applied twice.

    The seed fixes all that the reset draws, also what lives outside the physics state, such as
    reacher's target. A seed and a `snapshot` therefore identify a moment of an episode.
    """

    def __init__(self, task: str, seed: int) -> None:
        env = _load(task, seed)
        env.reset()
        self._task, self._physics = env.task, env.physics
        self._substeps = round(env.control_timestep() / env.physics.timestep())
        self._camera = 2 if canonical(task).startswith("quadruped") else 0
        spec = env.action_spec()
        self._middle = (spec.maximum + spec.minimum) / 2
        self._reach = (spec.maximum - spec.minimum) / 2
        self.action_dim: int = spec.shape[0]

    def observe(self) -> np.ndarray:
        """The observation's entries in dm_control's own order, which is not sorted."""
        entries = self._task.get_observation(self._physics).values()
        return np.concatenate([np.ravel(entry) for entry in entries], dtype=np.float32)

    def step(self, action: np.ndarray) -> float:
        """One agent step; returns the sum of its rewards."""
        control = self._middle + self._reach * action
        reward = 0.0
        for _ in range(ACTION_REPEAT):
            self._task.before_step(control, self._physics)
            self._physics.step(self._substeps)
            self._task.after_step(self._physics)
            reward += self._task.get_reward(self._physics)
        return reward

    def snapshot(self) -> np.ndarray:
        """All of the state that MuJoCo integrates, with the solver's warm start."""
        import mujoco

        model, kind = self._physics.model.ptr, mujoco.mjtState.mjSTATE_INTEGRATION
        state = np.empty(mujoco.mj_stateSize(model, kind))
        mujoco.mj_getState(model, self._physics.data.ptr, state, kind)
        return state

    def restore(self, state: np.ndarray) -> None:
        """Return to a snapshot of an episode with this seed."""
        import mujoco

        model, data = self._physics.model.ptr, self._physics.data.ptr
        mujoco.mj_setState(model, data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
        mujoco.mj_step1(model, data)  # dm_control keeps the physics half a step ahead

    def render(self, size: int, shadows: bool = True) -> np.ndarray:
        """A uint8 frame [size, size, 3] from TD-MPC2's camera."""
        flags = {} if shadows else {"shadow": False, "reflection": False}
        return self._physics.render(size, size, self._camera, render_flag_overrides=flags)

    def costs(self, state: np.ndarray, sequences: np.ndarray, discount: float) -> np.ndarray:
        """Minus the discounted reward [N, H] of sequences [N, H, A], up to each horizon."""
        rewards = np.empty(sequences.shape[:2])
        for index, sequence in enumerate(sequences):
            self.restore(state)
            rewards[index] = [self.step(action) for action in sequence]
        return -np.cumsum(rewards * discount ** np.arange(sequences.shape[1]), axis=1)
