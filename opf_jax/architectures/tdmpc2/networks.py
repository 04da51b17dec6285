"""TD-MPC2's single-task networks at inference."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from opf_jax.architectures.tdmpc2.config import (
    CONVOLUTIONS,
    FRAME_SIZE,
    TDMPC2Config,
)


def mish(x: jax.Array) -> jax.Array:
    """Compute x·tanh(softplus(x)), with one exponential in place of three transcendentals."""
    grown = jnp.exp(jnp.minimum(x, 20.0))
    numerator = grown * (grown + 2)
    return x * (numerator / (numerator + 2))


def simnorm(x: jax.Array, group: int) -> jax.Array:
    """Apply a softmax within each run of `group` features."""
    groups = x.reshape(*x.shape[:-1], x.shape[-1] // group, group)  # The batch may be empty.
    return jax.nn.softmax(groups).reshape(x.shape)


def decode(config: TDMPC2Config, logits: jax.Array) -> jax.Array:
    """Decode two-hot logits [..., bins] to a scalar: take the expectation, and then symexp."""
    if logits.shape[-1] == 1:
        squashed = logits[..., 0]
    else:
        bins = jnp.linspace(
            config.lowest_bin, config.highest_bin, logits.shape[-1], dtype=jnp.float32
        )
        bins = jnp.broadcast_to(bins, logits.shape)
        weights = jnp.exp(logits - logits.max(-1, keepdims=True))
        squashed = (weights * bins).sum(-1) / weights.sum(-1)
    return jnp.sign(squashed) * jnp.expm1(jnp.abs(squashed))


class MLP(nn.Module):
    """Hidden layers with LayerNorm and mish, and an output layer that may be a SimNorm latent."""

    config: TDMPC2Config
    hidden: tuple[int, ...]
    output: int
    latent: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def norm(index: int) -> nn.Module:
            # The one-pass variance is safe here: the norm passes no gradient to the mean of a
            # layer's outputs, so training leaves it as small as it began.
            return nn.LayerNorm(
                self.config.norm_epsilon, use_fast_variance=True, name=f"norm_{index}"
            )

        for index, width in enumerate(self.hidden):
            x = mish(norm(index)(nn.Dense(width, name=f"dense_{index}")(x)))
        x = nn.Dense(self.output, name=f"dense_{len(self.hidden)}")(x)
        if not self.latent:
            return x
        return simnorm(norm(len(self.hidden))(x), self.config.simnorm_group)


class PixelEncoder(nn.Module):
    """The encoder of frames [3, H, W, 3] or their stack [H, W, 9]. There is no random shift."""

    config: TDMPC2Config

    @nn.compact
    def __call__(self, frames: jax.Array) -> jax.Array:
        x = jnp.float32(jnp.concatenate(list(frames), axis=-1) if frames.ndim == 4 else frames)
        x = jax.image.resize(x, (FRAME_SIZE, FRAME_SIZE, x.shape[-1]), "linear") / 255 - 0.5
        for index, (size, stride) in enumerate(CONVOLUTIONS):
            if index > 0:
                x = nn.relu(x)
            x = nn.Conv(self.config.channels, (size, size), stride, "VALID", name=f"conv_{index}")(
                x
            )
        return simnorm(x.transpose(2, 0, 1).ravel(), self.config.simnorm_group)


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
            PixelEncoder(c)
            if c.channels
            else MLP(c, (c.encoder_dim,) * c.encoder_layers, c.latent_dim, latent=True)
        )
        self.dynamics = MLP(c, hidden, c.latent_dim, latent=True)
        self.reward_head = MLP(c, hidden, c.num_bins)
        self.policy_head = MLP(c, hidden, 2 * c.action_dim)
        self.q_head = [MLP(c, hidden, c.num_bins) for _ in range(c.num_q)]
        self.termination_head = MLP(c, hidden, 1)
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
        if self.config.channels:
            return self.encoder(obs)
        x = resize_last(obs, self.config.obs_dim)
        return self.encoder(jnp.sign(x) * jnp.log1p(jnp.abs(x)) if self.config.symlog_obs else x)

    def step(self, latent: jax.Array, action: jax.Array) -> jax.Array:
        return self.dynamics(self._joined(latent, action))

    def reward(self, latent: jax.Array, action: jax.Array) -> jax.Array:
        return decode(self.config, self.reward_head(self._joined(latent, action)))

    def q(self, latent: jax.Array, action: jax.Array, head: int) -> jax.Array:
        return decode(self.config, self.q_head[head](self._joined(latent, action)))

    def gaussian(self, latent: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the policy's mean and log standard deviation, before squashing."""
        mean, spread = jnp.split(self.policy_head(latent), 2, axis=-1)
        return self._masked(mean), self._masked(-10 + 6 * (jnp.tanh(spread) + 1))

    def policy(self, latent: jax.Array, noise: jax.Array | float = 0.0) -> jax.Array:
        """Return the mean action, or with standard normal `noise` a sample."""
        mean, log_std = self.gaussian(latent)
        return jnp.tanh(self._masked(mean + noise * jnp.exp(log_std)))

    def termination(self, latent: jax.Array) -> jax.Array:
        return nn.sigmoid(self.termination_head(latent)[..., 0])

    def heads(self, latent: jax.Array) -> dict[str, jax.Array]:
        """Return r and V at the policy's mean action. V is the mean of all the decoded Q heads."""
        action = self.policy(latent)
        values = [self.q(latent, action, head) for head in range(self.config.num_q)]
        return {"reward": self.reward(latent, action), "value": jnp.stack(values).mean(0)}
