"""One episode of an environment that has Gymnasium's interface."""

import copy
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from opf_jax.agents.agent import Spec
from opf_jax.errors import InputError
from opf_jax.simulation.resizing import resized
from opf_jax.simulation.simulator import Camera, NotReproduced, Observation, are_same
from opf_jax.users_code import faults_of

_TRIAL_STEPS = 3  # The steps for which a copy of an environment is held against the original.


def _arrays_in(obs: Any, name: str = "") -> dict[str, np.ndarray]:
    """Copy an observation's arrays, under the keys and in the types that episode files have."""
    if isinstance(obs, Mapping | tuple):
        arrays: dict[str, np.ndarray] = {}
        for key, child in obs.items() if isinstance(obs, Mapping) else enumerate(obs):
            arrays |= _arrays_in(child, f"{name}/{key}" if name else str(key))
        return arrays
    array = np.array(obs)
    if array.dtype.kind not in "biuf":
        raise InputError(f"the observation holds {array.dtype}, not numbers; wrap the environment.")
    return {name: array.astype(np.float32) if array.dtype.kind == "f" else array}


def _observation(obs: Any) -> Observation:
    arrays = _arrays_in(obs)
    return arrays.get("", arrays)


def _shape(obs: Observation) -> object:
    return {key: array.shape for key, array in obs.items()} if isinstance(obs, dict) else obs.shape


def first_observation(name: str, env: Any, seed: int) -> Observation:
    """Reset an environment of the task `name`."""
    with faults_of(name, "the environment's `reset`"):
        result = env.reset(seed=seed)
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not (is_pair and isinstance(result[1], Mapping | None)):
            raise InputError("`reset` must return (observation, info), as in Gymnasium.")
        return _observation(result[0])


def close_env(name: str, env: Any) -> None:
    with faults_of(name, "the environment's `close`"):
        env.close()


def _command(space: Any, action: np.ndarray) -> Any:
    """Return an action as a member of its space."""
    command = np.array(action, space.dtype)
    if command.dtype.kind == "f":  # Rounding to float32 may have moved it just past a bound.
        return np.clip(command, space.low, space.high, out=command)
    return command if command.shape else command.item()


def _step(env: Any, action: np.ndarray) -> tuple[Any, float, bool, bool]:
    """Apply an action once. Return the observation, the reward, `terminated` and `truncated`."""
    try:
        obs, reward, terminated, truncated, _ = env.step(_command(env.action_space, action))
    except ValueError as error:
        # Any of Gymnasium's wrappers may be the first to unpack the values.
        if "expected 5, got 4" not in str(error):
            raise
        raise InputError(
            "`step` returned four values, as in the old Gym. Return (observation, reward, "
            "terminated, truncated, info)."
        ) from error
    rewards = np.asarray(reward)
    if rewards.size != 1 or rewards.dtype.kind in "OSU":
        raise InputError(f"`step` returned the reward {reward!r:.60}, which is not one number.")
    return obs, float(rewards.item()), bool(terminated), bool(truncated)


def _copied(env: Any) -> Any:
    """Copy an environment with its state. Many would construct themselves anew in `deepcopy`."""
    core = env.unwrapped
    twin = object.__new__(type(core))
    memo = {id(core): twin}
    # MuJoCo's model and its viewer do not change as an episode goes on, and are large.
    if hasattr(core, "mujoco_renderer"):
        memo |= {id(shared): shared for shared in (core.model, core.mujoco_renderer)}
    vars(twin).update(copy.deepcopy(vars(core), memo))
    return copy.deepcopy(env, memo)


class _Moment(NamedTuple):
    """The moment of the last snapshot. Once a return to it `was_tried`, `env` is any true copy."""

    history: np.ndarray
    obs: Observation
    was_tried: bool = False
    env: Any = None


