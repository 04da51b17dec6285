"""Find out how the observations of an episode file are made of a simulator's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import jax
import numpy as np

from opf_jax.architectures.own.conversion import (
    ADVICE,
    PLAIN,
    RENDERED,
    Conversion,
    Picture,
    Values,
    image_size,
    simulator_arrays,
)
from opf_jax.data.recording import named_leaves
from opf_jax.errors import Flag, listed
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import PyTree

_SLACK = 0.05  # A value is still within a range if it passes it by this share of its length.
_MOST = 0.5  # By chance, a start seldom has a larger share of its values outside their ranges.
_MOST_PERMUTED = 6  # Every order of so many arrays can be tried.


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and 3 in (shape[0], shape[-1]) and sorted(shape)[1] > 3


@dataclass(frozen=True)
class Entry:
    """One array of an episode file's observation, and the range of each of its values."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    low: np.ndarray = field(repr=False)
    high: np.ndarray = field(repr=False)

    @classmethod
    def of(cls, name: str, leaf: Any, episodes: Episodes) -> "Entry":
        shape = tuple(leaf.shape[2:])
        rows = np.nonzero(np.arange(leaf.shape[1]) <= episodes.lengths()[:, None])
        if len(shape) == 3:  # One image shows the scale of all.
            rows = (rows[0][:1], rows[1][:1])
        values = leaf[rows].reshape(len(rows[0]), -1).astype(np.float32)
        return cls(name, shape, leaf.dtype, values.min(0), values.max(0))


@dataclass(frozen=True)
class Form:
    """What a model is given of an episode file.

    Attributes:
        obs: The observation's structure, with an `Entry` for each array.
        entries: Those entries in the file's order.
        pixels: The frames, if the file has any.
        pixels_are_beside: Whether these lie beside other images in the observation.
        is_simulated: Whether the file was recorded here, so that its order is the simulator's.
    """

    obs: PyTree
    entries: tuple[Entry, ...]
    pixels: Entry | None
    pixels_are_beside: bool
    is_simulated: bool

    @classmethod
    def of(cls, episodes: Episodes, is_simulated: bool = False) -> "Form":
        leaves = named_leaves(episodes.obs, PLAIN)
        entries = {name: Entry.of(name, leaf, episodes) for name, leaf in leaves.items()}
        tokens = jax.tree.map(lambda _: object(), episodes.obs)
        entry_of = {token: entries[name] for name, token in named_leaves(tokens, PLAIN).items()}
        obs = jax.tree.map(entry_of.get, tokens)
        if episodes.pixels is None:
            return cls(obs, tuple(entries.values()), None, False, is_simulated)
        pixels = Entry.of("pixels", episodes.pixels, episodes)
        images = [entry for entry in entries.values() if _is_image(entry.shape)]
        is_an_entry = any(np.array_equal(np.sort(x.low), np.sort(pixels.low)) for x in images)
        are_beside = bool(images) and not is_an_entry
        return cls(obs, tuple(entries.values()), pixels, are_beside, is_simulated)

    @property
    def frame_size(self) -> int | None:
        shapes = [entry.shape for entry in (self.pixels, *self.entries) if entry]
        return next((max(shape) for shape in shapes if _is_image(shape)), None)


def _described(shapes: Mapping[str, Sequence[int]]) -> str:
    return listed([f"{name} {list(shape)}" for name, shape in shapes.items()], 12)


