"""DreamerV3's networks at inference, as pure functions of one item.

A latent is the deterministic state, followed by the flattened stochastic one.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.architectures.dreamerv3.config import DreamerConfig, Style

Params = dict[str, Any]
_FROM_JAX = "silu swish relu gelu elu celu selu leaky_relu relu6 softplus sigmoid tanh hard_tanh"
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    **{name: getattr(jax.nn, name) for name in _FROM_JAX.split()},
    "mish": jax.nn.mish,
    "relu2": lambda x: jax.nn.relu(x) ** 2,
    "none": lambda x: x,
}
_BIN_REACH = 20  # The two-hot bins run from -symexp of this to +symexp of it.


def _along_last(vector: jax.Array, like: jax.Array) -> jax.Array:
    return jnp.broadcast_to(vector, like.shape)


def with_bias(layer: Params, x: jax.Array) -> jax.Array:
    return x + _along_last(layer["bias"], x) if "bias" in layer else x


def normalise(style: Style, layer: Params, x: jax.Array) -> jax.Array:
    """Apply a layer's norm over the last axis."""
    if style.norm == "layer":
        x = x - x.mean(-1, keepdims=True)
    if style.norm != "none":
        x = x * jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + style.epsilon)
        x = x * _along_last(layer["scale"], x)
    if style.norm == "layer":
        x = x + _along_last(layer["shift"], x)
    return x


def finish(style: Style, layer: Params, x: jax.Array) -> jax.Array:
    return ACTIVATIONS[style.activation](normalise(style, layer, x))


def linear(layer: Params, x: jax.Array) -> jax.Array:
    return with_bias(layer, jnp.matmul(x, layer["kernel"]))


def dense(style: Style, layer: Params, x: jax.Array) -> jax.Array:
    return finish(style, layer, linear(layer, x))


def in_order(layers: Params) -> list[Params]:
    return [layers[f"layer_{index}"] for index in range(len(layers))]


def stack(style: Style, layers: Params, x: jax.Array) -> jax.Array:
    for layer in in_order(layers):
        x = dense(style, layer, x)
    return x


def by_blocks(layer: Params, groups: jax.Array) -> jax.Array:
    """Multiply each of the groups [G, I] by its own matrix [O, I], and join the results."""
    return jnp.einsum("goi,gi->go", layer["blocks"], groups).ravel() + layer["bias"]


