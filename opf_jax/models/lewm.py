"""LeWM (Maes et al. 2026), and PLDM, which has the same networks."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from opf_jax.errors import InputError
from opf_jax.kernel.model import WorldModel
from opf_jax.models.vit import ViT, attend, gelu, layer_norm, preprocess

Variables = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class LeWMConfig:
    """The shape of a LeWM; the defaults are upstream's.

    `block_dim` is the frameskip times the action width. A projector's norm is "batch", "layer" or
    "none", and a hidden width of 0 makes the projector the identity.
    """

    block_dim: int
    frameskip: int | None = None
    image_size: int = 224
    patch_size: int = 14
    encoder_dim: int = 192
    encoder_layers: int = 12
    encoder_heads: int = 3
    encoder_mlp_dim: int = 768
    latent_dim: int = 192
    projector_dim: int = 2048
    projector_norm: str = "batch"
    action_rank: int = 10
    action_mlp_dim: int = 768
    history: int = 3
    predictor_dim: int = 192
    predictor_layers: int = 6
    predictor_heads: int = 16
    predictor_head_dim: int = 64
    predictor_mlp_dim: int = 2048
    predictor_output_dim: int = 192
    prediction_dim: int = 2048
    prediction_norm: str = "batch"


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
        c, width = self.config, x.shape[-1]
        dense = nn.Dense(6 * width, kernel_init=nn.initializers.zeros, name="modulation")
        shift_1, scale_1, gate_1, shift_2, scale_2, gate_2 = jnp.split(
            dense(nn.silu(condition)), 6, -1
        )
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
        """Latents [..., D] of uint8 frames [..., H, W, 3]."""
        return self.projector(self.encoder(preprocess(frames, self.config.image_size)), train)

    def predict(self, latents: jax.Array, blocks: jax.Array, train: bool = False) -> jax.Array:
        """The latent one block after each of [..., T, D], under z-scored blocks [..., T, F·A]."""
        return self.prediction(self.predictor(latents, self.action_encoder(blocks)), train)

    def __call__(
        self, frames: jax.Array, blocks: jax.Array, train: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        """The latents of T+1 frames, and predictions of the last T from the blocks between."""
        latents = self.encode(frames, train)
        return latents, self.predict(latents[..., :-1, :], blocks, train)


class Window(NamedTuple):
    """What the predictor has seen, oldest first. Rows past `newest` hold filler."""

    latents: jax.Array  # [history, D]
    blocks: jax.Array  # [history, F·A]; block i leaves latent i
    newest: jax.Array  # []


def action_blocks(variables: Variables, actions: jax.Array, block_dim: int) -> jax.Array:
    """Raw actions [n·F, A], z-scored and joined time-major into [n, F·A].

    Zero padding past the width of the statistics is dropped.
    """
    mean, std = (variables["action_stats"][name][None] for name in ("mean", "std"))
    return ((actions[:, : mean.shape[1]] - mean) / std).reshape(-1, block_dim)


@cache
def lewm_world_model(config: LeWMConfig, context: int = 1) -> WorldModel:
    """The model, starting each rollout from up to `context` frames that lie one block apart.

    Its parameters are the module's variables, with "action_stats": {"mean": [A], "std": [A]}.
    """
    skip, history, module = config.frameskip, config.history, LeWM(config)
    if skip is None:
        raise InputError("The configuration needs a frameskip.")
    if not 1 <= context <= history:
        raise InputError(f"--context must lie between 1 and {history}, this model's history.")

    def encode(variables: Variables, frame: jax.Array) -> Window:
        latent = jnp.asarray(module.apply(variables, frame, method="encode"))
        blocks = jnp.zeros((history, config.block_dim), latent.dtype)
        return Window(jnp.tile(latent, (history, 1)), blocks, jnp.int32(0))

    def observe(variables: Variables, alone: Window, actions: jax.Array) -> Window:
        def window(time: jax.Array) -> Window:
            newest = jnp.minimum(time // skip, context - 1)
            times = time - skip * jnp.maximum(newest - jnp.arange(history), 0)
            rows = (times[:, None] + jnp.arange(skip)[None]).ravel()
            blocks = action_blocks(variables, actions[rows.clip(max=time - 1)], config.block_dim)
            return Window(alone.latents[times, 0], blocks, jnp.int32(newest))

        return jax.vmap(window)(jnp.arange(len(actions) + 1))

    def step(variables: Variables, state: Window, actions: jax.Array) -> Window:
        block = action_blocks(variables, actions.reshape(skip, -1), config.block_dim)[0]
        blocks = state.blocks.at[state.newest].set(block)
        # Attention is causal, so the filler never reaches the row that is read.
        predicted = jnp.asarray(module.apply(variables, state.latents, blocks, method="predict"))
        full = jnp.int32(state.newest == history - 1)
        latents, blocks = (jnp.roll(x, -full, axis=0) for x in (state.latents, blocks))
        newest = state.newest + 1 - full
        return Window(latents.at[newest].set(predicted[state.newest]), blocks, newest)

    return WorldModel(
        encode=encode,
        observe=observe if context > 1 else None,
        step=step,
        features=lambda _, state: state.latents[state.newest],
        action_rows=skip,
        reads_pixels=True,
    )
