"""The formulas of docs/method.md, "Models that sample", and the rollouts that they read."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from opf_jax.kernel.controls import recorded_actions
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import Array, PyTree, constant, light, namespace, ratio, root
from opf_jax.kernel.numerics.chunks import fold, scan
from opf_jax.kernel.numerics.moments import CONSTANT_BELOW
from opf_jax.kernel.numerics.sums import Sums
from opf_jax.kernel.plan import Anchors
from opf_jax.kernel.readings import Reading, Rollout, Runner, while_alive
from opf_jax.kernel.targets import Targets, error_terms

SAMPLE_METRICS = ("crps_f", "coverage")
CENTRAL = 0.9
_TAIL = (1 - CENTRAL) / 2
_FEWEST_FOR_RANKS = 19  # The range of fewer samples holds less than the central 90%.


def fair_crps(gaps: Array) -> Array:
    """Return mean |x - y| - ½ mean |x - x′|, from the samples' `gaps` x - y [X, N, K].

    The second mean is over pairs of different samples, so that their number gives no bias.
    """
    xp, count = namespace(gaps), len(gaps)
    # A sample adds to its distances from all lower ones, and takes from those to all higher ones.
    net_pairs = (2 * np.arange(count, dtype=np.float32) + 1 - count)[:, None, None]
    distances = (net_pairs * xp.sort(gaps, axis=0)).sum(0)
    return xp.maximum(xp.abs(gaps).mean(0) - distances / (count * (count - 1)), 0)


def covered(gaps: Array, rounding: Array) -> Array:
    """Return how far each true value [N, K] lies in the central 90% of its samples, from 0 to 1.

    The samples' own quantiles would hold too little: 74% of the true values for X = 10. Gaps
    [X, N, K] within the `rounding` [K] are ties.
    """
    xp, count = namespace(gaps), len(gaps)
    if count < _FEWEST_FOR_RANKS:  # Student's interval for one more draw from a Gaussian
        from scipy.special import stdtrit  # It is slow to import.

        factor = float(stdtrit(count - 1, 1 - _TAIL)) * math.sqrt(1 + 1 / count)
        reach = factor * gaps.std(0, ddof=1) + rounding[None]
        return (xp.abs(gaps.mean(0)) <= reach).astype(np.float32)
    # The samples cut the line into X + 1 stretches, which are equally likely to hold one more.
    begin = (gaps < -rounding[None, None]).sum(0, dtype=np.float32) / (count + 1)
    end = ((gaps <= rounding[None, None]).sum(0, dtype=np.float32) + 1) / (count + 1)
    return (end.clip(_TAIL, 1 - _TAIL) - begin.clip(_TAIL, 1 - _TAIL)) / (end - begin)


class SampleSums(NamedTuple):
    """How well each functional was sampled, summed over the anchors of each unit [U, ...]."""

    anchors: Array
    crps: Array  # [K]
    covered: Array  # [K]


def sample_metrics(total: SampleSums, variance: Array, in_f: Array) -> Array:
    """Return `SAMPLE_METRICS` [R, 2] from each resample's totals and σ² [R, K].

    Both are means over the functionals that are `in_f` [K] and not constant.
    """
    xp = namespace(total, variance)
    counts = (in_f[None] > 0) & ~xp.isnan(variance)

    def mean_over_f(sums: Array) -> Array:
        size = total.anchors * counts.sum(-1, dtype=np.float32)
        return ratio(xp.where(counts, sums, 0).sum(-1), size)

    crps_f = mean_over_f(ratio(total.crps, root(variance)))
    return xp.column_stack([crps_f, mean_over_f(total.covered)])


@light
def _plus_share(total: PyTree, more: PyTree, share: Array) -> PyTree:
    return jax.tree.map(lambda old, new: old + share * new, total, more)


@light
def _sample_terms(samples: Array, true: Array, variance: Array) -> tuple[Array, SampleSums]:
    """Return the mean [N, K] of the `samples` [X, N, K], and what each anchor adds to the sums."""
    xp, gaps = namespace(samples, true), samples - true[None]
    rounding = CONSTANT_BELOW * xp.sqrt(constant(variance))
    terms = SampleSums(xp.ones_like(true[:, 0]), fair_crps(gaps), covered(constant(gaps), rounding))
    return samples.mean(0), terms


def sum_samples(
    runner: Runner, targets: Targets, episodes: Episodes, anchors: Anchors, count: int
) -> tuple[Sums, SampleSums]:
    """Roll out `count` times from each anchor. Sum the errors of the mean, and the samples' own."""

    def terms_of(chunk: Anchors) -> Sums:
        actions = recorded_actions(targets, episodes, chunk.start, targets.plan.horizon)
        xp, true = namespace(chunk), targets.at(chunk.end)

        def draw(mean_latent: Array, number: Array) -> tuple[Array, Array]:
            points = targets.functionals(runner.rollout(chunk.start, actions, draw=number).last)
            mean_latent = _plus_share(mean_latent, points.latent, np.float32(1 / count))
            return mean_latent, points.functionals

        nothing = xp.zeros(true.latent.shape, np.float32)
        latent, samples = scan(draw, nothing, xp.arange(count, dtype=np.int32))
        mean, terms = _sample_terms(samples, true.functionals, targets.spread.functionals.variance)
        predicted = true._replace(latent=latent, functionals=mean)
        errors = error_terms(predicted, true, targets.yardstick)
        return Sums((errors.by_unit, terms), errors.overall)

    (errors, terms), overall = targets.sum(terms_of, anchors)
    return Sums(errors, overall), terms


@dataclass(frozen=True)
class MeanRunner:
    """A runner whose rollouts are the means of `count` of another's, for the controls."""

    sampler: Runner
    count: int
    can_sample = False

    @property
    def chunk(self) -> int:
        return self.sampler.chunk

    @property
    def action_rows(self) -> int:
        return self.sampler.action_rows

    def latents(self, frame_ids: Array) -> Array:
        return self.sampler.latents(frame_ids)

    def read(self, frame_ids: Array) -> Reading:
        return self.sampler.read(frame_ids)

    def rollout(self, frame_ids: Array, actions: PyTree, **wanted: Any) -> Rollout:
        def draw(number: Array) -> Rollout:
            rollout = self.sampler.rollout(frame_ids, actions, draw=number, **wanted)
            if rollout.rewards is None:
                return rollout
            # Each sample ends in its own way, so its rewards are weighted before the mean.
            rewards = while_alive(rollout.rewards, rollout.terminal)
            return rollout._replace(rewards=rewards, terminal=None)

        return fold(
            read=draw,
            add=lambda total, rollout: _plus_share(total, rollout, np.float32(1 / self.count)),
            empty=lambda xp, like: jax.tree.map(lambda x: xp.zeros(x.shape, x.dtype), like),
            chunks=namespace(frame_ids).arange(self.count, dtype=np.int32),
        )
