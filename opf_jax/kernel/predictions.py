"""A model's predictions as arrays: the latents of every anchor, and the costs of candidates."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from opf_jax.kernel.chunks import map_chunks, take
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.evaluate import all_finite
from opf_jax.kernel.model import PyTree, WorldModel, features_of
from opf_jax.kernel.plan import PRECISIONS
from opf_jax.kernel.probes import fit_ridge
from opf_jax.kernel.rollout import in_blocks, recorded_actions, rewards_along, rollout, state_reader


@partial(jax.jit, static_argnames=("horizon", "chunk", "precision"))
def anchor_latents(
    model: WorldModel,
    params: PyTree,
    episodes: Episodes,
    frames: jax.Array,
    rows: jax.Array,
    *,
    horizon: int,
    chunk: int,
    precision: str,
) -> dict[str, jax.Array]:
    """The arrays of a latents file, for anchors that start and end at `frames[rows]` [N, 2]."""

    def anchor(pair: jax.Array) -> dict[str, jax.Array]:
        start = state(pair[0])
        actions = recorded_actions(model, episodes, frames[pair[0]], horizon)
        predicted = take(rollout(model, params, start, actions), -1)
        arrays = {}
        for side, at in (("start", start), ("predicted", predicted), ("target", state(pair[1]))):
            heads = model.heads(params, at) if model.heads else {}
            arrays[side] = features_of(model, params, at)
            arrays |= {f"{name}_{side}": head for name, head in heads.items()}
        return arrays

    with jax.default_matmul_precision(PRECISIONS[precision]):
        state = state_reader(model, params, episodes, frames, chunk)
        return map_chunks(jax.vmap(anchor), rows, chunk)


def _reward_probe(
    model: WorldModel,
    params: PyTree,
    episodes: Episodes,
    state: Callable[[jax.Array], PyTree],
    discount: jax.Array,
    chunk: int,
) -> Callable[..., jax.Array]:
    """A `reward` from a ridge probe of the state reached: the discounted reward of its block."""
    (count, steps), rows = episodes.shape, model.action_rows
    frames = (jnp.arange(count)[:, None] * (steps + 1) + jnp.arange(rows, steps + 1)[None]).ravel()

    def read(frame: jax.Array) -> jax.Array:
        episode, time = divmod(frame, steps + 1)
        earned = episodes.reward[episode, time - rows + jnp.arange(rows)]
        block = (earned * discount ** jnp.arange(rows)).sum(keepdims=True)
        return jnp.concatenate([features_of(model, params, state(frame)), block])

    width = jax.eval_shape(read, frames[0]).shape[0] - 1
    probe = fit_ridge(read, frames, len(frames) * 4 // 5, width, chunk)
    return lambda params, _, __, reached: probe.predict(features_of(model, params, reached))[0]


@partial(jax.jit, static_argnames=("chunk", "precision"))
def predicted_costs(
    model: WorldModel,
    params: PyTree,
    episodes: Episodes,
    starts: jax.Array,
    sequences: jax.Array,
    discount: jax.Array,
    *,
    chunk: int = 512,
    precision: str = "float32",
) -> jax.Array:
    """Minus the predicted discounted reward [S, N, steps], up to each call of the predictor.

    `sequences` [S, N, H, A] leave the frames `starts` [S] of unpadded episodes. A model without a
    reward head uses a probe fitted on those episodes. Its value estimate is never used.
    """
    count, steps = episodes.shape
    width = sequences.shape[1]
    with jax.default_matmul_precision(PRECISIONS[precision]):
        frames = starts if model.reward else jnp.arange(count * (steps + 1))
        state = state_reader(model, params, episodes, frames, chunk)
        reward = model.reward or _reward_probe(model, params, episodes, state, discount, chunk)

        def costs(number: jax.Array) -> jax.Array:
            index, candidate = divmod(number, width)
            start = state(index if model.reward else starts[index])
            actions = in_blocks(model, sequences[index, candidate])
            states = rollout(model, params, start, actions)
            rewards = rewards_along(reward, params, start, actions, states)
            return -jnp.cumsum(rewards * discount ** (model.action_rows * jnp.arange(len(rewards))))

        flat = map_chunks(jax.vmap(costs), jnp.arange(len(starts) * width), chunk)
    return jnp.where(all_finite(params), flat, jnp.nan).reshape(len(starts), width, -1)
