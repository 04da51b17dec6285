"""Roll a model out under the recorded actions, and hold what it imagines against the episodes."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opf_jax.explanation.fields import Field
from opf_jax.explanation.reader import Arrival, Reader
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.numerics.arrays import PyTree, stack, take
from opf_jax.kernel.numerics.chunks import Batched, map_chunks
from opf_jax.models.runner import ModelRunner, by_step


class Misses(NamedTuple):
    """The errors [N, O] at the end of some rollouts, in SDs. A diverged one's square is inf."""

    signed: np.ndarray  # imagined less real
    squared: np.ndarray  # its square, which for an image is the mean over the pixels
    latent: np.ndarray  # the square of what is read from the true state, less real
    dynamics: np.ndarray  # the square of imagined, less what is read from the true state


class Curves(NamedTuple):
    """The squared errors [N, S, O] after each call of the predictor, in SDs."""

    imagined: np.ndarray
    no_change: np.ndarray  # of the first state, read in the same way


def _in_full_chunks(batched: Batched, frames: FrameIndex, chunk: int) -> PyTree:
    """Pad even a few frames to a whole chunk, for which the model is compiled already."""
    count = len(frames.time)
    padded = take(frames, np.arange(max(count, chunk)) % count)
    return take(map_chunks(batched, padded, chunk), slice(count))


@dataclass(frozen=True)
class Rollouts:
    """One model on some episodes.

    Attributes:
        frame_ids: The id [E, T+1] of each frame that the runner knows, and -1 for the others.
    """

    runner: ModelRunner
    reader: Reader
    episodes: Episodes
    frame_ids: np.ndarray

    def _actions(self, starts: FrameIndex, steps: int) -> PyTree:
        rows = starts.rows_after(steps, self.runner.frames.lengths)
        return by_step(self.runner.action_rows, take(self.episodes.action, rows))

    def _imagine(self, starts: FrameIndex, steps: int) -> Iterator[Arrival]:
        """Yield the states after each call of the predictor."""
        runner, frame_ids = self.runner, self.frame_ids[starts]
        states, all_actions = runner.states_at(frame_ids), self._actions(starts, steps)
        last_times = runner.frames.lengths[starts.episode]
        for number in np.arange(steps // runner.action_rows, dtype=np.int32):
            runner.on_call()
            before, actions = states, take(all_actions, number)
            states = runner.networks.step(before, actions, runner.frames.at(frame_ids), number)
            times = np.minimum(starts.time + (number + 1) * runner.action_rows, last_times)
            yield Arrival(before, actions, states, FrameIndex(starts.episode, times))

    def _unchanged(self, starts: FrameIndex) -> Arrival:
        states = self.runner.states_at(self.frame_ids[starts])
        actions = take(self._actions(starts, self.runner.action_rows), 0)
        return Arrival(states, actions, states, starts)

    def _true(self, frames: FrameIndex) -> Arrival:
        """Return the true states. Only a model that predicts rewards needs those before them."""
        rows = self.runner.action_rows
        previous = FrameIndex(frames.episode, (frames.time - rows).clip(0))
        before = None
        if "reward" in self.reader.sources.values():
            before = self.runner.states_at(self.frame_ids[previous].clip(0))
        states = self.runner.states_at(self.frame_ids[frames].clip(0))
        return Arrival(before, take(self._actions(previous, rows), 0), states, frames)

    def _gaps(self, first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
        triples = zip(self.reader.scored, first, second, strict=True)
        return [(x - y) / field.sd[:, None].astype(np.float32) for field, x, y in triples]

    def _squared(self, first: list[np.ndarray], second: list[np.ndarray]) -> np.ndarray:
        squares = np.hstack([(gap**2).mean(-1) for gap in self._gaps(first, second)])
        return np.where(np.isnan(squares), np.inf, squares)

    def _real(self, frames: FrameIndex) -> list[np.ndarray]:
        return [field.at(frames) for field in self.reader.scored]

    def misses(self, starts: FrameIndex, horizon: int, chunk: int) -> Misses:
        def of_chunk(starts: FrameIndex) -> Misses:
            (last,) = deque(self._imagine(starts, horizon), maxlen=1)
            imagined = self.reader.read(self.reader.scored, last)
            seen = self.reader.read(self.reader.scored, self._true(last.frames))
            real = self._real(last.frames)
            return Misses(
                signed=np.hstack([gap.mean(-1) for gap in self._gaps(imagined, real)]),
                squared=self._squared(imagined, real),
                latent=self._squared(seen, real),
                dynamics=self._squared(imagined, seen),
            )

        return map_chunks(of_chunk, starts, chunk)

    def curves(self, starts: FrameIndex, steps: int, chunk: int) -> Curves:
        def of_chunk(starts: FrameIndex) -> Curves:
            unchanged, points = self.reader.read(self.reader.scored, self._unchanged(starts)), []
            for arrival in self._imagine(starts, steps):
                real = self._real(arrival.frames)
                imagined = self.reader.read(self.reader.scored, arrival)
                points.append(Curves(self._squared(imagined, real), self._squared(unchanged, real)))
            return stack(points, axis=1)

        return map_chunks(of_chunk, starts, chunk)

    def imagined(
        self, fields: list[Field], starts: FrameIndex, steps: int, chunk: int
    ) -> list[np.ndarray]:
        """Return each field's values [N, steps, O, P], with NaN between the predictor's calls."""
        count, rows = len(starts.time), self.runner.action_rows

        def of_chunk(starts: FrameIndex) -> list[np.ndarray]:
            arrivals = self._imagine(starts, steps)
            return stack([take(self.reader.read(fields, x), slice(count)) for x in arrivals], 1)

        paths = []
        for values in _in_full_chunks(of_chunk, starts, chunk):
            paths.append(np.full((count, steps, *values.shape[2:]), np.nan, np.float32))
            paths[-1][:, rows - 1 :: rows] = values
        return paths

    def seen(self, fields: list[Field], frames: FrameIndex, chunk: int) -> list[np.ndarray]:
        """Read each field [N, O, P] from the true states, with NaN where those are not known."""
        readings = _in_full_chunks(lambda x: self.reader.read(fields, self._true(x)), frames, chunk)
        rows, is_known = self.runner.action_rows, self.frame_ids[frames] >= 0
        has_step = (frames.time >= rows) & (self.frame_ids[frames.later(-rows)] >= 0)
        for field, values in zip(fields, readings, strict=True):
            needs_step = self.reader.sources[field] == "reward"
            values[~(is_known & has_step if needs_step else is_known)] = np.nan
        return readings
