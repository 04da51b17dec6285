"""The plan: all that an evaluation needs which depends on neither the model nor its parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, get_args

import jax
import numpy as np

from opf_jax.errors import InputError, check_choice
from opf_jax.kernel.anchors import (
    Split,
    Weighted,
    anchor_starts,
    control_subset,
    donors,
    joined,
    renumbered,
    sample_of_fit_half,
    split_units,
    unweighted,
)
from opf_jax.kernel.choices import (
    CONTROL_ANCHORS,
    USUAL_CHUNK,
    AnchorCount,
    Precision,
    ProbeKind,
    Protocol,
    check_control_anchors,
    count_controlled,
)
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet, Slots
from opf_jax.kernel.numerics.chunks import take
from opf_jax.kernel.statistics.bootstrap import POOLED_RESAMPLES, REFITS, draw_counts

Array = Any  # It is a NumPy array while a plan is made, and a JAX array afterwards.
MIN_EPISODES = 4
MIN_ANCHORS = 4
_STATIC = {"static": True}


class Anchors(NamedTuple):
    """The anchors that are rolled out. Frames are given as slots, or positions in `Plan.frames`.

    The evaluation half comes first, and it alone gives the scores. A sample of the fit half may
    follow, which serves the intervals.
    """

    start: Array  # [N]
    end: Array  # [N], the frame that lies one horizon later
    unit: Array  # [N], the unit of resampling
    weight: Array  # [N], the number of anchors that each stands for, or 0 for padding


class ControlAnchors(NamedTuple):
    """All or some of the `Anchors`, in their order, on which the controls run the model again."""

    start: Array  # [N]
    path: Array  # [N, H], the frames that lie 1 … H rows later
    donor: Array  # [N], the start of another anchor, whose actions are the shuffled ones
    unit: Array  # [N]
    weight: Array  # [N]


class Pooling(NamedTuple):
    """What the "episode" intervals need of both halves. The fit half's units are numbered last."""

    end: Array  # [N], the end of every anchor
    unit: Array  # [N], which is `num_units` for padding
    counts: Array  # [R′, all units], how often each resample of all episodes draws each unit
    refit_counts: Array  # [refits, fit units], the same for resamples of the fit half

    @property
    def num_units(self) -> int:
        return self.counts.shape[1]


class Filled(NamedTuple):
    """How many of a plan's first anchors and units are real, if that is known only as it runs."""

    fit: Array
    evaluated: Array
    units: Array
    episodes: Array  # These are all the episodes that have an anchor.


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The anchors, the split and the resamples, from `make_plan`.

    It is a pytree, so pass it into `jit`. Its fields are the kernel's own business.
    """

    frames: FrameSet
    fit: jax.Array  # [N], the slots at which the fit anchors end
    rolled_out: Anchors
    controlled: ControlAnchors | None
    pooling: Pooling | None
    counts: jax.Array  # [R, U], how often each resample draws each unit
    unit_episode: jax.Array  # [U], the position of each unit's episode in `episodes`
    episodes: jax.Array  # [G], the episodes that have evaluation anchors
    key: jax.Array
    filled: Filled | None = None
    # The first so many of the `rolled_out` and `controlled` anchors are of the evaluation half.
    num_evaluated: int = field(metadata=_STATIC)
    num_controlled: int = field(metadata=_STATIC)
    # The first so many slots need their functionals.
    num_scored: int = field(metadata=_STATIC)
    # The first so many fit anchors train a probe's candidates.
    num_training: int = field(metadata=_STATIC)
    num_usable_episodes: int = field(metadata=_STATIC)
    steps: int = field(metadata=_STATIC)
    horizon: int = field(metadata=_STATIC)
    protocol: Protocol = field(metadata=_STATIC)
    controls: bool = field(metadata=_STATIC)
    curve: bool = field(metadata=_STATIC)
    probe: ProbeKind | None = field(metadata=_STATIC)
    chunk: int = field(metadata=_STATIC)
    chunk_is_given: bool = field(metadata=_STATIC)
    precision: Precision = field(metadata=_STATIC)
    # It is told the cost of each chunk that has run, of which `total_cost` gives the sum.
    progress: Callable[[float], None] | None = field(default=None, metadata=_STATIC)

    @property
    def length(self) -> jax.Array:
        """Give the steps [E] in each of the episodes that the plan was made for."""
        return self.frames.steps

    @property
    def evaluated(self) -> Anchors:
        return take(self.rolled_out, slice(self.num_evaluated))

    @property
    def controls_cover_the_score(self) -> bool:
        """Say whether the controls roll out every anchor, so that no other pass has to."""
        return self.controlled is not None and self.num_controlled == self.num_evaluated

    def reporter(self, cost: float) -> Callable[[int], None] | None:
        """Make the `on_chunk` of a loop whose items each have this cost."""
        progress = self.progress
        if progress is None:
            return None
        return lambda size: jax.debug.callback(progress, np.float32(size * cost))

    @property
    def filled_anchors(self) -> jax.Array | None:
        return None if self.filled is None else self.filled.evaluated

    @property
    def num_units(self) -> int:
        return len(self.unit_episode)


jax.tree_util.register_dataclass(
    Plan,
    data_fields=[entry.name for entry in fields(Plan) if not entry.metadata],
    meta_fields=[entry.name for entry in fields(Plan) if entry.metadata],
)


class _Placed(NamedTuple):
    """The anchors' frames as slots. The first `num_scored` slots need their functionals."""

    rolled_out: Anchors
    controlled: ControlAnchors | None
    fit: np.ndarray
    num_scored: int


