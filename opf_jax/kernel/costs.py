"""The costs that a model predicts for candidate sequences of actions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet, Slots
from opf_jax.kernel.numerics.chunks import map_chunks, take
from opf_jax.kernel.numerics.probes import Examples, Probe
from opf_jax.kernel.numerics.ridge import fit_ridge
from opf_jax.kernel.rollout import check_horizon
from opf_jax.kernel.running import Question, Setting
from opf_jax.kernel.subject import Trials
from opf_jax.models.model import AnyModel


class Candidates(NamedTuple):
    """Candidate sequences, with the frames that a model needs in order to cost them."""

    frames: FrameSet
    start: Any  # [B], the slot at which the candidates of each start begin
    sequences: Any  # [B, Q, H, ...]
    probed: Any  # [N], the slots that a reward probe is fitted on, or None if there is no probe
    discount: Any


def place_candidates(
    model: AnyModel,
    episodes: Episodes,
    starts: FrameIndex,
    sequences: Any,
    *,
    discount: float,
    chunk: int | None = None,
    seed: int = 0,
) -> Candidates:
    """Number the frames that are needed for `sequences` [B, Q, H, ...] from `starts` [B].

    A model without a reward needs all of them, because a probe is fitted to the logged rewards.
    """
    check_horizon(model.action_rows, sequences.shape[2])
    slots = Slots(episodes)
    start = slots.add(starts)
    probed = None
    if model.reward is None:
        frames = episodes.real_frames()
        probed = slots.add(take(frames, frames.time >= model.action_rows))
    return Candidates(slots.frame_set(chunk, seed), start, sequences, probed, discount)


def _candidate_trials(candidates: Candidates) -> Trials:
    """Describe one rollout for each candidate of each start."""
    num_starts, num_candidates, *rest = candidates.sequences.shape
    sequences = candidates.sequences.reshape(num_starts * num_candidates, *rest)
    return Trials(
        name="candidates",
        start=candidates.start.repeat(num_candidates),
        actions=lambda number: sequences[number],
        every_step=candidates.probed is not None,
        outputs=False,
        rewards=True,
    )


def _reward_probe(setting: Setting, candidates: Candidates) -> Probe:
    """Fit a probe from a latent to the discounted reward of the block that led to it."""
    subject = setting.subject
    rows = subject.action_rows

    def read(slot: jax.Array) -> jax.Array:
        earned = setting.episodes.reward[candidates.frames.at(slot).spans(np.arange(-rows, 0))]
        block_reward = (earned * candidates.discount ** jnp.arange(rows)).sum(keepdims=True)
        return jnp.concatenate([subject.latent(slot), block_reward])

    slots = candidates.probed
    (width,) = jax.eval_shape(subject.latent, slots[0]).shape
    return fit_ridge(Examples(read, slots, len(slots) * 4 // 5, width, setting.chunk))


def _costs(setting: Setting, candidates: Candidates) -> jax.Array:
    """Give minus the discounted reward [B, Q, S], up to each call of the model's predictor."""
    subject = setting.subject
    trials = _candidate_trials(candidates)
    probe = None if candidates.probed is None else _reward_probe(setting, candidates)

    def cost(number: jax.Array) -> jax.Array:
        prediction = subject.predict(trials, number)
        rewards = prediction.rewards
        if probe is not None and prediction.every_step is not None:
            rewards = jax.vmap(probe.predict)(prediction.every_step.latent)[:, 0]
        assert rewards is not None
        rows_before = subject.action_rows * jnp.arange(len(rewards))
        return -jnp.cumsum(prediction.while_alive(rewards) * candidates.discount**rows_before)

    costs = map_chunks(jax.vmap(cost), jnp.arange(len(trials.start)), setting.chunk)
    return costs.reshape(*candidates.sequences.shape[:2], -1)


# The model's value estimate never enters a cost.
COSTS = Question(
    answer=_costs,
    trials=lambda _episodes, candidates, _action_rows: [_candidate_trials(candidates)],
    num_read=lambda _candidates: 0,
)
