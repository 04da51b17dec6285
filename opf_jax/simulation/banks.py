"""Build a candidate bank by restoring the simulator and executing every sequence."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from opf_jax.agents.agent import Spec
from opf_jax.data.bank import Bank
from opf_jax.data.recording import Recording
from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.numerics.arrays import take
from opf_jax.progress import Progress
from opf_jax.simulation.defaults import Proposal
from opf_jax.simulation.simulator import Observation, Task, episode_seeds, padded
from opf_jax.simulation.workers import Start, execute_candidates, map_in, workers

# The noise on the recorded actions has this share of their range as its SD. Discrete actions are
# drawn anew with this probability.
PERTURBATION = 0.25


@dataclass(frozen=True, kw_only=True)
class BankShape:
    """How many candidates a bank has, and how they are drawn and discounted.

    `steps` is the limit on the length of the episodes that it lies along.
    """

    starts: int
    candidates: int
    horizon: int
    steps: int
    proposal: Proposal
    discount: float


def _spread_starts(last_times: np.ndarray, starts: int, rng: np.random.Generator) -> FrameIndex:
    """Share the starts equally among the episodes, with one in each stretch of an episode."""
    count = len(last_times)
    episode = np.sort(np.arange(starts) % count)
    place_in_episode = np.arange(starts) - np.searchsorted(episode, episode)
    share = (place_in_episode + rng.random(starts)) / np.bincount(episode)[episode]
    return FrameIndex(episode, (share * (last_times[episode] + 1)).astype(int))


def _actions_after(episodes: Episodes, starts: FrameIndex, horizon: int) -> np.ndarray:
    """Return the actions [B, H, ...] from each start on. An episode's last action repeats."""
    episode = starts.episode[:, None]
    times = starts.time[:, None] + np.arange(horizon)
    return episodes.action[episode, np.minimum(times, episodes.length[episode] - 1)]


def _draw_sequences(
    recorded: np.ndarray, spec: Spec, shape: BankShape, rng: np.random.Generator
) -> np.ndarray:
    """Draw candidates [B, Q, H, ...], given the actions [B, H, ...] recorded at the starts.

    No candidate is the recorded sequence itself. Ties go to the first candidate, and a model that
    predicts nothing must not inherit the policy's skill.
    """
    lead = (len(recorded), shape.candidates, shape.horizon)
    if shape.proposal == "uniform":
        return spec.applicable(spec.random_actions(rng, *lead))
    size = (*lead, *spec.action_shape)
    if spec.is_discrete:
        is_redrawn = rng.random(size) < PERTURBATION
        drawn = np.where(is_redrawn, spec.random_actions(rng, *lead), recorded[:, None])
    else:
        std = PERTURBATION * (spec.action_high - spec.action_low)
        drawn = recorded[:, None] + rng.normal(0, std, size)
    return spec.applicable(drawn)


def _start_at(episodes: Episodes, seeds: Sequence[int], start: FrameIndex, horizon: int) -> Start:
    episode, time = start
    later = min(time + horizon, episodes.length[episode])
    return Start(
        seed=seeds[episode],
        history=episodes.action[episode, :time],
        following=episodes.action[episode, time:later],
        reached=take(episodes.obs, (episode, later)),
    )


def steps_allowed(task: Task, episodes: Episodes, seeds: Sequence[int], steps: int) -> int:
    """Return `steps`, or fewer if the environment itself has truncated the longest episode."""
    longest = int(np.argmax(episodes.length))
    length = int(episodes.length[longest])
    if length >= steps:
        return steps
    with closing(task.start(seeds[longest])) as simulator:
        for action in episodes.action[longest, :length]:
            if not simulator.has_ended:
                simulator.step(action)
        return length if simulator.is_truncated else steps


def not_repeatable(task: Task, consequence: str) -> InputError:
    return InputError(
        f"{task.name} does not repeat an episode under the same seed and actions, so "
        f"{consequence}. Draw all that is random from the generator that reset(seed) sets."
    )


def build_bank(
    task: Task, recording: Recording, seed: int, shape: BankShape, advice: str = ""
) -> Bank:
    """Build a bank along the episodes that `record` played with this seed.

    The starts reach up to an episode's early end, since choices matter most there. No candidate
    runs into the limit on its time, which a model cannot foresee. `advice` is for a long wait.
    """
    episodes = recording.episodes
    seeds = episode_seeds(seed, len(episodes.length))
    steps = steps_allowed(task, episodes, seeds, shape.steps)
    if shape.horizon > steps:
        raise InputError(f"A horizon of {shape.horizon} does not fit into {steps} steps.")
    rng = np.random.default_rng(seed)
    last_times = np.minimum(episodes.length - 1, steps - shape.horizon)
    starts = _spread_starts(last_times, shape.starts, rng)
    return bank_at(task, recording, seeds, starts, shape, rng, advice)


def bank_at(
    task: Task,
    recording: Recording,
    seeds: Sequence[int],
    starts: FrameIndex,
    shape: BankShape,
    rng: np.random.Generator,
    advice: str,
    distances: Sequence[Callable[[Observation], float]] = (),
) -> Bank:
    """Simulate candidates from these starts. Any `distances` to their goals replace the rewards."""
    episodes, count = recording.episodes, len(starts.time)
    recorded = _actions_after(episodes, starts, shape.horizon)
    sequences = _draw_sequences(recorded, task.spec, shape, rng)
    moments = [
        _start_at(episodes, seeds, take(starts, index), shape.horizon) for index in range(count)
    ]
    if distances:
        moments = [x._replace(distance=far) for x, far in zip(moments, distances, strict=True)]
    with (
        workers(count) as pool,
        Progress("simulating", count, advice=advice, leave=False) as progress,
    ):
        jobs = map_in(pool, partial(execute_candidates, task, shape.discount), moments, sequences)
        outcomes = list(progress.each(jobs))
    is_kept = np.array([outcome is not None for outcome in outcomes])
    kept = [outcome for outcome in outcomes if outcome is not None]
    if not kept:
        raise not_repeatable(task, "the true costs are unknown")
    return Bank(
        recording=recording,
        episode_seeds=np.array(seeds),
        starts=take(starts, is_kept),
        snapshots=padded([outcome.snapshot for outcome in kept]),
        sequences=sequences[is_kept],
        costs=np.stack([outcome.costs for outcome in kept]),
        has_ended=np.stack([outcome.has_ended for outcome in kept]),
        dropped_starts=len(outcomes) - len(kept),
        discount=shape.discount,
        proposal=shape.proposal,
    )
