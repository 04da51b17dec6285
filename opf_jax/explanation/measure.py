"""Measure all that an explanation says of one checkpoint: what, when, where and how far."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.data.recording import Recording, entry_names, named_leaves
from opf_jax.errors import Flag, InputError
from opf_jax.explanation.fields import Field, Fields, fields_of, recorded_frames
from opf_jax.explanation.reader import Reader, Source
from opf_jax.explanation.rollouts import Curves, Misses, Rollouts
from opf_jax.explanation.where import Finding, find_condition
from opf_jax.kernel.anchors import anchor_starts
from opf_jax.kernel.choices import Precision
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.frames import FrameIds
from opf_jax.kernel.numerics.arrays import concatenate, take
from opf_jax.kernel.numerics.chunks import chunks_of
from opf_jax.models.runner import check_horizon
from opf_jax.models.running import on_host, open_runner
from opf_jax.progress import Progress

NOT_HELD = 0.7  # With this error, a reading of the true latent explains only half of the variance.
WORST_MOMENTS = 3
DRAWN_HORIZONS = 3
_FEWEST_ANCHORS = 4  # in each half
_FEWEST_THINNED = 256
_FRAMES_AT_ONCE = 16
# The anchors and the horizons of the long rollouts. Reading a frame from each state is slow.
_LONG_ANCHORS, _LONG_HORIZONS = 256, 8
_LONG_ANCHORS_OF_FRAMES, _LONG_HORIZONS_OF_FRAMES = 32, 4


class Request(NamedTuple):
    """The options of an explanation. If it `is_brief`, it has only the worst moment."""

    horizon: int
    stride: int
    seed: int
    chunk: int | None
    precision: Precision
    task: str | None
    is_brief: bool = False


class Observable(NamedTuple):
    name: str
    label: str
    field: Field
    entry: int  # its place in that field
    source: Source

    @property
    def sd(self) -> float:
        return self.field.sd[self.entry]


class Path(NamedTuple):
    """A field's values [steps, O, P] around a moment, with NaN where there are none."""

    real: np.ndarray
    seen: np.ndarray  # as it is read from the model's true states
    imagined: np.ndarray


class Moment(NamedTuple):
    start: FrameIndex
    steps: np.ndarray  # of the paths, counted from the start
    paths: dict[Field, Path]


class Where(NamedTuple):
    """A finding on the error of one observable, by its label, or with None on that of all."""

    observable: str | None
    finding: Finding


@dataclass(frozen=True, kw_only=True)
class Measured:
    """What one checkpoint gets wrong. The last axis of its errors follows the `observables`.

    Attributes:
        constant: The names of the observables that were left out because they never change.
        moments: The worst first, and a typical one last.
        curve_steps: The steps [S] of the `curves`.
    """

    fields: Fields
    sources: dict[Field, Source]
    observables: list[Observable]
    constant: list[str]
    stride: int
    misses: Misses
    moments: list[Moment]
    flags: list[Flag]
    where: Where | None = None
    curves: Curves | None = None
    curve_steps: np.ndarray | None = None


def rms(squares: np.ndarray, axis: int | None = None) -> np.ndarray:
    return np.sqrt(squares.mean(axis, np.float64))


