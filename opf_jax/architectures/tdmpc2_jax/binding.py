"""Load a step of tdmpc2-jax into TD-MPC2's networks, and hold it against some episodes."""

import re
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from opf_jax.architectures.checkpoint import BindRequest, Checkpoint, Weights
from opf_jax.architectures.fit import action_range_flags, check_width, training_env_flags
from opf_jax.architectures.state_dict import StateDict, Tree
from opf_jax.architectures.tdmpc2.binding import count_learned
from opf_jax.architectures.tdmpc2.config import MPPI, TDMPC2Config
from opf_jax.architectures.tdmpc2.keys import q_heads
from opf_jax.architectures.tdmpc2.model import world_model
from opf_jax.architectures.tdmpc2_jax import ARCHITECTURE
from opf_jax.architectures.tdmpc2_jax.config import RunConfig, stored
from opf_jax.data.logs.tdmpc2_jax import AGENT, settings_path, training_env_of
from opf_jax.data.tasks import TrainingEnv
from opf_jax.errors import Flag, InputError
from opf_jax.files.orbax_folders import OrbaxLeaves
from opf_jax.files.settings_file import SettingsFile

_USED = re.compile(
    r"model\.(?P<network>encoder|(dynamics|reward|policy|value|continue)_model)"
    r"\.params\.(VmapSequential_0\.)?(?P<rest>.+)"
)
_NORM_EPSILON = 1e-6
_MOVED = Flag(
    "assumed_setting",
    "No .hydra/config.yaml lies with this step, so simnorm_dim is taken to be 8 and symlog_obs "
    "false. Other values would fit the weights too; copy that folder into the step's.",
)


def _weights(leaves: OrbaxLeaves) -> StateDict:
    """Read the online networks. The optimiser repeats their names, further down the tree."""
    found = filter(None, map(_USED.fullmatch, leaves.names))
    tensors = {f"{name['network']}.{name['rest']}": leaves.read(name[0]) for name in found}
    return StateDict(leaves.path, tensors)


def _scalar(leaves: OrbaxLeaves, name: str) -> float:
    """Read a number. Those that training has rounded to float32 get their decimal value back."""
    value = leaves.read(name)
    if value.shape or not np.isfinite(value):
        raise InputError(f"{leaves.path}: its {name} is no finite number.")
    return float(str(np.float32(value)))


def _refuse_other_branches(leaves: OrbaxLeaves, state: StateDict) -> None:
    if any(name.startswith("model.temperature_model.") for name in leaves.names):
        cause = "it is of the branch corrected-log-probs, which decodes its bins in another way"
    elif "encoder.layers_0.Dense_0.kernel" not in state:
        cause = "its encoder is not upstream's"
    elif (
        state.shape("value_model.layers_0.Dense_0.kernel", 3)[1]
        == state.shape("policy_model.layers_0.Dense_0.kernel", 2)[0]
    ):
        cause = "its value takes no action, as in the branch bmpc"
    else:
        return
    raise InputError(f"{leaves.path}: {cause}. Score it through --model adapter.py.")


def _infer(leaves: OrbaxLeaves, state: StateDict) -> TDMPC2Config:
    obs_dim, encoder_dim = state.shape("encoder.layers_0.Dense_0.kernel", 2)
    hidden_dim, latent_dim = state.shape("dynamics_model.layers_2.Dense_0.kernel", 2)
    return TDMPC2Config(
        obs_dim=obs_dim,
        action_dim=state.shape("policy_model.layers_2.kernel", 2)[1] // 2,
        latent_dim=latent_dim,
        hidden_dim=hidden_dim,
        encoder_dim=encoder_dim,
        encoder_layers=state.count("encoder.layers_{}.Dense_0.kernel") - 1,
        num_q=state.shape("value_model.layers_2.kernel", 3)[0],
        num_bins=state.shape("reward_model.layers_2.kernel", 2)[1],
        termination="continue_model.layers_2.kernel" in state,
        norm_epsilon=_NORM_EPSILON,
        lowest_bin=_scalar(leaves, "model.symlog_min"),
        highest_bin=_scalar(leaves, "model.symlog_max"),
    )


