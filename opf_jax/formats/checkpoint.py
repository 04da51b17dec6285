"""A checkpoint of any kind, told by its content, as a Flax parameter tree."""

from pathlib import Path
from typing import Any

from opf_jax.errors import InputError
from opf_jax.formats import lewm_keys, store, tdmpc2_keys
from opf_jax.formats.files import StrPath, existing_file, file_digest
from opf_jax.formats.hub import local_path
from opf_jax.formats.lewm_settings import CONFIG_NAMES, Settings, config_beside, read_settings
from opf_jax.formats.torch_file import TorchFile
from opf_jax.formats.weights import StateDict, Weights, unwrapped

SUFFIXES = (".pt", ".pth", ".ckpt")
_HOMES = ("", "model.", "state_dict.model.", "state_dict.")  # where upstream puts the weights


def locate(checkpoint: StrPath) -> Path:
    """The Torch file or converted folder that `checkpoint` stands for."""
    path = local_path(checkpoint, beside=CONFIG_NAMES)
    if not path.is_dir():
        return existing_file(path)
    if store.is_converted(path):
        return path
    held = [p for p in path.iterdir() if p.suffix in SUFFIXES or store.is_converted(p)]
    if len(held) != 1:
        remedy = "name one, or give the folder to `opf sweep`" if held else "check the path"
        raise InputError(f"{path}: this folder holds {len(held)} checkpoints; {remedy}.")
    return held[0]


def digest(path: Path) -> str:
    """Of every file that decides what a located checkpoint computes."""
    if path.is_dir():
        return file_digest(*sorted(p for p in path.rglob("*") if p.is_file()))
    return file_digest(path, *filter(None, [config_beside(path)]))


def model_tensors(file: TorchFile) -> tuple[str, StateDict]:
    """The architecture's marker, and the model's tensors under upstream's names."""
    tensors = {unwrapped(name): tensor for name, tensor in file.tensors(file.root).items()}
    for marker in (tdmpc2_keys.MARKER, lewm_keys.MARKER):
        homes = [n.removesuffix(marker) for n in tensors if f".{n}".endswith(f".{marker}")]
        homes = [home for home in _HOMES if home in homes][:1] or homes
        if len(homes) > 1:
            raise InputError(
                f"{file.path}: it holds several models, under {homes}; save one alone."
            )
        for home in homes:
            own = {n.removeprefix(home): x for n, x in tensors.items() if n.startswith(home)}
            return marker, StateDict(file.path, own)
    seen = ", ".join(sorted({name.split(".")[0] for name in tensors})[:8]) or "no tensors"
    raise InputError(
        f"{file.path}: neither a TD-MPC2 nor a LeWM checkpoint (it holds {seen}). For another "
        "architecture, use `opf score --latents` or wrap it as a WorldModel."
    )


def read_weights(path: Path, **given: Any) -> Weights:
    """A located checkpoint. `given` holds LeWM settings, which override the file's."""
    settings = Settings(**given)
    if path.is_dir():
        weights = store.load(path)
        return lewm_keys.overridden(path, weights, settings)
    file = TorchFile(path)
    marker, state = model_tensors(file)
    if marker == tdmpc2_keys.MARKER:
        weights = tdmpc2_keys.to_flax(state)
    else:
        weights = lewm_keys.to_flax(state, settings.over(read_settings(file)))
    file.verify(state.taken.values())
    return weights
