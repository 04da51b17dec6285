"""Turn DreamerV3's flat weights into a Flax parameter tree, held against the run's settings."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np

from opf_jax.architectures.checkpoint import Weights
from opf_jax.architectures.checkpoint_file import CheckpointFile
from opf_jax.architectures.dreamerv3 import ARCHITECTURE
from opf_jax.architectures.dreamerv3.config import DreamerConfig, ObsField, Style
from opf_jax.architectures.dreamerv3.saves import named_weights, updates_in
from opf_jax.architectures.dreamerv3.settings import (
    DECODER,
    SECTIONS,
    read_config,
    read_decoder,
    settings_for,
)
from opf_jax.architectures.state_dict import StateDict, Tree
from opf_jax.errors import Flag, InputError
from opf_jax.files.settings_file import SettingsFile

_MARKER = "dyn/dyngru/kernel"
_OLDER_LAYOUTS = {
    r"agent/dyn/": "the DreamerV3 of April to December 2024",
    r"agent/wm/rssm/": "the DreamerV3 of 2023",
}
_NETWORKS = r"(enc|dyn|rew|con|val|pol)/"
_OBSERVED = re.compile(r"dec/vec/(?P<name>.+)/(?P<kind>pred|logits)/bias")
_CHOSEN = re.compile(r"pol/head/(?P<name>.+)/(?P<kind>mean|logits)/bias")


def _older_layout(names: Collection[str]) -> str | None:
    for pattern, layout in _OLDER_LAYOUTS.items():
        if any(re.match(pattern, name) for name in names):
            return layout
    return None


def is_dreamer(file: CheckpointFile) -> bool:
    names = () if file.pickled is None else named_weights(file.pickled)
    return _MARKER in names or bool(_older_layout(names))


def _fields(state: StateDict, pattern: re.Pattern[str]) -> tuple[ObsField, ...]:
    """Read a space from the heads that predict its fields. Upstream joins them sorted by name."""
    heads = filter(None, map(pattern.fullmatch, state.tensors))
    found = (ObsField(x["name"], state.shape(x[0], 1)[0], x["kind"] == "logits") for x in heads)
    return tuple(sorted(found))


class _Network:
    """Takes one network's layers, in the shapes that its settings give."""

    def __init__(self, state: StateDict, settings: SettingsFile, style: Style, name: str) -> None:
        self._state = state
        self._settings = settings
        self._norm = style.norm
        self._name = name

    def setting(self, key: str, lowest: int = 1) -> int:
        return self._settings.count(f"{SECTIONS.get(self._name, DECODER)}.{key}", lowest)

    def linear(self, name: str, *shape: int, outputs: int | None = None) -> Tree:
        return {
            "kernel": self._state.take(f"{self._name}/{name}/kernel", *shape),
            "bias": self._state.take(f"{self._name}/{name}/bias", outputs or shape[-1]),
        }

    def layer(
        self, name: str, *shape: int, outputs: int | None = None, norm: str | None = None
    ) -> Tree:
        """Take a linear map with the norm that follows it."""
        layer = self.linear(name, *shape, outputs=outputs)
        return layer | self.norm(norm or f"{name}norm", len(layer["bias"]))

    def norm(self, name: str, width: int) -> Tree:
        kinds = {"none": (), "rms": ("scale",), "layer": ("scale", "shift")}[self._norm]
        return {kind: self._state.take(f"{self._name}/{name}/{kind}", width) for kind in kinds}

    def stack(self, name: str, inputs: int, units: int, count: int, norm: str = "") -> Tree:
        """Take the layers `name`0, `name`1 and so on. Their norms may be named by `norm`."""
        return {
            f"layer_{index}": self.layer(
                f"{name}{index}", units if index else inputs, units, norm=norm and f"{norm}{index}"
            )
            for index in range(count)
        }


def _encoder(network: _Network, settings: SettingsFile, config: DreamerConfig) -> Tree:
    tree = {}
    if config.vectors:
        width = sum(field.width for field in config.vectors)
        tree["mlp"] = network.stack(
            "mlp", width, network.setting("units"), network.setting("layers")
        )
    if config.channels:
        size, inputs = network.setting("kernel"), config.channels
        tree["cnn"] = {}
        for index, multiple in enumerate(settings.counts(f"{SECTIONS['enc']}.mults")):
            depth = multiple * network.setting("depth")
            tree["cnn"][f"layer_{index}"] = network.layer(f"cnn{index}", size, size, inputs, depth)
            inputs = depth
    return tree


def _as_blocks(layer: Tree) -> Tree:
    """Store a kernel [G, I, O] as [G, O, I], which is three times as fast for few rows on a CPU."""
    blocks = np.ascontiguousarray(layer.pop("kernel").swapaxes(1, 2))
    return layer | {"blocks": blocks}


def _dynamics(network: _Network, config: DreamerConfig, posterior_inputs: int) -> Tree:
    deter, sampled = config.deter, config.stoch * config.classes
    hidden, blocks = network.setting("hidden"), network.setting("blocks")
    block = deter // blocks
    mixers = {
        f"layer_{index}": network.layer(
            f"dynhid{index}", blocks, block if index else block + 3 * hidden, block, outputs=deter
        )
        for index in range(network.setting("dynlayers"))
    }
    return {
        "from_deter": network.layer("dynin0", deter, hidden),
        "from_stoch": network.layer("dynin1", sampled, hidden),
        "from_action": network.layer("dynin2", sum(x.width for x in config.actions), hidden),
        "mixers": {name: _as_blocks(layer) for name, layer in mixers.items()},
        "gates": _as_blocks(network.linear("dyngru", blocks, block, 3 * block, outputs=3 * deter)),
        "posterior": network.stack("obs", posterior_inputs, hidden, network.setting("obslayers")),
        "posterior_logits": network.linear("obslogit", hidden, sampled),
        "prior": network.stack("prior", deter, hidden, network.setting("imglayers")),
        "prior_logits": network.linear("priorlogit", hidden, sampled),
    }


