"""Run a loaded checkpoint through the kernel, on JAX's default device."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.data.bank import Bank
from opf_jax.data.latents import Latents
from opf_jax.data.recording import Recording, is_frames, named_leaves
from opf_jax.errors import Flag
from opf_jax.goals.costs import goals_alone, predicted_goal_costs
from opf_jax.kernel import costs
from opf_jax.kernel.choices import USUAL_CHUNK, Precision
from opf_jax.kernel.controls import SHIFTS
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameIds, FrameSet
from opf_jax.kernel.numerics.arrays import PyTree, take
from opf_jax.kernel.plan import Plan, host_plan
from opf_jax.kernel.scores import Scores
from opf_jax.kernel.scoring import score
from opf_jax.models.frames import inputs_of
from opf_jax.models.latents_runner import LatentsRunner, as_episodes, latents_arrays
from opf_jax.models.model import TorchWorldModel, weights_of
from opf_jax.models.precision import gains_from
from opf_jax.models.runner import ModelRunner, check_horizon
from opf_jax.models.running import has_finite_weights, host_loop, on_host, open_runner
from opf_jax.progress import Progress

_BAR = "{l_bar}{bar}| {elapsed}<{remaining}"
_SMALL_CHUNK = 128


@contextmanager
def _runner_of(
    checkpoint: Checkpoint, episodes: Episodes, frames: FrameSet, **settings: Any
) -> Iterator[ModelRunner]:
    """Open a checkpoint's runner, with a progress bar if it takes long to encode its images."""
    with (
        Progress(
            "encoding", 0, bound="at least", bar_format=_BAR, leave=False, delay=1
        ) as encoding,
        open_runner(
            checkpoint.model,
            checkpoint.params,
            episodes,
            frames,
            frame_size=checkpoint.frame_size,
            program=checkpoint.program,
            on_encoded=encoding.reach,
            **settings,
        ) as runner,
    ):
        encoding.close()
        yield runner


@contextmanager
def _counting(runner: ModelRunner, name: str, calls: int, **bar: Any) -> Iterator[ModelRunner]:
    """Yield a runner that reports its progress through so many calls."""
    with Progress(name, calls, bar_format=_BAR, leave=False, **bar) as progress:
        yield replace(runner, on_call=progress.update)


def count_calls(plan: Plan, runner: ModelRunner) -> int:
    """Return how many chunks a score sends through a model's heads and predictor."""
    steps = plan.horizon // runner.action_rows
    calls = math.ceil(plan.num_scored / runner.chunk)
    draws = (plan.samples or 1) if runner.can_sample else 1
    if draws > 1 and plan.sampled is not None:
        calls += draws * steps * math.ceil(len(plan.sampled.start) / runner.chunk)
    elif not plan.controls_cover_the_score:
        calls += steps * math.ceil(len(plan.rolled_out.start) / runner.chunk)
    if plan.control_anchors is not None:
        chunks = math.ceil(len(plan.control_anchors.start) / runner.chunk)
        calls += draws * (2 * steps + len(SHIFTS)) * chunks
    return calls


def screening_plan(checkpoint: Checkpoint, plan: Plan) -> Plan:
    """Make a round of screening as quick as this device and this checkpoint allow."""
    if checkpoint.screens_in_bfloat16 and gains_from("bfloat16"):
        plan = replace(plan, precision="bfloat16")
    if device_name(checkpoint) == "cpu" and len(plan.rolled_out.start) < 2 * USUAL_CHUNK:
        # Up to half of the usual chunks would be padding.
        plan = replace(plan, chunk=min(plan.chunk or _SMALL_CHUNK, _SMALL_CHUNK))
    return plan


def scores_of(
    checkpoint: Checkpoint, recording: Recording, plan: Plan, *, show_progress: bool = False
) -> Scores:
    """Score a checkpoint with a plan from `host_plan`."""
    check_horizon(checkpoint.model.action_rows, plan.horizon)
    episodes = on_host(checkpoint.episodes_of(recording))
    functionals = on_host(checkpoint.functionals)
    settings = {"chunk": plan.chunk, "precision": plan.precision, "functionals": functionals}
    with (
        _runner_of(checkpoint, episodes, plan.frames, **settings) as runner,
        _counting(
            runner,
            f"scoring {plan.num_evaluated:,} anchors",
            count_calls(plan, runner),
            disable=None if show_progress else True,
        ) as counted_runner,
    ):
        scores = score(
            counted_runner,
            episodes,
            plan,
            discount=checkpoint.discount,
            observables=recording.observables if plan.probe else None,
            user_weights=weights_of(functionals),
        )
    if scores.status.ok:  # The weights are looked at only to explain a missing score.
        return scores
    finite_weights = has_finite_weights(checkpoint.model, checkpoint.params)
    return scores._replace(status=scores.status._replace(finite_weights=finite_weights))


