"""Read observables from a model's states: by its own functions, or else by what is fitted here.

A probe is ridge regression, or the mean over the recorded steps with the nearest latents where the
latent holds an observable along a curve. Nothing reads the steps that it was fitted on. Neighbours
come from the other half of the episodes. Two ridge fits take turns, a stretch of steps each, so
that both know every kind of episode: one that had never seen a fall would misread it wildly.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal, NamedTuple

import jax
import numpy as np

from opf_jax.errors import Flag, InputError
from opf_jax.explanation.fields import Field, Fields, evenly, named_inputs
from opf_jax.explanation.ridge import Examples, fit_ridge
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.numerics.arrays import PyTree
from opf_jax.kernel.numerics.chunks import map_chunks
from opf_jax.kernel.numerics.probes import Probe
from opf_jax.models.checks import wrong_result
from opf_jax.models.runner import ModelRunner

Source = Literal["decode", "reward", "probe", "nearest"]
_MOST_EXAMPLES = 4096  # for each probe
_WIDE = 2048  # A wider latent gets only so many, since the smaller of the two decides the cost.
_FEW_EXAMPLES = 100
_LONGEST_STRETCH = 25
_MOST_CANDIDATES = 2048  # recorded frames in each half, among which the nearest is looked for
_NEIGHBOURS = 4
_CLEARLY = 0.8  # Neighbours are used if their squared error is below this share of ridge's.
_TRIALS = 512  # the frames on which the two kinds of probe are compared
_DARK = 4  # Frames whose values all lie below this are not on the scale of bytes.


class Arrival(NamedTuple):
    """Some states [N], real or imagined, with the step that led to them."""

    before: PyTree
    actions: PyTree
    states: PyTree
    frames: FrameIndex  # where in the episodes they are, or stand for


class _Candidates(NamedTuple):
    frame_ids: np.ndarray  # [N]
    mean: np.ndarray  # [D], of their latents
    centred: np.ndarray  # [N, D]
    squares: np.ndarray  # [N], the squared lengths of those


def _turns_of(examples: FrameIndex, shape: tuple[int, ...]) -> np.ndarray:
    """Return which of the two ridge fits reads each frame [E, T+1]. Both get some examples."""
    is_example = np.zeros(shape, bool)
    is_example[examples] = True
    earlier = is_example.cumsum(1) - is_example
    stretch = np.clip(earlier.max() // 4, 1, _LONGEST_STRETCH)
    return (is_example.any(1).cumsum()[:, None] + earlier // stretch) % 2


class Reader:
    """Reads one model's states. A `chunk` of them goes through `decode` at once.

    Attributes:
        sources: How each field is read.
        scored: The fields whose errors count. The nearest frame is too rough a reading for that,
            and a model need not hold a reward that it does not predict, so either counts only if
            the episodes have no vectors.
    """

    def __init__(self, runner: ModelRunner, fields: Fields, half: np.ndarray, chunk: int) -> None:
        """`half` [E, T+1] is 0 or 1 for each frame."""
        self._runner, self._networks, self._fields = runner, runner.networks, fields
        places, model = runner.frames.places, runner.networks.model
        self._half = half
        self._at, self._reached = runner.frames.at, np.flatnonzero(places.time >= model.action_rows)
        self._turn = _turns_of(self._at(self._reached), half.shape)
        turn = self._turn[self._at(self._reached)]
        self._turns = [self._reached[turn == which] for which in (0, 1)]
        self.flags: list[Flag] = []
        decoded = self._try_decode(chunk) if model.decode else {}
        self.sources: dict[Field, Source] = {}
        self.sources |= {x: "decode" if x in decoded else "probe" for x in fields.vectors}
        self.sources |= {x: "decode" if x in decoded else "nearest" for x in fields.images}
        if fields.reward and (model.reward or not fields.vectors):
            self.sources[fields.reward] = "reward" if model.reward else "probe"
        self.scored = [
            field
            for field, source in self.sources.items()
            if source != "nearest" or not fields.vectors
        ]
        self.scores_images = any(field.kind == "image" for field in self.scored)
        self._probed = [field for field, source in self.sources.items() if source == "probe"]
        fewest = min(map(len, self._turns))
        if self._probed and fewest < _FEW_EXAMPLES:
            message = (
                f"A probe was fitted on only {fewest} steps, so it may miss what the latent holds. "
                "Use more episodes, or give the model a `decode`."
            )
            self.flags.append(Flag("few_probe_steps", message))

    def _decode(self, states: PyTree) -> dict[Field, np.ndarray]:
        """Return the fields that `decode` gives, after holding their shapes against the inputs."""
        model = self._networks.model
        decoded = jax.device_get(self._networks.decode(states))
        if model.with_obs and isinstance(decoded, Mapping) and decoded.keys() <= {"obs", "pixels"}:
            arrays = named_inputs(decoded.get("obs"), decoded.get("pixels"))
        else:
            arrays = named_inputs(*((None, decoded) if model.reads_pixels else (decoded, None)))
        known = {field.key: field for field in (*self._fields.vectors, *self._fields.images)}
        found = {}
        for key, items in arrays.items():
            shape = tuple(known[key].array.shape[2:]) if key in known else None
            if model.frame_stack > 1 and items.shape[1:] == (model.frame_stack, *(shape or ())):
                items = items[:, -1]
            if shape is None or _squeezed(items.shape[1:]) != _squeezed(shape):
                one = jax.tree.map(lambda leaf: leaf[0], decoded)
                inputs = ", ".join(f"{key} {list(x.array.shape[2:])}" for key, x in known.items())
                raise wrong_result("For one state, decode", one, f"what encode takes ({inputs})")
            found[known[key]] = known[key].values(items.reshape(len(items), *shape))
        return found

    def _try_decode(self, chunk: int) -> dict[Field, np.ndarray]:
        frame_ids = np.resize(evenly(len(self._runner.frames.places.time), chunk), chunk)
        decoded = self._decode(self._runner.states_at(frame_ids))
        for field, values in decoded.items():
            is_bytes = field.kind == "image" and field.array.dtype == np.uint8
            if is_bytes and np.abs(values).max() < _DARK < field.sample.max():
                message = (
                    f"decode gives {field.key} from {values.min():.2g} to {values.max():.2g}, "
                    "which was taken for black. Scale it to 0 to 255, as encode takes it."
                )
                self.flags.append(Flag("decode_scale", message))
        return decoded

    def _latents(self, frame_ids: np.ndarray) -> np.ndarray:
        latents = np.asarray(self._runner.latents(frame_ids))
        if not np.isfinite(latents).all():
            raise InputError("its latents of real observations hold NaN or inf; check its weights.")
        return latents

    def _probed_at(self, frames: FrameIndex) -> np.ndarray:
        return np.hstack([field.at(frames)[..., 0] for field in self._probed])

    def _examples(self, frame_ids: np.ndarray, most: int) -> Examples:
        frame_ids = frame_ids[evenly(len(frame_ids), most)]
        latents = map_chunks(self._latents, frame_ids, self._runner.chunk)
        return Examples(latents, self._probed_at(self._at(frame_ids)))

    @cached_property
    def _ridges(self) -> list[Probe]:
        _, width = self._examples(self._reached, most=1).latents.shape
        most = _MOST_EXAMPLES if width <= _WIDE else _WIDE
        first, second = (self._examples(frame_ids, most) for frame_ids in self._turns)
        return [fit_ridge(second, held_out=first), fit_ridge(first, held_out=second)]

    def _by_ridge(self, latents: np.ndarray, frames: FrameIndex) -> np.ndarray:
        first, second = (ridge.predict(latents) for ridge in self._ridges)
        return np.where(self._turn[frames][:, None], second, first)

    @cached_property
    def _candidates(self) -> list[_Candidates]:
        """Return the recorded frames that stand in for those of each half."""
        candidates, half = [], self._half[self._runner.frames.places]
        for others in (np.flatnonzero(half != which) for which in (0, 1)):
            frame_ids = others[evenly(len(others), _MOST_CANDIDATES)]
            latents = map_chunks(self._latents, frame_ids, self._runner.chunk)
            centred = latents - latents.mean(0)
            candidates.append(_Candidates(frame_ids, latents.mean(0), centred, (centred**2).sum(1)))
        return candidates

    def _nearest(self, latents: np.ndarray, frames: FrameIndex, count: int) -> list[FrameIndex]:
        """Return the frames [N] whose latents are the nearest, the second nearest, and so on."""
        nearest, half = np.empty((count, len(latents)), int), self._half[frames]
        for which, known in enumerate(self._candidates):
            distances = known.squares - 2 * (latents[half == which] - known.mean) @ known.centred.T
            for frame_ids in nearest:  # A few passes are quicker than a partition.
                places = distances.argmin(1)
                frame_ids[half == which] = known.frame_ids[places]
                distances[np.arange(len(places)), places] = np.inf
        return list(map(self._at, nearest))

    def _by_neighbours(self, latents: np.ndarray, frames: FrameIndex) -> np.ndarray:
        return np.mean([self._probed_at(x) for x in self._nearest(latents, frames, _NEIGHBOURS)], 0)

    @cached_property
    def _is_curved(self) -> np.ndarray:
        """Return whether the neighbours read each observable clearly better than ridge does."""
        frame_ids = self._reached[evenly(len(self._reached), _TRIALS)]
        frames = self._at(frame_ids)
        latents = map_chunks(self._latents, frame_ids, self._runner.chunk)
        by_neighbours, by_ridge = (
            ((read(latents, frames) - self._probed_at(frames)) ** 2).mean(0)
            for read in (self._by_neighbours, self._by_ridge)
        )
        return by_neighbours < _CLEARLY * by_ridge

    def _probe(self, latents: np.ndarray, frames: FrameIndex) -> dict[Field, np.ndarray]:
        values = self._by_ridge(latents, frames)
        if self._is_curved.any():
            values = np.where(self._is_curved, self._by_neighbours(latents, frames), values)
        stops = np.cumsum([len(field.names) for field in self._probed])
        return dict(zip(self._probed, np.split(values[..., None], stops[:-1], axis=1), strict=True))

    def read(self, fields: list[Field], arrival: Arrival) -> list[np.ndarray]:
        """Return the values [N, O, P] of each of some fields."""
        before, actions, states, frames = arrival
        sources = {self.sources[field] for field in fields}
        found = self._decode(states) if "decode" in sources else {}
        if sources & {"probe", "nearest"}:
            latents = np.asarray(self._networks.features(states))
            fitted = self._probe(latents, frames) if "probe" in sources else {}
            for field in (field for field in fields if self.sources[field] == "nearest"):
                fitted[field] = field.at(*self._nearest(latents, frames, count=1))
            is_finite = np.isfinite(latents).all(1)[:, None, None]
            found |= {field: np.where(is_finite, x, np.nan) for field, x in fitted.items()}
        if "reward" in sources:
            assert self._fields.reward is not None
            rewards = np.asarray(self._networks.reward(before, actions, states))
            found[self._fields.reward] = self._fields.reward.values(rewards)
        return [found[field] for field in fields]


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
