"""Read DreamerV3's `config.yaml`. A setting that changes the model is honoured or refused."""

import re
from pathlib import Path

from opf_jax.architectures.dreamerv3.config import (
    NETWORKS,
    DecoderConfig,
    DreamerConfig,
    ObsField,
    Style,
)
from opf_jax.architectures.dreamerv3.networks import ACTIVATIONS
from opf_jax.data.logs.dreamerv3 import SETTINGS, settings_path, training_env_of
from opf_jax.errors import InputError
from opf_jax.files.settings_file import SettingsFile

SECTIONS = {
    "enc": "agent.enc.simple",
    "dyn": "agent.dyn.rssm",
    "rew": "agent.rewhead",
    "con": "agent.conhead",
    "val": "agent.value",
    "pol": "agent.policy",
}
DECODER = "agent.dec.simple"
_NETWORK_KEYS = {
    "dec": "depth mults layers units symlog outer kernel strided bspace",
    "enc": "depth mults layers units symlog outer kernel strided",
    "dyn": "deter hidden stoch classes unimix imglayers obslayers dynlayers absolute blocks",
    "rew": "layers units output bins",
    "con": "layers units output",
    "val": "layers units output bins",
    "pol": "layers units minstd maxstd unimix",  # Upstream ignores this unimix.
}
_SHARED_KEYS = "act norm"
_FOR_TRAINING_ONLY = "winit binit outscale free_nats"
_REQUIRED = {
    "agent.dyn.typ": "rssm",
    "agent.enc.typ": "simple",
    "agent.rewhead.output": "symexp_twohot",
    "agent.value.output": "symexp_twohot",
    "agent.conhead.output": "binary",
    "agent.valnorm.impl": "none",
}
_NORM = re.compile(r"(?P<kind>rms|layer|none)(1em(?P<digits>\d{1,2}))?")
_USUAL_DIGITS = 4
_USUAL_CAMERA = -1


def _check_section(settings: SettingsFile, network: str, section: str) -> None:
    if not isinstance(settings.get(section), dict):
        raise settings.refusal(section, "upstream's settings there")
    known = f"{_NETWORK_KEYS[network]} {_SHARED_KEYS} {_FOR_TRAINING_ONLY}".split()
    for key in settings.get(section):
        if key not in known:
            raise InputError(
                f"{settings.path}: {section}.{key} is no setting of upstream's DreamerV3; score "
                "the changed model through --model adapter.py."
            )


def settings_for(weights: Path) -> SettingsFile:
    """Open the settings that belong to some weights, and refuse those of a changed model."""
    path = settings_path(weights)
    if path is None:
        raise InputError(
            f"{weights}: DreamerV3's weights need their run's {SETTINGS}; copy it beside them."
        )
    settings = SettingsFile(path)
    for name, value in _REQUIRED.items():
        settings.choice(name, [value])
    for network, section in SECTIONS.items():
        _check_section(settings, network, section)
    return settings


def style_of(settings: SettingsFile, section: str) -> Style:
    norm = _NORM.fullmatch(settings.text(f"{section}.norm"))
    if norm is None:
        raise settings.refusal(f"{section}.norm", "rms, layer or none")
    return Style(
        activation=settings.choice(f"{section}.act", list(ACTIVATIONS)),
        norm=norm["kind"],
        epsilon=10.0 ** -int(norm["digits"] or _USUAL_DIGITS),
    )


def read_decoder(settings: SettingsFile) -> DecoderConfig:
    settings.choice("agent.dec.typ", ["simple"])
    _check_section(settings, "dec", DECODER)
    return DecoderConfig(
        style=style_of(settings, DECODER),
        symlog=settings.get(f"{DECODER}.symlog") is not False,  # Upstream's file leaves it out.
        strided=settings.switch(f"{DECODER}.strided"),
        outer=settings.switch(f"{DECODER}.outer"),
    )


def _cannot_act(settings: SettingsFile, actions: tuple[ObsField, ...], draws: bool) -> str | None:
    required: dict[str, object] = {}
    if any(field.is_integer for field in actions):
        required["agent.policy_dist_disc"] = "categorical"
    if not all(field.is_integer for field in actions):
        required["agent.policy_dist_cont"] = "bounded_normal"
    if draws:
        required["env.dmc.camera"] = _USUAL_CAMERA
    others = [name for name, value in required.items() if settings.get(name) != value]
    return f"{others[0]} is not {required[others[0]]}" if others else None


def _frame_size(settings: SettingsFile) -> int:
    sides = set(settings.counts("env.dmc.size"))
    if len(sides) != 1:
        raise settings.refusal("env.dmc.size", "square frames")
    return sides.pop()


def read_config(
    settings: SettingsFile,
    vectors: tuple[ObsField, ...],
    actions: tuple[ObsField, ...],
    channels: int,
) -> DreamerConfig:
    """Complete the spaces, which only the weights tell, with the settings."""
    core, encoder, policy = SECTIONS["dyn"], SECTIONS["enc"], SECTIONS["pol"]
    is_dm_control = settings.text("task").startswith("dmc_")
    draws = is_dm_control and channels > 0
    discount = 1 - 1 / settings.number("agent.horizon", lowest=2)
    return DreamerConfig(
        deter=settings.count(f"{core}.deter"),
        stoch=settings.count(f"{core}.stoch"),
        classes=settings.count(f"{core}.classes"),
        unimix=settings.number(f"{core}.unimix", highest=1),
        absolute=settings.switch(f"{core}.absolute"),
        symlog=settings.switch(f"{encoder}.symlog"),
        strided=settings.switch(f"{encoder}.strided"),
        outer=settings.switch(f"{encoder}.outer"),
        styles=tuple(style_of(settings, SECTIONS[network]) for network in NETWORKS),
        vectors=vectors,
        actions=actions,
        channels=channels,
        discount=discount,
        continue_target=discount if settings.switch("agent.contdisc") else 1.0,
        min_std=settings.number(f"{policy}.minstd"),
        max_std=settings.number(f"{policy}.maxstd"),
        training_env=training_env_of(settings)._replace(
            frame_size=_frame_size(settings) if draws else None
        ),
        is_dm_control=is_dm_control,
        cannot_act=_cannot_act(settings, actions, draws),
    )
