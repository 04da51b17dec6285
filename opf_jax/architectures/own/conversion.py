"""Turn a simulator's observations into those that a user's model takes.

Simulators, and the files that are recorded from them, keep one form for all models. Every array
here has the leading axes [E, T].
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from opf_jax.data.recording import named_leaves
from opf_jax.data.tasks import suite_shapes
from opf_jax.errors import Flag
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.numerics.arrays import PyTree
from opf_jax.users_code import faults_of

FromSimulator = Callable[[Any, np.ndarray | None], PyTree]
ADVICE = "If the model takes another form, define `from_simulator` in the adapter."
PLAIN = "obs"  # The name of an observation that is one array.
RENDERED = "the rendered frame"


def _as_type(values: np.ndarray, dtype: Any, divisor: int) -> np.ndarray:
    if np.dtype(dtype).kind == "f":
        return values.astype(dtype) / np.asarray(divisor, dtype)
    return (np.rint(values) if values.dtype.kind == "f" else values).astype(dtype)


@dataclass(frozen=True)
class Values:
    """An array that is cut from some of the simulator's, after they are joined."""

    sources: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: Any
    start: int = 0
    divisor: int = 1

    def __call__(self, arrays: Mapping[str, Any]) -> Any:
        first, *others = sources = [arrays[name] for name in self.sources]
        if not others and (first.shape[2:], first.dtype) == (self.shape, self.dtype):
            return first
        lead = first.shape[:2]
        flat = np.concatenate([np.asarray(array).reshape(*lead, -1) for array in sources], axis=2)
        values = flat[..., self.start : self.start + math.prod(self.shape)]
        return _as_type(values.reshape(*lead, *self.shape), self.dtype, self.divisor)


@dataclass(frozen=True)
class Picture:
    """One of the simulator's images, in another size, order of axes or type."""

    sources: tuple[str]
    shape: tuple[int, ...]
    dtype: Any
    divisor: int

    def __call__(self, arrays: Mapping[str, Any]) -> Any:
        from PIL import Image

        frames = arrays[self.sources[0]]
        if (frames.shape[2:], frames.dtype) == (self.shape, self.dtype):
            return frames
        frames = np.moveaxis(np.asarray(frames), -1 if frames.shape[-1] == 3 else 2, -1)
        height, width = image_size(self.shape)
        if frames.shape[2:4] != (height, width):
            images = (Image.fromarray(frame) for episode in frames for frame in episode)
            resized = [image.resize((width, height), Image.Resampling.BILINEAR) for image in images]
            frames = np.array(resized).reshape(*frames.shape[:2], height, width, 3)
        frames = np.moveaxis(frames, -1, -1 if self.shape[-1] == 3 else 2)
        return _as_type(frames, self.dtype, self.divisor)


def image_size(image_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the height and the width of an RGB image, whose channels come first or last."""
    return image_shape[:2] if image_shape[-1] == 3 else image_shape[1:]


def _named_obs(task: str, obs: PyTree) -> PyTree:
    """Split a flat observation into the arrays that dm_control names. Any other stays as it is."""
    is_flat = isinstance(obs, np.ndarray) and obs.ndim == 3
    shapes = suite_shapes(task, obs.shape[-1]) if is_flat else None
    if shapes is None:
        return obs
    stops = np.cumsum([math.prod(shape) for shape in shapes.values()])
    pieces = zip(shapes.items(), np.split(obs, stops[:-1], axis=2), strict=True)
    return {name: piece.reshape(*obs.shape[:2], *shape) for (name, shape), piece in pieces}


def simulator_arrays(task: str, episodes: Episodes) -> dict[str, Any]:
    """List all that a simulator has shown, by name."""
    arrays = named_leaves(_named_obs(task, episodes.obs), PLAIN)
    return arrays if episodes.pixels is None else arrays | {RENDERED: episodes.pixels}


@dataclass(frozen=True)
class Conversion:
    """How a model's observations are made of a simulator's. What is None stays as it is.

    Attributes:
        task: The simulator's task.
        obs: The structure of the model's observation, with a maker for each array.
        pixels: The maker of the model's frames.
        function: The adapter's `from_simulator`, which takes the place of those.
        flags: What had to be assumed.
    """

    task: str
    obs: PyTree = None
    pixels: Picture | None = None
    function: FromSimulator | None = field(default=None, repr=False)
    flags: tuple[Flag, ...] = ()

    def __call__(self, episodes: Episodes) -> Episodes:
        if self.function is not None:
            with faults_of(self.task, "from_simulator"):
                return episodes._replace(obs=self._through(self.function, episodes))
        arrays = simulator_arrays(self.task, episodes)
        obs, pixels = jax.tree.map(lambda make: make(arrays), (self.obs, self.pixels))
        return episodes._replace(
            obs=episodes.obs if obs is None else obs,
            pixels=episodes.pixels if pixels is None else pixels,
        )

    def _through(self, function: FromSimulator, episodes: Episodes) -> PyTree:
        arrays = simulator_arrays(self.task, episodes)
        lead = next(iter(arrays.values())).shape[:2]

        def at(moment: tuple[int, ...]) -> PyTree:
            # These are copies, which the function may change.
            obs = {name: np.array(array[moment]) for name, array in arrays.items()}
            pixels = obs.pop(RENDERED, None)
            return function(obs[PLAIN] if list(obs) == [PLAIN] else obs, pixels)

        def stacked(*items: Any) -> np.ndarray:
            array = np.stack(items).reshape(*lead, *np.shape(items[0]))
            return array.astype(np.float32) if array.dtype.kind == "f" else array

        return jax.tree.map(stacked, *map(at, np.ndindex(lead)))

    def needs_frames(self, reads_pixels: bool) -> bool:
        """Say whether rendered frames are used, for a model that `reads_pixels` or does not."""
        makers = jax.tree.leaves((self.obs, self.pixels))
        is_a_source = any(RENDERED in make.sources for make in makers)
        return is_a_source or bool(self.function) or (reads_pixels and self.pixels is None)
