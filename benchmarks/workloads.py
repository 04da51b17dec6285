"""Random checkpoints in the released shapes, and episodes to score them on."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from opf_jax.commands.demo import SAMPLE
from opf_jax.data.episodes import load_episodes
from opf_jax.kernel.episodes import Episodes

TASK, TASK_ROW = "cheetah-run", 3


class Size(NamedTuple):
    encoder: int
    hidden: int
    latent: int
    encoder_layers: int
    num_q: int


SIZES = {
    "1M": Size(256, 384, 128, 2, 2),
    "5M": Size(256, 512, 512, 2, 5),
    "19M": Size(1024, 1024, 768, 3, 5),
    "48M": Size(1792, 1792, 768, 4, 5),
    "317M": Size(4096, 4096, 1376, 5, 8),
}
TINY = Size(16, 16, 24, 2, 2)


def write_checkpoint(path: Path, size: Size, seed: int, *, multitask: bool = False) -> Path:
    """A file in the layout of the released ones, target Q included: cheetah-run's, or mt80's."""
    generator = torch.Generator().manual_seed(seed)
    obs, task, action = (39, 96, 6) if multitask else (17, 0, 6)

    def draw(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator).mul_(shape[-1] ** -0.5)

    def mlp(widths: list[int], *lead: int, latent: bool = False) -> dict[str, torch.Tensor]:
        layers: dict[str, torch.Tensor] = {}
        for i, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            layers |= {
                f"{i}.weight": draw(*lead, outputs, inputs),
                f"{i}.bias": draw(*lead, outputs),
            }
            if latent or i < len(widths) - 2:
                layers |= {
                    f"{i}.ln.weight": 1 + draw(*lead, outputs),
                    f"{i}.ln.bias": draw(*lead, outputs),
                }
        return layers

    hidden, joined = [size.hidden] * 2, size.latent + task + action
    q = dict(enumerate(mlp([joined, *hidden, 101], size.num_q).values()))
    networks: dict[str, dict] = {
        "_encoder.state": mlp(
            [obs + task, *[size.encoder] * (size.encoder_layers - 1), size.latent], latent=True
        ),
        "_dynamics": mlp([joined, *hidden, size.latent], latent=True),
        "_reward": mlp([joined, *hidden, 101]),
        "_pi": mlp([size.latent + task, *hidden, 2 * action]),
        "_Qs.params": q,
        "_target_Qs.params": {number: tensor.clone() for number, tensor in q.items()},
        "_task_emb": {"weight": draw(80, task)} if multitask else {},
    }
    torch.save(
        {"model": {f"{n}.{k}": x for n, net in networks.items() for k, x in net.items()}}, path
    )
    return path


def episodes(count: int, steps: int = 500) -> Episodes:
    """The bundled cheetah-run episodes, from the best policy's back, repeated as needed.

    Each repeat is scaled a little, since exact copies of an episode would be left out.
    """
    obs, action, reward, _, _ = load_episodes(SAMPLE / "episodes.npz")
    rows = -1 - np.arange(count) % len(obs)
    scale = (1 - 1e-3 * (np.arange(count) // len(obs))).astype(np.float32)[:, None, None]
    obs, action = scale * obs[rows, : steps + 1], scale * action[rows, :steps]
    return Episodes(obs, action, reward[rows, :steps])


def write_episodes(path: Path, data: Episodes) -> Path:
    np.savez(path, obs=data.obs, action=data.action, reward=data.reward)
    return path
