"""What a DreamerV3 model computes, beyond what the shapes of its weights say."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from opf_jax.data.tasks import TrainingEnv


class Style(NamedTuple):
    """How a network's layers end. An `epsilon` belongs to the norm "rms" or "layer"."""

    activation: str
    norm: str
    epsilon: float


class DecoderConfig(NamedTuple):
    """The decoder's settings. They mean what the encoder's do, but need not equal them."""

    style: Style
    symlog: bool
    strided: bool
    outer: bool


class ObsField(NamedTuple):
    """One named array of the observation or the action. Its `width` is that of its encoding."""

    name: str
    width: int
    is_integer: bool


@dataclass(frozen=True, kw_only=True)
class DreamerConfig:
    """The settings of one model.

    Attributes:
        deter: The width of the deterministic state.
        stoch: The number of latent variables.
        classes: The classes of each of them.
        unimix: The share of a uniform distribution in their probabilities.
        absolute: Whether the posterior reads the observation alone.
        symlog: Whether vector observations pass through symlog.
        strided: Whether the image encoder strides instead of taking maxima.
        outer: Whether its first layer keeps the frame's size.
        styles: The style of each network, in the order of `NETWORKS`.
        vectors: The observation's fields other than images, in the order in which they are joined.
        actions: The action's fields, sorted by name.
        channels: The channels of all the images together, or 0.
        discount: The γ of the value.
        continue_target: What the continue head is trained to give if an episode goes on.
        min_std: The least SD of the policy's continuous actions.
        max_std: Their largest SD.
        training_env: The task, which has a `frame_size` if opf-jax can draw its frames.
        is_dm_control: Whether that task is of dm_control's suite.
        cannot_act: The setting that keeps it from acting in opf-jax's simulators, if any does.
        decoder: The decoder's settings, unless the weights lack upstream's decoder.
    """

    deter: int
    stoch: int
    classes: int
    unimix: float
    absolute: bool
    symlog: bool
    strided: bool
    outer: bool
    styles: tuple[Style, ...]
    vectors: tuple[ObsField, ...]
    actions: tuple[ObsField, ...]
    channels: int
    discount: float
    continue_target: float
    min_std: float
    max_std: float
    training_env: TrainingEnv
    is_dm_control: bool
    cannot_act: str | None
    decoder: DecoderConfig | None = None

    def style(self, network: str) -> Style:
        return self.styles[NETWORKS.index(network)]


NETWORKS = ("enc", "dyn", "rew", "con", "val", "pol")
# These and the keys below are those of "config" in converted folders and results.
_PLAIN_KEYS = (
    "deter",
    "stoch",
    "classes",
    "unimix",
    "absolute",
    "symlog",
    "strided",
    "outer",
    "channels",
    "discount",
    "continue_target",
    "min_std",
    "max_std",
    "is_dm_control",
    "cannot_act",
)


def stored(config: DreamerConfig) -> dict[str, Any]:
    def as_json(fields: tuple[ObsField, ...]) -> list[dict[str, Any]]:
        return [{"name": x.name, "width": x.width, "is_integer": x.is_integer} for x in fields]

    def of_style(style: Style) -> dict[str, Any]:
        return {"activation": style.activation, "norm": style.norm, "epsilon": style.epsilon}

    styles = dict(zip(NETWORKS, map(of_style, config.styles), strict=True))
    decoder = None
    if config.decoder is not None:
        style, symlog, strided, outer = config.decoder
        styles["dec"] = of_style(style)
        decoder = {"symlog": symlog, "strided": strided, "outer": outer}
    return {key: getattr(config, key) for key in _PLAIN_KEYS} | {
        "styles": styles,
        "decoder": decoder,
        "vectors": as_json(config.vectors),
        "actions": as_json(config.actions),
        "task": config.training_env.task,
        "action_repeat": config.training_env.action_repeat,
        "frame_size": config.training_env.frame_size,
    }


def restored(keys: Mapping[str, Any]) -> DreamerConfig:
    def fields(name: str) -> tuple[ObsField, ...]:
        return tuple(ObsField(x["name"], x["width"], x["is_integer"]) for x in keys[name])

    def style(network: str) -> Style:
        stored = keys["styles"][network]
        return Style(stored["activation"], stored["norm"], stored["epsilon"])

    decoder = None
    if given := keys.get("decoder"):  # A folder that was converted without one has no such key.
        decoder = DecoderConfig(style("dec"), given["symlog"], given["strided"], given["outer"])
    return DreamerConfig(
        decoder=decoder,
        **{key: keys[key] for key in _PLAIN_KEYS},
        styles=tuple(map(style, NETWORKS)),
        vectors=fields("vectors"),
        actions=fields("actions"),
        training_env=TrainingEnv(keys["task"], keys["action_repeat"], keys["frame_size"]),
    )
