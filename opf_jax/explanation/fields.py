"""The real side: the arrays of some episodes, as named observables."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from PIL import Image

from opf_jax.data.recording import Recording, entry_names, is_frames, named_leaves
from opf_jax.errors import Flag
from opf_jax.explanation.names import meanings, suite_layout
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.numerics.arrays import take
from opf_jax.kernel.numerics.moments import Moments
from opf_jax.models.model import AnyModel

Kind = Literal["vector", "image", "reward"]
_LARGEST_SIDE = 96  # Larger frames are shrunk, both to be compared and to be shown.
_SMALLEST_SIDE = 16  # An array with smaller sides is a table of numbers, unless it holds frames.
_FRAMES_FOR_SPREAD = 256
_FLAT_KEYS = ("obs", "observation", "observations", "state", "states")


def evenly(count: int, most: int) -> np.ndarray:
    """Choose at most `most` of the numbers below `count`, in equal steps."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(int)


def recorded_frames(episodes: Episodes) -> FrameIndex:
    """List the frames of all episodes that have a step, since an empty one may hold anything."""
    frames = episodes.real_frames()
    return take(frames, episodes.lengths()[frames.episode] > 0)


def _is_image(leaf: Any) -> bool:
    large_sides = sum(side >= _SMALLEST_SIDE for side in leaf.shape[2:])
    return is_frames(leaf) or (len(leaf.shape) in (4, 5) and large_sides >= 2)


def pictures_of(images: np.ndarray) -> np.ndarray:
    """Turn images of any usual layout into small ones [N, H, W, 1 or 3]: a stack's newest."""
    images = images[..., None] if images.ndim == 3 else images
    if images.shape[1] < min(images.shape[2:]):
        images = np.moveaxis(images, 1, -1)
    images = images[..., -3:] if images.shape[-1] % 3 == 0 else images[..., -1:]
    factor = math.ceil(max(images.shape[1:3]) / _LARGEST_SIDE)
    if factor == 1:
        return images.astype(np.float32)
    planes = np.moveaxis(images, -1, 1).reshape(-1, *images.shape[1:3])
    small = np.array([Image.fromarray(x.astype(np.float32)).reduce(factor) for x in planes])
    return np.moveaxis(small.reshape(len(images), -1, *small.shape[1:]), 1, -1)


@dataclass(frozen=True, eq=False)
class Field:
    """One array [E, T+1, ...] of some episodes. An image is one observable, and a vector many.

    Attributes:
        key: Its name among the model's inputs.
        names: The names of its observables.
        frames: The frames at which it has a value.
    """

    key: str
    kind: Kind
    names: list[str]
    array: Any
    frames: FrameIndex

    def values(self, items: np.ndarray) -> np.ndarray:
        """Lay some real or decoded items [N, ...] out as [N, O, P]."""
        if self.kind == "image":
            return pictures_of(items).reshape(len(items), 1, -1)
        return items.reshape(len(items), -1, 1).astype(np.float32)

    def at(self, frames: FrameIndex) -> np.ndarray:
        return self.values(self.array[frames])

    @cached_property
    def sample(self) -> np.ndarray:
        """Return its values at all frames, or for images at a few."""
        count = len(self.frames.time)
        most = _FRAMES_FOR_SPREAD if self.kind == "image" else count
        return self.at(take(self.frames, np.random.default_rng(0).permutation(count)[:most]))

    @cached_property
    def sd(self) -> np.ndarray:
        """Return each observable's SD [O], and NaN for a constant one. Pixels share one."""
        mean, variance = self.sample.mean(0, np.float64), self.sample.var(0, np.float64)
        spread = Moments(np.sqrt((mean**2).mean(-1)), variance.mean(-1))
        return np.where(spread.varies, np.sqrt(spread.variance), np.nan)

    def as_picture(self, values: np.ndarray) -> np.ndarray:
        """Return the values of one image as [H, W, 1 or 3], with 0 for black and 1 for white."""
        shape = pictures_of(np.zeros((1, *self.array.shape[2:]), np.uint8)).shape[1:]
        black, white = 0, 255
        if self.array.dtype != np.uint8:
            black, white = self.sample.min(), self.sample.max()
        return (values.reshape(shape) - black) / (white - black)


def named_inputs(obs: Any, pixels: Any) -> dict[str, Any]:
    return named_leaves(obs, "obs") | named_leaves(pixels, "pixels")


def _reward_field(episodes: Episodes, rows: int) -> Field:
    """Return the reward for the `rows` steps that lead to each frame."""
    earned = np.pad(episodes.reward.astype(np.float32), [(0, 0), (rows, 0)])
    sums = np.lib.stride_tricks.sliding_window_view(earned, rows, axis=1).sum(-1)
    frames = episodes.real_frames()
    return Field("", "reward", ["reward"], sums, take(frames, frames.time >= rows))


@dataclass(frozen=True)
class Fields:
    """What there is to compare a model with.

    Attributes:
        vectors: The observation's arrays other than images, whether or not the model reads them.
        images: The images that the model reads.
        meanings: The part of the body that some observables are about.
    """

    vectors: list[Field]
    images: list[Field]
    reward: Field | None
    meanings: dict[str, str]
    flags: list[Flag]

    def label(self, name: str) -> str:
        return f"{name} ({self.meanings[name]})" if name in self.meanings else name


def fields_of(recording: Recording, model: AnyModel, task: str | None) -> Fields:
    """Find the observables of some episodes, under the names that their task gives them."""
    episodes, task = recording.episodes, recording.task or task
    frames, arrays = recorded_frames(episodes), named_inputs(episodes.obs, None)
    widths = {key: math.prod(x.shape[2:]) for key, x in arrays.items() if not _is_image(x)}
    names = {key: entry_names({key: width}) for key, width in widths.items() if width}
    flags = []
    is_flat = len(widths) == 1 and (key := next(iter(widths))) in _FLAT_KEYS
    if is_flat and (layout := suite_layout(task, widths[key])):
        names, widths = {key: entry_names(layout)}, layout
        if recording.policy is None and list(layout) != sorted(layout):
            message = f"The observation was taken to join {', '.join(layout)}, in that order."
            flags.append(Flag("assumed_obs_order", message))

    reads_obs = model.with_obs or not model.reads_pixels
    images = {key: x for key, x in arrays.items() if reads_obs and _is_image(x)}
    images |= named_inputs(None, episodes.pixels if model.reads_pixels else None)
    return Fields(
        vectors=[Field(key, "vector", names[key], arrays[key], frames) for key in names],
        images=[Field(key, "image", [key], x, frames) for key, x in images.items()],
        reward=None if episodes.reward is None else _reward_field(episodes, model.action_rows),
        meanings=meanings(task, widths),
        flags=flags,
    )
