"""From episodes to the states that a PyTorch model has at their frames. All of them are held."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
import torch

from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.numerics.arrays import PyTree, concatenate, take
from opf_jax.kernel.numerics.chunks import Batched
from opf_jax.models.frames import encoder_batch, frame_inputs, inputs_of
from opf_jax.models.memory import FRAMES_PER_EPISODE, length_buckets
from opf_jax.models.torch_calls import TorchCalls

Encoder = Callable[[FrameIndex], PyTree]


def _joined(batches: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: torch.cat(leaves), *batches)


def _batches(count: int, size: int) -> list[np.ndarray]:
    return np.array_split(np.arange(count), -(-count // size))


def _encode(calls: TorchCalls, episodes: Episodes, chunk: int, frames: FrameIndex) -> PyTree:
    count, embeddings = len(frames.time), None
    for numbers in _batches(count, encoder_batch(inputs_of(calls.model, episodes), chunk)):
        batch = calls.encode(frame_inputs(calls.model, episodes, take(frames, numbers)))
        if embeddings is None:
            embeddings = jax.tree.map(lambda leaf: leaf.new_empty(count, *leaf.shape[1:]), batch)
        for table, leaf in zip(jax.tree.leaves(embeddings), jax.tree.leaves(batch), strict=True):
            table[numbers[0] : numbers[-1] + 1] = leaf
    return embeddings


def _followed(
    calls: TorchCalls, encode: Encoder, episodes: Episodes, lengths: np.ndarray
) -> tuple[PyTree, FrameIndex]:
    """Run all episodes at once, longest first, so that the batch shrinks as they end."""
    longest_first = np.argsort(-lengths, kind="stable")
    time, rank = np.nonzero(np.arange(lengths.max() + 1)[:, None] <= lengths[longest_first])
    frames = FrameIndex(longest_first[rank], time)
    embeddings = encode(frames)
    actions = take(episodes.action, FrameIndex(frames.episode, (time - 1).clip(0)))
    done, *later_sizes = np.bincount(time).tolist()
    states = [calls.initial(take(embeddings, slice(done)))]
    for size in later_sizes:
        now = slice(done, done + size)
        running = take(states[-1], slice(size))
        states.append(calls.update(running, take(actions, now), take(embeddings, now)))
        done += size
    return _joined(states), frames


def _observed(
    calls: TorchCalls, encode: Encoder, episodes: Episodes, lengths: np.ndarray, chunk: int
) -> tuple[PyTree, FrameIndex]:
    """Run `observe` on each bucket of episodes, without the padding that they share."""

    def observe(numbers: np.ndarray, steps: int) -> tuple[PyTree, FrameIndex]:
        grid = np.meshgrid(numbers, np.arange(steps + 1), indexing="ij")
        frames = FrameIndex(*(axis.ravel() for axis in grid))
        embeddings = jax.tree.map(lambda leaf: leaf.unflatten(0, grid[0].shape), encode(frames))
        states = calls.observe(embeddings, take(episodes.action, (numbers, slice(steps))))
        return jax.tree.map(lambda leaf: leaf.flatten(0, 1), states), frames

    limit = max(1, chunk // FRAMES_PER_EPISODE)
    pieces = [
        observe(numbers[batch], steps)
        for numbers, steps in length_buckets(lengths)
        for batch in _batches(len(numbers), limit)
    ]
    states, frames = zip(*pieces, strict=True)
    return _joined(states), concatenate(list(frames))


def torch_states(calls: TorchCalls, episodes: Episodes, frames: FrameSet, chunk: int) -> Batched:
    """Return a map from frame ids to a Torch model's states there."""
    encode = partial(_encode, calls, episodes, chunk)
    if calls.model.update is not None:
        states, at = _followed(calls, encode, episodes, frames.lengths)
    elif calls.model.observe is not None:
        states, at = _observed(calls, encode, episodes, frames.lengths, chunk)
    else:
        states, at = encode(frames.places), frames.places
    count, steps = episodes.shape
    row = np.zeros((count, steps + 1), int)
    row[at] = np.arange(len(at.time))
    return lambda frame_ids: take(states, row[frames.at(frame_ids)])
