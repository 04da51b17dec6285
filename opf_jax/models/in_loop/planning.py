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
from opf_jax.kernel.numerics.arrays import concatenate, take
from opf_jax.kernel.plan import AllEpisodes, Anchors, ControlAnchors, Plan
from opf_jax.models.in_loop.anchors import Chosen, choose_anchors, subsample
from opf_jax.models.in_loop.timeline import Autoreset, Buffer, Timeline


@dataclass(frozen=True, kw_only=True)
class LoopSettings:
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
    samples: int | None


class Planned(NamedTuple):
    """A plan, the actions and rewards around its anchors, and the buffer's frame for each id."""

    plan: Plan
    episodes: Episodes
    frames: FrameIndex


class _Sampled(NamedTuple):
    """Some of a half's anchors by their positions in it. `num_valid` of them are real."""

    position: jax.Array
    num_valid: jax.Array

    @classmethod
    def of(cls, num_valid: jax.Array, count: int, size: int, seed: int) -> "_Sampled":
        position = subsample(num_valid, size, np.random.default_rng(seed), count)
        return cls(position, jnp.minimum(num_valid, size))

    def weight(self, total: Any) -> jax.Array:
        """Share a `total` weight among the real anchors."""
        is_real = jnp.arange(len(self.position)) < self.num_valid
        return is_real * jnp.float32(total) / jnp.maximum(self.num_valid, 1).astype(jnp.float32)

    def partners(self) -> jax.Array:
        """Return for each anchor the position of one that lies far from it."""
        count = jnp.maximum(self.num_valid, 1)
        return self.position[(jnp.arange(len(self.position)) + count // 2) % count]


class _RolledOut(NamedTuple):
    start: FrameIndex
    unit: jax.Array
    weight: jax.Array


def _rolled_out(chosen: Chosen, fit: _Sampled | None) -> _RolledOut:
    is_real = jnp.arange(len(chosen.unit)) < chosen.num_valid.evaluated
    parts = [_RolledOut(chosen.evaluated, chosen.unit, is_real.astype(jnp.float32))]
    if fit is not None:
        start, unit = take((chosen.fit, chosen.fit_unit), fit.position)
        parts.append(_RolledOut(start, unit, fit.weight(chosen.num_valid.fit)))
    return concatenate(parts)


class _Subset(NamedTuple):
    """The control anchors and their partners in shuffling, as positions among those rolled out."""

    position: jax.Array
    partner: jax.Array
    weight: jax.Array


def _subset(chosen: Chosen, fit: _Sampled | None, size: int, seed: int) -> _Subset:
    count, num_valid = len(chosen.unit), chosen.num_valid
    evaluated = _Sampled.of(num_valid.evaluated, count, size, seed)
    parts = [
        _Subset(evaluated.position, evaluated.partners(), evaluated.weight(evaluated.num_valid))
    ]
    if fit is not None:
        of_fit = _Sampled.of(fit.num_valid, len(fit.position), max(2, size // FIT_SAMPLING), seed)
        share = evaluated.num_valid.astype(jnp.float32) / jnp.maximum(num_valid.evaluated, 1)
        weight = of_fit.weight(share * num_valid.fit)
        parts.append(_Subset(count + of_fit.position, count + of_fit.partners(), weight))
    return concatenate(parts)


def _all_episodes(chosen: Chosen, end: jax.Array, fit_end: jax.Array) -> AllEpisodes:
    position, padding = jnp.arange(len(fit_end)), chosen.all_counts.shape[1]
    units = [
        jnp.where(position < chosen.num_valid.evaluated, chosen.unit, padding),
        jnp.where(position < chosen.num_valid.fit, chosen.fit_unit, padding),
    ]
    return AllEpisodes(
        end=jnp.concatenate([end[: len(fit_end)], fit_end]),
        unit=jnp.concatenate(units),
        counts=chosen.all_counts,
        refit_counts=chosen.refit_counts,
    )


class _FrameIds:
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


def plan_buffer(buffer: Buffer, timeline: Timeline, settings: LoopSettings) -> Planned:
    horizon, seed = settings.horizon, settings.seed
    chosen = choose_anchors(
        timeline, horizon=horizon, anchors=settings.anchors, resamples=settings.resamples, seed=seed
    )
    size = len(chosen.unit)
    fit_sample = None
    if settings.resamples > 1:
        fit_sample = _Sampled.of(chosen.num_valid.fit, size, max(2, size // FIT_SAMPLING), seed)
    rolled_out = _rolled_out(chosen, fit_sample)
    anchor = jnp.arange(len(rolled_out.unit), dtype=jnp.int32)
    ids = _FrameIds(rolled_out.start)
    end = ids.add(anchor, horizon)
    num_scored = ids.size  # Without controls, only the ends need their functionals.
    start = ids.add(anchor, 0)
    anchors = Anchors(start, end, rolled_out.unit, rolled_out.weight, anchor < size)

    controlled = None
    num_controlled = count_controlled(settings.control_anchors, size)
    if settings.controls:
        subset = _subset(chosen, fit_sample, num_controlled, seed)
        between = [ids.add(subset.position, offset) for offset in range(1, horizon)]
        num_scored = ids.size
        controlled = ControlAnchors(
            **take(anchors, subset.position)._replace(weight=subset.weight)._asdict(),
            path=jnp.stack([*between, end[subset.position]], axis=1),
            shuffled_from=start[subset.partner],
        )
    fit = ids.add(anchor[:size], horizon, chosen.fit)

    # The check for shifted rows needs one step before each anchor and one after.
    around = timeline.within_episode(rolled_out.start, np.arange(-1, horizon + 1), steps=True)
    episodes = Episodes(None, *timeline.steps((buffer.action, buffer.reward), around))
    count, steps = episodes.shape
    places = concatenate(ids.places)
    plan = Plan(
        frames=FrameSet.of(places, np.full(count, steps), seed),
        fit=fit,
        rolled_out=anchors,
        control_anchors=controlled,
        sampled=anchors,
        all_episodes=None if fit_sample is None else _all_episodes(chosen, end, fit),
        counts=chosen.counts,
        unit_episode=jnp.arange(len(chosen.episodes)),
        episodes=chosen.episodes,
        key=jnp.zeros(2, jnp.uint32),
        num_valid=chosen.num_valid,
        num_evaluated=size,
        num_controlled=num_controlled,
        num_sampled=size,
        num_scored=num_scored,
        num_training=0,
        num_usable_episodes=0,
        steps=steps,
        horizon=horizon,
        protocol="episode",
        controls=settings.controls,
        curve=True,
        probe=None,
        samples=settings.samples,
        chunk=settings.chunk,
        precision=settings.precision,
    )
    return Planned(plan, episodes, concatenate(ids.frames))
