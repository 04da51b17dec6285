"""The plan: all that an evaluation needs which depends on neither the model nor its parameters."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, get_args

import jax
import numpy as np

from opf_jax.errors import InputError, check_choice
from opf_jax.kernel.choices import Precision, ProbeKind, Protocol
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet, Slots
from opf_jax.kernel.numerics.chunks import take
from opf_jax.kernel.statistics.bootstrap import draw_counts

Array = Any  # It is a NumPy array while a plan is made, and a JAX array afterwards.
MIN_EPISODES = 4
MIN_ANCHORS = 4
_STATIC = {"static": True}


class Anchors(NamedTuple):
    """The evaluation anchors. Frames are given as slots, which are positions in `Plan.frames`."""

    start: Array  # [N]
    end: Array  # [N], the frame that lies one horizon later
    unit: Array  # [N], the unit of resampling


class ControlAnchors(NamedTuple):
    """The evaluation anchors on which the controls run the model again: all or some of them."""

    start: Array  # [N]
    path: Array  # [N, H], the frames that lie 1 … H rows later
    donor: Array  # [N], the start of another anchor, whose actions are the shuffled ones
    unit: Array  # [N]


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
    evaluated: Anchors
    controlled: ControlAnchors | None
    counts: jax.Array  # [R, U], how often each resample draws each unit
    unit_episode: jax.Array  # [U], the position of each unit's episode in `episodes`
    episodes: jax.Array  # [G], the episodes that have evaluation anchors
    key: jax.Array
    filled: Filled | None = None
    # The first so many slots need their functionals.
    num_scored: int = field(metadata=_STATIC)
    # The first so many fit anchors train a probe's candidates.
    num_training: int = field(metadata=_STATIC)
    num_usable_episodes: int = field(metadata=_STATIC)
    steps: int = field(metadata=_STATIC)
    horizon: int = field(metadata=_STATIC)
    protocol: Protocol = field(metadata=_STATIC)
    controls: bool = field(metadata=_STATIC)
    probe: ProbeKind | None = field(metadata=_STATIC)
    chunk: int = field(metadata=_STATIC)
    precision: Precision = field(metadata=_STATIC)

    @property
    def length(self) -> jax.Array:
        """Give the steps [E] in each of the episodes that the plan was made for."""
        return self.frames.steps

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


def anchor_starts(episodes: Episodes, horizon: int, stride: int = 1) -> FrameIndex:
    """List the first frame of every anchor, episode by episode."""
    if horizon < 1 or stride < 1:
        raise InputError(f"horizon and stride must be at least 1, not {horizon} and {stride}.")
    lengths = episodes.lengths()
    longest = lengths.max(initial=0)
    if longest < horizon:
        raise InputError(
            f"The episodes are shorter than the horizon: the longest has {longest} steps and the "
            f"horizon is {horizon}. Lower the horizon or use longer episodes."
        )
    times = np.array(range(0, longest, stride))
    episode, index = np.nonzero(times[None] + horizon <= lengths[:, None])
    return FrameIndex(episode, times[index])


class _Split(NamedTuple):
    fit: np.ndarray  # These are numbers of anchors, in the order of their units' permutation.
    num_training: int
    evaluated: np.ndarray  # These are numbers of anchors, in ascending order.


def _split(unit: np.ndarray, seed: int) -> _Split:
    """Halve the units as `p[:n//2]` and `p[n//2:]` do, for a seeded permutation p."""
    num_units = unit.max() + 1
    num_fit_units = num_units // 2
    place = np.argsort(np.random.default_rng(seed).permutation(num_units))[unit]
    order = np.argsort(place, kind="stable")
    num_fit = (place < num_fit_units).sum()
    return _Split(
        fit=order[:num_fit],
        num_training=int((place < num_fit_units * 4 // 5).sum()),
        evaluated=np.sort(order[num_fit:]),
    )


def _renumbered(labels: np.ndarray) -> np.ndarray:
    """Replace any labels by 0, 1, 2, … in their sorted order."""
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)


def _donors(rng: np.random.Generator, count: int) -> np.ndarray:
    """Pair each anchor with another one, by following one random cycle through them all."""
    cycle = rng.permutation(count)
    return np.roll(cycle, 1)[np.argsort(cycle)]


def make_plan(
    episodes: Episodes,
    *,
    horizon: int = 5,
    stride: int = 1,
    protocol: Protocol = "episode",
    seed: int = 0,
    resamples: int = 1000,
    controls: bool = True,
    probe: ProbeKind | None = None,
    chunk: int = 512,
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
        probe: "ridge" or "mlp" adds the metrics on shared observables.
        chunk: The most anchors or frames that go through a network at once.
        precision: Accelerators multiply in the networks in "float32", "tf32" or "bfloat16".
        groups: A label [E] for each episode, if several are pieces of one real episode.
    """
    check_choice("protocol", protocol, get_args(Protocol))
    check_choice("probe", probe, (None, *get_args(ProbeKind)))
    check_choice("precision", precision, get_args(Precision))
    if chunk < 1 or seed < 0:
        raise InputError(f"chunk must be positive and seed not negative; got {chunk} and {seed}.")
    count, steps = episodes.shape
    starts = anchor_starts(episodes, horizon, stride)
    if len(starts.time) < MIN_ANCHORS:
        raise InputError(
            f"The episodes give {len(starts.time)} anchors, and a split needs at least "
            f"{MIN_ANCHORS}. Lower the horizon or the stride, or use more episodes."
        )

    real_episode = _renumbered(np.arange(count) if groups is None else groups)[starts.episode]
    num_usable_episodes = len(np.unique(real_episode))
    by_episode = protocol == "episode" and num_usable_episodes >= MIN_EPISODES
    unit = _renumbered(real_episode) if by_episode else np.arange(len(starts.time))
    split = _split(unit, seed)
    evaluated_unit = _renumbered(unit[split.evaluated])
    _, first_of_unit = np.unique(evaluated_unit, return_index=True)
    episode_of_unit = real_episode[split.evaluated][first_of_unit]
    count_rng, shuffle_rng = np.random.default_rng(seed).spawn(2)
    donor = _donors(shuffle_rng, len(split.evaluated))

    # The frames whose functionals are needed are numbered first.
    slots = Slots(episodes)
    evaluated_starts = take(starts, split.evaluated)
    controlled = None
    if controls:
        whole_path = slots.add(evaluated_starts.spans(np.arange(horizon + 1)))
        start, path = whole_path[:, 0], whole_path[:, 1:]
        controlled = ControlAnchors(start, path, donor=start[donor], unit=evaluated_unit)
    end = slots.add(evaluated_starts.later(horizon))
    num_scored = slots.size
    start = slots.add(evaluated_starts)
    fit = slots.add(take(starts, split.fit).later(horizon))

    has_intervals = by_episode or protocol == "paper"
    arrays = {
        "frames": slots.frame_set(chunk, seed),
        "fit": fit,
        "evaluated": Anchors(start, end, evaluated_unit),
        "controlled": controlled,
        "counts": draw_counts(count_rng, len(first_of_unit), resamples if has_intervals else 0),
        "unit_episode": _renumbered(episode_of_unit),
        "episodes": np.unique(episode_of_unit),
        "key": shuffle_rng.integers(1 << 32, size=2, dtype=np.uint32),
    }
    return Plan(
        **jax.device_put(arrays),
        num_scored=num_scored,
        num_training=split.num_training,
        num_usable_episodes=num_usable_episodes,
        steps=steps,
        horizon=horizon,
        protocol=protocol,
        controls=controls,
        probe=probe,
        chunk=chunk,
        precision=precision,
    )
