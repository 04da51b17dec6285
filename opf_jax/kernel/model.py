"""The interface between a world model and the kernel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from opf_jax.kernel.numerics.chunks import PyTree

HEADS = ("reward", "value")


@jax.tree_util.register_static
@dataclass(frozen=True, kw_only=True)
class WorldModel:
    """A world model as pure functions of one item, which the kernel batches and chunks.

    Parameters are an argument and never closed over, so that one compilation serves every
    checkpoint of a shape. States, observations and actions may be pytrees. A stochastic model
    returns its mean or mode. A Markov model needs only `encode` and `step`.

    Attributes:
        encode: `(params, obs) -> embedding` encodes one frame.
        step: `(params, state, action) -> state` is one call of the model's own predictor.
        observe: `(params, embeddings [T+1], actions [T]) -> states [T+1]` is the memory over an
            episode, and must be causal. Without it, the embedding is the state.
        features: `(params, state) -> [D]` gives what PCA and probes read. The default is the
            flattened state.
        heads: `(params, state) -> {"reward": r, "value": V}` gives either or both, as scalars.
        reward: `(params, state, action, next_state) -> []` gives the reward of one `step`.
        policy: `(params, state) -> action` gives the mean action. Scoring does not use it.
        action_rows: One `step` covers this many rows of data. Above 1, `step` and `reward` get
            that many actions along a leading axis.
        frame_stack: Above 1, `encode` gets this many frames along a leading axis, oldest first.
            An episode's first frame is repeated at its start.
        reads_pixels: If true, `encode` gets `Episodes.pixels` instead of `Episodes.obs`.
    """

    encode: Callable[[PyTree, PyTree], PyTree]
    step: Callable[[PyTree, PyTree, PyTree], PyTree]
    observe: Callable[[PyTree, PyTree, PyTree], PyTree] | None = None
    features: Callable[[PyTree, PyTree], jax.Array] | None = None
    heads: Callable[[PyTree, PyTree], Mapping[str, jax.Array]] | None = None
    reward: Callable[[PyTree, PyTree, PyTree, PyTree], jax.Array] | None = None
    policy: Callable[[PyTree, PyTree], PyTree] | None = None
    action_rows: int = 1
    frame_stack: int = 1
    reads_pixels: bool = False


@dataclass(frozen=True)
class Functional:
    """An observable of your own: `fn(params, state)` gives a scalar, or a vector of them.

    Each entry counts with `weight` in `sqrt(Σ w e² / Σ w)`.
    """

    name: str
    fn: Callable[[PyTree, PyTree], jax.Array]
    weight: float = 1.0


jax.tree_util.register_dataclass(Functional, data_fields=["weight"], meta_fields=["name", "fn"])


def flatten(tree: PyTree) -> jax.Array:
    """Join all the leaves of one item into a float32 vector."""
    return jnp.concatenate([jnp.ravel(leaf).astype(jnp.float32) for leaf in jax.tree.leaves(tree)])


def features_of(model: WorldModel, params: PyTree, state: PyTree) -> jax.Array:
    """Give the vector [D] that PCA and probes read from one state."""
    return flatten(state if model.features is None else model.features(params, state))
