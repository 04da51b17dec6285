"""Run a PyTorch model eagerly on large batches, and record all that the passes will ask of it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import torch

from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import Bucket, FrameSet
from opf_jax.kernel.numerics.chunks import PyTree, take
from opf_jax.kernel.streaming import frames_per_batch
from opf_jax.kernel.subject import READING_COST, Prediction, Reading, RecordedSubject, Trials, Work
from opf_jax.models.frames import frame_inputs, inputs_of
from opf_jax.models.memory import FRAMES_PER_EPISODE
from opf_jax.models.model import TorchWorldModel
from opf_jax.models.torch_calls import TorchCalls, to_numpy


def _concatenate(batches: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: torch.cat(leaves), *batches)


def _stack_steps(steps: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: torch.stack(leaves, dim=1), *steps)


def _batches(count: int, size: int) -> list[np.ndarray]:
    return np.array_split(np.arange(count), -(-count // size))


def _to_host(run: Callable[[np.ndarray], PyTree], count: int, size: int) -> PyTree:
    """Run the items 0 … count-1 in batches, and gather the results as NumPy arrays."""
    results = [jax.tree.map(to_numpy, run(numbers)) for numbers in _batches(count, size)]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *results)


class _States:
    """Finds a model's states at the slots."""

    def __init__(self, calls: TorchCalls, episodes: Episodes, frames: FrameSet, chunk: int) -> None:
        self._calls = calls
        self._episodes = episodes
        self._frames = frames
        self._chunk = chunk

    def _encode(self, frames: FrameIndex) -> PyTree:
        model = self._calls.model
        leaves = jax.tree.leaves(inputs_of(model, self._episodes))
        sides = [max(leaf.shape[2:4]) for leaf in leaves if len(leaf.shape) == 5]
        size = frames_per_batch(max(sides), self._chunk) if sides else self._chunk
        embeddings = []
        for numbers in _batches(len(frames.time), size):
            inputs = frame_inputs(model, self._episodes, take(frames, numbers))
            embeddings.append(self._calls.encode(self._calls.tensors(inputs)))
        return _concatenate(embeddings)

    def _at_slots(self, states: PyTree, frames: FrameIndex) -> PyTree:
        """Pick the slots' states out of those at the given frames."""
        count, steps = self._episodes.shape
        position = np.zeros((count, steps + 1), int)
        position[frames] = np.arange(len(frames.time))
        return take(states, position[self._frames.places])

    def _stepwise(self) -> PyTree:
        """Run all episodes at once, longest first, so that the batch shrinks as they end."""
        steps = self._frames.steps
        longest_first = np.argsort(-steps, kind="stable")
        time, rank = np.nonzero(np.arange(steps.max() + 1)[:, None] <= steps[longest_first])
        frames = FrameIndex(longest_first[rank], time)
        embeddings = self._encode(frames)
        leading_in = FrameIndex(frames.episode, (time - 1).clip(0))
        actions = self._calls.tensors(take(self._episodes.action, leading_in))
        first_size, *later_sizes = np.bincount(time).tolist()
        states = [self._calls.initial(take(embeddings, slice(first_size)))]
        done = first_size
        for size in later_sizes:
            now = slice(done, done + size)
            running = take(states[-1], slice(size))
            states.append(self._calls.update(running, take(actions, now), take(embeddings, now)))
            done += size
        return self._at_slots(_concatenate(states), frames)

    def _observe(self, numbers: np.ndarray, steps: int) -> tuple[PyTree, FrameIndex]:
        grid = np.meshgrid(numbers, np.arange(steps + 1), indexing="ij")
        frames = FrameIndex(*(axis.ravel() for axis in grid))
        embeddings = jax.tree.map(
            lambda leaf: leaf.unflatten(0, (len(numbers), steps + 1)), self._encode(frames)
        )
        actions = self._calls.tensors(take(self._episodes.action, (numbers, slice(steps))))
        states = self._calls.observe(embeddings, actions)
        return jax.tree.map(lambda leaf: leaf.flatten(0, 1), states), frames

    def _observed(self, buckets: Sequence[Bucket]) -> PyTree:
        limit = max(1, self._chunk // FRAMES_PER_EPISODE)
        parts = [
            self._observe(bucket.episodes[numbers], bucket.steps)
            for bucket in buckets
            for numbers in _batches(len(bucket.episodes), limit)
        ]
        states, frames = zip(*parts, strict=True)
        all_frames = jax.tree.map(lambda *leaves: np.concatenate(leaves), *frames)
        return self._at_slots(_concatenate(states), all_frames)

    def __call__(self) -> PyTree:
        if self._calls.model.update is not None:
            return self._stepwise()
        if self._calls.model.observe is not None:
            return self._observed(self._frames.buckets)
        return self._encode(self._frames.places)


class _Recorder:
    def __init__(self, calls: TorchCalls, states: PyTree, work: Work) -> None:
        self._calls = calls
        self._states = states
        self._work = work

    def _read(self, states: PyTree, with_outputs: bool) -> Reading:
        outputs = self._calls.outputs(states, self._work.functionals) if with_outputs else {}
        return Reading(self._calls.features(states), outputs)  # type: ignore[arg-type]

    def _predict(self, trials: Trials, numbers: np.ndarray) -> Prediction:
        calls, model = self._calls, self._calls.model
        actions = calls.tensors(trials.actions(numbers))
        if model.action_rows > 1:
            actions = jax.tree.map(lambda leaf: leaf.unflatten(1, (-1, model.action_rows)), actions)
        states = take(self._states, trials.start[numbers])
        readings, rewards, terminals = [], [], []
        for step in range(jax.tree.leaves(actions)[0].shape[1]):
            action = take(actions, (slice(None), step))
            # A model may change its input in place, so the state that the reward reads is a copy.
            wants_reward = trials.rewards and model.reward is not None
            before = jax.tree.map(torch.clone, states) if wants_reward else None
            states = calls.step(states, action)
            if wants_reward:
                rewards.append(calls.reward(before, action, states))
            if trials.rewards and model.terminal is not None:
                terminals.append(calls.terminal(states))
            if trials.every_step:
                readings.append(jax.tree.map(torch.clone, self._read(states, trials.outputs)))
        return Prediction(
            last=readings[-1] if readings else self._read(states, trials.outputs),
            every_step=_stack_steps(readings) if readings else None,
            rewards=_stack_steps(rewards) if rewards else None,
            terminal=_stack_steps(terminals) if terminals else None,
        )

    def record(self, all_trials: Sequence[Trials], num_read: int) -> RecordedSubject:
        calls, work = self._calls, self._work
        report = work.progress or (lambda _cost: None)

        def latents(slots: np.ndarray) -> torch.Tensor:
            return calls.features(take(self._states, slots))

        def outputs(slots: np.ndarray) -> dict[str, torch.Tensor]:
            report(READING_COST * len(slots))
            return calls.outputs(take(self._states, slots), work.functionals)

        def predictions(trials: Trials) -> Prediction:
            def predict(numbers: np.ndarray) -> Prediction:
                report(trials.cost * len(numbers))
                return self._predict(trials, numbers)

            return _to_host(predict, len(trials.start), work.chunk)

        return RecordedSubject(
            latents=_to_host(latents, len(jax.tree.leaves(self._states)[0]), work.chunk),
            outputs=_to_host(outputs, num_read, work.chunk) if num_read else {},
            predictions={trials.name: predictions(trials) for trials in all_trials},
            action_rows=calls.model.action_rows,
        )


def record_subject(
    model: TorchWorldModel,
    net: Any,
    episodes: Episodes,
    frames: FrameSet,
    work: Work,
    all_trials: Sequence[Trials],
    num_read: int,
) -> RecordedSubject:
    """Record the latents at all slots, the outputs at the first `num_read`, and the trials.

    The episodes, the frames and the trials must be on the host.
    """
    calls = TorchCalls(model, net, int(frames.seed))
    with calls.running(work.precision):
        states = _States(calls, episodes, frames, work.chunk)()
        return _Recorder(calls, states, work).record(all_trials, num_read)
