"""TD-MPC2's single-task networks at inference."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from opf_jax.architectures.tdmpc2.config import (
    CONVOLUTIONS,
    FRAME_SIZE,
    SIMNORM_GROUP,
    TDMPC2Config,
)


def mish(x: jax.Array) -> jax.Array:
    """Compute x·tanh(softplus(x)), with one exponential in place of three transcendentals."""
    grown = jnp.exp(jnp.minimum(x, 20.0))
    numerator = grown * (grown + 2)
    return x * (numerator / (numerator + 2))


def simnorm(x: jax.Array) -> jax.Array:
    """Apply a softmax within each run of eight features."""
    return jax.nn.softmax(x.reshape(*x.shape[:-1], -1, SIMNORM_GROUP)).reshape(x.shape)


def decode(logits: jax.Array) -> jax.Array:
    """Decode two-hot logits [..., bins] to a scalar: take the expectation, and then symexp."""
    if logits.shape[-1] == 1:
        squashed = logits[..., 0]
    else:
        bins = jnp.broadcast_to(jnp.linspace(-10, 10, logits.shape[-1]), logits.shape)
        weights = jnp.exp(logits - logits.max(-1, keepdims=True))
        squashed = (weights * bins).sum(-1) / weights.sum(-1)
    return jnp.sign(squashed) * jnp.expm1(jnp.abs(squashed))


class MLP(nn.Module):
    """Hidden layers with LayerNorm and mish, and an output layer that may be a SimNorm latent."""

    hidden: tuple[int, ...]
    output: int
    latent: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def norm(index: int) -> nn.Module:
            # The one-pass variance is safe here: the norm passes no gradient to the mean of a
            # layer's outputs, so training leaves it as small as it began.
            return nn.LayerNorm(1e-5, use_fast_variance=True, name=f"norm_{index}")

        for index, width in enumerate(self.hidden):
            x = mish(norm(index)(nn.Dense(width, name=f"dense_{index}")(x)))
        x = nn.Dense(self.output, name=f"dense_{len(self.hidden)}")(x)
        return simnorm(norm(len(self.hidden))(x)) if self.latent else x


class PixelEncoder(nn.Module):
    """It encodes frames [3, H, W, 3] or their stack [H, W, 9]. There is no random shift."""

    channels: int

    @nn.compact
    def __call__(self, frames: jax.Array) -> jax.Array:
        x = jnp.float32(jnp.concatenate(list(frames), axis=-1) if frames.ndim == 4 else frames)
        x = jax.image.resize(x, (FRAME_SIZE, FRAME_SIZE, x.shape[-1]), "linear") / 255 - 0.5
        for index, (size, stride) in enumerate(CONVOLUTIONS):
            if index > 0:
                x = nn.relu(x)
            x = nn.Conv(self.channels, (size, size), stride, "VALID", name=f"conv_{index}")(x)
        return simnorm(x.transpose(2, 0, 1).ravel())


def resize_last(x: jax.Array, width: int) -> jax.Array:
    """Add or drop trailing zeros, as multitask data has them; callers check that they are."""
    x = x[..., :width].astype(jnp.float32)
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, width - x.shape[-1])])


class TDMPC2(nn.Module):
    """The networks. `encode` takes one observation; the rest take any leading axes."""

    config: TDMPC2Config

    def setup(self) -> None:
        c = self.config
        hidden = (c.hidden_dim, c.hidden_dim)
        self.encoder = (
            PixelEncoder(c.channels)
            if c.channels
            else MLP((c.encoder_dim,) * c.encoder_layers, c.latent_dim, latent=True)
        )
        self.dynamics = MLP(hidden, c.latent_dim, latent=True)
        self.reward_head = MLP(hidden, c.num_bins)
        self.policy_head = MLP(hidden, 2 * c.action_dim)
        self.q_head = [MLP(hidden, c.num_bins) for _ in range(c.num_q)]
        self.termination_head = MLP(hidden, 1)
        self.action_mask = self.param("action_mask", nn.initializers.ones, (c.action_dim,))

    def __call__(self, obs: jax.Array) -> None:
        """Run every network once, which `init` needs."""
        latent = self.step(self.encode(obs), self.action_mask)
        self.heads(latent)
        if self.config.termination:
            self.termination(latent)

    def _masked(self, action: jax.Array) -> jax.Array:
        return action * jnp.broadcast_to(self.action_mask, action.shape)

    def _joined(self, latent: jax.Array, action: jax.Array) -> jax.Array:
        action = self._masked(resize_last(action, self.config.action_dim))
        return jnp.concatenate([latent, action], axis=-1)

    def encode(self, obs: jax.Array) -> jax.Array:
        return self.encoder(obs if self.config.channels else resize_last(obs, self.config.obs_dim))

    def step(self, latent: jax.Array, action: jax.Array) -> jax.Array:
        return self.dynamics(self._joined(latent, action))

    def reward(self, latent: jax.Array, action: jax.Array) -> jax.Array:
        return decode(self.reward_head(self._joined(latent, action)))

    def q(self, latent: jax.Array, action: jax.Array, head: int) -> jax.Array:
        return decode(self.q_head[head](self._joined(latent, action)))

    def gaussian(self, latent: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Give the policy's mean and log standard deviation, before squashing."""
        mean, spread = jnp.split(self.policy_head(latent), 2, axis=-1)
        return self._masked(mean), self._masked(-10 + 6 * (jnp.tanh(spread) + 1))

    def policy(self, latent: jax.Array, noise: jax.Array | float = 0.0) -> jax.Array:
        """Give the mean action, or with standard normal `noise` a sample."""
        mean, log_std = self.gaussian(latent)
        return jnp.tanh(self._masked(mean + noise * jnp.exp(log_std)))

    def termination(self, latent: jax.Array) -> jax.Array:
        return nn.sigmoid(self.termination_head(latent)[..., 0])

    def heads(self, latent: jax.Array) -> dict[str, jax.Array]:
        """Give r and V at the policy's mean action. V is the mean of all the decoded Q heads."""
        action = self.policy(latent)
        values = [self.q(latent, action, head) for head in range(self.config.num_q)]
        return {"reward": self.reward(latent, action), "value": jnp.stack(values).mean(0)}
