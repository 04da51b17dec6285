"""A model's states at some frames of a buffer. Memory begins anew with each episode."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.numerics.arrays import PyTree, take, zeros_like_shapes
from opf_jax.kernel.numerics.chunks import map_chunks
from opf_jax.models.frames import inputs_of
from opf_jax.models.in_loop.timeline import Buffer, Timeline
from opf_jax.models.jax_calls import JaxNetworks, Rows, where_leading
from opf_jax.models.memory import Encoder, encode_grid, zero_states


def _written(timeline: Timeline) -> FrameIndex:
    """Index every frame, with a real one in place of each unwritten one, which may hold NaN."""
    stand_in = divmod(timeline.is_real.argmax(), timeline.is_real.shape[1])
    pairs = zip(timeline.grid, stand_in, strict=True)
    return FrameIndex(*(jnp.where(timeline.is_real, index, other) for index, other in pairs))


def _followed(networks: JaxNetworks, encode: Encoder, buffer: Buffer, timeline: Timeline) -> PyTree:
    """Run `initial` and `update` along the buffer, and return the states [time, environment]."""
    frames = jax.tree.map(jnp.transpose, _written(timeline))
    is_first = (timeline.grid.time == timeline.first).T
    leading_in = FrameIndex(frames.episode, jnp.where(is_first, frames.time, frames.time - 1))
    rows = Rows(
        frame=frames,
        embedding=encode_grid(encode, frames),
        action=timeline.steps(buffer.action, leading_in),
        is_first=is_first,
    )
    return networks.follow(zero_states(networks, rows), rows)[1]


def _observed(
    networks: JaxNetworks,
    encode: Encoder,
    buffer: Buffer,
    timeline: Timeline,
    wanted: FrameIndex,
) -> PyTree:
    """Run `observe` on the next wanted episode of every environment, until none is left.

    The number of rounds depends on the data, so gradients cannot pass through this.
    """
    embeddings = jax.lax.stop_gradient(encode_grid(encode, _written(timeline)))
    environments, num_frames = timeline.first.shape
    offsets = np.arange(num_frames)
    first = timeline.first[wanted]
    fixed = networks.without_gradients()

    def observe_next(progress: tuple[jax.Array, PyTree]) -> tuple[jax.Array, PyTree]:
        is_pending, states = progress
        pending_first = jnp.where(is_pending, first, num_frames - 1)
        begin = jnp.full(environments, num_frames - 1).at[wanted.episode].min(pending_first)
        start = FrameIndex(jnp.arange(environments), begin)
        frames = timeline.within_episode(start, offsets)
        steps = timeline.within_episode(start, offsets[:-1], steps=True)
        actions = jax.lax.stop_gradient(timeline.steps(buffer.action, steps))
        numbers = start.episode * num_frames + begin
        observed = fixed.observe(take(embeddings, frames), actions, numbers)
        is_found = is_pending & (first == begin[wanted.episode])
        found = take(observed, (wanted.episode, wanted.time - first))
        if states is not None:
            found = where_leading(is_found, found, states)
        return is_pending & ~is_found, found

    everything = jnp.ones(len(first), bool)
    _, shapes = jax.eval_shape(observe_next, (everything, None))
    nothing_yet = (everything, zeros_like_shapes(shapes))
    _, states = jax.lax.while_loop(lambda progress: progress[0].any(), observe_next, nothing_yet)
    return states


def states_at(
    networks: JaxNetworks, buffer: Buffer, timeline: Timeline, wanted: FrameIndex, chunk: int
) -> PyTree:
    """Return the model's states [L] at the `wanted` frames [L]."""
    model = networks.model
    inputs = inputs_of(model, Episodes(buffer.obs, buffer.action, pixels=buffer.pixels))

    def encode_chunk(frames: FrameIndex) -> PyTree:
        seen = frames
        if model.frame_stack > 1:
            seen = timeline.within_episode(frames, np.arange(1 - model.frame_stack, 1))
        return networks.encode(timeline.frames(inputs, seen), frames)

    encode = partial(map_chunks, encode_chunk, limit=chunk)
    if model.update is not None:
        return take(_followed(networks, encode, buffer, timeline), (wanted.time, wanted.episode))
    if model.observe is not None:
        return _observed(networks, encode, buffer, timeline, wanted)
    return encode(wanted)
