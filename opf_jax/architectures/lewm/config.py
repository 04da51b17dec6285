"""The shape of a LeWM."""

from dataclasses import dataclass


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


# The keys of "config" in converted folders and results.
STORED_KEYS = (
    "block_dim",
    "frameskip",
    "image_size",
    "patch_size",
    "encoder_dim",
    "encoder_layers",
    "encoder_heads",
    "encoder_mlp_dim",
    "latent_dim",
    "projector_dim",
    "projector_norm",
    "action_rank",
    "action_mlp_dim",
    "history",
    "predictor_dim",
    "predictor_layers",
    "predictor_heads",
    "predictor_head_dim",
    "predictor_mlp_dim",
    "predictor_output_dim",
    "prediction_dim",
    "prediction_norm",
)
