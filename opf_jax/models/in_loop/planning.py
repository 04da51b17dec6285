"""Make a plan inside the program, where each anchor to roll out is a short episode of its own."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.anchors import FIT_SAMPLING
from opf_jax.kernel.choices import AnchorCount, Precision, count_controlled
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.numerics.chunks import take
from opf_jax.kernel.plan import Anchors, ControlAnchors, Plan, Pooling
from opf_jax.models.in_loop.anchors import Chosen, choose_anchors, subsample
from opf_jax.models.in_loop.timeline import Autoreset, Buffer, Timeline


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
    control_anchors: AnchorCount
    chunk: int
    precision: Precision


class Planned(NamedTuple):
    """A plan, the actions and rewards around its anchors, and the buffer's frame in each slot."""

    plan: Plan
    episodes: Episodes
    frames: FrameIndex


class _Sampled(NamedTuple):
    """Some of a half's anchors by their positions in it. `filled` of them are real."""

    position: jax.Array
    filled: jax.Array

    @classmethod
    def of(cls, filled: jax.Array, count: int, size: int, seed: int) -> "_Sampled":
        position = subsample(filled, size, np.random.default_rng(seed), count)
        return cls(position, jnp.minimum(filled, size))

    def weight(self, total: Any) -> jax.Array:
        """Share a `total` weight among the real anchors."""
        is_real = jnp.arange(len(self.position)) < self.filled
        return is_real * jnp.float32(total) / jnp.maximum(self.filled, 1).astype(jnp.float32)

    def donors(self) -> jax.Array:
        """Give each anchor the position of one that lies far from it."""
        count = jnp.maximum(self.filled, 1)
        return self.position[(jnp.arange(len(self.position)) + count // 2) % count]


def _joined(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *own: jnp.concatenate(own), *parts)


class _RolledOut(NamedTuple):
    start: FrameIndex
    unit: jax.Array
    weight: jax.Array


def _rolled_out(chosen: Chosen, fit: _Sampled | None) -> _RolledOut:
    is_real = jnp.arange(len(chosen.unit)) < chosen.filled.evaluated
    parts = [_RolledOut(chosen.evaluated, chosen.unit, is_real.astype(jnp.float32))]
    if fit is not None:
        start, unit = take((chosen.fit, chosen.fit_unit), fit.position)
        parts.append(_RolledOut(start, unit, fit.weight(chosen.filled.fit)))
    return _joined(parts)


class _Subset(NamedTuple):
    """The controls' anchors and their donors, as positions among those that are rolled out."""

    position: jax.Array
    donor: jax.Array
    weight: jax.Array


def _subset(chosen: Chosen, fit: _Sampled | None, size: int, seed: int) -> _Subset:
    count, filled = len(chosen.unit), chosen.filled
    evaluated = _Sampled.of(filled.evaluated, count, size, seed)
    parts = [_Subset(evaluated.position, evaluated.donors(), evaluated.weight(evaluated.filled))]
    if fit is not None:
        own = _Sampled.of(fit.filled, len(fit.position), max(2, size // FIT_SAMPLING), seed)
        share = evaluated.filled.astype(jnp.float32) / jnp.maximum(filled.evaluated, 1)
        weight = own.weight(share * filled.fit)
        parts.append(_Subset(count + own.position, count + own.donors(), weight))
    return _joined(parts)


def _pooling(chosen: Chosen, end: jax.Array, fit_end: jax.Array) -> Pooling:
    position, padding = jnp.arange(len(fit_end)), chosen.pooled_counts.shape[1]
    units = [
        jnp.where(position < chosen.filled.evaluated, chosen.unit, padding),
        jnp.where(position < chosen.filled.fit, chosen.fit_unit, padding),
    ]
    return Pooling(
        end=jnp.concatenate([end[: len(fit_end)], fit_end]),
        unit=jnp.concatenate(units),
        counts=chosen.pooled_counts,
        refit_counts=chosen.refit_counts,
    )


class _Slots:
    """A numbering of the buffer's frames, in the order in which they are added."""

    def __init__(self, starts: FrameIndex) -> None:
        self._starts = starts
        self.size = 0
        self.frames: list[FrameIndex] = []
        self.places: list[FrameIndex] = []

    def add(self, anchor: jax.Array, offset: int, starts: FrameIndex | None = None) -> jax.Array:
        """Number the frames that lie `offset` rows after some anchors' starts, or `starts`."""
        self.frames.append((starts or take(self._starts, anchor)).later(offset))
        self.places.append(FrameIndex(anchor, jnp.full_like(anchor, offset + 1)))
        self.size += len(anchor)
        return jnp.arange(self.size - len(anchor), self.size)


def plan_buffer(buffer: Buffer, timeline: Timeline, request: Request) -> Planned:
    horizon, seed = request.horizon, request.seed
    chosen = choose_anchors(
        timeline, horizon=horizon, anchors=request.anchors, resamples=request.resamples, seed=seed
    )
    size = len(chosen.unit)
    fit_sample = None
    if request.resamples > 1:
        fit_sample = _Sampled.of(chosen.filled.fit, size, max(2, size // FIT_SAMPLING), seed)
    rolled_out = _rolled_out(chosen, fit_sample)
    anchor = jnp.arange(len(rolled_out.unit), dtype=jnp.int32)
    slots = _Slots(rolled_out.start)
    end = slots.add(anchor, horizon)
    num_scored = slots.size  # Without controls, only the ends need their functionals.
    start = slots.add(anchor, 0)

    controlled = None
    num_controlled = count_controlled(request.control_anchors, size)
    if request.controls:
        subset = _subset(chosen, fit_sample, num_controlled, seed)
        between = [slots.add(subset.position, offset) for offset in range(1, horizon)]
        num_scored = slots.size
        controlled = ControlAnchors(
            start=start[subset.position],
            path=jnp.stack([*between, end[subset.position]], axis=1),
            donor=start[subset.donor],
            unit=rolled_out.unit[subset.position],
            weight=subset.weight,
        )
    fit = slots.add(anchor[:size], horizon, chosen.fit)

    # The check for shifted rows needs one step before each anchor and one after.
    around = timeline.within_episode(rolled_out.start, np.arange(-1, horizon + 1), steps=True)
    episodes = Episodes(None, *timeline.steps((buffer.action, buffer.reward), around))
    count, steps = episodes.shape
    places = _joined(slots.places)
    plan = Plan(
        frames=FrameSet(places, jnp.full(count, steps), None, [], np.uint32(seed % 2**32)),
        fit=fit,
        rolled_out=Anchors(start, end, rolled_out.unit, rolled_out.weight),
        controlled=controlled,
        pooling=None if fit_sample is None else _pooling(chosen, end, fit),
        counts=chosen.counts,
        unit_episode=jnp.arange(len(chosen.episodes)),
        episodes=chosen.episodes,
        key=jnp.zeros(2, jnp.uint32),
        filled=chosen.filled,
        num_evaluated=size,
        num_controlled=num_controlled,
        num_scored=num_scored,
        num_training=0,
        num_usable_episodes=0,
        steps=steps,
        horizon=horizon,
        protocol="episode",
        controls=request.controls,
        curve=True,
        probe=None,
        chunk=request.chunk,
        chunk_is_given=True,
        precision=request.precision,
    )
    return Planned(plan, episodes, _joined(slots.frames))
