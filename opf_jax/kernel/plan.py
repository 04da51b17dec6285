"""The plan: all that an evaluation needs which depends on neither the model nor its parameters."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, get_args

import jax
import numpy as np

from opf_jax.errors import InputError, check_choice
from opf_jax.kernel.anchors import (
    Split,
    Weighted,
    anchor_starts,
    control_subset,
    joined,
    one_cycle,
    renumbered,
    sample_of_fit_half,
    split_units,
    thinned_starts,
    unweighted,
)
from opf_jax.kernel.choices import (
    CONTROL_ANCHORS,
    SAMPLED_ANCHORS,
    AnchorCount,
    Precision,
    ProbeKind,
    Protocol,
    check_control_anchors,
    check_samples,
    count_controlled,
)
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameIds, FrameSet
from opf_jax.kernel.numerics.arrays import Array, take
from opf_jax.kernel.scores import Design, ValidCounts
from opf_jax.kernel.statistics.bootstrap import ALL_EPISODES_RESAMPLES, REFITS, draw_counts

MIN_EPISODES = 4
MIN_ANCHORS = 4
_STATIC = {"static": True}


class Anchors(NamedTuple):
    """The anchors that are rolled out.

    The evaluation half comes first, and it alone gives the scores. A sample of the fit half may
    follow, which serves the intervals.
    """

    start: Array  # [N], a frame id
    end: Array  # [N], the frame that lies one horizon later
    unit: Array  # [N], the unit of resampling
    weight: Array  # [N], the number of anchors that each stands for, or 0 for padding
    is_evaluated: Array  # [N]


class ControlAnchors(NamedTuple):
    """All or some of the `Anchors`, in their order, on which the controls run the model again."""

    start: Array  # [N]
    end: Array  # [N]
    unit: Array  # [N]
    weight: Array  # [N]
    is_evaluated: Array  # [N]
    path: Array  # [N, H], the frames that lie 1 … H rows after the start
    shuffled_from: Array  # [N], the start of another anchor, whose actions are the shuffled ones


class AllEpisodes(NamedTuple):
    """What the "episode" intervals need of both halves. The fit half's units are numbered last."""

    end: Array  # [N], the end of every anchor
    unit: Array  # [N], one past the last for padding
    counts: Array  # [R′, all units], how often each resample of all episodes draws each unit
    refit_counts: Array  # [refits, fit units], the same for resamples of the fit half


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The anchors, the split and the resamples, from `make_plan`.

    It is a pytree, so pass it into `jit`. Its fields are the kernel's own business.
    """

    frames: FrameSet
    fit: Array  # [N], the frame ids at which the fit anchors end
    rolled_out: Anchors
    control_anchors: ControlAnchors | None
    all_episodes: AllEpisodes | None
    counts: Array  # [R, U], how often each resample draws each unit
    unit_episode: Array  # [U], the position of each unit's episode in `episodes`
    episodes: Array  # [G], the episodes that have evaluation anchors
    key: Array
    num_valid: ValidCounts | None = None
    sampled: Anchors | None = None  # those of `rolled_out` that a model samples from
    # The first so many of `rolled_out`, `control_anchors` and `sampled` are evaluated.
    num_evaluated: int = field(metadata=_STATIC)
    num_controlled: int = field(metadata=_STATIC)
    num_sampled: int = field(metadata=_STATIC)
    # The first so many frames need their functionals.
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
    samples: int | None = field(metadata=_STATIC)
    chunk: int | None = field(metadata=_STATIC)
    precision: Precision = field(metadata=_STATIC)

    @property
    def evaluated(self) -> Anchors:
        return take(self.rolled_out, slice(self.num_evaluated))

    @property
    def controls_cover_the_score(self) -> bool:
        """Whether the controls roll out every anchor, so that nothing else has to."""
        return self.control_anchors is not None and self.num_controlled == self.num_evaluated

    @property
    def num_units(self) -> int:
        """The units of the evaluation half."""
        return len(self.unit_episode)

    @property
    def num_all_units(self) -> int:
        """The units that have anchors in `rolled_out`."""
        return self.num_units if self.all_episodes is None else self.all_episodes.counts.shape[1]

    @property
    def design(self) -> Design:
        return Design(
            protocol=self.protocol,
            horizon=self.horizon,
            probe=self.probe,
            fit_anchors=len(self.fit),
            evaluated_anchors=self.num_evaluated,
            control_anchors=0 if self.control_anchors is None else self.num_controlled,
            usable_episodes=self.num_usable_episodes,
            num_units=self.num_units,
        )


jax.tree_util.register_dataclass(
    Plan,
    data_fields=[entry.name for entry in fields(Plan) if not entry.metadata],
    meta_fields=[entry.name for entry in fields(Plan) if entry.metadata],
)


def _all_episodes(
    rng: np.random.Generator, split: Split, ends: np.ndarray, resamples: int
) -> AllEpisodes:
    num_units = int(split.unit.max()) + 1
    return AllEpisodes(
        end=ends,
        unit=split.unit[np.concatenate([split.evaluated, split.fit])],
        counts=draw_counts(rng, num_units, min(resamples, ALL_EPISODES_RESAMPLES)),
        refit_counts=draw_counts(rng, num_units - split.num_units, REFITS),
    )


def _number_frames(
    ids: FrameIds, starts: FrameIndex, horizon: int, subset: Weighted | None, curve: bool
) -> int:
    """Number the frames whose functionals are needed, ahead of all others, and count them."""
    ids.add(starts.later(horizon))
    if subset is not None:
        ids.add(starts)  # Persistence reads them.
        if curve:
            ids.add(take(starts, subset.numbers).spans(np.arange(1, horizon + 1)))
    return ids.size


def host_plan(
    episodes: Episodes,
    *,
    horizon: int,
    stride: int,
    protocol: Protocol,
    seed: int,
    resamples: int,
    controls: bool,
    control_anchors: AnchorCount,
    curve: bool,
    probe: ProbeKind | None,
    chunk: int | None,
    precision: Precision,
    groups: Any = None,
    samples: int | None = None,
    thinning: int = 1,
) -> Plan:
    """Return the plan that `make_plan` describes, with NumPy arrays.

    A round of screening takes one in `thinning` of the anchors, of the same episodes in each half.
    """
    check_choice("protocol", protocol, get_args(Protocol))
    check_choice("probe", probe, (None, *get_args(ProbeKind)))
    check_choice("precision", precision, get_args(Precision))
    check_control_anchors(control_anchors)
    check_samples(samples)
    if (chunk is not None and chunk < 1) or seed < 0:
        raise InputError(f"chunk must be positive and seed not negative; got {chunk} and {seed}.")
    count, steps = episodes.shape
    rngs = np.random.default_rng(seed).spawn(6)
    count_rng, shuffle_rng, subset_rng, all_episodes_rng, thinning_rng, sampling_rng = rngs
    starts = thinned_starts(thinning_rng, anchor_starts(episodes, horizon, stride), thinning)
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

    chosen = unweighted(split.evaluated)
    uses_all_episodes = by_episode and resamples > 1
    if uses_all_episodes:
        chosen = joined(chosen, sample_of_fit_half(split))
    partner = np.r_[
        one_cycle(shuffle_rng, num_evaluated),
        num_evaluated + one_cycle(all_episodes_rng, len(chosen.numbers) - num_evaluated),
    ]
    num_controlled = count_controlled(control_anchors, num_evaluated)
    subset = control_subset(subset_rng, chosen.weight, num_evaluated, num_controlled)

    ids, first = FrameIds(episodes), take(starts, chosen.numbers)
    num_scored = _number_frames(ids, first, horizon, subset if controls else None, curve)
    rolled_out = Anchors(
        start=ids.add(first),
        end=ids.add(first.later(horizon)),
        unit=split.unit[chosen.numbers],
        weight=chosen.weight,
        is_evaluated=np.arange(len(chosen.numbers)) < num_evaluated,
    )
    of_controls = None
    if controls:
        of_controls = ControlAnchors(
            **take(rolled_out, subset.numbers)._replace(weight=subset.weight)._asdict(),
            path=ids.add(take(first, subset.numbers).spans(np.arange(1, horizon + 1))),
            shuffled_from=rolled_out.start[partner[subset.numbers]],
        )
    sampled, num_sampled = None, 0
    if samples:
        num_sampled = min(num_evaluated, max(SAMPLED_ANCHORS, num_controlled))
        numbers, weight = control_subset(sampling_rng, chosen.weight, num_evaluated, num_sampled)
        sampled = take(rolled_out, numbers)._replace(weight=weight)
    fit = ids.add(take(starts, split.fit).later(horizon))
    all_episodes = None
    if uses_all_episodes:
        ends = np.concatenate([rolled_out.end[:num_evaluated], fit])
        all_episodes = _all_episodes(all_episodes_rng, split, ends, resamples)

    has_intervals = by_episode or protocol == "paper"
    return Plan(
        frames=ids.frame_set(seed),
        fit=fit,
        rolled_out=rolled_out,
        control_anchors=of_controls,
        sampled=sampled,
        all_episodes=all_episodes,
        counts=draw_counts(count_rng, split.num_units, resamples if has_intervals else 0),
        unit_episode=renumbered(episode_of_unit),
        episodes=np.unique(episode_of_unit),
        key=shuffle_rng.integers(1 << 32, size=2, dtype=np.uint32),
        num_evaluated=num_evaluated,
        num_controlled=num_controlled,
        num_sampled=num_sampled,
        num_scored=num_scored,
        num_training=split.num_training,
        num_usable_episodes=num_usable_episodes,
        steps=steps,
        horizon=horizon,
        protocol=protocol,
        controls=controls,
        curve=curve,
        probe=probe,
        samples=int(samples) if samples else None,
        chunk=chunk,
        precision=precision,
    )


def paired_with(thinned: Plan, full: Plan) -> Plan:
    """Return a thinned plan with the full one's resamples of all episodes.

    Their draws depend on the number of anchors, unlike those of the evaluation half.
    """
    assert thinned.all_episodes is not None
    assert full.all_episodes is not None
    resampled = full.all_episodes._replace(
        end=thinned.all_episodes.end, unit=thinned.all_episodes.unit
    )
    return replace(thinned, all_episodes=resampled)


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
    samples: int | None = None,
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
        samples: A model whose `step` takes a key is rolled out so many times, from 2,000 evaluated
            anchors or from the control anchors' number if that is more. This adds "crps_f" and
            "coverage", and the other errors score the samples' mean. Other models ignore it.
    """
    return jax.device_put(host_plan(**locals()))
