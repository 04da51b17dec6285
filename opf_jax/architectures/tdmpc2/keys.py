"""Turn TD-MPC2's state dicts into Flax parameter trees, and infer their widths from the shapes."""

import jax
import numpy as np

from opf_jax.architectures.checkpoint import Weights
from opf_jax.architectures.state_dict import StateDict, Tree
from opf_jax.architectures.tdmpc2.config import (
    CONVOLUTIONS,
    FRAME_STACK,
    SIMNORM_GROUP,
    TDMPC2Config,
)
from opf_jax.errors import Flag, InputError

_OLD_Q_ITEMS = ("weight", "bias", "ln.weight", "ln.bias")


def _infer(state: StateDict) -> TDMPC2Config:
    multitask = "_task_emb.weight" in state
    num_tasks, task_dim = state.shape("_task_emb.weight", 2) if multitask else (0, 0)
    latent_dim, hidden_dim = state.shape("_dynamics.2.weight", 2)
    pixels = "_encoder.rgb.2.weight" in state and "_encoder.state.0.weight" not in state
    encoder_dim, inputs = (0, 0) if pixels else state.shape("_encoder.state.0.weight", 2)
    config = TDMPC2Config(
        obs_dim=inputs - task_dim,
        action_dim=state.shape("_pi.2.weight", 2)[0] // 2,
        latent_dim=latent_dim,
        hidden_dim=hidden_dim,
        encoder_dim=encoder_dim,
        encoder_layers=0 if pixels else state.count("_encoder.state.{}.weight") - 1,
        num_q=state.shape("_Qs.params.0.weight", 3)[0],
        num_bins=state.shape("_reward.2.weight", 2)[0],
        channels=state.shape("_encoder.rgb.2.weight", 4)[0] if pixels else 0,
        num_tasks=num_tasks,
        task_dim=task_dim,
        termination="_termination.0.weight" in state and not multitask,
    )
    pixel_encoder_fits = latent_dim == 16 * config.channels and not multitask
    fits = pixel_encoder_fits if pixels else config.obs_dim > 0
    if latent_dim % SIMNORM_GROUP or not fits:
        raise InputError(
            f"{state.path}: its encoder and its latent of width {latent_dim} do not fit "
            "upstream's TD-MPC2; score it through --model adapter.py."
        )
    return config


def mlp(state: StateDict, name: str, widths: list[int], *lead: int, latent: bool = False) -> Tree:
    """Take layers of these widths, with any `lead` axes. The last has a norm if it is `latent`."""
    layers = {}
    for index in range(len(widths) - 1):
        inputs, outputs = widths[index : index + 2]
        layers[f"dense_{index}"] = state.dense(f"{name}.{index}", inputs, outputs, *lead)
        if latent or index < len(widths) - 2:
            layers[f"norm_{index}"] = state.norm(f"{name}.{index}.ln", *lead, outputs)
    return layers


def _encoder(state: StateDict, c: TDMPC2Config) -> Tree:
    if not c.channels:
        widths = [c.obs_dim + c.task_dim, *[c.encoder_dim] * c.encoder_layers, c.latent_dim]
        return mlp(state, "_encoder.state", widths, latent=True)
    layers = {}
    inputs = 3 * FRAME_STACK
    for index, convolution in enumerate(CONVOLUTIONS):
        name = f"_encoder.rgb.{2 * index + 2}"
        layers[f"conv_{index}"] = state.conv(name, inputs, c.channels, convolution.size)
        inputs = c.channels
    return layers


def q_heads(ensemble: Tree, config: TDMPC2Config) -> Tree:
    """Split layers whose leading axis runs over the Q heads into one network for each."""
    return {
        f"q_head_{head}": jax.tree.map(lambda leaf, head=head: leaf[head], ensemble)
        for head in range(config.num_q)
    }


def networks(state: StateDict, c: TDMPC2Config) -> Tree:
    """Take the encoder, the dynamics, the reward and the policy."""
    hidden = [c.hidden_dim, c.hidden_dim]
    joined = c.latent_dim + c.task_dim + c.action_dim
    return {
        "encoder": _encoder(state, c),
        "dynamics": mlp(state, "_dynamics", [joined, *hidden, c.latent_dim], latent=True),
        "reward_head": mlp(state, "_reward", [joined, *hidden, c.num_bins]),
        "policy_head": mlp(state, "_pi", [c.latent_dim + c.task_dim, *hidden, 2 * c.action_dim]),
    }


def assumptions(state: StateDict, config: TDMPC2Config) -> tuple[Flag, ...]:
    flags = []
    if config.num_bins == 1:
        message = "The reward and Q heads have one output, read as num_bins=1 (symlog), not 0."
        flags.append(Flag("assumed_setting", message))
    for name, default in (("log_std_min", -10), ("log_std_dif", 12)):
        if name in state and np.any(state.tensors[name] != default):
            message = f"{name} is not {default}, which the planner's policy samples assume."
            flags.append(Flag("assumed_setting", message))
    return tuple(flags)


def to_flax(state: StateDict) -> Weights:
    """Take the online networks of any layout that can be run. Target Q is never touched."""
    if "_dynamics.0.0.weight" in state:
        raise InputError(
            f"{state.path}: this is TD-MPC2's early flat layout, whose code was never published "
            "and which gives wrong results in the published networks; use another seed of the task."
        )
    for number in range(10):
        if (old := f"_Qs.params.{number}") in state:
            new = f"_Qs.params.{number // 4}.{_OLD_Q_ITEMS[number % 4]}"
            state.tensors[new] = state.tensors.pop(old)
    c = _infer(state)
    hidden = [c.hidden_dim, c.hidden_dim]
    joined = c.latent_dim + c.task_dim + c.action_dim
    params = networks(state, c)
    params |= q_heads(mlp(state, "_Qs.params", [joined, *hidden, c.num_bins], c.num_q), c)
    if c.termination:
        params["termination_head"] = mlp(state, "_termination", [c.latent_dim, *hidden, 1])
    if c.num_tasks:
        params["task_embedding"] = state.take("_task_emb.weight", c.num_tasks, c.task_dim)
    else:
        params["action_mask"] = np.ones(c.action_dim, np.float32)
    state.refuse_leftovers(r"_(encoder|dynamics|reward|pi|Qs)\.")
    return Weights("tdmpc2", c, params, assumptions(state, c))
