"""Episodes of Gymnasium's CartPole, in which the velocities are hidden.

A model sees only the cart's position and the pole's angle, so it needs memory to predict.
"""

from pathlib import Path

import gymnasium
import numpy as np

import opf_jax as opf

MAX_STEPS = 200
SCALE = np.array([2.0, 10.0], np.float32)  # It brings the position and the angle to about ±1.


def visible(state: np.ndarray) -> np.ndarray:
    return state[::2] * SCALE


def make_env() -> gymnasium.Env:
    """Make the task as the models see it: `--task gym:play.py:make_env`."""
    env = gymnasium.make("CartPole-v1", max_episode_steps=MAX_STEPS)
    space = gymnasium.spaces.Box(-np.inf, np.inf, SCALE.shape)
    return gymnasium.wrappers.TransformObservation(env, visible, space)


def play(count: int, seed: int) -> opf.Episodes:
    """Balance the pole with a controller that slips more often in some episodes than in others."""
    env = gymnasium.make("CartPole-v1", max_episode_steps=MAX_STEPS)
    rng = np.random.default_rng(seed)
    obs = np.zeros((count, MAX_STEPS + 1, 2), np.float32)
    action = np.zeros((count, MAX_STEPS), np.int64)
    reward = np.zeros((count, MAX_STEPS), np.float32)
    length = np.zeros(count, np.int64)
    for episode in range(count):
        state, _ = env.reset(seed=int(rng.integers(1 << 30)))
        obs[episode, 0] = visible(state)
        slip = rng.uniform(0.4, 1.0)
        for step in range(MAX_STEPS):
            _, _, angle, spin = state
            chosen = int(rng.integers(2)) if rng.random() < slip else int(angle + 0.3 * spin > 0)
            state, reward[episode, step], fell, timed_out, _ = env.step(chosen)
            action[episode, step] = chosen
            obs[episode, step + 1] = visible(state)
            length[episode] = step + 1
            if fell or timed_out:
                break
    return opf.Episodes(obs, action, reward, length)


def save_held_out(folder: Path) -> None:
    """Write the episodes that checkpoints are judged on, which training never sees."""
    episodes = play(64, seed=1)
    np.savez(
        folder / "episodes.npz",
        obs=episodes.obs,
        action=episodes.action,
        reward=episodes.reward,
        length=episodes.length,
    )


def sample_windows(
    episodes: opf.Episodes, rng: np.random.Generator, count: int, steps: int
) -> dict[str, np.ndarray]:
    """Draw stretches of `steps` steps, with whether the pole has fallen after each step."""
    episode = rng.choice(np.flatnonzero(episodes.length >= steps), count)[:, None]
    length = episodes.length[episode]
    times = rng.integers(length - steps + 1) + np.arange(steps + 1)
    return {
        "obs": episodes.obs[episode, times],
        "action": episodes.action[episode, times[:, :-1]],
        "fallen": np.float32((times[:, 1:] == length) & (length < MAX_STEPS)),
    }
