"""The networks in which dreamerv3-torch differs from today's DreamerV3."""

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.architectures.dreamerv3 import networks
from opf_jax.architectures.dreamerv3.decoder import stoch_first
from opf_jax.architectures.dreamerv3.model import Dreamer
from opf_jax.architectures.dreamerv3.networks import Normal, Params, linear

BINS = 255
_UPPER_BINS = np.linspace(0, 20, BINS // 2 + 1, dtype=np.float32)[1:]  # The others mirror them.


def _transposed_convolution(layer: Params, image: jax.Array) -> jax.Array:
    """Double the sides of an image [H, W, C]. The kernel was flipped when it was converted."""
    size = len(layer["kernel"])
    before = size // 2
    (x,) = jax.lax.conv_general_dilated(
        image[None],
        layer["kernel"],
        window_strides=(1, 1),
        padding=[(before, size - before)] * 2,
        lhs_dilation=(2, 2),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    return networks.with_bias(layer, x)


class TorchDreamer(Dreamer):
    def start(self, params: Params) -> jax.Array:
        """Return any learned first state, with the likeliest classes of its prior."""
        if "start" not in params["dyn"]:
            return super().start(params)
        deter = jnp.tanh(params["dyn"]["start"])
        likeliest = networks.prior_logits(self.config, params, deter).argmax(-1)
        stoch = jax.nn.one_hot(likeliest, self.config.classes, dtype=jnp.float32)
        return jnp.concatenate([deter, stoch.ravel()])

    def advance(self, params: Params, latent: jax.Array, encoded_action: jax.Array) -> jax.Array:
        core, style = params["dyn"], self.config.style("dyn")
        deter, stoch = jnp.split(latent, [self.config.deter])
        x = networks.dense(style, core["inputs"], jnp.concatenate([stoch, encoded_action]))
        gates = linear(core["gates"], jnp.concatenate([x, deter]))
        return networks.gated(deter, *jnp.split(networks.normalise(style, core["gates"], gates), 3))

    def two_hot(self, params: Params, head: str, latent: jax.Array) -> jax.Array:
        """Return the symexp of the mean over even bins. Mirrored bins cancel first, and exactly."""
        hidden = networks.hidden_of(self.config, params, head, latent)
        shares = jax.nn.softmax(linear(params[head]["logits"], hidden))
        surplus = (shares - shares[::-1])[-len(_UPPER_BINS) :]
        mean = (surplus * _UPPER_BINS).sum()
        return jnp.sign(mean) * jnp.expm1(jnp.abs(mean))

    def unclipped_image(self, params: Params, latent: jax.Array) -> jax.Array:
        """Decode the image on the scale from 0 to 1."""
        assert self.config.decoder is not None
        *layers, last = networks.in_order(params["dec"]["cnn"])
        side = (self.config.training_env.frame_size or 0) // 2 ** (len(layers) + 1)
        x = linear(params["dec"]["to_grid"], stoch_first(self.config, latent))
        x = x.reshape(side, side, -1)
        for layer in layers:
            x = networks.finish(self.config.decoder.style, layer, _transposed_convolution(layer, x))
        return _transposed_convolution(last, x) + 0.5

    def image(self, params: Params, latent: jax.Array, aspect: float) -> jax.Array:
        return 255 * self.unclipped_image(params, latent).clip(0, 1)

    def policy(self, params: Params, latent: jax.Array, key: jax.Array) -> jax.Array:
        """Take the actor's mode, as upstream's evaluation does."""
        (distribution,) = networks.policy(self.config, params, latent)
        return distribution.mean if isinstance(distribution, Normal) else distribution.argmax()
