"""Build a candidate bank by restoring the simulator and executing every sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import get_args

import numpy as np
from tqdm import tqdm

from opf_jax.data.bank import Bank
from opf_jax.data.recording import Recording
from opf_jax.errors import InputError, check_at_least, check_choice
from opf_jax.kernel.agent import Spec
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.simulation.defaults import Proposal
from opf_jax.simulation.simulator import Task, episode_seeds
from opf_jax.simulation.workers import true_costs, workers

PERTURBATION = 0.25  # The noise on the recorded actions has this share of their range as its SD.


@dataclass(frozen=True, kw_only=True)
class BankShape:
    """How many candidates a bank has, and how they are drawn and costed."""

    starts: int
    candidates: int
    horizon: int
    proposal: Proposal
    discount: float

    def __post_init__(self) -> None:
        check_at_least(1, starts=self.starts, candidates=self.candidates)
        check_choice("proposal", self.proposal, get_args(Proposal))


def _spread_starts(count: int, last_time: int, starts: int, rng: np.random.Generator) -> FrameIndex:
    """Give each episode an equal share of the starts, with one in each stretch of its time."""
    episode = np.sort(np.arange(starts) % count)
    place_in_episode = np.arange(starts) - np.searchsorted(episode, episode)
    share = (place_in_episode + rng.random(starts)) / np.bincount(episode)[episode]
    return FrameIndex(episode, (share * (last_time + 1)).astype(int))


def _draw_sequences(
    recorded: np.ndarray, spec: Spec, shape: BankShape, rng: np.random.Generator
) -> np.ndarray:
    """Draw candidates [B, Q, H, A], given the actions [B, H, A] that were recorded at the starts.

    No candidate is the recorded sequence itself. Ties go to the first candidate, and a model that
    predicts nothing must not inherit the policy's skill.
    """
    size = (shape.starts, shape.candidates, shape.horizon, spec.action_dim)
    if shape.proposal == "uniform":
        drawn = rng.uniform(spec.action_low, spec.action_high, size)
    else:
        std = PERTURBATION * (spec.action_high - spec.action_low)
        drawn = recorded[:, None] + rng.normal(0, std, size)
    return drawn.clip(spec.action_low, spec.action_high).astype(np.float32)


def _snapshots(
    task: Task, seeds: Sequence[int], actions: np.ndarray, starts: FrameIndex
) -> np.ndarray:
    """Replay each episode, and take a snapshot at each of its starts."""
    snapshots = []
    for episode in np.unique(starts.episode):
        simulator = task.start(seeds[episode])
        now = 0
        for time in starts.time[starts.episode == episode]:
            for action in actions[episode, now:time]:
                simulator.step(action)
            now = time
            snapshots.append(simulator.snapshot())
    return np.stack(snapshots)


def build_bank(task: Task, recording: Recording, seed: int, shape: BankShape) -> Bank:
    """Build a bank along the episodes that `record` played with this seed."""
    actions = recording.episodes.action
    count, steps = recording.episodes.shape
    if shape.horizon > steps:
        raise InputError(f"A horizon of {shape.horizon} does not fit into {steps} steps.")
    seeds = episode_seeds(seed, count)
    rng = np.random.default_rng(seed)
    starts = _spread_starts(count, steps - shape.horizon, shape.starts, rng)
    recorded = actions[starts.spans(np.arange(shape.horizon))]
    sequences = _draw_sequences(recorded, task.start(seed).spec, shape, rng)
    snapshots = _snapshots(task, seeds, actions, starts)
    with workers(shape.starts) as pool:
        start_seeds = [seeds[episode] for episode in starts.episode]
        jobs = pool.map(
            partial(true_costs, task, shape.discount), start_seeds, snapshots, sequences
        )
        costs = list(tqdm(jobs, "simulating", shape.starts, disable=None, leave=False))
    return Bank(
        recording=recording,
        episode_seeds=np.array(seeds),
        starts=starts,
        snapshots=snapshots,
        sequences=sequences,
        costs=np.stack(costs),
        discount=shape.discount,
        proposal=shape.proposal,
    )
