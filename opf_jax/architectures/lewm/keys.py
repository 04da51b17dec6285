"""Turn LeWM's state dicts into Flax variables, for both generations of the ViT's keys."""

import math
from collections.abc import Callable
from typing import NamedTuple

from opf_jax.architectures.checkpoint import Weights
from opf_jax.architectures.lewm import MARKER
from opf_jax.architectures.lewm.config import LeWMConfig
from opf_jax.architectures.lewm.settings import Settings
from opf_jax.architectures.state_dict import StateDict, Tree
from opf_jax.errors import Flag, InputError, as_option

_HEADS_BY_WIDTH = {192: 3, 384: 6, 768: 12, 1024: 16, 1280: 16}
_BLOCK = "predictor.transformer.layers.{}"
# transformers renamed the ViT's layers in 5.9; the order matters, as names overlap.
OLD_VIT_NAMES = (
    ("encoder.encoder.layer.", "encoder.layers."),
    ("attention.attention.query", "attention.q_proj"),
    ("attention.attention.key", "attention.k_proj"),
    ("attention.attention.value", "attention.v_proj"),
    ("attention.output.dense", "attention.o_proj"),
    ("intermediate.dense", "mlp.fc1"),
    ("output.dense", "mlp.fc2"),
)


def _renamed(name: str) -> str:
    for old, new in OLD_VIT_NAMES:
        name = name.replace(old, new)
    return name


class _ProjectorShape(NamedTuple):
    hidden: int
    norm: str


def _projector_shape(state: StateDict, name: str) -> _ProjectorShape:
    if f"{name}.net.0.weight" not in state:
        return _ProjectorShape(0, "none")
    hidden, _ = state.shape(f"{name}.net.0.weight", 2)
    if f"{name}.net.1.running_mean" in state:
        return _ProjectorShape(hidden, "batch")
    return _ProjectorShape(hidden, "layer" if f"{name}.net.1.weight" in state else "none")


