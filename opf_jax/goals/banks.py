"""Build a bank whose starts are problems, and whose costs are distances to their goals."""

from functools import partial
from itertools import islice

import numpy as np

from opf_jax.data.bank import Bank
from opf_jax.data.recording import Recording
from opf_jax.errors import InputError
from opf_jax.goals.problems import Source, no_problems, problems_in
from opf_jax.goals.truth import Truth
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.simulation.banks import BankShape, bank_at, steps_allowed
from opf_jax.simulation.simulator import Task, episode_seeds


def build_goal_bank(
    task: Task, recording: Recording, seed: int, shape: BankShape, truth: Truth, advice: str = ""
) -> Bank:
    """Share the starts equally among the episodes that `record` played with this seed.

    An episode with too few problems gives fewer starts.
    """
    if shape.horizon > truth.steps:
        raise InputError(
            f"A problem lasts {truth.steps} steps, twice the --goal-offset; lower --horizon."
        )
    episodes = recording.episodes
    seeds = episode_seeds(seed, len(episodes.length))
    steps = steps_allowed(task, episodes, seeds, shape.steps)
    shares = np.bincount(np.arange(shape.starts) % len(seeds)).tolist()
    found = [
        (index, problem)
        for index, share in enumerate(shares)
        for problem in islice(
            problems_in(Source.of(episodes, index, seeds[index], steps), task, truth), share
        )
    ]
    if not found:
        raise no_problems(task, truth, episodes.length)
    starts = FrameIndex(*np.array([(index, len(problem.history)) for index, problem in found]).T)
    distances = [partial(truth.distance, goal=problem.goal) for _, problem in found]
    rng = np.random.default_rng(seed)
    return bank_at(task, recording, seeds, starts, shape, rng, advice, distances)
