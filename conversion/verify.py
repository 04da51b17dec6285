"""Hold a conversion against PyTorch: `python -m conversion.verify CKPT`.

The checkpoint is converted, stored and restored, and then run on random inputs beside the float64
PyTorch version. That checks the key map and the Flax module. Both sides read the file with
opf-jax's reader, since `torch.load` would run the code of a pickled model.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from conversion.lewm import LeWM
from conversion.tdmpc2 import TDMPC2
from opf_jax.architectures import lewm, store, tdmpc2
from opf_jax.architectures.checkpoint import Weights
from opf_jax.architectures.checkpoint_file import CheckpointFile
from opf_jax.architectures.discovery import locate
from opf_jax.architectures.lewm.networks import LeWM as FlaxLeWM
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.architectures.tdmpc2.binding import task_number
from opf_jax.architectures.tdmpc2.model import select_task, world_model
from opf_jax.data import tasks
from opf_jax.errors import InputError

TOLERANCE = 1e-4
BATCH = 4
Pairs = dict[str, tuple[Any, torch.Tensor]]


def _tdmpc2(weights: Weights, state: dict[str, torch.Tensor], task: str, rng: Any) -> Pairs:
    config, params, row = weights.config, weights.params, 0
    obs_dim, action_dim = config.obs_dim, config.action_dim
    if config.num_tasks:
        row = task_number(task, config.num_tasks, "the checkpoint")
        _, obs_dim, action_dim = tasks.TASKS[row]
        params = select_task(config, params, row, action_dim)
    ours, theirs = world_model(config), TDMPC2(state, row, action_dim)
    if config.channels:
        obs = rng.integers(256, size=(BATCH, 3, 64, 64, 3), dtype=np.uint8)
        seen = torch.tensor(obs).permute(0, 1, 4, 2, 3).flatten(1, 2)
    else:
        seen = torch.tensor(obs := rng.normal(size=(BATCH, obs_dim)))
    z, expected = jax.jit(jax.vmap(ours.encode, (None, 0)))(params, obs), theirs.encode(seen)
    pairs: Pairs = {"encode": (z, expected)}
    step = jax.jit(ours.step)
    for action in rng.uniform(-1, 1, (5, BATCH, config.action_dim)) * theirs.mask.numpy():
        z, expected = step(params, z, action), theirs.step(expected, torch.tensor(action))
    assert ours.heads
    heads, (reward, value) = jax.jit(ours.heads)(params, z), theirs.heads(expected)
    return pairs | {
        "rollout": (z, expected),
        "reward": (heads["reward"], reward),
        "value": (heads["value"], value),
    }


def _lewm(weights: Weights, state: dict[str, torch.Tensor], rng: Any) -> Pairs:
    c = weights.config
    apply = jax.jit(FlaxLeWM(c).apply, static_argnames="method")
    theirs = LeWM(state, c.image_size, c.encoder_heads, c.predictor_heads)
    pairs: Pairs = {}
    for name, sides in (
        ("encode", [c.image_size] * 2),
        ("encode resized", [c.image_size + 9, 2 * c.image_size]),
    ):
        frames = rng.integers(256, size=(BATCH, *sides, 3), dtype=np.uint8)
        pairs[name] = (
            apply(weights.params, frames, method="encode"),
            theirs.encode(torch.tensor(frames)),
        )
    inputs = [rng.normal(size=(BATCH, c.history, width)) for width in (c.latent_dim, c.block_dim)]
    expected = theirs.predict(*map(torch.tensor, inputs))
    return pairs | {"predict": (apply(weights.params, *inputs, method="predict"), expected)}


def verify(checkpoint: str | Path, task: str = "cheetah-run", **settings: Any) -> dict[str, float]:
    """Each output's largest difference, relative to its size where that is above 1."""
    path = locate(checkpoint)
    with tempfile.TemporaryDirectory() as scratch:
        store.save(Path(scratch, "converted"), BuiltInLoader(options=settings).read_weights(path))
        weights = store.load(Path(scratch, "converted"))
    if weights.architecture not in ("lewm", "tdmpc2"):
        raise InputError(f"{path}: only TD-MPC2 and LeWM have a PyTorch version here.")
    marker = lewm.MARKER if weights.architecture == "lewm" else tdmpc2.MARKER
    tensors = CheckpointFile(path).state_dict(marker).tensors
    state = {
        k: torch.tensor(x.astype(float))
        for k, x in tensors.items()
        if not k.startswith(("_target", "_detach"))
    }
    rng = np.random.default_rng(0)
    with jax.default_matmul_precision("highest"):
        pairs = (
            _lewm(weights, state, rng)
            if weights.architecture == "lewm"
            else _tdmpc2(weights, state, task, rng)
        )
    return {
        name: float(
            (np.abs(np.asarray(ours) - theirs.numpy()) / np.maximum(theirs.abs().numpy(), 1)).max()
        )
        for name, (ours, theirs) in pairs.items()
    }


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--task", default="cheetah-run", help="of a multitask model")
    for name in ("--encoder-heads", "--predictor-heads", "--image-size"):
        parser.add_argument(name, type=int, help="of a LeWM without a config")
    try:
        differences = verify(**vars(parser.parse_args(argv)))
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    for name, difference in differences.items():
        print(f"{name:16}{difference:.1e}  {'ok' if difference <= TOLERANCE else 'DIFFERS'}")
    return 0 if all(x <= TOLERANCE for x in differences.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