def _infer(state: StateDict, given: Settings) -> tuple[LeWMConfig, tuple[Flag, ...]]:
    width, _, patch, _ = state.shape("encoder.embeddings.patch_embeddings.projection.weight", 4)
    grid = math.isqrt(state.shape("encoder.embeddings.position_embeddings", 3)[1] - 1)
    _, history, latent = state.shape(MARKER, 3)
    triple, hidden = state.shape(_BLOCK.format(0) + ".attn.to_qkv.weight", 2)
    rank, block_dim, _ = state.shape("action_encoder.patch_embed.weight", 3)
    inner = triple // 3
    flags = []

    def settle(name: str, usual: int | None, what: str, fits: Callable[[int], bool]) -> int:
        """Take a setting that was given, or else assume the usual one and flag that."""
        value = getattr(given, name) or usual
        option = as_option(name)
        if not value:
            raise InputError(
                f"{state.path}: its {name.replace('_', ' ')} cannot be told from the weights; "
                f"put its config.json beside it, or pass {option}."
            )
        if not fits(value):
            raise InputError(
                f"{state.path}: {name} = {value} does not fit the {what} of its weights; "
                f"check the config beside it, or pass {option}."
            )
        if not getattr(given, name):
            message = f"No config gives {name}, so the usual {value} is assumed; set {option}."
            flags.append(Flag("assumed_setting", message))
        return value

    usual_heads = None if inner % 64 else inner // 64
    if _BLOCK.format(0) + ".attn.to_out.0.weight" not in state:
        usual_heads = 1  # Upstream leaves that layer out only for a single head.
    heads = settle("predictor_heads", usual_heads, "inner width", lambda n: inner % n == 0)
    image_size = settle("image_size", grid * patch, "grid", lambda side: side // patch == grid)
    encoder_heads = settle(
        "encoder_heads", _HEADS_BY_WIDTH.get(width), "width", lambda n: width % n == 0
    )
    output = "predictor.transformer.output_proj.weight"
    projector = _projector_shape(state, "projector")
    prediction = _projector_shape(state, "pred_proj")
    config = LeWMConfig(
        block_dim=block_dim,
        frameskip=given.frameskip,
        image_size=image_size,
        patch_size=patch,
        encoder_dim=width,
        encoder_layers=state.count("encoder.layers.{}.mlp.fc1.weight"),
        encoder_heads=encoder_heads,
        encoder_mlp_dim=state.shape("encoder.layers.0.mlp.fc1.weight", 2)[0],
        latent_dim=latent,
        projector_dim=projector.hidden,
        projector_norm=projector.norm,
        action_rank=rank,
        action_mlp_dim=state.shape("action_encoder.embed.0.weight", 2)[0],
        history=history,
        predictor_dim=hidden,
        predictor_layers=state.count(_BLOCK + ".attn.to_qkv.weight"),
        predictor_heads=heads,
        predictor_head_dim=inner // heads,
        predictor_mlp_dim=state.shape(_BLOCK.format(0) + ".mlp.net.1.weight", 2)[0],
        predictor_output_dim=state.shape(output, 2)[0] if output in state else hidden,
        prediction_dim=prediction.hidden,
        prediction_norm=prediction.norm,
    )
    return config, tuple(flags)


def _encoder(state: StateDict, c: LeWMConfig) -> Tree:
    width = c.encoder_dim
    tokens = 1 + (c.image_size // c.patch_size) ** 2
    conv = state.conv("encoder.embeddings.patch_embeddings.projection", 3, width, c.patch_size)
    tree = {
        "patches": conv | {"kernel": conv["kernel"].reshape(-1, width)},
        "class_token": state.take("encoder.embeddings.cls_token", 1, 1, width)[0],
        "positions": state.take("encoder.embeddings.position_embeddings", 1, tokens, width)[0],
        "norm": state.norm("encoder.layernorm", width),
    }
    for index in range(c.encoder_layers):
        layer = f"encoder.layers.{index}"
        tree[f"layer_{index}"] = {
            name: state.dense(f"{layer}.attention.{name[0]}_proj", width, width)
            for name in ("query", "key", "value", "out")
        } | {
            "attention_norm": state.norm(f"{layer}.layernorm_before", width),
            "mlp_norm": state.norm(f"{layer}.layernorm_after", width),
            "mlp_in": state.dense(f"{layer}.mlp.fc1", width, c.encoder_mlp_dim),
            "mlp_out": state.dense(f"{layer}.mlp.fc2", c.encoder_mlp_dim, width),
        }
    return tree


def _predictor(state: StateDict, c: LeWMConfig) -> Tree:
    width = c.predictor_dim
    inner = c.predictor_heads * c.predictor_head_dim
    root = "predictor.transformer"
    tree = {
        "positions": state.take(MARKER, 1, c.history, c.latent_dim)[0],
        "norm": state.norm(f"{root}.norm", width),
    }
    if width != c.latent_dim:
        tree["input"] = state.dense(f"{root}.input_proj", c.latent_dim, width)
        tree["condition"] = state.dense(f"{root}.cond_proj", c.latent_dim, width)
    if width != c.predictor_output_dim:
        tree["output"] = state.dense(f"{root}.output_proj", width, c.predictor_output_dim)
    for index in range(c.predictor_layers):
        block = _BLOCK.format(index)
        tree[f"layer_{index}"] = layer = {
            "modulation": state.dense(f"{block}.adaLN_modulation.1", width, 6 * width),
            "attention_norm": state.norm(f"{block}.attn.norm", width),
            "qkv": {"kernel": state.take(f"{block}.attn.to_qkv.weight", 3 * inner, width).T},
            "mlp_norm": state.norm(f"{block}.mlp.net.0", width),
            "mlp_in": state.dense(f"{block}.mlp.net.1", width, c.predictor_mlp_dim),
            "mlp_out": state.dense(f"{block}.mlp.net.4", c.predictor_mlp_dim, width),
        }
        if (c.predictor_heads, c.predictor_head_dim) != (1, width):
            layer["out"] = state.dense(f"{block}.attn.to_out.0", inner, width)
    return tree


def _action_encoder(state: StateDict, c: LeWMConfig) -> Tree:
    patch = "action_encoder.patch_embed"
    return {
        "patch": {
            "kernel": state.take(f"{patch}.weight", c.action_rank, c.block_dim, 1)[..., 0].T,
            "bias": state.take(f"{patch}.bias", c.action_rank),
        },
        "hidden": state.dense("action_encoder.embed.0", c.action_rank, c.action_mlp_dim),
        "output": state.dense("action_encoder.embed.2", c.action_mlp_dim, c.latent_dim),
    }


def to_flax(state: StateDict, given: Settings) -> Weights:
    """Take the model's variables. A setting that `given` lacks is flagged or refused."""
    state.tensors = {_renamed(name): tensor for name, tensor in state.tensors.items()}
    c, flags = _infer(state, given)
    params = {
        "encoder": _encoder(state, c),
        "action_encoder": _action_encoder(state, c),
        "predictor": _predictor(state, c),
    }
    variables = {"params": params}

    def take_projector(name: str, source: str, inputs: int, hidden: int, norm: str) -> None:
        if not hidden and inputs == c.latent_dim:
            return
        params[name] = {
            "hidden": state.dense(f"{source}.0", inputs, hidden),
            "output": state.dense(f"{source}.3", hidden, c.latent_dim),
        }
        if norm != "none":
            params[name]["norm"] = state.norm(f"{source}.1", hidden)
        if norm == "batch":
            running = {x: state.take(f"{source}.1.running_{x}", hidden) for x in ("mean", "var")}
            variables.setdefault("batch_stats", {})[name] = {"norm": running}

    take_projector("projector", "projector.net", c.encoder_dim, c.projector_dim, c.projector_norm)
    take_projector(
        "prediction", "pred_proj.net", c.predictor_output_dim, c.prediction_dim, c.prediction_norm
    )
    networks = r"(encoder|projector|pred_proj|action_encoder|predictor)\."
    state.refuse_leftovers(networks, unused=r"num_batches_tracked|mask_token|\.pooler\.")
    return Weights("lewm", c, variables, flags)
