"""The costs that a model predicts for candidates that are to reach a goal."""

import numpy as np

from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.numerics.arrays import PyTree, fetch, keep, merge_leading_axes, take
from opf_jax.kernel.numerics.chunks import map_chunks
from opf_jax.models.runner import ModelRunner, by_step


def goals_alone(episodes: Episodes, goals: FrameIndex, steps: int) -> Episodes:
    """Make an episode of `steps` that begins at each goal, which a planner sees without a past."""
    frames = goals.spans(np.zeros(steps + 1, int))
    return Episodes(
        obs=take(episodes.obs, frames),
        action=take(episodes.action, goals.spans(np.full(steps, -1))),
        pixels=take(episodes.pixels, frames),
    )


def predicted_goal_costs(
    runner: ModelRunner, start: np.ndarray, goals: PyTree, sequences: np.ndarray
) -> np.ndarray:
    """Return the model's cost [B, Q, S] of its state after each call of its predictor.

    The `sequences` [B, Q, H, ...] begin at the frame ids `start` [B]. `goals` [B] are its states.
    """
    num_starts, num_candidates = sequences.shape[:2]
    networks, goals = runner.networks, keep(goals)

    def costs_of(chunk: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        problems, actions = chunk
        frames, states = runner.frames.at(start[problems]), runner.states_at(start[problems])
        their_goals, costs = take(goals, problems), []
        for number, action in enumerate(by_step(runner.action_rows, actions)):
            runner.on_call()
            states = networks.step(states, action, frames, np.int32(number))
            costs.append(networks.goal_cost(states, their_goals))
        return np.stack(fetch(costs), axis=1)

    candidates = np.arange(num_starts).repeat(num_candidates), merge_leading_axes(sequences)
    return map_chunks(costs_of, candidates, runner.chunk).reshape(num_starts, num_candidates, -1)
