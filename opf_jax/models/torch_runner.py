"""From episodes to the states that a PyTorch model has at their frames."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import jax
import numpy as np
import torch

from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.numerics.arrays import PyTree, concatenate, merge_leading_axes, take
from opf_jax.kernel.numerics.chunks import Batched, count_items
from opf_jax.models.frames import encoder_batch, frame_inputs, inputs_of, num_bytes
from opf_jax.models.memory import FRAMES_PER_EPISODE, length_buckets
from opf_jax.models.tables import FileTable, needs_a_file
from opf_jax.models.torch_calls import TorchCalls

Encoder = Callable[[FrameIndex], Batched]  # from frames to the look-up of their embeddings


def _batches(count: int, size: int) -> list[np.ndarray]:
    return np.array_split(np.arange(count), -(-count // size))


def _as_bytes(tensor: torch.Tensor) -> np.ndarray:
    """Return the bytes [N, ...] of each row, since NumPy lacks some of Torch's types."""
    return tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().reshape(len(tensor), -1)


def _from_bytes(rows: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    tensor = torch.from_numpy(rows).view(-1).view(like.dtype)
    return tensor.reshape(len(rows), *like.shape[1:]).to(like.device)


def _table_of(batches: Iterator[PyTree], size: int) -> Batched:
    """Store successive batches of `size` rows in all, and return a look-up by the rows' numbers."""
    first = next(batches)
    leaves, done = jax.tree.leaves(first), 0
    on_gpu = [leaf.device for leaf in leaves if leaf.is_cuda]
    device_bytes = torch.cuda.get_device_properties(on_gpu[0]).total_memory if on_gpu else 0
    if needs_a_file(num_bytes(first) // count_items(first) * size, device_bytes):
        file = FileTable(jax.tree.map(_as_bytes, first), size)
        for batch in chain([first], batches):
            file.write(done + np.arange(count_items(batch)), jax.tree.map(_as_bytes, batch))
            done += count_items(batch)
        return lambda numbers: jax.tree.map(_from_bytes, file.read(numbers), first)

    table = jax.tree.map(lambda leaf: leaf.new_empty(size, *leaf.shape[1:]), first)
    for batch in chain([first], batches):
        for column, leaf in zip(jax.tree.leaves(table), jax.tree.leaves(batch), strict=True):
            column[done : done + len(leaf)] = leaf
        done += count_items(batch)
    return partial(take, table)


def _encode(calls: TorchCalls, episodes: Episodes, chunk: int, frames: FrameIndex) -> Batched:
    count = len(frames.time)
    embeddings = (
        calls.encode(frame_inputs(calls.model, episodes, take(frames, numbers)))
        for numbers in _batches(count, encoder_batch(inputs_of(calls.model, episodes), chunk))
    )
    return _table_of(embeddings, count)


def _followed(
    calls: TorchCalls, encode: Encoder, episodes: Episodes, lengths: np.ndarray
) -> tuple[Batched, FrameIndex]:
    """Run all episodes at once, longest first, so that the batch shrinks as they end."""
    longest_first = np.argsort(-lengths, kind="stable")
    time, rank = np.nonzero(np.arange(lengths.max() + 1)[:, None] <= lengths[longest_first])
    frames = FrameIndex(longest_first[rank], time)
    embeddings = encode(frames)
    actions = take(episodes.action, FrameIndex(frames.episode, (time - 1).clip(0)))

    def follow() -> Iterator[PyTree]:
        first, *later = np.split(np.arange(len(time)), np.cumsum(np.bincount(time))[:-1])
        states = calls.initial(embeddings(first))
        yield states
        for now in later:
            running = take(states, slice(len(now)))
            states = calls.update(running, take(actions, now), embeddings(now))
            yield states

    return _table_of(follow(), len(time)), frames


def _observed(
    calls: TorchCalls, encode: Encoder, episodes: Episodes, lengths: np.ndarray, chunk: int
) -> tuple[Batched, FrameIndex]:
    """Run `observe` on each bucket of episodes, without the padding that they share."""

    def observe(grid: FrameIndex) -> PyTree:
        flat = encode(merge_leading_axes(grid))(np.arange(grid.time.size))
        embeddings = jax.tree.map(lambda leaf: leaf.unflatten(0, grid.time.shape), flat)
        actions = take(episodes.action, (grid.episode[:, 0], slice(grid.time.max())))
        return merge_leading_axes(calls.observe(embeddings, actions))

    limit = max(1, chunk // FRAMES_PER_EPISODE)
    grids = [
        FrameIndex(*np.meshgrid(numbers[batch], np.arange(steps + 1), indexing="ij"))
        for numbers, steps in length_buckets(lengths)
        for batch in _batches(len(numbers), limit)
    ]
    frames = concatenate(merge_leading_axes(grids))
    return _table_of(map(observe, grids), len(frames.time)), frames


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
    return lambda frame_ids: states(row[frames.at(frame_ids)])
