"""The costs that a model predicts for candidate sequences of actions."""

import numpy as np

from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.numerics.arrays import Array, concatenate, fetch, merge_leading_axes
from opf_jax.kernel.numerics.chunks import map_chunks, map_each
from opf_jax.kernel.numerics.probes import Examples, Probe
from opf_jax.kernel.numerics.ridge import fit_ridge
from opf_jax.kernel.readings import Runner, while_alive


def fit_reward_probe(
    runner: Runner, episodes: Episodes, frames: FrameSet, frame_ids: np.ndarray, discount: float
) -> Probe:
    """Fit a probe from a latent to the discounted reward of the block of rows that led to it."""
    rows = runner.action_rows

    def read(frame_ids: np.ndarray) -> Array:
        earned = episodes.reward[frames.rows_after(frame_ids, rows, shift=-rows)]
        block_reward = (earned * discount ** np.arange(rows)).sum(1, keepdims=True)
        return concatenate([runner.latents(frame_ids), block_reward.astype(np.float32)], axis=1)

    _, width = map_chunks(runner.latents, frame_ids[:1], runner.chunk).shape
    return fit_ridge(Examples(read, frame_ids, len(frame_ids) * 4 // 5, width, runner.chunk))


def predicted_costs(
    runner: Runner, start: np.ndarray, sequences: np.ndarray, discount: float, probe: Probe | None
) -> np.ndarray:
    """Return minus the discounted reward [B, Q, S], up to each call of the model's predictor.

    The `sequences` [B, Q, H, ...] begin at the frame ids `start` [B]. A model without a reward
    needs a `probe`. The model's value estimate never enters a cost.
    """
    num_starts, num_candidates = sequences.shape[:2]

    def rewards_of(chunk: tuple[np.ndarray, np.ndarray]) -> Array:
        rollout = runner.rollout(*chunk, every_step=probe is not None, outputs=False, rewards=True)
        rewards = rollout.rewards
        if probe is not None and rollout.every_step is not None:
            rewards = map_each(probe.predict, rollout.every_step.latent)[..., 0]
        return while_alive(*fetch((rewards, rollout.terminal))).T

    candidates = start.repeat(num_candidates), merge_leading_axes(sequences)
    rewards = map_chunks(rewards_of, candidates, runner.chunk)
    rows_before = runner.action_rows * np.arange(rewards.shape[1])
    costs = -np.cumsum(rewards * np.float32(discount**rows_before), axis=1)
    return costs.reshape(num_starts, num_candidates, -1)
