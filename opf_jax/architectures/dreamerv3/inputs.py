"""Find DreamerV3's fields in one observation or action, and encode them as upstream does."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.architectures.dreamerv3.config import DreamerConfig, ObsField
from opf_jax.data.recording import named_leaves
from opf_jax.data.tasks import in_suite_order
from opf_jax.errors import InputError, listed
from opf_jax.kernel.numerics.arrays import PyTree

_MISSING_INTEGER = -1


def is_image(item: Any) -> bool:
    return len(item.shape) == 3 and item.dtype == np.uint8


def flat_order(config: DreamerConfig) -> list[str] | None:
    """Return the order of the fields in a flat observation, if the task has a usual one."""
    if not config.is_dm_control:
        return None
    return in_suite_order(str(config.training_env.task), (field.name for field in config.vectors))


def _split(flat: Any, fields: Sequence[ObsField], order: Sequence[str]) -> dict[str, Any]:
    width_of = {field.name: field.width for field in fields}
    stops = np.cumsum([width_of[name] for name in order]).tolist()
    if flat.size != stops[-1]:
        raise InputError(f"The model reads {stops[-1]} numbers, but the obs has {flat.size}.")
    pieces = zip(order, stops, strict=True)
    return {name: flat.ravel()[stop - width_of[name] : stop] for name, stop in pieces}


def pick(
    fields: Sequence[ObsField], given: PyTree, kind: str, order: Sequence[str] | None = None
) -> list[Any]:
    """Find the fields in one "obs" or "action". A flat one is split if its `order` is known."""
    found = {name: x for name, x in named_leaves(given, "").items() if not is_image(x)}
    names = [field.name for field in fields]
    if len(names) == len(found) == 1:
        found = dict(zip(names, found.values(), strict=True))
    elif list(found) == [""] and order:
        found = _split(found[""], fields, order)
    if not found.keys() >= set(names):
        held = "one flat array" if list(found) == [""] else listed(list(found), 10) or "none"
        raise InputError(
            f"The model's {kind} has the fields {listed(names, 10)}, but the episodes have "
            f"{held}. Store each as an array `{kind}/NAME`."
        )
    for field in fields:
        size = found[field.name].size
        if size != field.width and not (field.is_integer and size and field.width % size == 0):
            raise InputError(
                f"The model's {field.name} is {field.width} wide, but that of the episodes' "
                f"{kind} is {size}. Check that they are of the model's task."
            )
    return [found[name] for name in names]


def _encoded(field: ObsField, value: jax.Array) -> jax.Array:
    """Flatten floats, and turn integers into one-hot rows. A missing field becomes zeros."""
    value = jnp.ravel(value)
    if value.size == field.width:  # Floats, or rows that are one-hot already.
        return jnp.where(jnp.isneginf(value).any(), 0, value.astype(jnp.float32))
    classes = value.astype(jnp.int32)
    rows = jax.nn.one_hot(classes, field.width // value.size, dtype=jnp.float32).ravel()
    return jnp.where((classes == _MISSING_INTEGER).any(), 0, rows)


def joined_action(config: DreamerConfig, action: PyTree) -> jax.Array:
    values = pick(config.actions, action, "action")
    return jnp.concatenate(list(map(_encoded, config.actions, values))).clip(-1, 1)


def joined_vector(config: DreamerConfig, obs: PyTree) -> jax.Array | None:
    if not config.vectors:
        return None
    vectors = []
    values = pick(config.vectors, obs, "obs", flat_order(config))
    for field, value in zip(config.vectors, values, strict=True):
        x = _encoded(field, value)
        squashes = config.symlog and not field.is_integer
        vectors.append(jnp.sign(x) * jnp.log1p(jnp.abs(x)) if squashes else x)
    return jnp.concatenate(vectors)


def images_in(obs: PyTree) -> list[Any]:
    """List the images of an observation, sorted by name."""
    arrays = named_leaves(obs, "")
    return [arrays[name] for name in sorted(arrays) if is_image(arrays[name])]


def joined_image(config: DreamerConfig, images: Sequence[jax.Array]) -> jax.Array | None:
    """Join images along their channels. dm_control's are resized to what the model saw."""
    if not config.channels:
        return None
    channels = sum(image.shape[-1] for image in images)
    if channels != config.channels or len({image.shape[:2] for image in images}) != 1:
        held = ", ".join(str(tuple(image.shape)) for image in images) or "none"
        raise InputError(
            f"The model reads uint8 frames with {config.channels} channels in all, but the "
            f"episodes have {held}."
        )
    image = jnp.concatenate(images, axis=-1).astype(jnp.float32)
    side = config.training_env.frame_size
    return jax.image.resize(image, (side, side, channels), "linear") if side else image