class _Controlled(NamedTuple):
    """The controls' anchors, and each anchor's donor, as positions among those rolled out."""

    subset: Weighted
    donor: np.ndarray
    curve: bool


def _place(
    slots: Slots,
    starts: FrameIndex,
    horizon: int,
    split: Split,
    chosen: Weighted,
    controls: _Controlled | None,
) -> _Placed:
    """Number the frames of the `chosen` anchors, beginning with those that need functionals."""
    first = take(starts, chosen.numbers)
    end = slots.add(first.later(horizon))
    if controls is not None:
        paths = take(first, controls.subset.numbers).spans(np.arange(1, horizon + 1))
        slots.add(first)  # Persistence reads them.
        if controls.curve:
            slots.add(paths)
    num_scored = slots.size
    anchors = Anchors(slots.add(first), end, split.unit[chosen.numbers], chosen.weight)
    controlled = None
    if controls is not None:
        numbers, weight = controls.subset
        controlled = ControlAnchors(
            start=anchors.start[numbers],
            path=slots.add(paths),
            donor=anchors.start[controls.donor[numbers]],
            unit=anchors.unit[numbers],
            weight=weight,
        )
    fit = slots.add(take(starts, split.fit).later(horizon))
    return _Placed(anchors, controlled, fit, num_scored)


def _pooling(rng: np.random.Generator, split: Split, placed: _Placed, resamples: int) -> Pooling:
    num_units = int(split.unit.max()) + 1
    return Pooling(
        end=np.concatenate([placed.rolled_out.end[: len(split.evaluated)], placed.fit]),
        unit=split.unit[np.concatenate([split.evaluated, split.fit])],
        counts=draw_counts(rng, num_units, min(resamples, POOLED_RESAMPLES)),
        refit_counts=draw_counts(rng, num_units - split.num_units, REFITS),
    )


