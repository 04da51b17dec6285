"""DreamerV3 as a world model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import jax
import jax.numpy as jnp

from opf_jax.architectures.dreamerv3 import decoder, networks
from opf_jax.architectures.dreamerv3.config import DreamerConfig
from opf_jax.architectures.dreamerv3.decoder import Slot
from opf_jax.architectures.dreamerv3.inputs import (
    images_in,
    joined_action,
    joined_image,
    joined_vector,
)
from opf_jax.architectures.dreamerv3.networks import Normal, Params
from opf_jax.errors import InputError
from opf_jax.kernel.numerics.arrays import PyTree
from opf_jax.models.model import WorldModel


@dataclass(frozen=True)
class Dreamer:
    """The model's functions. Given a key, they sample the stochastic state, as upstream does.

    Without one, they carry its probabilities, because a sample would score mostly its own noise.
    A port whose networks differ overrides `start`, `advance`, `two_hot`, `image` and `policy`.
    """

    config: DreamerConfig
    reads_pixels: bool
    slots: tuple[Slot, ...] = ()

    def start(self, params: Params) -> jax.Array:
        """Return the latent before an episode's first observation."""
        return jnp.zeros(self.config.deter + self.config.stoch * self.config.classes, jnp.float32)

    def advance(self, params: Params, latent: jax.Array, encoded_action: jax.Array) -> jax.Array:
        return networks.advance(self.config, params, latent, encoded_action)

    def two_hot(self, params: Params, head: str, latent: jax.Array) -> jax.Array:
        return networks.two_hot(self.config, params, head, latent)

    def image(self, params: Params, latent: jax.Array, aspect: float) -> jax.Array:
        return decoder.joined_image(self.config, params["dec"], latent, aspect)

    def encode(self, params: Params, inputs: PyTree) -> jax.Array:
        config = self.config
        obs, pixels = inputs, None
        if self.reads_pixels:
            obs, pixels = (inputs["obs"], inputs["pixels"]) if config.vectors else (None, inputs)
        image = joined_image(config, images_in(obs) or images_in(pixels))
        token = networks.token(config, params, joined_vector(config, obs), image)
        posterior_inputs = len(params["dyn"]["posterior"]["layer_0"]["kernel"])
        if len(token) != posterior_inputs - (0 if config.absolute else config.deter):
            size = "" if image is None else " of {}×{}".format(*image.shape)
            raise InputError(f"The model was trained on other observations than these{size}.")
        return token

    def decode(self, params: Params, latent: jax.Array) -> PyTree:
        config = self.config
        obs = decoder.vectors(config, params["dec"], latent, self.slots)
        images = decoder.images(config, partial(self.image, params, latent), self.slots)
        if not self.reads_pixels:
            obs |= images
            return obs.get("", obs)
        (pixels,) = images.values()
        return {"obs": obs.get("", obs), "pixels": pixels} if obs else pixels

    def _latent(self, deter: jax.Array, logits: jax.Array, key: jax.Array | None) -> jax.Array:
        stoch = networks.probabilities(self.config, logits)
        if key is not None:
            drawn = jax.random.categorical(key, jnp.log(stoch))
            stoch = jax.nn.one_hot(drawn, self.config.classes, dtype=jnp.float32)
        return jnp.concatenate([deter, stoch.ravel()])

    def _observe(
        self, params: Params, deter: jax.Array, token: jax.Array, key: jax.Array | None
    ) -> jax.Array:
        logits = networks.posterior_logits(self.config, params, deter, token)
        return self._latent(deter, logits, key)

    def initial(self, params: Params, token: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """Run the core once under an action of zeros, which is no discrete action's encoding."""
        action = jnp.zeros(sum(field.width for field in self.config.actions), jnp.float32)
        return self._observe(params, self.advance(params, self.start(params), action), token, key)

    def update(
        self,
        params: Params,
        latent: jax.Array,
        action: PyTree,
        token: jax.Array,
        key: jax.Array | None = None,
    ) -> jax.Array:
        deter = self.advance(params, latent, joined_action(self.config, action))
        return self._observe(params, deter, token, key)

    def step(
        self, params: Params, latent: jax.Array, action: PyTree, key: jax.Array | None = None
    ) -> jax.Array:
        deter = self.advance(params, latent, joined_action(self.config, action))
        return self._latent(deter, networks.prior_logits(self.config, params, deter), key)

    def heads(self, params: Params, latent: jax.Array) -> dict[str, jax.Array]:
        return {
            "reward": self.two_hot(params, "rew", latent),
            "value": self.two_hot(params, "val", latent),
        }

    def reward(self, params: Params, _latent: PyTree, _action: PyTree, to: jax.Array) -> jax.Array:
        """Read the head at the state arrived at, since it gives the reward for arriving."""
        return self.two_hot(params, "rew", to)

    def terminal(self, params: Params, latent: jax.Array) -> jax.Array:
        going_on = networks.continues(self.config, params, latent) / self.config.continue_target
        return 1 - jnp.minimum(going_on, 1)

    def policy(self, params: Params, latent: jax.Array, key: jax.Array) -> jax.Array:
        """Sample an action that has a single field."""
        (distribution,) = networks.policy(self.config, params, latent)
        if isinstance(distribution, Normal):
            noise = jax.random.normal(key, distribution.mean.shape, jnp.float32)
            return distribution.mean + distribution.std * noise
        return jax.random.categorical(key, distribution)


Kind = Callable[..., Dreamer]  # that class, or a port's


@cache
def world_model(
    config: DreamerConfig,
    reads_pixels: bool,
    slots: tuple[Slot, ...] = (),
    kind: Kind = Dreamer,
) -> WorldModel:
    """Make the model that is scored. Unless it `reads_pixels`, any images are in the obs.

    It decodes into the `slots` of some episodes, or without them into its own fields.
    """
    dreamer = kind(config, reads_pixels, slots)
    return WorldModel(
        encode=dreamer.encode,
        initial=dreamer.initial,
        update=dreamer.update,
        step=dreamer.step,
        heads=dreamer.heads,
        reward=dreamer.reward,
        terminal=dreamer.terminal,
        decode=dreamer.decode if config.decoder else None,
        reads_pixels=reads_pixels,
        with_obs=reads_pixels and bool(config.vectors),
    )


@cache
def acting_model(config: DreamerConfig, kind: Kind) -> WorldModel:
    """Make the model that acts, which samples its states as upstream's agent does."""
    dreamer = kind(config, reads_pixels=config.training_env.frame_size is not None)
    return replace(
        world_model(config, dreamer.reads_pixels, kind=kind),
        initial=lambda params, token, key: dreamer.initial(params, token, key),
        update=lambda params, z, action, token, key: dreamer.update(params, z, action, token, key),
        policy=dreamer.policy,
    )
