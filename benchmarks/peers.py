"""The same scores in PyTorch, twice: `paper` protocol, horizon 5, no controls.

Stock is what a careful user writes today. Tuned has opf-jax's algorithms, all on the device.
Each returns `{metric: (value, low, high)}`. `python -m benchmarks.peers EPISODES CKPT...` is the
stock script, which prints a line once it has started up.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from conversion.tdmpc2 import TDMPC2

HORIZON, DIRECTIONS, DISCOUNT = 5, 16, 0.99
NAMES = ["full_f", "geometry", "value_slice", "reward_slice", "reward_error", "value_only_error"]
NAMES += ["bellman_residual", "latent_mse", "kernel_divergence"]
Result = dict[str, tuple[float, ...]]


def resampling_rng() -> np.random.Generator:
    """The stream that opf-jax draws from at seed 0, so that the intervals agree too."""
    return np.random.default_rng(0).spawn(2)[0]


class Anchors:
    """The split and the anchors' inputs, on the device once for the whole sweep."""

    def __init__(self, data: Any, device: str) -> None:
        count, steps = data.action.shape[:2]
        episode, time = np.divmod(np.arange(count * (steps - HORIZON + 1)), steps - HORIZON + 1)
        order = np.random.default_rng(0).permutation(len(time))
        fit, used = order[: len(time) // 2], np.sort(order[len(time) // 2 :])
        starts = episode * (steps + 1) + time
        wanted = (starts[fit] + HORIZON, starts[used], starts[used] + HORIZON)
        frames, rows = np.unique(np.concatenate(wanted), return_inverse=True)
        actions = data.action[episode[used, None], time[used, None] + np.arange(HORIZON)]
        self.device = device
        self.obs = torch.tensor(data.obs.reshape(count * (steps + 1), -1)[frames], device=device)
        self.actions = torch.tensor(actions, device=device).transpose(0, 1).contiguous()
        self.fit, self.start, self.target = torch.tensor(rows, device=device).split(
            [len(x) for x in wanted]
        )


def loop_bootstrap(
    predicted: np.ndarray, true: np.ndarray, distances: np.ndarray, resamples: int
) -> Result:
    """A Python loop over resamples of r, V and the directions [N, 18], and two distances [N, 2]."""

    def statistic(rows: np.ndarray) -> list[float]:
        target = true[rows]
        gap = predicted[rows] - target
        squared = (gap**2).mean(0)
        e2, (mse, kernel) = squared / target.var(0), distances[rows].mean(0)
        bellman = ((gap[:, 0] + DISCOUNT * gap[:, 1]) ** 2).mean()
        return [
            *np.sqrt([e2.mean(), e2[2:].mean(), e2[:2].mean(), e2[0], *squared[:2], bellman]),
            mse,
            kernel**0.5,
        ]

    rng, count = resampling_rng(), len(true)
    draws = [statistic(rng.integers(count, size=count)) for _ in range(resamples)]
    low, high = np.percentile(draws, [2.5, 97.5], axis=0)
    return dict(zip(NAMES, zip(statistic(np.arange(count)), low, high, strict=True), strict=True))


@torch.inference_mode()
def stock(path: Path, anchors: Anchors, resamples: int) -> Result:
    model = TDMPC2(torch.load(path, map_location=anchors.device)["model"])
    latents = model.encode(anchors.obs)
    predicted, true = latents[anchors.start], latents[anchors.target]
    for action in anchors.actions:
        predicted = model.step(predicted, action)
    heads = [torch.stack(model.heads(z), 1).cpu().numpy().astype(float) for z in (predicted, true)]
    fit, z_hat, z = (x.cpu().numpy().astype(float) for x in (latents[anchors.fit], predicted, true))
    centre = fit.mean(0)
    basis = np.linalg.svd(fit - centre, full_matrices=False)[2][:DIRECTIONS].T
    phi_hat, phi = (
        np.hstack([h, (x - centre) @ basis]) for h, x in zip(heads, (z_hat, z), strict=True)
    )
    squared = (z_hat - z) ** 2
    return loop_bootstrap(
        phi_hat, phi, np.stack([squared.mean(1), (squared / z.var(0)).sum(1)], 1), resamples
    )


def _networks(model: TDMPC2, obs: Any, start: Any, target: Any, actions: Any) -> tuple[Any, ...]:
    latents = model.encode(obs)
    predicted = latents[start]
    for action in actions:
        predicted = model.step(predicted, action)
    both = torch.cat([predicted, latents[target]])
    return latents, both, torch.stack(model.heads(both), 1)


def _terms(both: Any, heads: Any, centre: Any, basis: Any) -> Any:
    (phi_hat, phi), (z_hat, z) = (
        torch.cat([heads, (both - centre) @ basis], 1).chunk(2),
        both.chunk(2),
    )
    gap, centred, squared = phi_hat - phi, phi - phi.mean(0), (z_hat - z) ** 2
    kernel = squared / z.var(0, correction=0)
    spread = ((z - z.mean(0)) ** 2 / z.var(0, correction=0)) @ (kernel.sum(0) / kernel.sum())
    others = [(gap[:, 0] + DISCOUNT * gap[:, 1]) ** 2, squared.mean(1), kernel.sum(1), spread]
    return torch.cat([gap**2, centred, centred**2, torch.stack(others, 1)], 1)


def _metrics(means: Any) -> Any:
    squared, mean, square, others = means.split([2 + DIRECTIONS] * 3 + [4], 1)
    e2, (bellman, mse, kernel, spread) = squared / (square - mean**2), others.T
    squares = [
        e2.mean(1),
        e2[:, 2:].mean(1),
        e2[:, :2].mean(1),
        e2[:, 0],
        *squared[:, :2].T,
        bellman,
    ]
    return torch.stack([*(x.sqrt() for x in squares), mse, (kernel / spread).sqrt()])


def tuned(anchors: Anchors, resamples: int, *, compiled: bool) -> Callable[[Path], Result]:
    """A scorer with shared counts, a memory map, a float32 `eigh` and a bootstrap as a product."""
    from opf_jax.kernel.statistics.bootstrap import draw_counts  # The stock script loads no JAX.

    count = len(anchors.start)
    counts = np.vstack([np.ones(count), draw_counts(resampling_rng(), count, resamples)]) / count
    weights = torch.tensor(counts, dtype=torch.float32, device=anchors.device)
    tails = weights.new_tensor([0.025, 0.975])
    networks: Any = torch.compile(_networks, dynamic=False) if compiled else _networks
    terms: Any = torch.compile(_terms, dynamic=False) if compiled else _terms

    @torch.inference_mode()
    def score(path: Path) -> Result:
        state = torch.load(path, mmap=True)["model"]
        model = TDMPC2({k: x.to(anchors.device) for k, x in state.items() if "_target" not in k})
        latents, both, heads = networks(
            model, anchors.obs, anchors.start, anchors.target, anchors.actions
        )
        centre = (fit := latents[anchors.fit]).mean(0)
        basis = torch.linalg.eigh((fit - centre).T @ (fit - centre))[1][
            :, -DIRECTIONS:
        ].contiguous()
        values = _metrics(weights @ terms(both, heads, centre, basis))
        table = torch.cat([values[:, :1], values[:, 1:].quantile(tails, dim=1).T], 1)
        return dict(zip(NAMES, map(tuple, table.tolist()), strict=True))

    return score


def main(episodes: str, *paths: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    anchors = Anchors(SimpleNamespace(**np.load(episodes)), device)
    print("ready")
    for path in paths:
        print(path, stock(Path(path), anchors, 1000)["full_f"])


if __name__ == "__main__":
    main(*sys.argv[1:])