class GymnasiumSimulator:
    """One episode. Its snapshots are the actions so far, which identify a moment with the seed.

    To return to a moment quickly it keeps a copy of the environment, if a trial shows that copies
    work. If they do not, as with Box2D, it replays the episode, and checks the result.
    """

    can_end_early = True

    def __init__(self, make: Callable[[], Any], seed: int, spec: Spec, resize: str) -> None:
        self._make = make
        self._resize = resize
        self._seed = seed
        self._moment: _Moment | None = None
        self.spec = spec
        self._begin()

    def _begin(self) -> None:
        # A new environment is made each time, since some carry state across their resets.
        self._env = self._make()
        # Its copies are not closed, since they may share its handles.
        self._close = weakref.finalize(self, close_env, self.spec.task, self._env)
        self._history: list[np.ndarray] = []
        self.has_ended = self.is_truncated = False
        self._see(first_observation(self.spec.task, self._env, self._seed))

    def close(self) -> None:
        self._close()

    def _see(self, obs: Observation) -> None:
        if _shape(obs) != _shape(self.spec.obs):
            raise InputError(
                f"{self.spec.task}: the observation's shape changed from {_shape(self.spec.obs)} "
                f"to {_shape(obs)}; `reset` and `step` must always return the same shapes."
            )
        self._obs = obs

    def observe(self) -> Observation:
        return self._obs

    def step(self, action: np.ndarray) -> float:
        total = 0.0
        with faults_of(self.spec.task, "the environment's `step`"):
            for _ in range(self.spec.action_repeat):
                obs, reward, terminated, self.is_truncated = _step(self._env, action)
                self.has_ended = terminated or self.is_truncated
                total += reward
                if self.has_ended:
                    break
            self._see(_observation(obs))
        self._history.append(action)
        return total

    def _actions(self) -> np.ndarray:
        return np.array(self._history, self.spec.action_dtype).reshape(-1, *self.spec.action_shape)

    def snapshot(self) -> np.ndarray:
        self._moment = _Moment(self._actions(), self._obs)
        return self._moment.history

    def _trial(self, env: Any) -> list[Observation]:
        seen: list[Observation] = []
        for action in self.spec.random_actions(np.random.default_rng(0), _TRIAL_STEPS):
            obs, reward, *ends = _step(env, action)
            seen.append(_arrays_in((obs, reward, any(ends))))
            if any(ends):
                break
        return seen

    def _trusted_copy(self) -> Any:
        """Copy the environment, unless a copy goes on in another way. This uses the original up."""
        # An object that cannot be copied may raise anything.
        with suppress(InputError), faults_of(self.spec.task, "a copy of the environment"):
            saved = _copied(self._env)
            expected, found = self._trial(self._env), self._trial(_copied(saved))
            if len(expected) == len(found) and all(map(are_same, expected, found)):
                return saved
        return None

    def _follow(self, history: np.ndarray) -> None:
        for action in history[len(self._history) :]:
            self.step(action)

    def _replay(self, history: np.ndarray) -> None:
        self.close()
        self._begin()
        self._follow(history)

    def _return_to(self, moment: _Moment) -> None:
        if moment.env is not None:
            with faults_of(self.spec.task, "copying the environment"):
                self._env = _copied(moment.env)
            self._history = list(moment.history)
            self._obs, self.has_ended, self.is_truncated = moment.obs, False, False
            return
        self._replay(moment.history)
        if not are_same(self._obs, moment.obs):
            raise NotReproduced
        if not moment.was_tried:
            self._moment = moment._replace(was_tried=True, env=self._trusted_copy())
            self._return_to(self._moment)

    def restore(self, snapshot: np.ndarray) -> None:
        """Go to a moment. Going forwards takes no copy, whose viewer would show the original."""
        if np.array_equal(snapshot[: len(self._history)], self._actions()):
            self._follow(snapshot)
        elif self._moment is not None and np.array_equal(snapshot, self._moment.history):
            self._return_to(self._moment)
        else:
            self._replay(snapshot)

    def render(self, camera: Camera) -> np.ndarray:
        return resized(self.drawn(), camera.size, self._resize)

    def drawn(self) -> np.ndarray:
        """Return the RGB frame of the present moment, at the environment's own size."""
        from PIL import Image

        if self._env.render_mode != "rgb_array":
            raise InputError(f'{self.spec.task} draws no frames; give it render_mode="rgb_array".')
        with faults_of(self.spec.task, "the environment's `render`"):
            return np.asarray(Image.fromarray(self._env.render()).convert("RGB"))
