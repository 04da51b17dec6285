"""Turn dreamerv3-torch's state dict into DreamerV3's parameter tree.

Where upstream orders a layer's inputs otherwise than DreamerV3 does, the kernel's rows are moved.
"""

import math
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from opf_jax.architectures.checkpoint import Weights
from opf_jax.architectures.dreamerv3.config import DecoderConfig, DreamerConfig, ObsField, Style
from opf_jax.architectures.dreamerv3_torch import ARCHITECTURE
from opf_jax.architectures.dreamerv3_torch.model import BINS
from opf_jax.architectures.state_dict import StateDict, Tree
from opf_jax.data.tasks import ACTION_REPEAT, TrainingEnv
from opf_jax.errors import Flag, InputError, listed

_ENCODER = "_wm.encoder"
_DYNAMICS = "_wm.dynamics"
_DECODER = "_wm.heads.decoder"
_HEADS = {  # the prefix of each, and the name of its layers
    "rew": ("_wm.heads.reward", "Reward"),
    "con": ("_wm.heads.cont", "Cont"),
    "val": ("_task_behavior.value", "Value"),
    "pol": ("_task_behavior.actor", "Actor"),
}
_NETWORKS = (_ENCODER, _DYNAMICS, *(prefix for prefix, _ in _HEADS.values()))
_ENTRY = re.compile(rf"{_DECODER}\._mlp\.mean_layer\.(?P<name>.+)\.bias")
_DISCOUNT = 0.997
_UNIMIX = 0.01


def _style(state: StateDict, prefix: str) -> Style:
    """Tell from the keys whether a network has norms, whose weights alone have one axis."""
    weights = (x for name, x in state.tensors.items() if re.match(rf"{prefix}\..*weight$", name))
    return Style("silu", "layer" if any(x.ndim == 1 for x in weights) else "none", 1e-3)


def _outputs(layer: Tree) -> int:
    return layer["kernel"].shape[-1]


def _numbered(layers: list[Tree]) -> Tree:
    return {f"layer_{index}": layer for index, layer in enumerate(layers)}


class _Network:
    """Takes the layers under a prefix."""

    def __init__(self, state: StateDict, prefix: str) -> None:
        self._state = state
        self._prefix = prefix
        self.style = _style(state, prefix)

    def has(self, name: str) -> bool:
        return f"{self._prefix}.{name}.weight" in self._state

    def shape(self, name: str, rank: int = 2) -> tuple[int, ...]:
        return self._state.shape(f"{self._prefix}.{name}.weight", rank)

    def take(self, name: str, *shape: int) -> np.ndarray:
        return self._state.take(f"{self._prefix}.{name}", *shape)

    def linear(self, name: str, inputs: int, outputs: int) -> Tree:
        return self._state.dense(f"{self._prefix}.{name}", inputs, outputs)

    def norm(self, name: str, width: int) -> Tree:
        if self.style.norm == "none":
            return {}
        scale, shift = self.take(f"{name}.weight", width), self.take(f"{name}.bias", width)
        return {"scale": scale, "shift": shift}

    def layer(self, name: str, norm: str, inputs: int, outputs: int | None = None) -> Tree:
        """Take a linear map without a bias, and the norm that follows it."""
        outputs = outputs or self.shape(name)[0]
        kernel = self.take(f"{name}.weight", outputs, inputs).T
        return {"kernel": kernel} | self.norm(norm, outputs)

    def stack(self, name: str, inputs: int) -> list[Tree]:
        count = self._state.count(f"{self._prefix}.{name}_linear{{}}.weight")
        layers = []
        for index in range(max(count, 1)):
            layers.append(self.layer(f"{name}_linear{index}", f"{name}_norm{index}", inputs))
            inputs = _outputs(layers[-1])
        return layers

    def stages(self) -> list[tuple[str, str]]:
        """Name each convolution and its norm. The activation takes an index too."""
        stride = 3 if self.has("_cnn.layers.1.norm") else 2
        indices = range(0, stride * len(self._state.tensors), stride)
        found = [index for index in indices if self.has(f"_cnn.layers.{index}")]
        return [(f"_cnn.layers.{index}", f"_cnn.layers.{index + 1}.norm") for index in found]


def _refusal(state: StateDict, cause: str) -> InputError:
    return InputError(f"{state.path}: {cause}. Score this model through --model adapter.py.")


def _refuse_other_distributions(state: StateDict, deter: int, sampled: int) -> None:
    _, latent = state.shape("_wm.heads.reward.layers.Reward_linear0.weight", 2)
    if sampled == 2 * (latent - deter):
        raise _refusal(state, "its latent is Gaussian, and only the discrete one is read")
    for prefix, name in (_HEADS["rew"], _HEADS["val"]):
        if state.shape(f"{prefix}.mean_layer.bias", 1) != (BINS,):
            raise _refusal(state, f"its {name.lower()} head is not symlog_disc")


