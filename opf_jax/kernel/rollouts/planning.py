"""Make a plan inside the program, in which each evaluated anchor is a short episode of its own."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.choices import Precision
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.plan import Anchors, ControlAnchors, Plan
from opf_jax.kernel.rollouts.anchors import choose_anchors
from opf_jax.kernel.rollouts.timeline import Autoreset, Buffer, Timeline


@dataclass(frozen=True, kw_only=True)
class Request:
    """The settings of `evaluate_rollouts`, which describes them. They are part of the program."""

    horizon: int
    anchors: int
    autoreset: Autoreset
    time_axis: int
    seed: int
    resamples: int
    controls: bool
    chunk: int
    precision: Precision


class Planned(NamedTuple):
    """A plan, the actions and rewards around its anchors, and the buffer's frame in each slot."""

    plan: Plan
    episodes: Episodes
    frames: FrameIndex


def plan_buffer(buffer: Buffer, timeline: Timeline, request: Request) -> Planned:
    horizon = request.horizon
    chosen = choose_anchors(
        timeline,
        horizon=horizon,
        anchors=request.anchors,
        resamples=request.resamples,
        seed=request.seed,
    )
    size = len(chosen.unit)
    anchor = jnp.arange(size)
    # The slots are blocks of one for each anchor. The end comes first and the start last, because
    # without controls only the end needs its functionals. The fit half's ends follow.
    offsets = range(horizon, -1, -1) if request.controls else (horizon, 0)
    slots = {offset: block * size + anchor for block, offset in enumerate(offsets)}
    blocks = [*(chosen.evaluated.later(offset) for offset in offsets), chosen.fit.later(horizon)]
    frames = jax.tree.map(lambda *own: jnp.concatenate(own), *blocks)

    # The check for shifted rows needs one step before each anchor and one after.
    around = timeline.within_episode(chosen.evaluated, np.arange(-1, horizon + 1), steps=True)
    episodes = Episodes(None, *timeline.steps((buffer.action, buffer.reward), around))
    _, steps = episodes.shape
    times = np.repeat([*offsets, horizon], size) + 1
    places = FrameIndex(jnp.tile(anchor, len(blocks)), jnp.asarray(times, jnp.int32))
    controlled = None
    if request.controls:
        count = jnp.maximum(chosen.filled.evaluated, 1)
        controlled = ControlAnchors(
            start=slots[0],
            path=jnp.stack([slots[offset] for offset in range(1, horizon + 1)], axis=1),
            donor=slots[0][(anchor + count // 2) % count],
            unit=chosen.unit,
        )
    plan = Plan(
        frames=FrameSet(places, jnp.full(size, steps), None, [], np.uint32(request.seed % 2**32)),
        fit=len(offsets) * size + anchor,
        evaluated=Anchors(start=slots[0], end=slots[horizon], unit=chosen.unit),
        controlled=controlled,
        counts=chosen.counts,
        unit_episode=jnp.arange(len(chosen.episodes)),
        episodes=chosen.episodes,
        key=jnp.zeros(2, jnp.uint32),
        filled=chosen.filled,
        num_scored=len(offsets) * size if request.controls else size,
        num_training=0,
        num_usable_episodes=0,
        steps=steps,
        horizon=horizon,
        protocol="episode",
        controls=request.controls,
        probe=None,
        chunk=request.chunk,
        precision=request.precision,
    )
    return Planned(plan, episodes, frames)