def _fits(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Say whether arrays of two shapes have the same values in the same order."""
    axes = [[length for length in shape if length != 1] for shape in (first, second)]
    is_flattened = min(map(len, axes)) <= 1 and math.prod(first) == math.prod(second)
    return axes[0] == axes[1] or is_flattened


def _flat_starts(array: Any) -> np.ndarray:
    return np.asarray(array)[:, 0].reshape(array.shape[0], -1)


def _share_outside(entries: Sequence[Entry], starts: np.ndarray) -> float:
    """Return the share of some flat observations [E, width] that these entries' ranges miss."""
    low = np.concatenate([entry.low for entry in entries])
    high = np.concatenate([entry.high for entry in entries])
    slack = _SLACK * (high - low) + 1e-6
    return float(np.mean((starts < low - slack) | (starts > high + slack)))


class _Matching:
    """Finds the source of each of a file's arrays among the arrays of a simulator."""

    def __init__(self, task: str, simulated: Episodes, order_is_known: bool) -> None:
        self.arrays = simulator_arrays(task, simulated)
        self._order_is_known = order_is_known
        self.shapes = {name: tuple(array.shape[2:]) for name, array in self.arrays.items()}
        self.flags: list[Flag] = []
        self._is_suite = isinstance(simulated.obs, np.ndarray) and PLAIN not in self.arrays
        self._images = [
            name
            for name, array in self.arrays.items()
            if _is_image(self.shapes[name]) and array.dtype == np.uint8
        ]

    def image(self, entry: Entry, sources: Sequence[str]) -> Picture | None:
        """Take the first of the `sources` that is an image, if the entry's scale is a usual one."""
        source = next((name for name in sources if name in self._images), None)
        if source is None or not _is_image(entry.shape) or entry.low.min() < 0:
            return None
        found, wanted = image_size(self.shapes[source]), image_size(entry.shape)
        if found != wanted:
            message = "The simulator's frames of {}×{} were resized to the episodes' {}×{}."
            self.flags.append(Flag("resized_frames", message.format(*found, *wanted)))
        return Picture((source,), entry.shape, entry.dtype, self._divisor(entry, source))

    def _divisor(self, entry: Entry, source: str) -> int:
        """Return 255 for an image of bytes that the file has as floats from 0 to 1."""
        array = self.arrays[source]
        if array.dtype != np.uint8 or entry.dtype.kind != "f" or entry.high.max() > 1:
            return 1
        return 255 if source == RENDERED or array[0, 0].max() > 1 else 1

    @property
    def only_image(self) -> list[str]:
        """List the observation's image if it has just one, and else the rendered frame."""
        in_obs = [name for name in self._images if name != RENDERED]
        return in_obs if len(in_obs) == 1 else [RENDERED]

    def _starts(self, names: Sequence[str]) -> np.ndarray:
        return np.hstack([_flat_starts(self.arrays[name]) for name in names])

    def _only_fit(self, entries: Sequence[Entry], names: Sequence[str]) -> Sequence[str] | None:
        """Find the order of these arrays that fits every range, if there is exactly one."""
        joins = permutations(names) if len(names) <= _MOST_PERMUTED else ()
        fitting = [join for join in joins if not _share_outside(entries, self._starts(join))]
        return fitting[0] if len(fitting) == 1 else None

    def _guess_order(
        self, entries: Sequence[Entry], names: Sequence[str]
    ) -> tuple[Sequence[Entry], Sequence[str]]:
        """Put both in their usual order, unless the file's ranges speak clearly for another."""
        by_name = sorted(entries, key=lambda entry: entry.name)
        # Gymnasium flattens a dict in the order of its sorted keys.
        joins = [names, sorted(names)] if self._is_suite else [sorted(names)]
        orders = [(cuts, join) for cuts in (entries, by_name) for join in joins]
        shares = [_share_outside(cuts, self._starts(join)) for cuts, join in orders]
        choice = int(np.argmin(shares)) if 2 * min(shares) < shares[0] else 0
        cuts, join = orders[choice]
        if shares[choice] > _MOST:
            join = self._only_fit(cuts, names) or join
        has_rival = self._is_suite and names != sorted(names) and shares[1] <= shares[0]
        is_suites = self._is_suite and join == names and not has_rival
        if len(cuts) > 1 or (len(join) > 1 and not is_suites):
            wanted = ", ".join(entry.name for entry in cuts)
            message = (
                f"The simulator's {', '.join(join)} was taken for the episodes' {wanted}, in that "
                f"order. {ADVICE}"
            )
            self.flags.append(Flag("assumed_obs_order", message))
        return cuts, join

    def _in_order(self, entries: Sequence[Entry], names: Sequence[str]) -> dict[str, Values]:
        """Join these arrays, and cut them into the entries."""
        cuts, join = (entries, names) if self._order_is_known else self._guess_order(entries, names)
        starts = np.cumsum([0, *(math.prod(entry.shape) for entry in cuts)]).tolist()
        return {
            entry.name: Values(tuple(join), entry.shape, entry.dtype, start)
            for entry, start in zip(cuts, starts, strict=False)
        }

    def makers(self, entries: Sequence[Entry]) -> dict[str, Any]:
        """Match arrays by name, then a lone image, and then all that are left by their width."""
        images = [entry for entry in entries if _is_image(entry.shape)]
        makers: dict[str, Any] = {}
        for entry in entries:
            name = entry.name
            if name in self.shapes and name not in self._images:
                if _fits(self.shapes[name], entry.shape):
                    divisor = self._divisor(entry, name)
                    makers[name] = Values((name,), entry.shape, entry.dtype, divisor=divisor)
            elif image := self.image(entry, [name, *(self.only_image if len(images) == 1 else ())]):
                makers[name] = image
        left = [x for x in entries if x.name not in makers and not _is_image(x.shape)]
        unused = [name for name in self.arrays if name not in makers and name not in self._images]
        width = sum(math.prod(self.shapes[name]) for name in unused)
        # Only vectors are sure to have their values in the order of another shape's.
        sides = ([entry.shape for entry in left], [self.shapes[name] for name in unused])
        has_vectors = any(all(len(shape) <= 1 for shape in shapes) for shapes in sides)
        if left and has_vectors and sum(entry.low.size for entry in left) == width:
            makers |= self._in_order(left, unused)
        return makers

    def check_ranges(self, entries: Sequence[Entry], makers: Mapping[str, Any]) -> None:
        """Flag a file whose vectors are unlike the simulator's, as after scaling them."""
        vectors = [entry for entry in entries if entry.name in makers and len(entry.shape) <= 1]
        starts = [_flat_starts(makers[entry.name](self.arrays)) for entry in vectors]
        if vectors and (share := _share_outside(vectors, np.hstack(starts))) > _MOST:
            message = (
                f"{share:.0%} of the simulator's first values lie outside their ranges in the "
                f"episodes, which may be scaled or in another order. {ADVICE}"
            )
            self.flags.append(Flag("simulator_obs", message))


def like_file(
    form: Form, task: str, simulated: Episodes, *, reads_obs: bool, reads_pixels: bool
) -> Iterator[Conversion]:
    """Yield the conversion to a file's form, or the nearest ones if the simulator lacks some."""
    matching = _Matching(task, simulated, form.is_simulated)
    entries = form.entries if reads_obs else ()
    makers = matching.makers(entries)
    if not form.is_simulated:
        matching.check_ranges(entries, makers)
    missing = {entry.name: entry.shape for entry in entries if entry.name not in makers}
    pixels = None
    if reads_pixels and form.pixels:
        sources = [RENDERED] if form.pixels_are_beside else matching.only_image
        pixels = matching.image(form.pixels, sources)
        missing |= {} if pixels else {"pixels": form.pixels.shape}
    if missing:
        has = {name: shape for name, shape in matching.shapes.items() if name != RENDERED}
        message = (
            f"The episodes have {_described(missing)}, which the model does not get from {task}: "
            f"that has {_described(has)}. {ADVICE}"
        )
        matching.flags.append(Flag("simulator_obs", message))
    flags = tuple(matching.flags)
    if len(makers) == len(entries):
        obs = jax.tree.map(lambda entry: makers[entry.name], form.obs) if entries else None
        yield Conversion(task, obs, pixels, flags=flags)
        return
    if makers:
        yield Conversion(task, makers, pixels, flags=flags)
    yield Conversion(task, None, pixels, flags=flags)
