"""Find the resets that nothing marks or that are marked a row off, and cut episodes at them.

Contacts make real observations jump too, so the size of a step proves nothing. A reset is a step
that recurs at a fixed period, as a time limit does, or one that tears most entries at once out of
a smooth motion.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from opf_jax.data.layouts.source import RawEpisode, Rows, Source, inferred
from opf_jax.data.recording import Recording
from opf_jax.data.selection import Resets
from opf_jax.errors import Flag, listed
from opf_jax.kernel.resets import FEWEST_RESETS, SAMPLE, jump_offset, measure_jumps, spread

_FLAGGED_ROWS = 100_000  # Unless episodes are to be cut, only this many rows are examined.
_FITTED_ROWS = 20_000
_ENTRIES = 64
_PERIODS = range(10, 10_001)
_TORN = 5  # A torn entry moves this many times as far as in any step nearby.
_FRAME_SAMPLE = 16  # Frames may have to be unpacked, so fewer resets are looked at.
_NEARBY = (-3, -2, -1, 1, 2, 3)


class Jumps(NamedTuple):
    """For each episode, the rows at which a new one seems to begin; and their period, if any."""

    rows: list[np.ndarray]
    period: int | None


class _Steps(NamedTuple):
    """The steps of some episodes end to end. `time` counts each episode's steps from 1."""

    episode: np.ndarray
    time: np.ndarray
    before: np.ndarray
    change: np.ndarray
    action: np.ndarray


