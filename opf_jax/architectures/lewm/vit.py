"""LeWM's image encoder: the preprocessing, and a ViT that returns its class token."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_STD = np.array([0.229, 0.224, 0.225], np.float32)


def gelu(x: jax.Array) -> jax.Array:
    """Compute the exact form, as Torch does. `jax.nn.gelu` goes through erfc, which is slower."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def layer_norm(epsilon: float, name: str) -> nn.Module:
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


def attend(
    query: jax.Array, key: jax.Array, value: jax.Array, heads: int, *, causal: bool = False
) -> jax.Array:
    """Run multi-head attention over [..., tokens, heads · head width], with any leading axes."""
    q, k, v = (x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3) for x in (query, key, value))
    logits = (q * q.shape[-1] ** -0.5) @ k.swapaxes(-1, -2)
    if causal:
        seen = jnp.broadcast_to(jnp.tri(logits.shape[-1], dtype=bool), logits.shape)
        logits = jnp.where(seen, logits, -jnp.inf)
    return (jax.nn.softmax(logits) @ v).swapaxes(-2, -3).reshape(query.shape)


def preprocess(frames: jax.Array, size: int) -> jax.Array:
    """Normalise uint8 frames [..., H, W, 3], and resize them until the shorter side is `size`."""
    mean, std = (jnp.broadcast_to(x, frames.shape) for x in (_MEAN, _STD))
    images = (jnp.float32(frames) / 255 - mean) / std
    sides = frames.shape[-3:-1]
    shape = (*frames.shape[:-3], *(side * size // min(sides) for side in sides), 3)
    return jax.image.resize(images, shape, "linear", antialias=True)


def _bicubic(source: int, target: int) -> np.ndarray:
    """Return Torch's bicubic resampling [target, source], whose a is -0.75 where JAX's is -0.5."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d = np.abs(centres[:, None] - taps)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((target, source), np.float32)
    np.add.at(matrix, (np.arange(target)[:, None], taps.clip(0, source - 1).astype(int)), weights)
    return matrix


class EncoderLayer(nn.Module):
    """A pre-norm layer. The `last` one updates the class token alone, as no other is used."""

    heads: int
    mlp_dim: int
    last: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        kept = slice(1) if self.last else slice(None)
        u = layer_norm(1e-12, "attention_norm")(x)
        query = nn.Dense(width, name="query")(u[..., kept, :])
        key, value = (nn.Dense(width, name=name)(u) for name in ("key", "value"))
        x = x[..., kept, :] + nn.Dense(width, name="out")(attend(query, key, value, self.heads))
        hidden = gelu(nn.Dense(self.mlp_dim, name="mlp_in")(layer_norm(1e-12, "mlp_norm")(x)))
        return x + nn.Dense(width, name="mlp_out")(hidden)


class ViT(nn.Module):
    """An encoder of images [..., H, W, 3] to the class token, with `grid` squared positions."""

    width: int
    layers: int
    heads: int
    mlp_dim: int
    patch: int
    grid: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        lead = images.shape[:-3]
        p = self.patch
        rows, columns = (side // p for side in images.shape[-3:-1])
        cut = images[..., : rows * p, : columns * p, :].reshape(*lead, rows, p, columns, p * 3)
        patches = cut.swapaxes(-2, -3).reshape(*lead, rows * columns, -1)
        x = nn.Dense(self.width, name="patches")(patches)

        initial = nn.initializers.normal(0.02)
        token = self.param("class_token", initial, (1, self.width))
        table = self.param("positions", initial, (1 + self.grid**2, self.width))
        positions = table[1:]
        if (rows, columns) != (self.grid, self.grid):
            down, across = _bicubic(self.grid, rows), _bicubic(self.grid, columns)
            square = positions.reshape(self.grid, self.grid, -1)
            positions = jnp.einsum("ri,cj,ijw->rcw", down, across, square).reshape(-1, self.width)
        first = jnp.broadcast_to(token + table[:1], (*lead, 1, self.width))
        x = jnp.concatenate([first, x + jnp.broadcast_to(positions, x.shape)], axis=-2)
        for index in range(self.layers):
            last = index == self.layers - 1
            x = EncoderLayer(self.heads, self.mlp_dim, last, name=f"layer_{index}")(x)
        return layer_norm(1e-12, "norm")(x[..., 0, :])
