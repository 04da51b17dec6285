"""The tasks, and the logs that models are trained and scored on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opf_jax.agents.agent import Agent, Seen, Spec
from opf_jax.data.recording import Recording
from opf_jax.simulation.play import Behaviour, record
from opf_jax.simulation.registry import open_task


def _balance(obs: np.ndarray) -> np.ndarray:
    position, speed, angle, spin = obs.T
    return 0.03 * position + 0.08 * speed + angle + 0.3 * spin > 0


def _swing_up(obs: np.ndarray) -> np.ndarray:
    cos, sin, spin = obs.T
    lacking_energy = 15 * (1 - cos) - spin**2 / 2
    hold = -8 * np.arctan2(sin, cos) - 1.8 * spin
    return np.where(cos > 0.9, hold, lacking_energy * spin)[:, None]


def _reach(obs: np.ndarray) -> np.ndarray:
    """Pull the fingertip towards the target as a damped spring would."""
    shoulder = obs[:, 0] + 1j * obs[:, 2]
    forearm = 0.11 * shoulder * (obs[:, 1] + 1j * obs[:, 3])
    levers = np.stack([0.1 * shoulder + forearm, forearm], axis=1)
    pull = -(obs[:, 8:9] + 1j * obs[:, 9:10])
    return 10 * (levers.conj() * pull).imag - 0.04 * obs[:, 6:8]


class Task(NamedTuple):
    """A Gymnasium task, with a controller from observations [E, ...] to good actions [E, ...].

    An episode has at most `steps` actions, and each action is applied `action_repeat` times.
    """

    name: str
    controller: Callable[[np.ndarray], np.ndarray]
    steps: int
    action_repeat: int
    plan_horizon: int
    is_held_out: bool = False

    @property
    def spec(self) -> Spec:
        return open_task(self.name).spec


TASKS = {
    "CartPole": Task("gym:CartPole-v1", _balance, steps=100, action_repeat=2, plan_horizon=8),
    "Pendulum": Task("gym:Pendulum-v1", _swing_up, steps=50, action_repeat=2, plan_horizon=8),
    "Reacher": Task(
        "gym:Reacher-v5", _reach, steps=25, action_repeat=2, plan_horizon=5, is_held_out=True
    ),
}


def log_episodes(task: Task, count: int, seed: int) -> Recording:
    """Record episodes from good to random, as the replay of a training run has them.

    Each episode has its own probability, from 0 to 1, that an action is replaced by a random one.
    """
    simulated = open_task(task.name).repeating(task.action_repeat)
    rng = np.random.default_rng(seed)

    def act(params: None, slip: np.ndarray, seen: Seen, keys: Any, step: int) -> tuple[Any, Any]:
        actions = simulated.spec.random_actions(rng, len(slip))
        is_controlled = rng.random(len(slip)) > slip
        actions[is_controlled] = task.controller(seen.obs)[is_controlled]
        return actions, slip

    agent = Agent("a controller that slips", None, init=rng.random, act=act)
    return record(simulated, count, seed, Behaviour(agent=agent, steps=task.steps))
