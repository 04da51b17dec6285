"""Sample the steps of a buffer that show whether its resets are marked in the right rows."""

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.numerics.arrays import PyTree, as_matrix, constant
from opf_jax.kernel.resets import SAMPLE, measure_jumps
from opf_jax.kernel.scores import Jumps
from opf_jax.models.in_loop.anchors import spread_sample
from opf_jax.models.in_loop.timeline import Timeline


def jumps_of(observations: PyTree, timeline: Timeline) -> Jumps:
    """Return the sizes of some steps within episodes, and of those at and beside some resets."""
    time, (_, num_frames) = timeline.grid.time, timeline.leads_on.shape
    is_inner = (time > 0) & (time < num_frames - 2)
    for shift in (1, 0, -1, -2):
        is_inner &= jnp.roll(timeline.is_real, shift, axis=1)

    def sample(is_candidate: jax.Array) -> tuple[FrameIndex, jax.Array]:
        rng = np.random.default_rng(0)
        positions, count = spread_sample((is_candidate & is_inner).ravel(), SAMPLE, rng)
        return FrameIndex(*divmod(positions, num_frames)), count

    def read(index: FrameIndex, offsets: np.ndarray) -> jax.Array:
        frames = FrameIndex(*map(jnp.ravel, jnp.broadcast_arrays(*index.spans(offsets))))
        rows = constant(as_matrix(timeline.frames(observations, frames)))
        return rows.reshape(SAMPLE, len(offsets), -1)

    (usual, num_usual), (reset, num_resets) = sample(timeline.leads_on), sample(~timeline.leads_on)
    pairs, around = read(usual, np.arange(2)), read(reset, np.arange(-1, 3))
    return measure_jumps(pairs, around, num_usual, num_resets)
