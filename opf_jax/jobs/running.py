# mypy: ignore-errors
"""Run a loaded checkpoint through the kernel, on JAX's default device."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.data.bank import Bank
from opf_jax.data.latents import Latents
from opf_jax.data.recording import Recording, is_frames, named_leaves
from opf_jax.kernel.anchor_latents import LATENTS, place_anchors
from opf_jax.kernel.choices import USUAL_CHUNK, Precision
from opf_jax.kernel.costs import COSTS, place_candidates
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.latents import REPLAY, as_episodes
from opf_jax.kernel.measure import design_of as design_of
from opf_jax.kernel.plan import Plan, make_plan
from opf_jax.kernel.rollout import check_horizon
from opf_jax.kernel.running import ask
from opf_jax.kernel.scores import Scores
from opf_jax.kernel.streaming import encode_ahead
from opf_jax.kernel.subject import Work
from opf_jax.models.evaluate import evaluate
from opf_jax.models.frames import inputs_of
from opf_jax.models.model import TorchWorldModel
from opf_jax.models.sizing import chunk_for

host_plan: Callable[..., Plan] = make_plan


def _inputs(checkpoint: Checkpoint, recording: Recording, frames: FrameSet, work: Work) -> Any:
    model, params, episodes = checkpoint.model, checkpoint.params, checkpoint.episodes_of(recording)
    if not isinstance(model, TorchWorldModel):
        progress = partial(tqdm, desc="encoding", disable=None, leave=False)
        size = checkpoint.frame_size
        model, episodes = encode_ahead(
            model, params, episodes, frames, work, frame_size=size, progress=progress
        )
    return model, params, episodes


def scores_of(
    checkpoint: Checkpoint, recording: Recording, plan: Plan, *, show_progress: bool = False
) -> Scores:
    """Score a checkpoint with a plan from `host_plan`."""
    inputs = _inputs(checkpoint, recording, plan.frames, Work(plan.chunk, plan.precision))
    scores = evaluate(
        *inputs,
        plan,
        functionals=checkpoint.functionals,
        discount=np.float32(checkpoint.discount),
        observables=recording.observables if plan.probe else None,
    )
    return jax.device_get(scores)


def predicted_costs(
    checkpoint: Checkpoint,
    bank: Bank,
    *,
    horizon: int,
    seed: int,
    chunk: int | None,
    precision: Precision,
) -> np.ndarray:
    """Return the costs [B, Q, S] that a checkpoint predicts for a bank's candidates."""
    recording = bank.recording
    sequences = checkpoint.actions_of(recording, bank.sequences[:, :, :horizon])
    candidates = place_candidates(
        checkpoint.model,
        checkpoint.episodes_of(recording),
        bank.starts,
        sequences,
        discount=bank.discount,
        chunk=chunk,
        seed=seed,
    )
    work = Work(chunk or USUAL_CHUNK, precision)
    inputs = _inputs(checkpoint, recording, candidates.frames, work)
    return np.asarray(ask(COSTS, *inputs, candidates, Work(chunk or chunk_for(*inputs), precision)))


def anchor_latents(
    checkpoint: Checkpoint,
    recording: Recording,
    starts: FrameIndex,
    *,
    horizon: int,
    seed: int,
    chunk: int | None,
    precision: Precision,
) -> dict[str, np.ndarray]:
    """Return the arrays of a latents file for the anchors with these `starts`."""
    check_horizon(checkpoint.model.action_rows, horizon)
    anchors = place_anchors(recording.episodes, starts, horizon=horizon, chunk=chunk, seed=seed)
    work = Work(chunk or USUAL_CHUNK, precision)
    inputs = _inputs(checkpoint, recording, anchors.frames, work)
    return jax.device_get(ask(LATENTS, *inputs, anchors, work))


def latents_plan(latents: Latents, labels: np.ndarray, **keywords: Any) -> Plan:
    """Make the plan for latents files whose anchors have these episode `labels` [N]."""
    plan = make_plan(as_episodes(latents.arrays), **keywords | {"horizon": 1}, groups=labels)
    return replace(plan, controlled=None)


def latents_scores(latents: Latents, plan: Plan, discount: float) -> Scores:
    """Score stored predictions. Persistence is their only control, if they have starts."""
    plan = replace(plan, controls=plan.controls and "start" in latents.arrays)
    observables = None
    if plan.probe and latents.observables is not None:
        observables = np.stack([latents.observables] * 2, axis=1)
    episodes: Episodes = as_episodes(latents.arrays)
    scores = evaluate(REPLAY, None, episodes, plan, discount=discount, observables=observables)
    return jax.device_get(scores)


def device_name(checkpoint: Checkpoint | None = None) -> str:
    """Name the hardware on which a checkpoint's networks run."""
    if checkpoint is not None and isinstance(checkpoint.model, TorchWorldModel):
        from opf_jax.models import torch_calls

        return torch_calls.device_name(checkpoint.params)
    return (jax.config.jax_default_device or jax.local_devices()[0]).device_kind


def frames_setting(checkpoint: Checkpoint, recording: Recording) -> dict[str, str]:
    """Return the digest of the frames as a setting, if the checkpoint reads them."""
    inputs = named_leaves(inputs_of(checkpoint.model, checkpoint.episodes_of(recording)), "")
    if checkpoint.model.reads_pixels or any(map(is_frames, inputs.values())):
        return {"frames_digest": recording.frames_digest}
    return {}
