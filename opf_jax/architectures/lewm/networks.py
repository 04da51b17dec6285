"""LeWM's networks, which PLDM shares."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from opf_jax.architectures.lewm.config import LeWMConfig
from opf_jax.architectures.lewm.vit import ViT, attend, gelu, layer_norm, preprocess

Variables = dict[str, Any]


class Projector(nn.Module):
    hidden: int
    output: int
    norm: str

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if not self.hidden:
            return x
        x = nn.Dense(self.hidden, name="hidden")(x)
        if self.norm == "batch":
            x = nn.BatchNorm(not train, momentum=0.9, epsilon=1e-5, name="norm")(x)
        elif self.norm == "layer":
            x = layer_norm(1e-5, "norm")(x)
        return nn.Dense(self.output, name="output")(gelu(x))


class ActionEncoder(nn.Module):
    config: LeWMConfig

    @nn.compact
    def __call__(self, blocks: jax.Array) -> jax.Array:
        x = nn.Dense(self.config.action_rank, name="patch")(blocks)
        x = nn.silu(nn.Dense(self.config.action_mlp_dim, name="hidden")(x))
        return nn.Dense(self.config.latent_dim, name="output")(x)


class PredictorLayer(nn.Module):
    """Causal attention and an MLP, each shifted, scaled and gated by the action."""

    config: LeWMConfig

    @nn.compact
    def __call__(self, x: jax.Array, condition: jax.Array) -> jax.Array:
        c = self.config
        width = x.shape[-1]
        dense = nn.Dense(6 * width, kernel_init=nn.initializers.zeros, name="modulation")
        modulation = jnp.split(dense(nn.silu(condition)), 6, -1)
        shift_1, scale_1, gate_1, shift_2, scale_2, gate_2 = modulation
        plain = nn.LayerNorm(1e-6, use_bias=False, use_scale=False, use_fast_variance=False)

        u = layer_norm(1e-5, "attention_norm")(plain(x) * (1 + scale_1) + shift_1)
        inner = c.predictor_heads * c.predictor_head_dim
        query, key, value = jnp.split(nn.Dense(3 * inner, use_bias=False, name="qkv")(u), 3, -1)
        attended = attend(query, key, value, c.predictor_heads, causal=True)
        if (c.predictor_heads, c.predictor_head_dim) != (1, width):
            attended = nn.Dense(width, name="out")(attended)
        x += gate_1 * attended

        u = layer_norm(1e-5, "mlp_norm")(plain(x) * (1 + scale_2) + shift_2)
        hidden = gelu(nn.Dense(c.predictor_mlp_dim, name="mlp_in")(u))
        return x + gate_2 * nn.Dense(width, name="mlp_out")(hidden)


class Predictor(nn.Module):
    config: LeWMConfig

    @nn.compact
    def __call__(self, latents: jax.Array, condition: jax.Array) -> jax.Array:
        c = self.config
        table = self.param("positions", nn.initializers.normal(1.0), (c.history, c.latent_dim))
        x = latents + jnp.broadcast_to(table[: latents.shape[-2]], latents.shape)
        if c.predictor_dim != c.latent_dim:
            x = nn.Dense(c.predictor_dim, name="input")(x)
            condition = nn.Dense(c.predictor_dim, name="condition")(condition)
        for index in range(c.predictor_layers):
            x = PredictorLayer(c, name=f"layer_{index}")(x, condition)
        x = layer_norm(1e-5, "norm")(x)
        if c.predictor_output_dim != c.predictor_dim:
            x = nn.Dense(c.predictor_output_dim, name="output")(x)
        return x


class LeWM(nn.Module):
    """The networks, on any leading axes. `train` updates the batch norms; there is no dropout."""

    config: LeWMConfig

    def setup(self) -> None:
        c = self.config
        self.encoder = ViT(
            width=c.encoder_dim,
            layers=c.encoder_layers,
            heads=c.encoder_heads,
            mlp_dim=c.encoder_mlp_dim,
            patch=c.patch_size,
            grid=c.image_size // c.patch_size,
        )
        self.projector = Projector(c.projector_dim, c.latent_dim, c.projector_norm)
        self.action_encoder = ActionEncoder(c)
        self.predictor = Predictor(c)
        self.prediction = Projector(c.prediction_dim, c.latent_dim, c.prediction_norm)

    def encode(self, frames: jax.Array, train: bool = False) -> jax.Array:
        """Encode uint8 frames [..., H, W, 3] to latents [..., D]."""
        return self.projector(self.encoder(preprocess(frames, self.config.image_size)), train)

    def predict(self, latents: jax.Array, blocks: jax.Array, train: bool = False) -> jax.Array:
        """Predict the latent one block after each of [..., T, D], under z-scored blocks."""
        return self.prediction(self.predictor(latents, self.action_encoder(blocks)), train)

    def __call__(
        self, frames: jax.Array, blocks: jax.Array, train: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        """Encode T+1 frames, and predict the last T latents from the blocks between them."""
        latents = self.encode(frames, train)
        return latents, self.predict(latents[..., :-1, :], blocks, train)
