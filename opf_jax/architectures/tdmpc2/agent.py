"""TD-MPC2 as an agent, which acts by its planner or by sampling its policy."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opf_jax.agents.agent import Acting, Agent, Seen, Spec
from opf_jax.agents.batches import in_full_batch, plan_in_each
from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.architectures.fit import check_can_act
from opf_jax.architectures.tdmpc2.config import FRAME_SIZE, FRAME_STACK, MPPI, TDMPC2Config
from opf_jax.architectures.tdmpc2.model import Params, apply
from opf_jax.architectures.tdmpc2.planner import search
from opf_jax.errors import InputError
from opf_jax.kernel.choices import Precision
from opf_jax.models.precision import in_precision

UPSTREAM_MPPI = MPPI()


class _Memory(NamedTuple):
    mean: Any  # [E, H, A], the planner's last mean sequence
    frames: Any  # [E, 3, size, size, 3], the latest frames of a pixel model, or None


def _init(config: TDMPC2Config, horizon: int, count: int) -> _Memory:
    frames = None
    if config.channels:
        frames = np.zeros((count, FRAME_STACK, FRAME_SIZE, FRAME_SIZE, 3), np.uint8)
    return _Memory(np.zeros((count, horizon, config.action_dim), np.float32), frames)


def _push(frames: jax.Array, latest: Any, step: int) -> jax.Array:
    """Add the latest frame to each stack. An episode's first frame fills its whole stack."""
    shifted = jnp.concatenate([frames[:, 1:], latest[:, None]], axis=1)
    return jnp.where(step == 0, latest[:, None], shifted)


@partial(jax.jit, static_argnames=("config", "mppi", "precision", "width"))
def _act_in_batch(
    params: Params,
    step: int,
    is_running: Any,
    memory: _Memory,
    inputs: Any,
    keys: jax.Array,
    *,
    discount: float,
    config: TDMPC2Config,
    mppi: MPPI | None,
    precision: Precision,
    width: int,
) -> tuple[jax.Array, _Memory]:
    frames = None if memory.frames is None else _push(memory.frames, inputs, step)
    # The Q heads are drawn from the step alone, so that the whole batch shares their weights.
    heads_key = jax.random.key(step)

    def act_once(obs: Any, mean: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        latent = apply(config, "encode", params, obs)
        if mppi is not None:
            return search(config, mppi, params, discount, heads_key, latent, mean, key)
        noise = jax.random.normal(key, (config.action_dim,), np.float32)
        return apply(config, "policy", params, latent, noise), mean

    episodes = (inputs if frames is None else frames, memory.mean, keys)

    def act_in_all() -> tuple[jax.Array, jax.Array]:
        if mppi is None:
            return jax.vmap(act_once)(*episodes)
        return plan_in_each(act_once, episodes, is_running)

    actions, means = in_precision(precision, act_in_all)
    return actions[:, :width], _Memory(means, frames)


def _act(
    params: Params, memory: _Memory, seen: Seen, keys: jax.Array, step: int, **settings: Any
) -> tuple[jax.Array, _Memory]:
    act = partial(_act_in_batch, params, step, **settings)
    episodes = (memory, seen.obs if memory.frames is None else seen.pixels, keys)
    if settings["mppi"] is None:
        return act(None, *episodes)
    return in_full_batch(act, seen.is_running, *episodes)


def _check_fit(name: str, config: TDMPC2Config, spec: Spec, widths: tuple[int, int] | None) -> None:
    takes_vectors = not spec.is_discrete and len(spec.action_shape) == 1
    if not (takes_vectors and (config.channels or np.ndim(spec.obs) == 1)):
        raise InputError(
            f"{name}: its observations and continuous actions are vectors, and those of "
            f"{spec.task} are not; check --task."
        )
    trained = widths or (config.obs_dim, config.action_dim)
    simulated = (0 if config.channels else len(spec.obs), *spec.action_shape)
    if (widths or not config.num_tasks) and trained != simulated:
        raise InputError(
            f"{name}: it takes observations and actions of widths {trained}, but {spec.task} has "
            f"{simulated}; check --task."
        )


def make_agent(
    name: str,
    config: TDMPC2Config,
    checkpoint: Checkpoint,
    acting: Acting,
    mppi: MPPI = UPSTREAM_MPPI,
    widths: tuple[int, int] | None = None,
) -> Agent:
    """Make the agent. `widths` are those of its task's observations and actions, before padding."""
    _check_fit(name, config, acting.spec, widths)
    check_can_act(name, checkpoint.params)
    mppi = mppi.resized(acting.sizes)
    return Agent(
        name=name,
        params=checkpoint.params,
        init=partial(_init, config, mppi.horizon),
        act=partial(
            _act,
            discount=checkpoint.discount,
            config=config,
            mppi=mppi if acting.planner else None,
            precision=acting.precision,
            width=acting.spec.action_low.size,
        ),
        frame_size=FRAME_SIZE if config.channels else None,
        plans=acting.planner,
        has_policy=True,
    )
