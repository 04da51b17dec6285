"""Train many models side by side, each from its own seed and on its own stretch of the logs."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import opf_jax as opf
from benchmarks.tracking import model
from benchmarks.tracking.model import DISCOUNT, Params
from benchmarks.tracking.tasks import Task
from opf_jax.kernel.numerics.arrays import take

BATCH = 32
UNROLL = 5
OPTIMISER = optax.flatten(optax.chain(optax.clip_by_global_norm(1.0), optax.adam(3e-3)))


class Run(NamedTuple):
    """One training run, on so many `episodes` for so many `steps`. Its end is a checkpoint."""

    seed: int
    width: int
    episodes: int
    steps: int

    @property
    def name(self) -> str:
        return f"width{self.width}_data{self.episodes}_seed{self.seed}_step{self.steps}.npz"


class Window(NamedTuple):
    """The U steps that follow one logged state. Those past the episode's end are not `is_real`."""

    obs: Any  # [U+1, ...]
    action: Any  # [U, ...]
    reward: Any  # [U]
    terminates: Any  # [U]
    is_real: Any  # [U]


def _windows(logs: opf.Episodes, time_limit: int) -> Window:
    """Return the window of every logged step, episode by episode."""
    episode, start = np.nonzero(np.arange(time_limit) < logs.length[:, None])
    episode, times = episode[:, None], start[:, None] + np.arange(UNROLL + 1)
    length = logs.length[episode]
    rows = np.minimum(times[:, :-1], length - 1)
    return Window(
        obs=logs.obs[episode, np.minimum(times, length)],
        action=logs.action[episode, rows],
        reward=logs.reward[episode, rows],
        terminates=np.float32((times[:, 1:] == length) & (length < time_limit)),
        is_real=times[:, :-1] < length,
    )


def _scales(windows: Window, task: Task) -> Params:
    spec, obs, reward = task.spec, windows.obs[:, 0], windows.reward[:, 0]
    scales = {
        "obs_mean": obs.mean(0),
        "obs_std": obs.std(0),
        "reward_mean": reward.mean(),
        "reward_std": max(reward.std(), abs(reward.mean()) / 2),  # CartPole's hardly varies.
        "action": np.ones(spec.action_high + 1) if spec.is_discrete else spec.action_high,
    }
    return {name: np.asarray(scale, np.float32) for name, scale in scales.items()}


def _value_targets(window: Window, values: jax.Array) -> jax.Array:
    """Return the discounted returns [U] to the window's end, where the `values` [U+1] take over."""
    targets = [values[-1]]
    for t in reversed(range(UNROLL)):
        backed_up = window.reward[t] + DISCOUNT * (1 - window.terminates[t]) * targets[0]
        targets.insert(0, jnp.where(window.is_real[t], backed_up, values[t]))
    return jnp.stack(targets[:-1])


def _loss(params: Params, window: Window) -> jax.Array:
    """Roll out from the first observation, and hold every head against what happened."""

    def each(function: Any, *arguments: Any) -> jax.Array:
        return jax.vmap(partial(function, params))(*arguments)

    def advance(latent: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        reached = model.step(params, latent, action)
        return reached, reached

    scales = params["scales"]
    encoded = each(model.encode, window.obs)
    _, rollout = jax.lax.scan(advance, encoded[0], window.action)
    latents = jnp.concatenate([encoded[:1], rollout])
    targets = jax.lax.stop_gradient(_value_targets(window, each(model.value, encoded)))

    obs_error = (each(model.decode, latents) - window.obs) / scales["obs_std"][None]
    latent_error = latents[1:] - jax.lax.stop_gradient(encoded[1:])
    reward_error = each(model.reward, latents[:-1], window.action) - window.reward
    value_error = (each(model.value, latents[:-1]) - targets) * (1 - DISCOUNT)
    losses = (obs_error[1:] ** 2).mean(1) + (latent_error**2).mean(1)
    losses += (reward_error**2 + value_error**2) / scales["reward_std"] ** 2
    if "terminal" in params["nets"]:
        logits = each(lambda params, latent: model.mlp(params, "terminal", latent)[0], latents[1:])
        losses += optax.sigmoid_binary_cross_entropy(logits, window.terminates)
    return (obs_error[0] ** 2).mean() + (losses * window.is_real).sum()


@jax.jit
@partial(jax.vmap, in_axes=(0, 0, 0, None, None, None))
def _fit(nets: Params, key: Any, rows: Any, scales: Params, windows: Window, steps: Any) -> Params:
    """Train one model on the windows from `rows[0]` up to `rows[1]`."""

    def batch_loss(nets: Params, batch: Window) -> jax.Array:
        return jax.vmap(partial(_loss, {"nets": nets, "scales": scales}))(batch).mean()

    def update(step: jax.Array, state: tuple[Params, Any]) -> tuple[Any, Any]:
        nets, adam = state
        chosen = jax.random.randint(jax.random.fold_in(key, step), (BATCH,), rows[0], rows[1])
        gradients = jax.grad(batch_loss)(nets, jax.tree.map(lambda x: x[chosen], windows))
        updates, adam = OPTIMISER.update(gradients, adam)
        return optax.apply_updates(nets, updates), adam

    return jax.lax.fori_loop(0, steps, update, (nets, OPTIMISER.init(nets)))[0]


def train(task: Task, logs: opf.Episodes, runs: Sequence[Run]) -> list[Params]:
    """Return the parameters of some runs that have the same width and number of steps."""
    windows = _windows(logs, task.steps)
    scales = _scales(windows, task)
    sizes = len(scales["obs_mean"]), len(scales["action"])
    first_rows = np.concatenate([[0], np.cumsum(logs.length)])
    nets, rows = [], []
    for run in runs:
        rng = np.random.default_rng(run.seed)
        nets.append(model.init_nets(rng, run.width, *sizes, can_end=windows.terminates.any()))
        first = rng.integers(len(logs.length) - run.episodes + 1)
        rows.append(first_rows[[first, first + run.episodes]])
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *nets)
    keys = jax.vmap(jax.random.key)(np.array([run.seed for run in runs]))
    trained = jax.device_get(_fit(stacked, keys, np.stack(rows), scales, windows, runs[0].steps))
    return [{"nets": take(trained, index), "scales": scales} for index in range(len(runs))]