def _head(network: _Network, config: DreamerConfig, outputs: dict[str, tuple[str, int]]) -> Tree:
    """Take a head. `outputs` has upstream's name and the width of each last layer, by our name."""
    latent, units = config.deter + config.stoch * config.classes, network.setting("units")
    tree = {
        "mlp": network.stack("mlp/linear", latent, units, network.setting("layers"), "mlp/norm")
    }
    for ours, (name, width) in outputs.items():
        tree[ours] = network.linear(f"head/{name}", units, width)
    return tree


def _policy_outputs(config: DreamerConfig) -> dict[str, tuple[str, int]]:
    return {
        f"{kind}_{index}": (f"{field.name}/{kind}", field.width)
        for index, field in enumerate(config.actions)
        for kind in (["logits"] if field.is_integer else ["mean", "stddev"])
    }


def _params(state: StateDict, settings: SettingsFile, config: DreamerConfig) -> Tree:
    networks = {name: _Network(state, settings, config.style(name), name) for name in SECTIONS}
    posterior_inputs, _ = state.shape("dyn/obs0/kernel", 2)
    params = {
        "enc": _encoder(networks["enc"], settings, config),
        "dyn": _dynamics(networks["dyn"], config, posterior_inputs),
        "con": _head(networks["con"], config, {"logit": ("logit", 1)}),
    }
    for name in ("rew", "val"):
        bins = networks[name].setting("bins", lowest=2)
        params[name] = _head(networks[name], config, {"logits": ("logits", bins)})
    if not config.cannot_act:
        params["pol"] = _head(networks["pol"], config, _policy_outputs(config))
    state.refuse_leftovers(_NETWORKS, unused="^pol/" if config.cannot_act else "$^")
    return params


def _image_decoder(
    network: _Network, state: StateDict, settings: SettingsFile, config: DreamerConfig
) -> Tree:
    depths = [x * network.setting("depth") for x in settings.counts(f"{DECODER}.mults")]
    size, blocks = network.setting("kernel"), network.setting("bspace", lowest=0)
    sampled, hidden = config.stoch * config.classes, 2 * network.setting("units")
    (grid,) = state.shape("dec/sp2/bias" if blocks else "dec/space/bias", 1)
    if blocks:
        shape = (blocks, config.deter // blocks, grid // blocks)
        tree = {
            "from_deter": _as_blocks(network.linear("sp0", *shape, outputs=grid)),
            "from_stoch": network.layer("sp1", sampled, hidden),
            "to_grid": network.linear("sp2", hidden, grid) | network.norm("spnorm", depths[-1]),
        }
    else:
        to_grid = network.linear("space", config.deter + sampled, grid)
        tree = {"to_grid": to_grid | network.norm("spacenorm", depths[-1])}
    layers = [
        network.layer(f"conv{index}", size, size, depths[index + 1], depths[index])
        for index in reversed(range(len(depths) - 1))
    ]
    layers.append(network.linear("imgout", size, size, depths[0], config.channels))
    return tree | {"cnn": _numbered(layers)}


def _numbered(layers: list[Tree]) -> Tree:
    return {f"layer_{index}": layer for index, layer in enumerate(layers)}


def _with_decoder(weights: Weights, state: StateDict, settings: SettingsFile) -> Weights:
    config = replace(weights.config, decoder=read_decoder(settings))
    network = _Network(state, settings, config.decoder.style, "dec")
    tree = _image_decoder(network, state, settings, config) if config.channels else {}
    if config.vectors:
        latent, units = config.deter + config.stoch * config.classes, network.setting("units")
        count = network.setting("layers")
        tree["mlp"] = network.stack("mlp/linear", latent, units, count, "mlp/norm")
        heads = [
            network.linear(f"vec/{name}/{'logits' if is_integer else 'pred'}", units, width)
            for name, width, is_integer in config.vectors
        ]
        tree["heads"] = _numbered(heads)
    state.refuse_leftovers("dec/")
    return weights._replace(config=config, params=weights.params | {"dec": tree})


def to_flax(file: CheckpointFile) -> Weights:
    """Read the world model, the critic and the policy. The optimiser stays unread."""
    assert file.pickled is not None
    if layout := _older_layout(named_weights(file.pickled)):
        raise InputError(
            f"{file.path}: this is a checkpoint of {layout}, whose networks differ from today's. "
            "Score it through --model adapter.py."
        )
    settings = settings_for(file.path)
    used = {
        name: file.pickled.array(name, node)
        for name, node in named_weights(file.pickled).items()
        if re.match(_NETWORKS, name) or name.startswith("dec/")
    }
    state = StateDict(file.path, used, f"{settings.path} and the other weights")
    channels = state.shape("enc/cnn0/kernel", 4)[2] if "enc/cnn0/kernel" in state else 0
    config = read_config(settings, _fields(state, _OBSERVED), _fields(state, _CHOSEN), channels)
    if not (config.vectors or config.channels):
        raise InputError(f"{file.path}: it has no weights that say what it observes.")
    message = "It was saved before its first update, so its weights are the initial ones."
    flags = (Flag("untrained", message),) if updates_in(file.pickled) == 0 else ()
    weights = Weights(ARCHITECTURE.name, config, _params(state, settings, config), flags)
    with suppress(InputError):  # No score needs the decoder, so a changed one is only left out.
        weights = _with_decoder(weights, state, settings)
    return weights
