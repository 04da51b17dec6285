"""A small recurrent world model in Flax, which knows nothing of opf-jax."""

import flax.linen as nn
import jax
import jax.numpy as jnp

WIDTH = 32


class Net(nn.Module):
    def setup(self) -> None:
        self.encoder = nn.Dense(WIDTH)
        self.actions = nn.Embed(2, 8)
        self.dynamics = nn.GRUCell(WIDTH)
        self.correction = nn.GRUCell(WIDTH)
        self.decoder = nn.Dense(2)
        self.fallen = nn.Dense(1)

    def encode(self, obs: jax.Array) -> jax.Array:
        return jnp.tanh(self.encoder(obs))

    def begin(self, embedding: jax.Array) -> jax.Array:
        state, _ = self.correction(jnp.zeros_like(embedding), embedding)
        return state

    def predict(self, state: jax.Array, action: jax.Array) -> jax.Array:
        state, _ = self.dynamics(state, self.actions(action))
        return state

    def update(self, state: jax.Array, action: jax.Array, embedding: jax.Array) -> jax.Array:
        state, _ = self.correction(self.predict(state, action), embedding)
        return state

    def decode(self, state: jax.Array) -> jax.Array:
        return self.decoder(state)

    def fallen_logit(self, state: jax.Array) -> jax.Array:
        return self.fallen(state)[..., 0]