def _classes(state: StateDict, sampled: int, given: int | None) -> int:
    """Return the classes in a group. The weights show only the size of all the groups together."""
    classes = given or math.isqrt(sampled)
    if given is None and classes**2 != sampled:
        raise InputError(
            f"{state.path}: it does not say how its {sampled} latent classes are grouped; set "
            "--latent-classes to the run's dyn_discrete."
        )
    if sampled % classes:
        raise InputError(
            f"{state.path}: its {sampled} latent classes make no groups of --latent-classes "
            f"{classes}; give the run's dyn_discrete."
        )
    return classes


def _config(state: StateDict, given_classes: int | None) -> DreamerConfig:
    """Read what the shapes show, apart from the image's side. The rest are upstream's defaults."""
    encoder, dynamics = _Network(state, _ENCODER), _Network(state, _DYNAMICS)
    actor = _Network(state, _HEADS["pol"][0])
    deter, sampled = dynamics.shape("_img_out_layers.0")[1], dynamics.shape("_obs_stat_layer")[0]
    _refuse_other_distributions(state, deter, sampled)
    classes = _classes(state, sampled, given_classes)
    entries = filter(None, map(_ENTRY.fullmatch, state.tensors))
    vectors = tuple(ObsField(x["name"], state.shape(x[0], 1)[0], False) for x in entries)
    return DreamerConfig(
        deter=deter,
        stoch=sampled // classes,
        classes=classes,
        unimix=_UNIMIX,
        absolute=False,
        symlog=True,
        strided=True,
        outer=False,
        styles=tuple(_style(state, prefix) for prefix in _NETWORKS),
        vectors=vectors if encoder.has("_mlp.layers.Encoder_linear0") else (),
        actions=(ObsField("action", actor.shape("mean_layer")[0], not actor.has("std_layer")),),
        channels=encoder.shape("_cnn.layers.0", 4)[1] if encoder.has("_cnn.layers.0") else 0,
        discount=_DISCOUNT,
        continue_target=1.0,
        min_std=0.1,
        max_std=1.0,
        training_env=TrainingEnv(),
        is_dm_control=False,
        cannot_act=None,
    )


def _vector_encoder(state: StateDict, config: DreamerConfig) -> list[Tree]:
    network = _Network(state, _ENCODER)
    if config.channels and not network.has("_mlp.layers.Encoder_linear0"):
        return []
    _, inputs = network.shape("_mlp.layers.Encoder_linear0")
    width = sum(field.width for field in config.vectors)
    if inputs != width:
        names = listed([field.name for field in config.vectors], 10) or "none"
        cause = f"its encoder reads {inputs} numbers, but only its decoder names them"
        raise _refusal(state, f"{cause}, and that has {width} ({names})")
    return network.stack("_mlp.layers.Encoder", inputs)


def _image_encoder(state: StateDict, config: DreamerConfig) -> list[Tree]:
    network, inputs, layers = _Network(state, _ENCODER), config.channels, []
    for name, norm in network.stages():
        outputs, _, size, _ = network.shape(name, 4)
        kernel = network.take(f"{name}.weight", outputs, inputs, size, size).transpose(2, 3, 1, 0)
        layers.append({"kernel": kernel} | network.norm(norm, outputs))
        inputs = outputs
    return layers


def _dynamics(state: StateDict, config: DreamerConfig, token_order: np.ndarray) -> Tree:
    network = _Network(state, _DYNAMICS)
    deter, sampled = config.deter, config.stoch * config.classes
    hidden, _ = network.shape("_img_in_layers.0")

    def layer(name: str, inputs: int) -> Tree:
        return network.layer(f"{name}.0", f"{name}.1", inputs, hidden)

    posterior = layer("_obs_out_layers", deter + len(token_order))
    posterior["kernel"] = posterior["kernel"][np.r_[:deter, deter + token_order]]
    gru = "_cell.layers.GRU"
    tree = {
        "inputs": layer("_img_in_layers", sampled + config.actions[0].width),
        "gates": network.layer(f"{gru}_linear", f"{gru}_norm", hidden + deter, 3 * deter),
        "prior": _numbered([layer("_img_out_layers", deter)]),
        "prior_logits": network.linear("_imgs_stat_layer", hidden, sampled),
        "posterior": _numbered([posterior]),
        "posterior_logits": network.linear("_obs_stat_layer", hidden, sampled),
    }
    return tree | ({"start": network.take("W", 1, deter)[0]} if f"{_DYNAMICS}.W" in state else {})


