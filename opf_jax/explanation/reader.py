"""Read observables from a model's states: by its own functions, or else by what is fitted here.

Nothing reads the steps that it was fitted on. Two probes take turns, a stretch of steps each, so
that both know every kind of episode: one that had never seen a fall would misread it wildly, and
blame the model. The nearest recorded frame comes from the other half of the episodes.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal, NamedTuple

import jax
import numpy as np

from opf_jax.errors import Flag, InputError
from opf_jax.explanation.fields import Field, Fields, evenly, named_inputs
from opf_jax.kernel.episodes import FrameIndex
from opf_jax.kernel.numerics.arrays import PyTree
from opf_jax.kernel.numerics.chunks import map_chunks
from opf_jax.kernel.numerics.probes import Examples, Probe
from opf_jax.kernel.numerics.ridge import fit_ridge
from opf_jax.models.checks import wrong_result
from opf_jax.models.runner import ModelRunner

Source = Literal["decode", "reward", "probe", "nearest"]
_MOST_EXAMPLES = 4096  # for each probe
_FEW_EXAMPLES = 100
_LONGEST_STRETCH = 25
_MOST_CANDIDATES = 2048  # recorded frames in each half, among which the nearest is looked for
_DARK = 4  # Frames whose values all lie below this are not on the scale of bytes.


class Arrival(NamedTuple):
    """Some states [N], real or imagined, with the step that led to them."""

    before: PyTree
    actions: PyTree
    states: PyTree
    frames: FrameIndex  # where in the episodes they are, or stand for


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
        self._half, self._stretch = half, np.clip(places.time.max() // 4, 1, _LONGEST_STRETCH)
        is_reached = places.time >= model.action_rows
        self._examples = [np.flatnonzero(is_reached & (self._turn(places) != x)) for x in (0, 1)]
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
        self._probed = [field for field, source in self.sources.items() if source == "probe"]
        fewest = min(map(len, self._examples))
        if self._probed and fewest < _FEW_EXAMPLES:
            message = (
                f"A probe was fitted on only {fewest} steps, so it may miss what the latent holds. "
                "Use more episodes, or give the model a `decode`."
            )
            self.flags.append(Flag("few_probe_steps", message))

    def _turn(self, frames: FrameIndex) -> np.ndarray:
        """Return which of the two probes reads each frame."""
        return (frames.episode + frames.time // self._stretch) % 2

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

    def _fit_probe(self, frame_ids: np.ndarray) -> Probe:
        def examples(frame_ids: np.ndarray) -> np.ndarray:
            frames = self._runner.frames.at(frame_ids)
            observables = [field.at(frames)[..., 0] for field in self._probed]
            return np.hstack([self._latents(frame_ids), *observables])

        items, chunk = frame_ids[evenly(len(frame_ids), _MOST_EXAMPLES)], self._runner.chunk
        # Every fifth stretch comes last, and chooses the penalty.
        items = items[np.argsort(np.arange(len(items)) // self._stretch % 5 == 4, kind="stable")]
        width = map_chunks(self._latents, items[:1], chunk).shape[1]
        return jax.device_get(
            fit_ridge(Examples(examples, items, len(items) * 4 // 5, width, chunk))
        )

    @cached_property
    def _probes(self) -> list[Probe]:
        return list(map(self._fit_probe, self._examples))

    def _probe(self, latents: np.ndarray, frames: FrameIndex) -> dict[Field, np.ndarray]:
        first, second = (probe.predict(latents) for probe in self._probes)
        stops = np.cumsum([len(field.names) for field in self._probed])
        values = np.where(self._turn(frames)[:, None], second, first)
        columns = np.split(values[..., None], stops[:-1], axis=1)
        return dict(zip(self._probed, columns, strict=True))

    @cached_property
    def _candidates(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the ids and the latents of the recorded frames that stand in for each half's."""
        others = [np.flatnonzero(self._half[self._runner.frames.places] != x) for x in (0, 1)]
        chosen = [ids[evenly(len(ids), _MOST_CANDIDATES)] for ids in others]
        return [(ids, map_chunks(self._latents, ids, self._runner.chunk)) for ids in chosen]

    def _nearest(self, latents: np.ndarray, frames: FrameIndex) -> FrameIndex:
        nearest, half = np.empty(len(latents), int), self._half[frames]
        for which, (frame_ids, known) in enumerate(self._candidates):
            centre = known.mean(0)
            wanted, known = latents[half == which] - centre, known - centre
            distances = (known**2).sum(1) - 2 * wanted @ known.T
            nearest[half == which] = frame_ids[distances.argmin(1)]
        return self._runner.frames.at(nearest)

    def read(self, fields: list[Field], arrival: Arrival) -> list[np.ndarray]:
        """Return the values [N, O, P] of each of some fields."""
        before, actions, states, frames = arrival
        sources = {self.sources[field] for field in fields}
        found = self._decode(states) if "decode" in sources else {}
        if sources & {"probe", "nearest"}:
            latents = np.asarray(self._networks.features(states))
        if "probe" in sources:
            found |= self._probe(latents, frames)
        if "nearest" in sources:
            nearest, is_finite = self._nearest(latents, frames), np.isfinite(latents).all(1)
            for field in (field for field in fields if self.sources[field] == "nearest"):
                found[field] = np.where(is_finite[:, None, None], field.at(nearest), np.nan)
        if "reward" in sources:
            assert self._fields.reward is not None
            rewards = np.asarray(self._networks.reward(before, actions, states))
            found[self._fields.reward] = self._fields.reward.values(rewards)
        return [found[field] for field in fields]


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