def _steps_of(recording: Recording, most: int | None) -> _Steps:
    flat = recording.flat
    is_real = np.arange(flat.shape[1]) < flat.lengths()[:, None]
    episode, time = (index[:most] for index in np.nonzero(is_real))
    obs = flat.obs[..., :: -(-flat.obs.shape[2] // _ENTRIES)]
    before = obs[episode, time]
    change = obs[episode, time + 1] - before
    # Switches, counters and one-hot entries jump by their nature.
    is_continuous = (change != np.round(change)).any(0)
    action = flat.action[episode, time, :_ENTRIES]
    return _Steps(episode, time + 1, before[:, is_continuous], change[:, is_continuous], action)


def _surprise(steps: _Steps) -> np.ndarray:
    """Measure how far each step is from what linear dynamics would give."""
    inputs = np.column_stack([steps.before, steps.action, np.ones_like(steps.before[:, 0])])
    sample = slice(None, None, 1 + len(inputs) // _FITTED_ROWS)
    fitted = inputs[sample].astype(np.float64)
    weights, *_ = np.linalg.lstsq(fitted.T @ fitted, fitted.T @ steps.change[sample], rcond=None)
    residual = np.abs(steps.change - inputs @ weights)
    usual = np.quantile(residual[sample], 0.9, axis=0)
    return np.square(residual / np.maximum(usual, 1e-30)).mean(1)


def _period(steps: _Steps) -> int | None:
    """Find a period at which at least two steps in three are among the most surprising of all."""
    longest = int(steps.time.max())
    periods = range(_PERIODS.start, min(_PERIODS.stop, longest // 2 + 1))
    if not periods:
        return None
    surprise = _surprise(steps)
    share_above = np.argsort(np.argsort(-surprise)) / len(surprise)
    order = np.argsort(steps.time, kind="stable")
    at_time = np.split(share_above[order], np.cumsum(np.bincount(steps.time))[:-1])
    best, best_margin = None, 0
    for period in periods:
        shares = np.concatenate(at_time[period::period])
        hits = int((shares < 1.2 / period).sum())
        margin = 2 * hits - len(shares)
        if hits >= 3 and 3 * hits >= 2 * len(shares) and margin > best_margin:
            best, best_margin = period, margin
    return best


def _is_torn(steps: _Steps) -> np.ndarray:
    """Return whether most entries move far in each step, and far more than in nearby steps."""
    size = np.abs(steps.change)
    is_far = size > 0.1 * steps.before.std(0)
    candidates = np.flatnonzero(is_far.mean(1) > 0.5)
    for offset in _NEARBY:
        nearby = size[np.clip(candidates + offset, 0, len(size) - 1)]
        is_far[candidates] &= size[candidates] > _TORN * nearby
        candidates = candidates[is_far[candidates].mean(1) > 0.5]
    is_torn = np.zeros(len(size), bool)
    is_torn[candidates] = True
    # A system that hops between states stands exactly still in between, and a reset one does not.
    still = ~size.any(1)
    return is_torn & ~(np.r_[still[1:], True] & np.r_[True, still[:-1]])


def find_jumps(recording: Recording, most_rows: int | None = None) -> Jumps:
    count, _ = recording.episodes.shape
    nothing = Jumps([np.zeros(0, int)] * count, None)
    if recording.flat.obs is None:
        return nothing
    steps = _steps_of(recording, most_rows)
    if not steps.change.size:
        return nothing
    period = _period(steps)
    is_jump = _is_torn(steps) if period is None else steps.time % period == 0
    counts = np.bincount(steps.episode[is_jump], minlength=count)
    return Jumps(np.split(steps.time[is_jump], np.cumsum(counts)[:-1]), period)


def offset_of_jumps(recording: Recording) -> int:
    """Return -1 if the episodes' last steps are resets, 1 if their first steps are, or else 0."""
    lengths = recording.episodes.lengths()
    episodes = np.flatnonzero(lengths > 2)
    seen, most = recording.flat.obs, SAMPLE
    if seen is None and recording.frame_arrays:
        seen, most = recording.frame_arrays[0], _FRAME_SAMPLE
    if seen is None or len(episodes) <= FEWEST_RESETS:
        return 0
    before, after = spread(np.column_stack([episodes[:-1], episodes[1:]]), most).T

    def observed(episode: np.ndarray, first: np.ndarray) -> np.ndarray:
        pairs = seen[episode[:, None], first[:, None] + np.arange(2)]
        return pairs.reshape(len(episode), 2, -1).astype(np.float32)

    around = np.hstack([observed(before, lengths[before] - 1), observed(after, 0 * after)])
    chosen = np.resize(before, most)
    usual = observed(chosen, np.random.default_rng(0).integers(1, lengths[chosen] - 1))
    return jump_offset(measure_jumps(usual, around, most, len(before)))


def without_reset_steps(recording: Recording) -> Recording:
    """Leave out the first or the last step of each episode, if that is where the resets are."""
    offset = offset_of_jumps(recording)
    if not offset:
        return recording
    lengths = recording.episodes.lengths()
    starts = np.minimum(lengths - 1, offset).clip(0)
    return recording.pieces(np.arange(len(lengths)), starts, (lengths - 1).clip(0))


def inner_jumps(recording: Recording) -> list[np.ndarray]:
    """Find the rows to cut at, except those that `without_reset_steps` leaves out."""
    rows, offset = find_jumps(recording).rows, offset_of_jumps(recording)
    lengths = recording.episodes.lengths()
    edges = {-1: lengths, 0: 0 * lengths, 1: np.ones_like(lengths)}[offset]
    return [own[own != edge] for own, edge in zip(rows, edges, strict=True)]


def cut_flags(first_rows: Sequence[np.ndarray]) -> tuple[Flag, ...]:
    """Say how many resets `--resets jumps` has found, unless they recur as a time limit does."""
    gaps = np.concatenate([np.diff(rows, prepend=0) for rows in first_rows])
    if len(np.unique(gaps)) < 2:
        return ()
    message = (
        f"--resets jumps has found {len(gaps)} resets, {gaps.min()} to {gaps.max()} rows apart. "
        "It misses those that move little further than a step, and they count as steps. If there "
        "were more, mark the ends."
    )
    return (inferred(message),)


def cut_in_memory(recording: Recording, resets: Resets) -> Recording:
    """Begin a new episode after each so many rows, or at each jump."""
    lengths = recording.episodes.lengths()
    if isinstance(resets, int):
        first_rows = [np.arange(resets, steps + 1, resets) for steps in lengths]
    else:
        first_rows = inner_jumps(recording)
    pieces = [
        (index, start, stop - 1 - start)
        for index, rows in enumerate(first_rows)
        for start, stop in pairwise([0, *rows, lengths[index] + 1])
        if stop - start > 1
    ]
    if not pieces:
        return recording
    flags = recording.flags + cut_flags(first_rows)
    return replace(recording.pieces(*np.array(pieces).T), numbers=range(len(pieces)), flags=flags)


def jump_flags(recording: Recording) -> list[Flag]:
    """Flag the steps that look like resets, and name the setting that cuts there."""
    if offset := offset_of_jumps(recording):
        message = (
            f"The observation jumps in each episode's {'first' if offset > 0 else 'last'} step, "
            "and not from one episode to the next, so resets count as steps. To leave those steps "
            "out, set --resets jumps."
        )
        return [Flag("shifted_resets", message)]
    jumps = find_jumps(recording, _FLAGGED_ROWS)
    places = [
        f"row {row} of episode {number}"
        for number, rows in zip(recording.numbers, jumps.rows, strict=True)
        for row in rows
    ]
    if not places:
        return []
    how_often = f"every {jumps.period} rows" if jumps.period else f"{len(places)} times"
    message = (
        f"The observation jumps {how_often}, as it does at resets that nothing marks: at "
        f"{listed(places, 3)}. No model predicts that. If they are resets, set --resets "
        f"{jumps.period or 'jumps'}."
    )
    return [Flag("unmarked_resets", message)]


def _piece(raw: RawEpisode, first: int, stop: int | None) -> RawEpisode:
    """Return an episode's rows from `first` up to `stop`, or up to its end."""

    def cut_rows(rows: Rows) -> Rows:
        last = rows.size if stop is None else min(stop, rows.size)
        return rows._replace(start=rows.start + first, stop=rows.start + last)

    def cut_entries(entries: Mapping[str, Rows]) -> dict[str, Rows]:
        return {key: cut_rows(rows) for key, rows in entries.items()}

    return RawEpisode(
        obs=cut_entries(raw.obs),
        action=cut_entries(raw.action),
        reward=None if raw.reward is None else cut_rows(raw.reward),
        final=raw.final if stop is None else None,
    )


def every(period: int, source: Source) -> list[range]:
    """List the rows of each episode at which a time limit of `period` rows begins a new one."""
    sizes = [next(iter(source.episode(n).obs.values())).size for n in range(source.count)]
    return [range(period, size, period) for size in sizes]


def cut(source: Source, first_rows: Sequence[Sequence[int] | np.ndarray]) -> Source:
    """Begin a new episode at these rows of each episode. Nothing leads across such a cut."""
    pieces = []
    for number, rows in enumerate(first_rows):
        raw = source.episode(number)
        size = next(iter(raw.obs.values())).size
        bounds = [0, *(int(row) for row in rows if row < size)]
        pieces += [_piece(raw, first, stop) for first, stop in pairwise(bounds)]
        last = _piece(raw, bounds[-1], None)
        pieces.append(last._replace(final=None) if size in rows else last)
    return replace(source, count=len(pieces), episode=pieces.__getitem__)