def _heads(state: StateDict, config: DreamerConfig) -> Tree:
    (action,) = config.actions
    mean, std = ("mean_layer", action.width), ("std_layer", action.width)
    outputs = {
        "rew": {"logits": ("mean_layer", BINS)},
        "con": {"logit": ("mean_layer", 1)},
        "val": {"logits": ("mean_layer", BINS)},
        "pol": {"logits_0": mean} if action.is_integer else {"mean_0": mean, "stddev_0": std},
    }
    heads = {}
    for head, (prefix, name) in _HEADS.items():
        network = _Network(state, prefix)
        layers = network.stack(f"layers.{name}", config.deter + config.stoch * config.classes)
        layers[0]["kernel"] = np.roll(layers[0]["kernel"], config.deter, axis=0)  # deter first
        heads[head] = {"mlp": _numbered(layers)}
        for ours, (theirs, width) in outputs[head].items():
            heads[head][ours] = network.linear(theirs, _outputs(layers[-1]), width)
    return heads


def _image_decoder(network: _Network, config: DreamerConfig) -> Tree:
    stages = network.stages()
    layers: list[Tree] = []
    side = (config.training_env.frame_size or 0) // 2 ** len(stages)
    depth = network.shape("_cnn.layers.0", 4)[0]
    latent = config.deter + config.stoch * config.classes
    to_grid = network.linear("_cnn._linear_layer", latent, side * side * depth)
    for name, norm in stages:
        is_last = len(layers) == len(stages) - 1
        _, outputs, size, _ = network.shape(name, 4)
        outputs = config.channels if is_last else outputs
        weight = network.take(f"{name}.weight", depth, outputs, size, size)
        end = (
            {"bias": network.take(f"{name}.bias", outputs)}
            if is_last
            else network.norm(norm, outputs)
        )
        layers.append({"kernel": weight.transpose(2, 3, 0, 1)[::-1, ::-1].copy()} | end)
        depth = outputs
    return {"to_grid": to_grid, "cnn": _numbered(layers)}


def _with_decoder(weights: Weights, state: StateDict) -> Weights:
    config, network = weights.config, _Network(state, _DECODER)
    tree = _image_decoder(network, config) if config.channels else {}
    if config.vectors:
        layers = network.stack("_mlp.layers.Decoder", config.deter + config.stoch * config.classes)
        heads = [
            network.linear(f"_mlp.mean_layer.{name}", _outputs(layers[-1]), width)
            for name, width, _ in config.vectors
        ]
        tree |= {"mlp": _numbered(layers), "heads": _numbered(heads)}
    state.refuse_leftovers(rf"{_DECODER}\.")
    decoder = DecoderConfig(network.style, symlog=True, strided=True, outer=False)
    config = replace(config, decoder=decoder)
    return weights._replace(config=config, params=weights.params | {"dec": tree})


def _token_order(side: int, depth: int, vector_width: int) -> np.ndarray:
    """Return upstream's place for each number of the token.

    Upstream has the image's part first, with its channels first. DreamerV3 has both last.
    """
    image = np.arange(depth * side * side).reshape(depth, side, side).transpose(1, 2, 0).ravel()
    return np.concatenate([len(image) + np.arange(vector_width), image])


def _assumed(config: DreamerConfig, classes_are_given: bool) -> Flag:
    groups = f"{config.stoch} groups of {config.classes} latent classes (--latent-classes), "
    message = (
        "dreamerv3-torch saves no settings, so the usual ones are assumed: "
        f"{'' if classes_are_given else groups}a discount of {_DISCOUNT} (--discount), "
        f"an action repeat of {ACTION_REPEAT} in dm_control, a unimix_ratio of {_UNIMIX}, SiLU "
        "and symlog inputs."
    )
    return Flag("assumed_setting", message)


def to_flax(state: StateDict, classes: int | None) -> Weights:
    """Read the world model, the critic and the actor."""
    config = _config(state, classes)
    mlp, cnn = _vector_encoder(state, config), _image_encoder(state, config)
    vector_width, depth = (_outputs(layers[-1]) if layers else 0 for layers in (mlp, cnn))
    side = 0  # of the image encoder's last grid
    if cnn:
        _, posterior_inputs = state.shape(f"{_DYNAMICS}._obs_out_layers.0.weight", 2)
        side = math.isqrt(max((posterior_inputs - config.deter - vector_width) // depth, 1))
        config = replace(config, training_env=TrainingEnv(frame_size=side * 2 ** len(cnn)))
    params = {
        "enc": {name: _numbered(layers) for name, layers in [("mlp", mlp), ("cnn", cnn)] if layers},
        "dyn": _dynamics(state, config, _token_order(side, depth, vector_width)),
        **_heads(state, config),
    }
    state.refuse_leftovers(rf"({'|'.join(_NETWORKS)})\.")
    weights = Weights(ARCHITECTURE.name, config, params, (_assumed(config, classes is not None),))
    with suppress(InputError):  # No score needs the decoder, so a changed one is only left out.
        weights = _with_decoder(weights, state)
    return weights