def _mlp(state: StateDict, name: str, widths: list[int], *lead: int, latent: bool = False) -> Tree:
    layers = {}
    for index in range(len(widths) - 1):
        inputs, outputs = widths[index : index + 2]
        prefix = f"{name}.layers_{index}"
        has_norm = latent or index < len(widths) - 2
        dense = f"{prefix}.Dense_0" if has_norm else prefix
        layers[f"dense_{index}"] = {
            "kernel": state.take(f"{dense}.kernel", *lead, inputs, outputs),
            "bias": state.take(f"{dense}.bias", *lead, outputs),
        }
        if has_norm:
            layers[f"norm_{index}"] = {
                kind: state.take(f"{prefix}.LayerNorm_0.{kind}", *lead, outputs)
                for kind in ("scale", "bias")
            }
    return layers


def _params(state: StateDict, c: TDMPC2Config) -> Tree:
    hidden = [c.hidden_dim, c.hidden_dim]
    joined = c.latent_dim + c.action_dim
    encoder = [c.obs_dim, *[c.encoder_dim] * c.encoder_layers, c.latent_dim]
    params: Tree = {
        "encoder": _mlp(state, "encoder", encoder, latent=True),
        "dynamics": _mlp(state, "dynamics_model", [joined, *hidden, c.latent_dim], latent=True),
        "reward_head": _mlp(state, "reward_model", [joined, *hidden, c.num_bins]),
        "policy_head": _mlp(state, "policy_model", [c.latent_dim, *hidden, 2 * c.action_dim]),
        "action_mask": np.ones(c.action_dim, np.float32),
    }
    params |= q_heads(_mlp(state, "value_model", [joined, *hidden, c.num_bins], c.num_q), c)
    if c.termination:
        head = _mlp(state, "continue_model", [c.latent_dim, *hidden, 1])
        # Its logit is for going on, and that of TD-MPC2's head is for ending.
        params["termination_head"] = head | {"dense_2": jax.tree.map(np.negative, head["dense_2"])}
    state.refuse_leftovers("")
    return params


def _with_settings(config: RunConfig, settings: SettingsFile) -> RunConfig:
    group = settings.count("world_model.simnorm_dim")
    if config.networks.latent_dim % group:
        raise settings.refusal("world_model.simnorm_dim", "a divisor of the latent's width")
    has_symlog = settings.get("world_model.symlog_obs") is not None  # Early versions lack it.
    networks = replace(
        config.networks,
        simnorm_group=group,
        symlog_obs=has_symlog and settings.switch("world_model.symlog_obs"),
    )
    candidates = settings.count("tdmpc2.population_size")
    planner = replace(
        config.planner,
        horizon=settings.count("tdmpc2.horizon"),
        candidates=candidates,
        from_policy=min(candidates, settings.count("tdmpc2.policy_prior_samples", lowest=0)),
        elites=min(candidates, settings.count("tdmpc2.num_elites")),
        iterations=settings.count("tdmpc2.mppi_iterations"),
    )
    return replace(
        config, networks=networks, planner=planner, training_env=training_env_of(settings)
    )


def to_flax(step: Path) -> Weights:
    leaves = OrbaxLeaves(step / AGENT)
    state = _weights(leaves)
    _refuse_other_branches(leaves, state)
    networks = _infer(leaves, state)
    planner = MPPI(
        temperature=_scalar(leaves, "temperature"),
        min_std=_scalar(leaves, "min_plan_std"),
        max_std=_scalar(leaves, "max_plan_std"),
        value_heads=networks.num_q,
    )
    config = RunConfig(
        networks=networks,
        planner=planner,
        plans="mpc" not in leaves.names or bool(_scalar(leaves, "mpc")),
        discount=_scalar(leaves, "discount"),
        training_env=TrainingEnv(),
    )
    settings = settings_path(step)
    if settings is not None:
        config = _with_settings(config, SettingsFile(settings))
    elif networks.latent_dim % networks.simnorm_group:
        raise InputError(f"{step}: it needs its run's .hydra folder; copy that into it.")
    flags = () if settings else (_MOVED,)
    return Weights(ARCHITECTURE.name, config, _params(state, networks), flags)


def bind(weights: Weights, request: BindRequest) -> Checkpoint:
    config: RunConfig = weights.config
    recording = request.recording
    flags = []
    if recording is not None:
        check_width(request.path, recording, "obs", config.networks.obs_dim)
        check_width(request.path, recording, "action", config.networks.action_dim)
        flags += training_env_flags(config.training_env, recording)
        flags += action_range_flags(recording, -1, 1)
    return Checkpoint(
        model=world_model(config.networks),
        params=weights.params,
        num_parameters=count_learned(weights.params),
        discount=request.discount if request.discount_is_given else config.discount,
        settings={"config": stored(config)},
        screens_in_bfloat16=True,
        flags=tuple(flags),
    )
