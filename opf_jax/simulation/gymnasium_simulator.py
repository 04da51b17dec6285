"""One episode of an environment that has Gymnasium's interface."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from opf_jax.agents.agent import Spec
from opf_jax.errors import InputError
from opf_jax.simulation.simulator import Camera, NotReproduced, Observation, are_same

_TRIAL_STEPS = 3  # A copy of an environment is held against the original for so many steps.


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

    def __init__(self, make: Callable[[], Any], seed: int, spec: Spec) -> None:
        self._make = make
        self._seed = seed
        self._moment: _Moment | None = None
        self._begin()
        self.spec = spec._replace(obs=self._obs)

    def _begin(self) -> None:
        # A new environment is made each time, since some carry state across their resets.
        self._env = self._make()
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
        for _ in range(self.spec.action_repeat):
            obs, reward, terminated, truncated, _ = self._env.step(self._command(action))
            total += float(reward)
            self.has_ended = bool(terminated or truncated)
            if self.has_ended:
                break
        self._see(obs)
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

    def _follow(self, history: np.ndarray) -> None:
        for action in history[len(self._history) :]:
            self.step(action)

    def _replay(self, history: np.ndarray) -> None:
        self._env.close()
        self._begin()
        self._follow(history)

    def _return_to(self, moment: _Moment) -> None:
        if moment.env is not None:
            self._env, self._history = _copied(moment.env), list(moment.history)
            self._obs, self.has_ended = moment.obs, False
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
        from PIL import Image

        if self._env.render_mode != "rgb_array":
            raise InputError(f'{self.spec.task} draws no frames; give it render_mode="rgb_array".')
        frame = Image.fromarray(self._env.render()).convert("RGB")
        return np.asarray(frame.resize((camera.size, camera.size), Image.Resampling.BILINEAR))
