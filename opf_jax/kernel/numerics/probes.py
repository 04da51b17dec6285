"""What the two kinds of probe share. A probe reads observables from a latent."""

from typing import NamedTuple

import jax
import numpy as np

from opf_jax.kernel.numerics.arrays import Array, matmul
from opf_jax.kernel.numerics.chunks import Batched
from opf_jax.kernel.numerics.moments import Moments

# The penalties that are tried. The largest comes first, so that it wins a tie in argmin.
GRIDS = {
    "ridge": np.logspace(3, -3, 7, dtype=np.float32),
    "mlp": np.logspace(-2, -6, 5, dtype=np.float32),
}


class Examples(NamedTuple):
    """The data that a probe is fitted on.

    Attributes:
        read: From items to vectors [N, D + O], each a latent followed by the observables.
        items: The items [N].
        num_training: The first so many items fit each penalty, and the others choose among them.
        width: The latent's width D.
        chunk: The most items that are read at once.
    """

    read: Batched
    items: Array
    num_training: int
    width: int
    chunk: int


class Layer(NamedTuple):
    kernel: Array
    bias: Array


def forward(layers: list[Layer], inputs: Array) -> Array:
    """Run a batch through linear layers with a ReLU between them."""
    outputs = matmul(inputs, layers[0].kernel) + layers[0].bias[None]
    for layer in layers[1:]:
        outputs = matmul(jax.nn.relu(outputs), layer.kernel) + layer.bias[None]
    return outputs


class Probe(NamedTuple):
    """A fitted probe. Calling it on latents [N, D] gives the standardised observables [N, O]."""

    latents: Moments
    observables: Moments
    layers: list[Layer]
    strength: Array  # [O], the λ or weight decay that was chosen
    converged: Array  # []

    @classmethod
    def from_joint(
        cls, joint: Moments, layers: list[Layer], strength: Array, converged: Array
    ) -> "Probe":
        """Make a probe from the moments of the vectors [D + O] that it was fitted on."""
        width = len(layers[0].kernel)
        latents = Moments(joint.mean[:width], joint.variance[:width])
        observables = Moments(joint.mean[width:], joint.variance[width:])
        return cls(latents, observables, layers, strength, converged)

    def __call__(self, latents: Array) -> Array:
        return forward(self.layers, self.latents.standardise(latents))

    def predict(self, latents: Array) -> Array:
        """Return the observables [N, O] in their own units."""
        mean, variance = self.observables
        return mean[None] + self(latents) * variance[None] ** 0.5
