"""A model's latents at every anchor, as the arrays of a latents file."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.choices import Precision
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.model import WorldModel
from opf_jax.kernel.numerics.chunks import PyTree, map_chunks, take
from opf_jax.kernel.params import Params
from opf_jax.kernel.plan import Slots
from opf_jax.kernel.precision import products_in
from opf_jax.kernel.rollout import check_horizon
from opf_jax.kernel.subject import JaxSubject, Subject, Trials


class AllAnchors(NamedTuple):
    """Some anchors, without a split."""

    frames: FrameIndex  # [L]
    start: Any  # [N], a slot
    end: Any  # [N], a slot


def place_anchors(episodes: Episodes, starts: FrameIndex, horizon: int) -> AllAnchors:
    """Number the frames at both ends of the anchors with these `starts`."""
    slots = Slots(episodes)
    start = slots.add(starts)
    end = slots.add(starts.later(horizon))
    return AllAnchors(slots.frames(), start, end)


def anchor_trials(episodes: Episodes, anchors: AllAnchors, horizon: int) -> Trials:
    """Describe the rollout from each anchor under its own actions."""

    def actions(number: jax.Array) -> PyTree:
        frame = take(anchors.frames, anchors.start[number])
        return take(episodes.action, frame.spans(np.arange(horizon)))

    return Trials(name="anchors", start=anchors.start, actions=actions)


def latents_of(
    subject: Subject, trials: Trials, anchors: AllAnchors, chunk: int
) -> dict[str, jax.Array]:
    """Read the subject's start, prediction and target at each anchor."""

    def of_one_anchor(number: jax.Array) -> dict[str, jax.Array]:
        readings = {
            "start": subject.reading(anchors.start[number]),
            "predicted": subject.predict(trials, number).last,
            "target": subject.reading(anchors.end[number]),
        }
        arrays = {}
        for side, reading in readings.items():
            arrays[side] = reading.latent
            for head, (value,) in reading.outputs.items():
                arrays[f"{head}_{side}"] = value
        return arrays

    return map_chunks(jax.vmap(of_one_anchor), jnp.arange(len(anchors.start)), chunk)


@partial(jax.jit, static_argnames=("horizon", "chunk", "precision"))
def _anchor_latents(
    model: WorldModel,
    params: Params,
    episodes: Episodes,
    anchors: AllAnchors,
    horizon: int,
    chunk: int,
    precision: Precision,
) -> dict[str, jax.Array]:
    with products_in(precision):
        subject = JaxSubject(model, params.join(), episodes, anchors.frames, chunk)
        return latents_of(subject, anchor_trials(episodes, anchors, horizon), anchors, chunk)


def anchor_latents(
    model: WorldModel,
    params: PyTree,
    episodes: Episodes,
    anchors: AllAnchors,
    *,
    horizon: int,
    chunk: int = 512,
    precision: Precision = "float32",
) -> dict[str, jax.Array]:
    """Give the latents [N, D] and heads [N] of every anchor, named as in a latents file."""
    check_horizon(model.action_rows, horizon)
    arrays = jax.device_put((Params.split(params), episodes, anchors))
    return _anchor_latents(model, *arrays, horizon, chunk, precision)
