"""How much goes through a network at once, and how much is held, on the device at hand."""

import math
from typing import Any

import jax

from opf_jax.kernel.choices import USUAL_CHUNK
from opf_jax.kernel.episodes import Episodes
from opf_jax.models.model import AnyModel, WorldModel
from opf_jax.models.params import Params

_LARGEST_CHUNK = 16_384
_VALUES_PER_LAYER = 1 << 24  # A chunk's activations in the widest layer hold about so many.
_GROWTH_OF_FRAMES = 8  # A convolution may give so many times the values of its frame.
_HELD_ON_A_CPU = 128 << 20


def _width(params: Any, episodes: Episodes) -> int:
    """Guess the most values that one item has in any layer."""
    weights = jax.tree.leaves(Params.split(params))
    axes = [size for leaf in weights for size in getattr(leaf, "shape", ())]
    inputs = jax.tree.leaves((episodes.obs, episodes.pixels))
    frames = [_GROWTH_OF_FRAMES * math.prod(leaf.shape[2:]) for leaf in inputs]
    return max([1, *axes, *frames])


def chunk_for(model: AnyModel, params: Any, episodes: Episodes) -> int:
    """Choose a chunk that fits a CPU's cache, or one that fills an accelerator."""
    if jax.default_backend() == "cpu" or not isinstance(model, WorldModel):
        return USUAL_CHUNK
    fitting = 2 ** math.floor(math.log2(_VALUES_PER_LAYER / _width(params, episodes)))
    return max(USUAL_CHUNK, min(_LARGEST_CHUNK, int(fitting)))


def held_state_bytes() -> int:
    """Say how much memory a model's states may take before frames are encoded anew instead."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    return max(_HELD_ON_A_CPU, statistics.get("bytes_limit", 0) // 32)
