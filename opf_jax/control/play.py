"""Play episodes under random actions or a TD-MPC2 model."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from opf_jax.control import workers
from opf_jax.control.environment import Environment
from opf_jax.control.planner import MPPI, plan
from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes
from opf_jax.models.tdmpc2 import FRAME_SIZE, FRAME_STACK, Params, TDMPC2Config

BATCH = 32


class Agent(NamedTuple):
    """A TD-MPC2 model that acts: by planning, or without `mppi` by sampling its policy."""

    name: str
    config: TDMPC2Config
    params: Params
    discount: float
    mppi: MPPI | None = MPPI()


def _check_fit(agent: Agent, task: str, env: Environment) -> None:
    config = agent.config
    widths = (0 if config.channels else len(env.observe()), env.action_dim)
    if not config.num_tasks and widths != (config.obs_dim, config.action_dim):
        raise InputError(
            f"{agent.name}: it takes observations and actions of widths "
            f"{config.obs_dim, config.action_dim}, but {task} has {widths}; check --task."
        )


def _play_batch(
    task: str, seeds: Sequence[int], steps: int, agent: Agent | None, noise: float, bar: tqdm
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    envs = [Environment(task, seed) for seed in seeds]
    rngs = [np.random.default_rng(seed) for seed in seeds]
    width = envs[0].action_dim
    obs, actions, rewards = [np.stack([env.observe() for env in envs])], [], []
    frames: deque[np.ndarray] = deque(maxlen=FRAME_STACK)
    if agent:
        _check_fit(agent, task, envs[0])
        horizon = (agent.mppi or MPPI()).horizon
        means = np.zeros((len(envs), horizon, agent.config.action_dim), np.float32)
    for step in range(steps):
        if agent is None:
            action = np.stack([rng.uniform(-1, 1, width) for rng in rngs])
        else:
            seen = obs[-1]
            if agent.config.channels:
                latest = np.stack([env.render(FRAME_SIZE) for env in envs])
                frames.extend([latest] * (1 if frames else FRAME_STACK))
                seen = np.stack(frames, axis=1)
            arguments = (seen, means, np.array(seeds, np.uint32), step, agent.discount)
            action, means = plan(agent.config, agent.mppi, agent.params, *arguments)
            action = np.asarray(action)[:, :width] + [rng.normal(0, noise, width) for rng in rngs]
        # The float32 action that is stored is the one applied, so a replay is exact.
        actions.append(np.clip(action, -1, 1).astype(np.float32))
        rewards.append([env.step(a) for env, a in zip(envs, actions[-1], strict=True)])
        obs.append(np.stack([env.observe() for env in envs]))
        bar.update(len(envs))
    return np.stack(obs, 1), np.stack(actions, 1), np.array(rewards, np.float32).T


def _play(
    task: str, seeds: Sequence[int], steps: int, agent: Agent | None, noise: float
) -> Episodes:
    if agent:
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(agent.params)):
            raise InputError(f"{agent.name}: its weights hold NaN or inf, so it cannot act.")
        agent = agent._replace(params=jax.device_put(agent.params))
    with tqdm(desc="playing", total=len(seeds) * steps, disable=None, leave=False) as bar:
        batches = [
            _play_batch(task, seeds[start : start + BATCH], steps, agent, noise, bar)
            for start in range(0, len(seeds), BATCH)
        ]
    return Episodes(*(np.concatenate(field) for field in zip(*batches, strict=True)))


def play(
    task: str,
    seeds: Sequence[int],
    steps: int,
    agent: Agent | None = None,
    *,
    noise: float = 0.0,
    camera: workers.Camera | None = None,
) -> Episodes:
    """One episode for each seed, with Gaussian `noise` on an agent's actions.

    With a camera, the episodes also hold their frames.
    """
    looks = bool(agent and agent.config.channels)
    renderer = None
    if camera or looks:  # found first, so that a missing library costs no playing time
        renderer = workers.working_renderer(task, camera or workers.Camera())
    if looks and renderer:
        with workers.workers(1, renderer) as pool:
            episodes = pool.submit(_play, task, seeds, steps, agent, noise).result()
    else:
        episodes = _play(task, seeds, steps, agent, noise)
    if camera is None:
        return episodes
    pixels = workers.render(task, seeds, episodes.action, camera._replace(renderer=renderer))
    return episodes._replace(pixels=pixels)
