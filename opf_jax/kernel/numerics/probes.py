"""What the two kinds of probe share. A probe reads observables from a latent."""

from typing import NamedTuple

import jax
import numpy as np

from opf_jax.kernel.numerics.chunks import matmul
from opf_jax.kernel.numerics.moments import Moments, Reader

# The penalties that are tried. The largest comes first, so that it wins a tie in argmin.
GRIDS = {
    "ridge": np.logspace(3, -3, 7, dtype=np.float32),
    "mlp": np.logspace(-2, -6, 5, dtype=np.float32),
}


class Examples(NamedTuple):
    """The data that a probe is fitted on.

    Attributes:
        read: Maps an item to one vector [D + O], the latent followed by the observables.
        items: The items [N].
        num_training: The first so many items fit each penalty, and the others choose among them.
        width: The latent's width D.
        chunk: The most items that are read at once.
    """

    read: Reader
    items: jax.Array
    num_training: int
    width: int
    chunk: int


class Layer(NamedTuple):
    kernel: jax.Array
    bias: jax.Array


def forward(layers: list[Layer], inputs: jax.Array) -> jax.Array:
    """Run a batch through linear layers with a ReLU between them."""
    outputs = matmul(inputs, layers[0].kernel) + layers[0].bias[None]
    for layer in layers[1:]:
        outputs = matmul(jax.nn.relu(outputs), layer.kernel) + layer.bias[None]
    return outputs


class Probe(NamedTuple):
    """A fitted probe. Calling it on a latent gives the standardised observables."""

    latents: Moments
    observables: Moments
    layers: list[Layer]
    strength: jax.Array  # [O], the λ or weight decay that was chosen
    converged: jax.Array  # []

    @classmethod
    def from_joint(
        cls, joint: Moments, layers: list[Layer], strength: jax.Array, converged: jax.Array
    ) -> "Probe":
        """Make a probe from the moments of the vectors [D + O] that it was fitted on."""
        width = len(layers[0].kernel)
        latents = Moments(joint.mean[:width], joint.variance[:width])
        observables = Moments(joint.mean[width:], joint.variance[width:])
        return cls(latents, observables, layers, strength, converged)

    def __call__(self, latent: jax.Array) -> jax.Array:
        return forward(self.layers, self.latents.standardise(latent)[None])[0]

    def predict(self, latent: jax.Array) -> jax.Array:
        """Give the observables [O] in their own units."""
        return self.observables.mean + self(latent) * self.observables.variance**0.5
