"""Measure how far the observations jump around the marked resets, which shows misplaced flags."""

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.numerics.arrays import PyTree, as_matrix, concatenate, constant
from opf_jax.kernel.numerics.moments import Moments
from opf_jax.kernel.scores import Jumps
from opf_jax.models.in_loop.anchors import spread_sample
from opf_jax.models.in_loop.timeline import Timeline

_SAMPLE = 64


def jumps_of(observations: PyTree, timeline: Timeline) -> Jumps:
    """Return the sizes of some steps within episodes, and of those at and beside some resets."""
    time, (_, num_frames) = timeline.grid.time, timeline.leads_on.shape
    is_inner = (time > 0) & (time < num_frames - 2)
    for shift in (1, 0, -1, -2):
        is_inner &= jnp.roll(timeline.is_real, shift, axis=1)

    def sample(is_candidate: jax.Array) -> tuple[FrameIndex, jax.Array]:
        rng = np.random.default_rng(0)
        positions, count = spread_sample((is_candidate & is_inner).ravel(), _SAMPLE, rng)
        return FrameIndex(*divmod(positions, num_frames)), count

    (usual, num_usual), (reset, num_resets) = sample(timeline.leads_on), sample(~timeline.leads_on)
    starts = concatenate([usual, reset.later(-1), reset, reset.later(1)])
    first, second = (
        constant(as_matrix(timeline.frames(observations, frames)))
        for frames in (starts, starts.later(1))
    )
    spread = Moments(first[:_SAMPLE].mean(0), first[:_SAMPLE].var(0))
    sizes = ((second - first) ** 2 * spread.inverse_variance[None]).mean(1)
    sizes = jnp.where(jnp.isfinite(sizes), sizes, 0).reshape(4, _SAMPLE)
    return Jumps(sizes[0], sizes[1:], num_usual, num_resets)
