"""LeWM in PyTorch, run straight from an upstream state dict with either generation of ViT keys."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

# The prefix of a ViT layer, and within it q, k, v, o, fc1 and fc2.
_VIT_KEYS = {
    "encoder.encoder.layer": (
        *(f"attention.attention.{name}" for name in ("query", "key", "value")),
        *("attention.output.dense", "intermediate.dense", "output.dense"),
    ),
    "encoder.layers": (*(f"attention.{name}_proj" for name in "qkvo"), "mlp.fc1", "mlp.fc2"),
}


def _attention(q: Tensor, k: Tensor, v: Tensor, heads: int, causal: bool = False) -> Tensor:
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2)


class LeWM:
    """Batched inference, given the three settings that a state dict lacks."""

    def __init__(
        self, state: dict[str, Tensor], image_size: int, encoder_heads: int, predictor_heads: int
    ) -> None:
        self.state, self.image_size = state, image_size
        self.encoder_heads, self.predictor_heads = encoder_heads, predictor_heads

    def _linear(self, name: str, x: Tensor) -> Tensor:
        """A layer that is absent is the identity."""
        weight = self.state.get(f"{name}.weight")
        return (
            x if weight is None else F.linear(x, weight.flatten(1), self.state.get(f"{name}.bias"))
        )

    def _norm(self, name: str, x: Tensor, eps: float = 1e-5) -> Tensor:
        weight, bias, mean, variance = (
            self.state.get(f"{name}.{leaf}")
            for leaf in ("weight", "bias", "running_mean", "running_var")
        )
        if mean is not None:
            return F.batch_norm(x.flatten(0, -2), mean, variance, weight, bias).view_as(x)
        return x if weight is None else F.layer_norm(x, x.shape[-1:], weight, bias, eps)

    def _project(self, name: str, x: Tensor) -> Tensor:
        if f"{name}.net.0.weight" not in self.state:
            return x
        hidden = self._norm(f"{name}.net.1", self._linear(f"{name}.net.0", x))
        return self._linear(f"{name}.net.3", F.gelu(hidden))

    def _layers(self, prefix: str, witness: str) -> Iterator[str]:
        names = (f"{prefix}.{index}" for index in itertools.count())
        return itertools.takewhile(lambda name: f"{name}.{witness}.weight" in self.state, names)

    def _tokens(self, frames: Tensor) -> Tensor:
        root = "encoder.embeddings"
        weight, bias = (
            self.state[f"{root}.patch_embeddings.projection.{x}"] for x in ("weight", "bias")
        )
        mean, std = weight.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
        images = ((frames.to(weight.dtype) / 255 - mean) / std).permute(0, 3, 1, 2)
        size = [side * self.image_size // min(images.shape[2:]) for side in images.shape[2:]]
        images = F.interpolate(images, size, mode="bilinear", antialias=True)
        patches = F.conv2d(images, weight, bias, stride=weight.shape[-1])
        table = self.state[f"{root}.position_embeddings"]
        square = table[:, 1:].mT.unflatten(2, (math.isqrt(table.shape[1] - 1), -1))
        patches = patches + F.interpolate(square, patches.shape[2:], mode="bicubic")
        first = (self.state[f"{root}.cls_token"] + table[:, :1]).expand(len(frames), -1, -1)
        return torch.cat([first, patches.flatten(2).mT], 1)

    def encode(self, frames: Tensor) -> Tensor:
        """Latents [B, D] of uint8 frames [B, H, W, 3]."""
        x = self._tokens(frames)
        for prefix, (*inputs, out, up, down) in _VIT_KEYS.items():
            for layer in self._layers(prefix, "layernorm_before"):
                u = self._norm(f"{layer}.layernorm_before", x, 1e-12)
                q, k, v = (self._linear(f"{layer}.{name}", u) for name in inputs)
                x = x + self._linear(f"{layer}.{out}", _attention(q, k, v, self.encoder_heads))
                u = self._norm(f"{layer}.layernorm_after", x, 1e-12)
                x = x + self._linear(f"{layer}.{down}", F.gelu(self._linear(f"{layer}.{up}", u)))
        return self._project("projector", self._norm("encoder.layernorm", x, 1e-12)[:, 0])

    def predict(self, latents: Tensor, blocks: Tensor) -> Tensor:
        """The next latents [B, T, D] from latents [B, T, D] and z-scored blocks [B, T, F·A]."""
        c = self._linear(
            "action_encoder.embed.0", self._linear("action_encoder.patch_embed", blocks)
        )
        root = "predictor.transformer"
        c = self._linear(f"{root}.cond_proj", self._linear("action_encoder.embed.2", F.silu(c)))
        positions = self.state["predictor.pos_embedding"][:, : latents.shape[1]]
        x = self._linear(f"{root}.input_proj", latents + positions)
        for layer in self._layers(f"{root}.layers", "attn.norm"):
            m = self._linear(f"{layer}.adaLN_modulation.1", F.silu(c)).chunk(6, -1)
            u = self._norm(
                f"{layer}.attn.norm", F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + m[1]) + m[0]
            )
            q, k, v = self._linear(f"{layer}.attn.to_qkv", u).chunk(3, -1)
            x = x + m[2] * self._linear(
                f"{layer}.attn.to_out.0", _attention(q, k, v, self.predictor_heads, True)
            )
            u = self._norm(
                f"{layer}.mlp.net.0", F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + m[4]) + m[3]
            )
            x = x + m[5] * self._linear(
                f"{layer}.mlp.net.4", F.gelu(self._linear(f"{layer}.mlp.net.1", u))
            )
        return self._project(
            "pred_proj", self._linear(f"{root}.output_proj", self._norm(f"{root}.norm", x))
        )
