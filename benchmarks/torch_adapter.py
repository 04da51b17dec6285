"""An adapter that runs a TD-MPC2 checkpoint in PyTorch, on a GPU if there is one."""

from pathlib import Path

import torch

import opf_jax as opf
from conversion.tdmpc2 import TDMPC2


def _heads(weights: dict[str, torch.Tensor], latent: torch.Tensor) -> dict[str, torch.Tensor]:
    reward, value = TDMPC2(weights).heads(latent)
    return {"reward": reward, "value": value}


model = opf.TorchWorldModel(
    encode=lambda weights, obs: TDMPC2(weights).encode(obs),
    step=lambda weights, latent, action: TDMPC2(weights).step(latent, action),
    heads=_heads,
    reward=lambda weights, latent, action, _next: TDMPC2(weights).reward(latent, action),
)


def load(path: Path) -> dict[str, torch.Tensor]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    weights = torch.load(path, map_location=device)["model"]
    return {name: tensor for name, tensor in weights.items() if "_target" not in name}
