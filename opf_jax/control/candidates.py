"""Build a candidate bank by restoring the simulator and executing every sequence."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from tqdm import tqdm

from opf_jax.control.environment import Environment
from opf_jax.control.workers import true_costs, workers
from opf_jax.errors import InputError
from opf_jax.formats.bank import Bank
from opf_jax.formats.recording import Recording

PROPOSALS = ("uniform", "perturbed")
PERTURBATION = 0.5  # the SD of the noise on the recorded actions


def _start_places(
    episodes: int, last: int, starts: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Episodes and times [S]: an equal share for each episode, one in each stretch of its time."""
    episode = np.sort(np.arange(starts) % episodes)
    place = np.arange(starts) - np.searchsorted(episode, episode)
    share = (place + rng.random(starts)) / np.bincount(episode)[episode]
    return episode, (share * (last + 1)).astype(int)


def _snapshots(task: str, seed: int, actions: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
    env, states = Environment(task, seed), []
    for since, until in zip(np.r_[0, times[:-1]], times, strict=True):
        for action in actions[since:until]:
            env.step(action)
        states.append(env.snapshot())
    return states


def build_bank(
    recording: Recording,
    seeds: Sequence[int],
    *,
    starts: int,
    candidates: int,
    horizon: int,
    proposal: str,
    discount: float,
    seed: int,
) -> Bank:
    """A bank along episodes that `play` recorded with these seeds.

    No candidate is the recorded sequence itself: ties go to the first candidate, and a model that
    predicts nothing must not inherit the policy's skill.
    """
    task, actions = str(recording.task), recording.episodes.action
    count, steps, width = actions.shape
    if horizon > steps:
        raise InputError(f"A horizon of {horizon} does not fit into episodes of {steps} steps.")
    rng = np.random.default_rng(seed)
    episode, time = _start_places(count, steps - horizon, starts, rng)
    shape = (starts, candidates, horizon, width)
    if proposal == "uniform":
        drawn = rng.uniform(-1, 1, shape)
    else:
        recorded = actions[episode[:, None], time[:, None] + np.arange(horizon)]
        drawn = recorded[:, None] + rng.normal(0, PERTURBATION, shape)
    sequences = drawn.clip(-1, 1).astype(np.float32)
    states = [
        state
        for index in np.unique(episode)
        for state in _snapshots(task, seeds[index], actions[index], time[episode == index])
    ]
    with workers(starts) as pool:
        job = partial(true_costs, task, discount=discount)
        results = pool.map(job, [seeds[index] for index in episode], states, sequences)
        costs = np.stack(list(tqdm(results, "simulating", starts, disable=None, leave=False)))
    places = (np.array(seeds), episode, time, np.stack(states))
    return Bank(recording, *places, sequences, costs, discount, proposal)
