"""Choose anchors on the host: all of them, their two halves, and samples of either half."""

from typing import NamedTuple

import numpy as np

from opf_jax.errors import InputError
from opf_jax.kernel.episodes import Episodes, FrameIndex

FIT_SAMPLING = 4  # One in so many of the fit half's anchors is rolled out for the intervals,
_FEWEST_PER_EPISODE = 8  # but at least so many of each episode's,
_MOST_PER_EPISODE = 50  # and at most so many.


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


def thinned_starts(rng: np.random.Generator, starts: FrameIndex, thinning: int) -> FrameIndex:
    """Keep one in `thinning` of each episode's anchors, in equal steps through a random one.

    So every episode keeps an anchor, and none of its times is favoured. From the same generator, a
    thinning keeps all that its multiples keep.
    """
    _, first, episode, count = np.unique(
        starts.episode, return_index=True, return_inverse=True, return_counts=True
    )
    chosen = first + rng.integers(count)
    is_kept = (np.arange(len(episode)) - chosen[episode]) % thinning == 0
    return FrameIndex(starts.episode[is_kept], starts.time[is_kept])


def renumbered(labels: np.ndarray) -> np.ndarray:
    """Replace any labels by 0, 1, 2, … in their sorted order."""
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)


class Split(NamedTuple):
    """The two halves, as numbers of anchors.

    Attributes:
        fit: These come in the order of their units' permutation.
        num_training: The first so many of them train a probe's candidates.
        evaluated: These come in ascending order.
        unit: Every anchor's unit. Those of the evaluation half are numbered first.
    """

    fit: np.ndarray
    num_training: int
    evaluated: np.ndarray
    unit: np.ndarray

    @property
    def num_units(self) -> int:
        """Count the evaluation half's units."""
        return int(self.unit[self.evaluated].max()) + 1


def split_units(unit: np.ndarray, seed: int) -> Split:
    """Halve the units as `p[:n//2]` and `p[n//2:]` do, for a seeded permutation p."""
    num_units = unit.max() + 1
    num_fit_units = num_units // 2
    place = np.argsort(np.random.default_rng(seed).permutation(num_units))[unit]
    order = np.argsort(place, kind="stable")
    is_fit = place < num_fit_units
    return Split(
        fit=order[: is_fit.sum()],
        num_training=int((place < num_fit_units * 4 // 5).sum()),
        evaluated=np.sort(order[is_fit.sum() :]),
        unit=renumbered(np.where(is_fit, num_units + place, unit)),
    )


class Weighted(NamedTuple):
    """Some numbers of anchors, each of which stands for `weight` anchors."""

    numbers: np.ndarray
    weight: np.ndarray


def unweighted(numbers: np.ndarray) -> Weighted:
    return Weighted(numbers, np.ones(len(numbers), np.float32))


def joined(first: Weighted, second: Weighted) -> Weighted:
    weight = np.concatenate([first.weight, second.weight], dtype=np.float32)
    return Weighted(np.concatenate([first.numbers, second.numbers]), weight)


def sample_of_fit_half(split: Split) -> Weighted:
    """Take evenly spaced anchors of each fit episode, weighted up to all of its anchors."""
    _, first, count = np.unique(split.unit[split.fit], return_index=True, return_counts=True)
    wanted = np.ceil(count / FIT_SAMPLING).clip(_FEWEST_PER_EPISODE, _MOST_PER_EPISODE)
    taken = np.minimum(count, wanted).astype(int)
    owner = np.repeat(np.arange(len(count)), taken)
    rank = np.arange(len(owner)) - (np.cumsum(taken) - taken)[owner]
    spacing = (count / taken)[owner]
    return Weighted(split.fit[first[owner] + ((rank + 0.5) * spacing).astype(int)], spacing)


def _one_from_each_stretch(rng: np.random.Generator, count: int, most: int) -> np.ndarray:
    """Sample the numbers below `count`. Equal steps could fall in time with a periodic gait."""
    edges = np.linspace(0, count, min(count, most) + 1).astype(int)
    return rng.integers(edges[:-1], edges[1:])


def control_subset(
    rng: np.random.Generator, weight: np.ndarray, num_evaluated: int, size: int
) -> Weighted:
    """Choose `size` of the first `num_evaluated` anchors, and a smaller sample of the others.

    The anchors have a `weight` [N]. The two halves keep their shares of it.
    """
    if num_evaluated <= size:
        return Weighted(np.arange(len(weight)), weight)
    evaluated = unweighted(_one_from_each_stretch(rng, num_evaluated, size))
    fit_weight = weight[num_evaluated:]
    if not len(fit_weight):
        return evaluated
    fit = _one_from_each_stretch(rng, len(fit_weight), max(2, size // FIT_SAMPLING))
    scale = fit_weight.sum() / fit_weight[fit].sum() * size / num_evaluated
    return joined(evaluated, Weighted(num_evaluated + fit, fit_weight[fit] * scale))


def one_cycle(rng: np.random.Generator, count: int) -> np.ndarray:
    """Pair each anchor with another, by following one random cycle through them all."""
    cycle = rng.permutation(count)
    return np.roll(cycle, 1)[np.argsort(cycle)]