def convolve(layer: Params, image: jax.Array, stride: int = 1) -> jax.Array:
    """Apply a layer's kernel to an image [H, W, C], without its bias."""
    (x,) = jax.lax.conv_general_dilated(
        image[None],
        layer["kernel"],
        (stride,) * 2,
        "SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    return x


def _encode_image(config: DreamerConfig, layers: Params, image: jax.Array) -> jax.Array:
    x = image / 255 - 0.5
    for index, layer in enumerate(in_order(layers)):
        shrinks = not (config.outer and index == 0)
        x = convolve(layer, x, stride=2 if shrinks and config.strided else 1)
        if shrinks and not config.strided:
            height, width, depth = x.shape
            x = x[: height // 2 * 2, : width // 2 * 2]
            x = x.reshape(height // 2, 2, width // 2, 2, depth).max((1, 3))
        x = finish(config.style("enc"), layer, with_bias(layer, x))
    return x.ravel()


def token(
    config: DreamerConfig, params: Params, vector: jax.Array | None, image: jax.Array | None
) -> jax.Array:
    """Encode an observation's joined vector fields, and its joined images from 0 to 255."""
    tokens = []
    if vector is not None:
        tokens.append(stack(config.style("enc"), params["enc"]["mlp"], vector))
    if image is not None:
        tokens.append(_encode_image(config, params["enc"]["cnn"], image))
    return jnp.concatenate(tokens)


def advance(
    config: DreamerConfig, params: Params, latent: jax.Array, action: jax.Array
) -> jax.Array:
    """Return the next deterministic state, under an encoded action."""
    core, style = params["dyn"], config.style("dyn")
    deter, stoch = jnp.split(latent, [config.deter])
    inputs = {"from_deter": deter, "from_stoch": stoch, "from_action": action}
    shared = jnp.concatenate([dense(style, core[name], x) for name, x in inputs.items()])
    blocks = len(core["gates"]["blocks"])
    groups = jnp.hstack([deter.reshape(blocks, -1), jnp.tile(shared, (blocks, 1))])
    for layer in in_order(core["mixers"]):
        groups = finish(style, layer, by_blocks(layer, groups)).reshape(blocks, -1)
    # Each block has its own three gates, so plain thirds of the result would be wrong.
    gates = by_blocks(core["gates"], groups).reshape(blocks, 3, -1)
    return gated(deter, *(gates[:, index].ravel() for index in range(3)))


def gated(deter: jax.Array, reset: jax.Array, candidate: jax.Array, update: jax.Array) -> jax.Array:
    """Apply the three gates of a GRU to its state."""
    share = jax.nn.sigmoid(update - 1)
    return share * jnp.tanh(jax.nn.sigmoid(reset) * candidate) + (1 - share) * deter


def _logits(config: DreamerConfig, params: Params, kind: str, x: jax.Array) -> jax.Array:
    hidden = stack(config.style("dyn"), params["dyn"][kind], x)
    return linear(params["dyn"][f"{kind}_logits"], hidden).reshape(config.stoch, config.classes)


def prior_logits(config: DreamerConfig, params: Params, deter: jax.Array) -> jax.Array:
    return _logits(config, params, "prior", deter)


def posterior_logits(
    config: DreamerConfig, params: Params, deter: jax.Array, token: jax.Array
) -> jax.Array:
    inputs = token if config.absolute else jnp.concatenate([deter, token])
    return _logits(config, params, "posterior", inputs)


def probabilities(config: DreamerConfig, logits: jax.Array) -> jax.Array:
    return (1 - config.unimix) * jax.nn.softmax(logits) + config.unimix / config.classes


def hidden_of(config: DreamerConfig, params: Params, head: str, latent: jax.Array) -> jax.Array:
    return stack(config.style(head), params[head]["mlp"], latent)


def two_hot(config: DreamerConfig, params: Params, head: str, latent: jax.Array) -> jax.Array:
    """Return the expectation of the head "rew" or "val" over its bins' real values.

    The outer bins are ±5e8 and cancel only because their weights are equal, which float32 loses in
    the plain sum. So each bin is paired with its mirror, and their weights are subtracted first.
    """
    last = params[head]["logits"]
    count = len(last["bias"])
    pairs = count // 2
    upper_values = np.expm1(np.linspace(0, _BIN_REACH, count - pairs))[-pairs:]

    def upper(x: jax.Array) -> jax.Array:
        return x[..., -pairs:]

    def mirrored(x: jax.Array) -> jax.Array:
        return x[..., pairs - 1 :: -1]

    hidden = hidden_of(config, params, head, latent)
    shares = jax.nn.softmax(linear(last, hidden))
    gaps = linear({name: upper(x) - mirrored(x) for name, x in last.items()}, hidden)
    larger = jnp.maximum(upper(shares), mirrored(shares))
    surplus = jnp.sign(gaps) * -jnp.expm1(-jnp.abs(gaps)) * larger
    return (surplus * np.float32(upper_values)).sum()


def continues(config: DreamerConfig, params: Params, latent: jax.Array) -> jax.Array:
    (logit,) = linear(params["con"]["logit"], hidden_of(config, params, "con", latent))
    return jax.nn.sigmoid(logit)


class Normal(NamedTuple):
    mean: jax.Array
    std: jax.Array


def policy(
    config: DreamerConfig, params: Params, latent: jax.Array
) -> Sequence[Normal | jax.Array]:
    """Return the distribution of each field of the action. That of a discrete one is its logits."""
    head, hidden = params["pol"], hidden_of(config, params, "pol", latent)

    def normal(index: int) -> Normal:
        spread = jax.nn.sigmoid(linear(head[f"stddev_{index}"], hidden) + 2)
        return Normal(
            mean=jnp.tanh(linear(head[f"mean_{index}"], hidden)),
            std=config.min_std + (config.max_std - config.min_std) * spread,
        )

    return [
        linear(head[f"logits_{index}"], hidden) if field.is_integer else normal(index)
        for index, field in enumerate(config.actions)
    ]
