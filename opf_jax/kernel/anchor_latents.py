"""A model's latents at every anchor, as the arrays of a latents file."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet, Slots
from opf_jax.kernel.numerics.chunks import PyTree, map_chunks, take
from opf_jax.kernel.running import Question, Setting
from opf_jax.kernel.subject import Trials


class AllAnchors(NamedTuple):
    """Some anchors, without a split."""

    frames: FrameSet
    start: Any  # [N], a slot
    end: Any  # [N], a slot
    offsets: Any  # [H], the rows of an anchor's actions, counted from its start


def place_anchors(
    episodes: Episodes, starts: FrameIndex, *, horizon: int, chunk: int | None = None, seed: int = 0
) -> AllAnchors:
    """Number the frames at both ends of the anchors with these `starts`."""
    slots = Slots(episodes)
    start = slots.add(starts)
    end = slots.add(starts.later(horizon))
    return AllAnchors(slots.frame_set(chunk, seed), start, end, np.arange(horizon))


def _anchor_trials(episodes: Episodes, anchors: AllAnchors) -> Trials:
    """Describe the rollout from each anchor under its own actions."""

    def actions(number: jax.Array) -> PyTree:
        frame = anchors.frames.at(anchors.start[number])
        return take(episodes.action, frame.spans(anchors.offsets))

    return Trials(name="anchors", start=anchors.start, actions=actions)


def _latents(setting: Setting, anchors: AllAnchors) -> dict[str, jax.Array]:
    """Give the latents [N, D] and heads [N] of every anchor, named as in a latents file."""
    subject = setting.subject
    trials = _anchor_trials(setting.episodes, anchors)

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

    return map_chunks(jax.vmap(of_one_anchor), jnp.arange(len(anchors.start)), setting.chunk)


LATENTS = Question(
    answer=_latents,
    trials=lambda episodes, anchors, _action_rows: [_anchor_trials(episodes, anchors)],
    num_read=lambda anchors: len(anchors.frames.places.time),
)