def _goal_states(
    checkpoint: Checkpoint, episodes: Episodes, goals: FrameIndex, seed: int, **settings: Any
) -> PyTree:
    alone = goals_alone(episodes, goals, checkpoint.model.action_rows)
    ids, count = FrameIds(alone), len(goals.time)
    first = ids.add(FrameIndex(np.arange(count), np.zeros(count, int)))
    with _runner_of(checkpoint, alone, ids.frame_set(seed), **settings) as runner:
        return runner.states_at(first)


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
    model, episodes = checkpoint.model, checkpoint.episodes_of(bank.recording)
    check_horizon(model.action_rows, horizon)
    sequences = checkpoint.actions_of(bank.recording, bank.sequences[:, :, :horizon])
    ids, probed, probe = FrameIds(episodes), None, None
    start = ids.add(bank.starts)
    goals = None
    if bank.goals:
        goals = _goal_states(
            checkpoint, episodes, bank.goals, seed, chunk=chunk, precision=precision
        )
    elif model.reward is None:  # A probe is fitted to the logged rewards, which takes every frame.
        real = episodes.real_frames()
        probed = ids.add(take(real, real.time >= model.action_rows))
    frames = ids.frame_set(seed)
    with _runner_of(checkpoint, episodes, frames, chunk=chunk, precision=precision) as runner:
        if probed is not None:
            probe = costs.fit_reward_probe(runner, episodes, frames, probed, bank.discount)
        chunks = math.ceil(len(start) * bank.sequences.shape[1] / runner.chunk)
        calls = chunks * (horizon // model.action_rows)
        with _counting(runner, "predicting", calls, disable=True) as counted_runner:
            if goals is not None:
                return predicted_goal_costs(counted_runner, start, goals, sequences)
            return costs.predicted_costs(counted_runner, start, sequences, bank.discount, probe)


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
    episodes = on_host(checkpoint.episodes_of(recording))
    ids = FrameIds(episodes)
    start, end = ids.add(starts), ids.add(starts.later(horizon))
    frames = ids.frame_set(seed)
    actions = take(episodes.action, frames.rows_after(start, horizon))
    with _runner_of(checkpoint, episodes, frames, chunk=chunk, precision=precision) as runner:
        # Each chunk is read at both ends, and rolled out between them.
        calls = math.ceil(len(start) / runner.chunk) * (2 + horizon // runner.action_rows)
        with _counting(runner, "exporting", calls) as counted_runner:
            return latents_arrays(counted_runner, start, end, actions)


def latents_plan(latents: Latents, labels: np.ndarray, **keywords: Any) -> Plan:
    """Make the plan for latents files whose anchors have these episode `labels` [N]."""
    keywords["horizon"] = 1
    plan = host_plan(as_episodes(latents.num_anchors), **keywords, groups=labels)
    # Stored predictions cannot be rerun, which leaves persistence as the only control.
    return replace(plan, control_anchors=None)


def latents_scores(latents: Latents, plan: Plan, discount: float) -> Scores:
    """Score stored predictions. Persistence needs their starts."""
    plan = replace(plan, controls=plan.controls and "start" in latents.arrays)
    runner = LatentsRunner(latents.arrays, plan.frames, plan.chunk or USUAL_CHUNK)
    observables = None
    if plan.probe and latents.observables is not None:
        observables = np.stack([latents.observables] * 2, axis=1)
    with host_loop():
        episodes = as_episodes(latents.num_anchors)
        return score(runner, episodes, plan, discount=discount, observables=observables)


def device_name(checkpoint: Checkpoint | None = None) -> str:
    """Name the hardware on which a checkpoint's networks run."""
    if checkpoint is not None and isinstance(checkpoint.model, TorchWorldModel):
        from opf_jax.models import torch_calls

        return torch_calls.device_name(checkpoint.params)
    return (jax.config.values["jax_default_device"] or jax.local_devices()[0]).device_kind


def precision_flags(checkpoint: Checkpoint, precision: Precision) -> list[Flag]:
    """Say what a lower precision means for a Torch model, whose own types are left as they are."""
    if precision == "float32" or not isinstance(checkpoint.model, TorchWorldModel):
        return []
    is_on_cpu = device_name(checkpoint) == "cpu"
    if precision == "tf32" and not is_on_cpu:
        return []
    effect = "has no effect on a CPU" if is_on_cpu else "means TF32"
    message = (
        f"For a Torch model, --precision {precision} {effect}. To run it in bfloat16, have `load` "
        "return net.bfloat16()."
    )
    return [Flag("unused_option", message)]


def frames_setting(checkpoint: Checkpoint, recording: Recording) -> dict[str, str]:
    """Return the digest of the frames as a setting, if the checkpoint reads them."""
    inputs = named_leaves(inputs_of(checkpoint.model, checkpoint.episodes_of(recording)), "")
    if checkpoint.model.reads_pixels or any(map(is_frames, inputs.values())):
        return {"frames_digest": recording.frames_digest}
    return {}
