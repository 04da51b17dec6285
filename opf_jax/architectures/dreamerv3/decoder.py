"""DreamerV3's decoder, which turns a latent back into an observation."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from opf_jax.architectures.dreamerv3.config import DreamerConfig, ObsField
from opf_jax.architectures.dreamerv3.inputs import flat_order, is_image
from opf_jax.architectures.dreamerv3.networks import (
    Params,
    by_blocks,
    convolve,
    dense,
    finish,
    in_order,
    linear,
    stack,
    with_bias,
)
from opf_jax.data.recording import named_leaves
from opf_jax.kernel.numerics.arrays import PyTree

_USUAL_IMAGE = "image"


class Slot(NamedTuple):
    """One array that the encoder reads. A plain array has the name ""."""

    name: str
    shape: tuple[int, ...]
    is_image: bool


def slots_of(obs: PyTree) -> tuple[Slot, ...]:
    """Describe the arrays of one observation, sorted by name."""
    arrays = named_leaves(obs, "")
    return tuple(sorted(Slot(name, leaf.shape, is_image(leaf)) for name, leaf in arrays.items()))


def stoch_first(config: DreamerConfig, latent: jax.Array) -> jax.Array:
    """Order the latent as the decoder reads it, which is not as the heads do."""
    return jnp.roll(latent, -config.deter)


def _entries(
    config: DreamerConfig, field: ObsField, output: jax.Array, size: int | None
) -> jax.Array:
    """Turn a head's output into `size` numbers. An integer is its most likely class."""
    assert config.decoder is not None
    if not field.is_integer:
        return jnp.sign(output) * jnp.expm1(jnp.abs(output)) if config.decoder.symlog else output
    if size == field.width:  # The episodes hold one-hot rows.
        return jax.nn.softmax(output)
    return output.reshape(size or 1, -1).argmax(-1)


def vectors(
    config: DreamerConfig, params: Params, latent: jax.Array, slots: tuple[Slot, ...]
) -> dict[str, jax.Array]:
    """Decode the fields other than images, in the shapes of any `slots` that hold them."""
    if not config.vectors:
        return {}
    assert config.decoder is not None
    hidden = stack(config.decoder.style, params["mlp"], stoch_first(config, latent))
    shapes = {slot.name: slot.shape for slot in slots if not slot.is_image}
    is_renamed = len(shapes) == len(config.vectors) == 1
    decoded = {}
    for field, head in zip(config.vectors, in_order(params["heads"]), strict=True):
        name = next(iter(shapes)) if is_renamed else field.name
        size = math.prod(shapes[name]) if name in shapes else None
        entries = _entries(config, field, linear(head, hidden), size)
        decoded[name] = entries.reshape(shapes.get(name, -1))
    if list(shapes) == [""] and not is_renamed:
        flat = jnp.concatenate([decoded[name] for name in flat_order(config) or ()])
        return {"": flat.reshape(shapes[""])}
    return decoded


def _grid(config: DreamerConfig, params: Params, latent: jax.Array, aspect: float) -> jax.Array:
    """Return the coarsest map of features [h, w, depth], whose height is `aspect` of its width."""
    assert config.decoder is not None
    style, depth = config.decoder.style, in_order(params["cnn"])[0]["kernel"].shape[2]
    cells = len(params["to_grid"]["bias"]) // depth
    height = round(math.sqrt(cells * aspect))
    if "from_deter" not in params:
        grid = linear(params["to_grid"], stoch_first(config, latent))
        return finish(style, params["to_grid"], grid.reshape(height, -1, depth))
    deter, stoch = jnp.split(latent, [config.deter])
    blocks = len(params["from_deter"]["blocks"])
    # Each block fills its own share of the channels in every cell.
    shares = by_blocks(params["from_deter"], deter.reshape(blocks, -1)).reshape(blocks, cells, -1)
    grid = linear(params["to_grid"], dense(style, params["from_stoch"], stoch))
    grid += shares.swapaxes(0, 1).ravel()
    return finish(style, params["to_grid"], grid.reshape(height, -1, depth))


def _doubled(x: jax.Array, strided: bool) -> jax.Array:
    """Double the sides, by repeating each cell or else by putting zeros before it."""
    if strided:
        return jax.lax.pad(x, jnp.zeros((), x.dtype), [(1, 0, 1), (1, 0, 1), (0, 0, 0)])
    return x.repeat(2, axis=0).repeat(2, axis=1)


def joined_image(
    config: DreamerConfig, params: Params, latent: jax.Array, aspect: float = 1
) -> jax.Array:
    """Decode all the images, joined along their channels, from 0 to 255."""
    assert config.decoder is not None
    style, _, strided, outer = config.decoder
    *layers, last = in_order(params["cnn"])
    x = _grid(config, params, latent, aspect)
    for layer in layers:
        x = finish(style, layer, with_bias(layer, convolve(layer, _doubled(x, strided))))
    x = convolve(last, x if outer else _doubled(x, strided))
    return 255 * jax.nn.sigmoid(with_bias(last, x))


def images(
    config: DreamerConfig, decode: Callable[[float], jax.Array], slots: tuple[Slot, ...]
) -> dict[str, jax.Array]:
    """Return the images as uint8, with the names and the size of any `slots` that hold them.

    `decode` gives them joined, for a ratio of their height to their width.
    """
    if not config.channels:
        return {}
    slots = tuple(slot for slot in slots if slot.is_image)
    is_resized = config.training_env.frame_size is not None
    aspect = slots[0].shape[0] / slots[0].shape[1] if slots and not is_resized else 1
    joined = decode(aspect)
    decoded, start = {}, 0
    for name, shape, _ in slots or [Slot(_USUAL_IMAGE, joined.shape, True)]:
        image = jax.image.resize(joined[..., start : start + shape[-1]], shape, "linear")
        decoded[name] = image.round().astype(jnp.uint8)
        start += shape[-1]
    return decoded