def _halves(episodes: Episodes, starts: FrameIndex, seed: int) -> np.ndarray:
    """Give each frame [E, T+1] to half 0 or 1: by episode, or in a single one by time."""
    count, steps = episodes.shape
    usable, half = np.unique(starts.episode), np.zeros((count, steps + 1), int)
    if len(usable) == 1:
        half[:, starts.time[len(starts.time) // 2] :] = 1
    else:
        half[np.random.default_rng(seed).permutation(usable)[len(usable) // 2 :]] = 1
    fewest = np.bincount(half[starts], minlength=2).min()
    if fewest < _FEWEST_ANCHORS:
        raise InputError(
            f"One half of the episodes gives {fewest} anchors, and an explanation needs "
            f"{_FEWEST_ANCHORS}. Lower the horizon or the stride, or use more episodes."
        )
    return half


def _quick_stride(episodes: Episodes, request: Request) -> int:
    """Space many anchors by up to the horizon, at which each step is still in some rollout."""
    count = len(anchor_starts(episodes, request.horizon, request.stride).time)
    most = min(request.horizon // request.stride, count // _FEWEST_THINNED)
    return request.stride * max(1, most)


def _choose_moments(starts: FrameIndex, errors: np.ndarray, apart: int, count: int) -> FrameIndex:
    """Return the worst anchors, and then the one nearest to the median. No two are close."""
    ranks = np.argsort(np.argsort(-errors, kind="stable"))
    is_free = np.ones(len(errors), bool)
    chosen: list[np.intp] = []
    while len(chosen) < count and (is_free & (ranks < len(ranks) / 2)).any():
        chosen.append(np.where(is_free, ranks, np.inf).argmin())
        episode, time = take(starts, chosen[-1])
        is_free &= (starts.episode != episode) | (abs(starts.time - time) >= apart)
    from_median = abs(ranks - len(ranks) // 2) + len(ranks) * ~is_free
    return take(starts, np.array([*chosen, from_median.argmin()]))


def _follow(rollouts: Rollouts, starts: FrameIndex, horizon: int, chunk: int) -> list[Moment]:
    """Return the paths from one horizon before each start until some horizons after it."""
    fields, ahead = list(rollouts.reader.sources), DRAWN_HORIZONS * horizon
    lengths = rollouts.runner.frames.lengths
    spans = [
        np.arange(max(-time, -horizon), min(lengths[episode] - time, ahead) + 1)
        for episode, time in zip(*starts, strict=True)
    ]
    windows = [
        FrameIndex(np.full(len(steps), episode), time + steps)
        for episode, time, steps in zip(*starts, spans, strict=True)
    ]
    imagined = rollouts.imagined(fields, starts, ahead, chunk)
    seen = rollouts.seen(fields, concatenate(windows), chunk)
    moments, done = [], 0
    for number, (steps, frames) in enumerate(zip(spans, windows, strict=True)):
        paths = {}
        for field, of_true, of_rollouts in zip(fields, seen, imagined, strict=True):
            real, read = field.at(frames), of_true[done : done + len(steps)]
            if field.kind == "reward":
                real[frames.time < rollouts.runner.action_rows] = np.nan
            path = np.where((steps == 0)[:, None, None], read, np.nan)
            path[steps > 0] = of_rollouts[number, : steps[-1]]
            paths[field] = Path(real, read, path)
        moments.append(Moment(take(starts, number), steps, paths))
        done += len(steps)
    return moments


def _variables(
    fields: Fields, episodes: Episodes, starts: FrameIndex, horizon: int
) -> dict[str, np.ndarray]:
    """Return what a condition may be about, with the values [N] in each rollout.

    An observation changes slowly, so its first value stands for the rollout. An action need not.
    """
    variables: dict[str, np.ndarray] = {}
    for field in fields.vectors:
        variables |= zip(field.names, field.at(starts)[..., 0].T, strict=True)
    for key, leaf in named_leaves(episodes.action, "").items():
        actions = leaf[starts.spans(np.arange(horizon))].astype(np.float32)
        actions = actions.reshape(len(starts.time), horizon, -1).T  # [A, horizon, N]
        names = entry_names({f"action/{key}" if key else "action": len(actions)})
        for name, values in zip(names, actions, strict=True):
            variables[name] = values[0]
            variables[f"the rollout's highest {name}"] = values.max(0)
            variables[f"the rollout's lowest {name}"] = values.min(0)
    return variables | {"the episode's step": starts.time}


def _find_where(
    measured: Measured, episodes: Episodes, starts: FrameIndex, half: np.ndarray, request: Request
) -> Where | None:
    """Look at the error of all observables, and failing that at the worst one's.

    What a probe misses, and what the latent does not hold, is large wherever a value is far from
    its mean. That says nothing of the model, so there only the dynamics' error counts.
    """
    misses, observables = measured.misses, measured.observables
    is_own = np.array([x.source in ("decode", "reward") for x in observables])
    is_held = rms(misses.latent[half == 0], axis=0) < NOT_HELD
    squares = np.where(is_own & is_held, misses.squared, misses.dynamics)
    worst = squares[half == 0].mean(0).argmax()
    variables, seed = _variables(measured.fields, episodes, starts, request.horizon), request.seed
    for name, errors in [(None, squares), (observables[worst].label, squares[:, [worst]])]:
        if finding := find_condition(variables, rms(errors, axis=1), starts.episode, half, seed):
            return Where(name, finding)
    return None


def _long_rollouts(
    rollouts: Rollouts, starts: FrameIndex, request: Request, chunk: int
) -> tuple[np.ndarray, Curves]:
    """Roll a sample of the anchors out for some horizons, or as far as half of them reach."""
    count, horizons = _LONG_ANCHORS, _LONG_HORIZONS
    if rollouts.reader.scores_images:
        count, horizons = _LONG_ANCHORS_OF_FRAMES, _LONG_HORIZONS_OF_FRAMES
    rows = rollouts.runner.action_rows
    left = rollouts.runner.frames.lengths[starts.episode] - starts.time
    steps = min(horizons * request.horizon, int(np.median(left)) // rows * rows)
    chosen = np.random.default_rng(request.seed).permutation(np.flatnonzero(left >= steps))[:count]
    curves = rollouts.curves(take(starts, np.sort(chosen)), steps, chunk)
    return np.arange(rows, steps + 1, rows), curves


def _observables(reader: Reader, fields: Fields) -> list[Observable]:
    return [
        Observable(name, fields.label(name), field, entry, reader.sources[field])
        for field in reader.scored
        for entry, name in enumerate(field.names)
    ]


def _divergence_flags(misses: Misses) -> list[Flag]:
    if not np.isfinite(misses.latent).any():
        raise InputError("what it reads from real observations is NaN or inf; check its weights.")
    count = int((~np.isfinite(misses.squared)).any(1).sum())
    message = (
        f"{count:,} of {len(misses.squared):,} rollouts end in NaN or inf. They rank as worst."
    )
    return [Flag("diverged", message)] if count else []


def measure(
    checkpoint: Checkpoint, recording: Recording, request: Request, at: FrameIndex | None = None
) -> Measured:
    """Roll a checkpoint out from every anchor. It finds its own moments, unless they are given."""
    model, horizon, stride = checkpoint.model, request.horizon, request.stride
    check_horizon(model.action_rows, horizon)
    episodes = on_host(checkpoint.episodes_of(recording))
    fields = fields_of(recording, model, request.task)
    shows_frames = bool(fields.images)
    if request.is_brief or (shows_frames and (model.decode or not fields.vectors)):
        stride = _quick_stride(episodes, request)
    starts = anchor_starts(episodes, horizon, stride)
    half = _halves(episodes, starts, request.seed)

    ids = FrameIds(episodes)
    if model.has_memory or not shows_frames or (request.stride == 1 and not request.is_brief):
        # Only images are slow enough to encode that it pays to skip those between the anchors.
        ids.add(recorded_frames(episodes))
    offsets = [0, horizon, horizon - model.action_rows] if model.reward else [0, horizon]
    for anchors in (starts,) if at is None else (starts, at):
        ids.add(anchors.spans(np.array(offsets)))
    frames, frame_ids = ids.frame_set(request.seed), np.full(half.shape, -1, np.int32)
    frame_ids[frames.places] = np.arange(ids.size)

    with (
        Progress("explaining", 0, bound="at least", leave=False, delay=1) as progress,
        open_runner(
            model,
            checkpoint.params,
            episodes,
            frames,
            chunk=request.chunk,
            precision=request.precision,
            # With these, it shares a score's programs.
            functionals=on_host(checkpoint.functionals),
            frame_size=checkpoint.frame_size,
            program=checkpoint.program,
            on_encoded=progress.reach,
        ) as runner,
    ):
        small_chunk = min(runner.chunk, _FRAMES_AT_ONCE if shows_frames else _LONG_ANCHORS)
        reader = Reader(runner, fields, half, small_chunk)
        observables = _observables(reader, fields)
        varies = np.array([not math.isnan(observable.sd) for observable in observables])
        if not varies.any():
            raise InputError("Nothing in the episodes changes, so there is nothing to explain.")
        rollouts = Rollouts(runner, reader, episodes, frame_ids)

        chunk = small_chunk if reader.scores_images else runner.chunk
        num_chunks, chunk = chunks_of(starts, chunk).is_real.shape
        calls = num_chunks * horizon // model.action_rows
        if request.is_brief and not shows_frames:
            small_chunk = chunk  # Another size would take longer to compile than this does to run.
        with Progress("imagining", calls, leave=False, delay=1) as imagining:
            counted = replace(rollouts, runner=replace(runner, on_call=imagining.update))
            misses = take(counted.misses(starts, horizon, chunk), (..., varies))
        flags = [*fields.flags, *reader.flags, *_divergence_flags(misses)]
        if at is None:
            errors, count = rms(misses.squared, axis=1), 1 if request.is_brief else WORST_MOMENTS
            at = _choose_moments(starts, errors, DRAWN_HORIZONS * horizon, count)
        measured = Measured(
            fields=fields,
            sources=reader.sources,
            observables=[observables[index] for index in np.flatnonzero(varies)],
            constant=[observables[index].name for index in np.flatnonzero(~varies)],
            stride=stride,
            misses=misses,
            moments=_follow(rollouts, at, horizon, small_chunk),
            flags=flags,
        )
        if request.is_brief:
            return measured
        steps, curves = _long_rollouts(rollouts, starts, request, small_chunk)
        where = _find_where(measured, recording.episodes, starts, half[starts], request)
    return replace(measured, where=where, curves=take(curves, (..., varies)), curve_steps=steps)