def make_plan(
    episodes: Episodes,
    *,
    horizon: int = 5,
    stride: int = 1,
    protocol: Protocol = "episode",
    seed: int = 0,
    resamples: int = 1000,
    controls: bool = True,
    control_anchors: AnchorCount = CONTROL_ANCHORS,
    curve: bool = True,
    probe: ProbeKind | None = None,
    chunk: int | None = None,
    precision: Precision = "float32",
    groups: Any = None,
) -> Plan:
    """Choose the anchors, the split and the resamples, once and on the host.

    Only the episodes' shape and lengths are read. Models that are evaluated with one plan are
    paired.

    Args:
        episodes: The episodes to evaluate on, or others of the same shape and lengths.
        horizon: The rows of data between an anchor's start and its end.
        stride: The rows between one anchor and the next.
        protocol: "episode" splits and resamples episodes, and "paper" does so with anchors. With
            fewer than four episodes, "episode" splits anchors and gives no interval.
        seed: It fixes the split, the resamples, the shuffled actions and a model's keys.
        resamples: The size of the bootstrap. With 0 there are no intervals.
        controls: Whether to add persistence, shuffled actions, logged reward and the curve.
        control_anchors: The controls that run the model again do so on this many of the evaluated
            anchors, or on "all". Persistence always takes them all.
        curve: Whether the controls include the errors after each step.
        probe: "ridge" or "mlp" adds the metrics on shared observables.
        chunk: The most anchors or frames that go through a network at once. The default suits
            the device and the model's width.
        precision: The networks multiply in "float32", "tf32" or "bfloat16".
        groups: A label [E] for each episode, if several are pieces of one real episode.
    """
    check_choice("protocol", protocol, get_args(Protocol))
    check_choice("probe", probe, (None, *get_args(ProbeKind)))
    check_choice("precision", precision, get_args(Precision))
    check_control_anchors(control_anchors)
    if (chunk is not None and chunk < 1) or seed < 0:
        raise InputError(f"chunk must be positive and seed not negative; got {chunk} and {seed}.")
    count, steps = episodes.shape
    starts = anchor_starts(episodes, horizon, stride)
    if len(starts.time) < MIN_ANCHORS:
        raise InputError(
            f"The episodes give {len(starts.time)} anchors, and a split needs at least "
            f"{MIN_ANCHORS}. Lower the horizon or the stride, or use more episodes."
        )

    real_episode = renumbered(np.arange(count) if groups is None else groups)[starts.episode]
    num_usable_episodes = len(np.unique(real_episode))
    by_episode = protocol == "episode" and num_usable_episodes >= MIN_EPISODES
    unit = renumbered(real_episode) if by_episode else np.arange(len(starts.time))
    split = split_units(unit, seed)
    num_evaluated = len(split.evaluated)
    _, first_of_unit = np.unique(split.unit[split.evaluated], return_index=True)
    episode_of_unit = real_episode[split.evaluated][first_of_unit]
    count_rng, shuffle_rng, subset_rng, pooling_rng = np.random.default_rng(seed).spawn(4)

    chosen = unweighted(split.evaluated)
    is_pooled = by_episode and resamples > 1
    if is_pooled:
        chosen = joined(chosen, sample_of_fit_half(split))
    num_sampled = len(chosen.numbers) - num_evaluated
    donor = np.r_[
        donors(shuffle_rng, num_evaluated), num_evaluated + donors(pooling_rng, num_sampled)
    ]
    num_controlled = count_controlled(control_anchors, num_evaluated)
    subset = control_subset(subset_rng, chosen.weight, num_evaluated, num_controlled)
    slots = Slots(episodes)
    controlled = _Controlled(subset, donor, curve) if controls else None
    placed = _place(slots, starts, horizon, split, chosen, controlled)

    has_intervals = by_episode or protocol == "paper"
    arrays = {
        "frames": slots.frame_set(chunk, seed),
        "fit": placed.fit,
        "rolled_out": placed.rolled_out,
        "controlled": placed.controlled,
        "counts": draw_counts(count_rng, split.num_units, resamples if has_intervals else 0),
        "pooling": _pooling(pooling_rng, split, placed, resamples) if is_pooled else None,
        "unit_episode": renumbered(episode_of_unit),
        "episodes": np.unique(episode_of_unit),
        "key": shuffle_rng.integers(1 << 32, size=2, dtype=np.uint32),
    }
    return Plan(
        **jax.device_put(arrays),
        num_evaluated=num_evaluated,
        num_controlled=num_controlled,
        num_scored=placed.num_scored,
        num_training=split.num_training,
        num_usable_episodes=num_usable_episodes,
        steps=steps,
        horizon=horizon,
        protocol=protocol,
        controls=controls,
        curve=curve,
        probe=probe,
        chunk=chunk or USUAL_CHUNK,
        chunk_is_given=chunk is not None,
        precision=precision,
    )
