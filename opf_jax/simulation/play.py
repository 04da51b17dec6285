"""Play episodes under random actions or under an agent."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from opf_jax.data.recording import Recording
from opf_jax.errors import InputError, check_at_least
from opf_jax.kernel.agent import Agent, Seen
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.params import put_params
from opf_jax.simulation.rendering import render, working_renderer
from opf_jax.simulation.simulator import Camera, Task, episode_seeds
from opf_jax.simulation.workers import BATCH, frame_at, workers


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    """Who acts, and for how long. Without an agent, actions are uniformly random.

    `noise` is the SD of Gaussian noise on the agent's actions.
    """

    agent: Agent | None = None
    steps: int
    noise: float = 0.0


@jax.jit
def _step_keys(seeds: jax.Array, step: int) -> jax.Array:
    """Derive each episode's key from its seed and the step, not from its place in the batch."""
    return jax.vmap(lambda seed: jax.random.fold_in(jax.random.key(seed), step))(seeds)


def _play_batch(
    task: Task, seeds: Sequence[int], behaviour: Behaviour, pool: Any, bar: tqdm
) -> Episodes:
    simulators = [task.start(seed) for seed in seeds]
    rngs = [np.random.default_rng(seed) for seed in seeds]
    spec = simulators[0].spec
    agent = behaviour.agent
    params = put_params(agent.params) if agent else None
    memory = agent.init(len(seeds)) if agent else None
    obs = [np.stack([simulator.observe() for simulator in simulators])]
    actions: list[np.ndarray] = []
    rewards = []
    for step in range(behaviour.steps):
        if agent is None:
            action = np.stack([rng.uniform(spec.action_low, spec.action_high) for rng in rngs])
        else:
            seen = Seen(obs[-1], last_action=actions[-1] if actions else None)
            if agent.frame_size:
                draw = partial(frame_at, task, Camera(agent.frame_size))
                snapshots = [simulator.snapshot() for simulator in simulators]
                seen = seen._replace(pixels=np.stack(list(pool.map(draw, seeds, snapshots))))
            keys = _step_keys(np.array(seeds, np.uint32), step)
            chosen, memory = agent.act(params, memory, seen, keys, step)
            noise = np.stack([rng.normal(0, behaviour.noise, spec.action_dim) for rng in rngs])
            action = np.asarray(chosen)[:, : spec.action_dim] + noise
            if not np.isfinite(action).all():
                raise InputError(f"{agent.name}: its action at step {step} holds NaN or inf.")
        # The float32 action that is stored is the one applied, so a replay is exact.
        applied = np.clip(action, spec.action_low, spec.action_high).astype(np.float32)
        actions.append(applied)
        rewards.append([own.step(a) for own, a in zip(simulators, applied, strict=True)])
        obs.append(np.stack([simulator.observe() for simulator in simulators]))
        bar.update(len(seeds))
    return Episodes(np.stack(obs, 1), np.stack(actions, 1), np.array(rewards, np.float32).T)


def _play(task: Task, seeds: Sequence[int], behaviour: Behaviour, pool: Any) -> Episodes:
    """The agent acts in this process, on its device, and the `pool` draws what it looks at."""
    total = len(seeds) * behaviour.steps
    with tqdm(desc="playing", total=total, disable=None, leave=False) as bar:
        batches = [
            _play_batch(task, seeds[start : start + BATCH], behaviour, pool, bar)
            for start in range(0, len(seeds), BATCH)
        ]
    return jax.tree.map(lambda *fields: np.concatenate(fields), *batches)


def record(
    task: Task, count: int, seed: int, behaviour: Behaviour, camera: Camera | None = None
) -> Recording:
    """Play the episodes of `episode_seeds(seed, count)`. With a camera, keep their frames too."""
    check_at_least(1, num_episodes=count, steps=behaviour.steps)
    check_at_least(1, pixels=camera.size if camera else None)
    check_at_least(0, noise=behaviour.noise, seed=seed)
    seeds = episode_seeds(seed, count)
    agent_looks = behaviour.agent is not None and behaviour.agent.frame_size is not None
    renderer = None
    if camera or agent_looks:  # This comes first, so that a missing library costs no playing time.
        renderer = working_renderer(task, camera or Camera())
    with workers(1, renderer) if agent_looks and renderer else nullcontext() as pool:
        episodes = _play(task, seeds, behaviour, pool)
    if camera and renderer:
        episodes = episodes._replace(pixels=render(task, seeds, episodes.action, camera, renderer))
    policy = behaviour.agent.name if behaviour.agent else "random"
    return Recording(
        resets_are_known=True,
        episodes=episodes,
        name=f"{count} episodes of {task.name} under {policy}",
        numbers=range(count),
        task=task.name,
        action_repeat=task.start(seed).spec.action_repeat,
        policy=policy,
    )
